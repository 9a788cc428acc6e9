"""Dropout for CPUs, where torch spends longer on drawing a mask than on the softmax that it is applied to.

A mask is the XOR of two stretches of one table of random 16-bit numbers, compared with the rate. As in tabulation
hashing, the elements of a mask are independent, and so is any pair from two masks. Only the two starting points are
drawn, from torch's generator, so masks follow its seed, and a backward pass can make one again instead of keeping it.
"""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.nn import functional

_STRETCH = 2**19
_STARTS = 2**19
_INTEGERS = {2: torch.int16, 4: torch.int32, 8: torch.int64}


@functools.cache
def _table() -> torch.Tensor:
    """Return the random numbers that masks are made of, in two halves so that none is ever paired with itself."""
    return torch.from_numpy(np.random.default_rng(0).integers(-(2**15), 2**15, (2, _STARTS + _STRETCH), np.int16))


@dataclass(frozen=True)
class Mask:
    """A dropout mask, held as the places in the table where its stretches start."""

    shape: torch.Size
    rate: float
    starts: list[list[int]]

    @classmethod
    def draw(cls, shape: torch.Size, rate: float) -> "Mask":
        """Draw a new mask from torch's generator."""
        return cls(shape, rate, torch.randint(_STARTS, (math.ceil(shape.numel() / _STRETCH), 2)).tolist())

    def kept(self, like: torch.Tensor) -> torch.Tensor:
        """Return 1 for each kept element and 0 for each dropped one, in integers as wide as the elements of `like`."""
        kept = torch.empty(self.shape, dtype=torch.int16)
        left, right = _table()
        # The rate as a threshold on signed 16-bit numbers.
        lowest_kept = min(round(self.rate * 2**16), 2**16 - 1) - 2**15
        for part, (left_start, right_start) in zip(kept.view(-1).split(_STRETCH), self.starts, strict=False):
            torch.bitwise_xor(
                left[left_start : left_start + len(part)], right[right_start : right_start + len(part)], out=part
            )
            part.ge_(lowest_kept)
        return kept.to(_INTEGERS[like.element_size()])


def zero_dropped(values: torch.Tensor, kept: torch.Tensor, *, out: torch.Tensor) -> torch.Tensor:
    """Write `values` to `out` with zeros where `kept` is 0, and return the result.

    `out` may be either of the others. Multiplying the bits by 0 or 1 spares a conversion to floats.
    """
    return torch.mul(values.view(kept.dtype), kept, out=out.view(kept.dtype)).view(values.dtype)


def rate_of(module: torch.nn.Dropout | None) -> float:
    """Return the rate at which a module drops: 0 in evaluation, or if there is no module."""
    return module.p if module is not None and module.training else 0.0


def dropout(values: torch.Tensor, rate: float, onto: torch.Tensor | None = None) -> torch.Tensor:
    """Return `values` after dropout, added to `onto` if that is given."""
    if 0 < rate < 1 and values.device.type == "cpu":
        dropped: torch.Tensor = _Dropout.apply(values, Mask.draw(values.shape, rate), onto)  # type: ignore[no-untyped-call]
        return dropped
    dropped = functional.dropout(values, rate) if rate else values
    return dropped if onto is None else onto + dropped


class _Dropout(torch.autograd.Function):
    """Dropout whose backward pass makes the mask again instead of keeping it."""

    @staticmethod
    def forward(ctx: Any, values: torch.Tensor, mask: Mask, onto: torch.Tensor | None) -> torch.Tensor:
        ctx.mask = mask
        ctx.dtype = values.dtype
        kept = mask.kept(values)
        scale = 1 / (1 - mask.rate)
        dropped = zero_dropped(values, kept, out=kept)
        return dropped * scale if onto is None else onto.add(dropped, alpha=scale)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, torch.Tensor | None]:
        grad_values = gradient.to(ctx.dtype) / (1 - ctx.mask.rate)
        zero_dropped(grad_values, ctx.mask.kept(grad_values), out=grad_values)
        grad_onto = gradient if ctx.needs_input_grad[2] else None
        return grad_values, None, grad_onto
