import numpy as np
import pytest
import torch

from textmill.training.fast import attention
from textmill.training.fast.dropout import dropout
from textmill.training.fast.packing import Packing

ONES = torch.ones(1500, 1000)


@pytest.mark.parametrize("rate", [0.01, 0.1, 0.5, 0.9])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_rate_is_right_and_what_is_kept_makes_up_for_it(rate, dtype):
    torch.manual_seed(0)
    dropped = dropout(ONES.to(dtype), rate)
    assert (dropped == 0).float().mean().item() == pytest.approx(
        rate, abs=4 * (rate * (1 - rate) / ONES.numel()) ** 0.5
    )
    assert dropped.unique().tolist() == [0, torch.tensor(1 / (1 - rate), dtype=dtype).item()]


def test_masks_follow_the_seed():
    def masks(seed):
        torch.manual_seed(seed)
        return dropout(ONES, 0.1), dropout(ONES, 0.1)

    (first, second), again, other = masks(1), masks(1), masks(2)
    assert first.equal(again[0]) and second.equal(again[1])
    assert not first.equal(second) and not first.equal(other[0])


def test_no_shift_of_a_mask_resembles_itself_or_another():
    torch.manual_seed(0)
    one, other = (torch.fft.rfft(dropout(ONES, 0.5).flatten() - 1) for _ in range(2))
    with_itself, with_other = (torch.fft.irfft(one * second.conj()) / ONES.numel() for second in (one, other))
    assert max(with_itself[1:].abs().max(), with_other.abs().max()) < 6 / ONES.numel() ** 0.5


@pytest.mark.parametrize("with_residual", [False, True])
def test_the_gradient_goes_through_the_same_mask(with_residual):
    def dropped(values, onto):
        torch.manual_seed(0)
        return dropout(values, 0.3, onto if with_residual else None)

    assert torch.autograd.gradcheck(
        dropped, [torch.randn(5, 4, dtype=torch.float64, requires_grad=True) for _ in range(2)]
    )


@pytest.mark.parametrize("causal", [False, True])
def test_so_it_does_in_attention_block_by_block(causal, monkeypatch):
    monkeypatch.setattr(attention, "_BLOCK", 16)
    packing = Packing.of(np.array([3, 4, 3, 1]), torch.device("cpu"))

    def attend(qkv):
        torch.manual_seed(0)
        return attention.by_row(qkv, packing, 0.3, causal)

    assert torch.autograd.gradcheck(attend, torch.randn(11, 3, 2, 2, dtype=torch.float64, requires_grad=True))


def test_attention_drops_weights_at_the_rate():
    qkv = torch.zeros(4000, 3, 2, 20)
    qkv[:, 2] = torch.eye(20).repeat(200, 1)[:, None]  # so each output is a row of the weights
    torch.manual_seed(0)
    weights = attention.by_row(qkv, Packing.of(np.full(200, 20), torch.device("cpu")), 0.1, False)
    assert (weights == 0).float().mean().item() == pytest.approx(0.1, abs=0.003)
    assert weights.max().item() == pytest.approx(1 / 20 / 0.9)
