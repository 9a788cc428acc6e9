"""Casts all linear weights of a layer for mixed precision at once.

Autocast casts each weight and each bias by itself, and each of their gradients back. On a GPU every such cast is a
kernel launch, and launches are what a step of a small model waits for.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn import functional
from transformers.pytorch_utils import Conv1D

from textmill.training.lora import is_adapted

Product = Callable[[torch.Tensor], torch.Tensor]


def products(*groups: Sequence[nn.Linear]) -> list[Product]:
    """Return for each group of linear layers a function that gives all their outputs side by side.

    The functions serve one forward pass. Unless the layers have adapters, each is one matrix product.
    GPT-2's `Conv1D`, a linear layer with its weight transposed, can be a group by itself.
    """
    if any(is_adapted(layer) for group in groups for layer in group):
        return [group[0] if len(group) == 1 else partial(_side_by_side, group) for group in groups]
    weights = [[layer.weight for layer in group] for group in groups]
    biases = [[layer.bias for layer in group] for group in groups if group[0].bias is not None]
    joined = _joined([*weights, *biases])
    joined_biases = iter(joined[len(groups) :])
    found: list[Product] = []
    for (layer, *_), weight in zip(groups, joined, strict=False):
        bias = None if layer.bias is None else next(joined_biases)
        found.append(partial(functional.linear, weight=weight.T if isinstance(layer, Conv1D) else weight, bias=bias))
    return found


def _side_by_side(layers: Sequence[nn.Linear], inputs: torch.Tensor) -> torch.Tensor:
    return torch.cat([layer(inputs) for layer in layers], dim=-1)


def _joined(groups: list[list[Any]]) -> Sequence[torch.Tensor]:
    """Return each group's tensors concatenated, in the precision that autocast would give them."""
    device = groups[0][0].device.type
    if not torch.is_autocast_enabled(device):
        return [group[0] if len(group) == 1 else torch.cat(group) for group in groups]
    sizes = [[len(tensor) for tensor in group] for group in groups]
    tensors = [tensor for group in groups for tensor in group]
    cast: Callable[..., Sequence[torch.Tensor]] = _CastTogether.apply
    return cast(torch.get_autocast_dtype(device), sizes, *tensors)


class _CastTogether(torch.autograd.Function):
    """Casts and concatenates with one kernel in each direction. `sizes` has the length of each tensor, by group."""

    @staticmethod
    def forward(ctx: Any, dtype: torch.dtype, sizes: list[list[int]], *tensors: torch.Tensor) -> tuple[Any, ...]:
        ctx.sizes = sizes
        ctx.dtype = tensors[0].dtype
        joined = []
        first = 0
        for group in sizes:
            joined.append(tensors[first].new_empty(sum(group), *tensors[first].shape[1:], dtype=dtype))
            first += len(group)
        torch._foreach_copy_(_parts(joined, sizes), tensors)
        return tuple(joined)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        parts = _parts(gradients, ctx.sizes)
        widened = [part.new_empty(part.shape, dtype=ctx.dtype) for part in parts]
        torch._foreach_copy_(widened, parts)
        return None, None, *widened


def _parts(joined: Sequence[torch.Tensor], sizes: list[list[int]]) -> list[torch.Tensor]:
    return [part for tensor, group in zip(joined, sizes, strict=True) for part in tensor.split(group)]
