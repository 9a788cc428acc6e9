import os
import subprocess
import sys

import pytest
import torch

from support.tiny import make_trainer
from textmill.runtime.errors import HardwareError, UserError
from textmill.steps.train import runner
from textmill.training import distributed, hardware
from textmill.training import trainer as trainer_module
from textmill.training.fast.attention import kernels_for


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


@pytest.fixture
def card(monkeypatch):
    """Makes torch, built for CUDA 13, see one card."""

    def card(name, major, minor):
        answers = {
            "is_available": True,
            "device_count": 1,
            "get_device_name": name,
            "get_device_capability": (major, minor),
            "is_bf16_supported": major >= 8,
            "get_arch_list": ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"],
        }
        for function, answer in answers.items():
            monkeypatch.setattr(torch.cuda, function, lambda *_, answer=answer, **__: answer)
        return torch.device("cuda")

    return card


@pytest.mark.parametrize("found", [("Tesla V100", 7, 0), ("Tesla P100", 6, 0), ("Jetson Thor", 11, 0)])
def test_a_card_that_torch_has_no_code_for_is_refused_by_name(card, found):
    card(*found)
    with pytest.raises(HardwareError, match=rf"{found[0]} has compute capability {found[1]}\.0.* only for 7\.5, 8\.0"):
        hardware.require_gpus()


@pytest.mark.parametrize(
    ("found", "precision", "for_t5", "kernel"),
    [
        (("Tesla T4", 7, 5), "fp16", "fp32", "padded_view"),
        (("L4", 8, 9), "bf16", "bf16", "variable_length"),
        (("A later card", 13, 0), "bf16", "bf16", "variable_length"),
    ],
)
def test_any_other_gets_the_precision_and_the_kernel_that_it_has(card, found, precision, for_t5, kernel):
    device = card(*found)
    hardware.require_gpus()
    assert [hardware.choose_precision("auto", device, family) for family in ("bert", "mt5")] == [precision, for_t5]
    assert kernels_for(device, precision)[0].__name__ == kernel


def test_torch_needs_no_compiler_and_its_threads_soon_stop_spinning():
    code = "import textmill, torch._native.common_utils as native; print(native.check_native_jit_disabled())"
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("GOMP_", "TORCH_"))}
    done = subprocess.run(
        [sys.executable, "-c", code], env=environment | {"OMP_DISPLAY_ENV": "verbose"}, capture_output=True, text=True
    )
    assert done.stdout == "True\n"
    assert sys.platform != "linux" or "GOMP_SPINCOUNT = '3000'" in done.stderr


def test_no_pass_may_take_the_attention_that_plans_for_each_shape(tiny_model):
    torch.backends.cuda.enable_cudnn_sdp(True)
    make_trainer(tiny_model, fast=False).evaluate()
    assert not torch.backends.cuda.cudnn_sdp_enabled()


def test_ddp_does_not_wait_for_a_weight_that_gets_no_gradient(tiny_model, tmp_path, monkeypatch):
    trainer = make_trainer(tiny_model, max_steps=3)
    trainer.model.unused = torch.nn.Linear(2, 2)
    monkeypatch.setattr(trainer_module, "wrap_model", wrapped_as_one_of_two)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/group", rank=0, world_size=1)
    try:
        trainer.train()
    finally:
        torch.distributed.destroy_process_group()
    assert trainer.step == 3


def wrapped_as_one_of_two(model, device):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(distributed, "world_size", lambda: 2)
        return distributed.wrap_model(model, device)


@pytest.mark.parametrize(
    ("batch_size", "device", "is_advised"), [(32, "cuda", True), (128, "cuda", False), (32, "cpu", False)]
)
def test_eight_gpus_with_a_small_batch_get_advice(monkeypatch, batch_size, device, is_advised):
    monkeypatch.setattr(runner, "world_size", lambda: 8)
    advice = runner._idle_gpus_advice(batch_size, torch.device(device))
    assert ("gets 4 rows and mostly waits. Raise it to 128" in advice) if is_advised else advice is None
