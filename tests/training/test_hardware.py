import pytest
import torch

from textmill.runtime.errors import UserError
from textmill.training import hardware


@pytest.mark.parametrize(("cuda", "mps", "chosen"), [(True, True, "cuda"), (False, True, "mps"), (False, False, "cpu")])
def test_cuda_then_mps_then_cpu(monkeypatch, cuda, mps, chosen):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    assert hardware.best_device().type == chosen


def test_bf16_only_where_the_hardware_has_it(monkeypatch):
    cpu = torch.device("cpu")
    monkeypatch.setattr(hardware, "_cpu_flags", lambda: {"avx2", "avx512_bf16"})
    assert [hardware.choose_precision(wanted, cpu) for wanted in ("auto", "bf16", "fp32")] == ["bf16", "bf16", "fp32"]
    monkeypatch.setattr(hardware, "_cpu_flags", lambda: {"avx2"})
    assert hardware.choose_precision("auto", cpu) == "fp32"
    with pytest.raises(UserError, match="Set it to auto or fp32"):
        hardware.choose_precision("bf16", cpu)


@pytest.mark.parametrize(("limit", "threads"), [("150000 100000", [2]), ("max 100000", [])])
def test_threads_follow_a_pods_cpu_limit(tmp_path, monkeypatch, limit, threads):
    chosen = []
    monkeypatch.setattr(torch, "get_num_threads", lambda: 64)
    monkeypatch.setattr(torch, "set_num_threads", chosen.append)
    (tmp_path / "cpu.max").write_text(limit)
    hardware.respect_cpu_limit(tmp_path / "cpu.max")
    assert chosen == threads
