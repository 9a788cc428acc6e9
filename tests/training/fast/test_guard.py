import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from textmill.training.fast import guard
from textmill.training.fast.attention import by_row, padded_view, variable_length
from textmill.training.fast.packing import Packing

LENGTHS = [3, 40, 17, 70, 9]


def blind_to_padding(qkv, packing, rate, causal):
    return by_row(qkv, Packing.of(np.array([len(qkv)]), qkv.device), rate, causal)


def wrong_backwards(qkv, packing, rate, causal):
    return by_row(qkv.detach() + (qkv - qkv.detach()) * 0.5, packing, rate, causal)


def without_queries(qkv, packing, rate, causal):
    return by_row(torch.cat([qkv[:, :1].detach(), qkv[:, 1:]], dim=1), packing, rate, causal)


def without_dropout(qkv, packing, rate, causal):
    if rate:
        raise NotImplementedError("no dropout here")
    return by_row(qkv, packing, rate, causal)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("task", ["classify", "masked-lm", "intent-slot"])
def test_a_sound_path_is_taken_and_the_check_leaves_no_trace(build, capsys, task, precision):
    learner, rows = build("bert", task, LENGTHS, dropout=0.1)
    assert guard.choose_forward(learner, rows, precision, fast=True, trains=True).name == "packed, by_row"
    assert learner.model.training and all(weight.grad is None for weight in learner.model.parameters())
    assert "warning" not in capsys.readouterr().err


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize(
    ("kernel", "fault"),
    [
        (blind_to_padding, "outputs are off"),
        (wrong_backwards, "gradients are off"),
        (without_queries, "gradients are off"),
        (without_dropout, "no dropout here"),
    ],
)
def test_a_faulty_path_gives_way_to_the_next(build, monkeypatch, capsys, kernel, fault, precision):
    learner, rows = build("bert", "classify", LENGTHS, dropout=0.1)
    for kernels, taken in (([kernel, padded_view], "packed, padded_view"), ([kernel], "stock")):
        monkeypatch.setattr(guard, "kernels_for", lambda *_, kernels=kernels: kernels)
        forward = guard.choose_forward(learner, rows, precision, fast=True, trains=True)
        assert forward.name.startswith(f"{taken}, after {kernel.__name__}") and fault in forward.name
        assert forward.is_packed == (taken != "stock")
        assert fault in "".join(capsys.readouterr())


@pytest.mark.parametrize(
    ("precision", "fault", "lengths", "odd_lengths", "is_taken"),
    [
        ("bf16", wrong_backwards, range(10, 60), {10}, True),
        ("bf16", wrong_backwards, range(10, 60), {10, 12}, False),
        ("bf16", wrong_backwards, [10, *[40] * 20], {10}, False),
        ("bf16", blind_to_padding, range(10, 60), {10}, False),
        ("fp32", wrong_backwards, range(10, 60), {10}, False),
    ],
)
def test_in_16_bits_one_gradient_does_not_decide(build, monkeypatch, precision, fault, lengths, odd_lengths, is_taken):
    def off_on_some_rows(qkv, packing, rate, causal):
        is_odd = odd_lengths & set(packing.real.sum(dim=1).tolist())
        return (fault if is_odd else by_row)(qkv, packing, rate, causal)

    learner, rows = build("bert", "classify", lengths)
    monkeypatch.setattr(guard, "kernels_for", lambda *_: [off_on_some_rows])
    assert guard.choose_forward(learner, rows, precision, fast=True, trains=True).is_packed == is_taken


@pytest.mark.parametrize("factor", [3, 10, 30, 100])
def test_a_model_that_is_sure_of_itself_passes_in_bf16(build, factor):
    learner, rows = build("bert", "classify", LENGTHS)
    learner.model.classifier.weight.data *= factor
    assert guard.choose_forward(learner, rows, "bf16", fast=True, trains=True).name == "packed, by_row"


def test_flash_attention_fails_its_check_where_there_is_none(build, monkeypatch):
    learner, rows = build("bert", "classify", LENGTHS)
    monkeypatch.setattr(guard, "kernels_for", lambda *_: [variable_length, padded_view])
    name = guard.choose_forward(learner, rows, "bf16", fast=True, trains=True).name
    assert name.startswith("packed, padded_view, after variable_length: NotImplementedError")


def test_flash_attention_is_called_as_torch_declares_it():
    with FakeTensorMode():
        qkv = torch.empty(11, 3, 2, 8, dtype=torch.bfloat16, requires_grad=True)
        mixed = variable_length(qkv, Packing.of(np.array([4, 7]), qkv.device), 0.1, False)
        assert mixed.shape == (11, 2, 8)
        assert torch.autograd.grad(mixed.sum(), qkv)[0].shape == qkv.shape


def test_it_can_be_turned_off(build):
    forward = guard.choose_forward(*build("bert", "classify", LENGTHS), "fp32", fast=False, trains=True)
    assert not forward.is_packed and "train.fast" in forward.name
