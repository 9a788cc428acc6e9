"""Self-attention within each row of a packed stream.

Each kernel takes the stream's queries, keys and values as (places, 3, heads, head size), and returns
(places, heads, head size).
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.nn import functional

from textmill.training.fast.dropout import Mask, zero_dropped
from textmill.training.fast.packing import Packing, Run

Kernel = Callable[[torch.Tensor, Packing, float, bool], torch.Tensor]
"""Its last arguments are the dropout rate, and whether a token sees only those before it."""

# Attention weights are worked on in blocks of this many for each thread, which stay in its cache.
_BLOCK = 2**18


def kernels_for(device: torch.device, precision: str) -> list[Kernel]:
    """The fastest first."""
    if device.type == "cpu":
        return [by_row]
    return [variable_length, padded_view] if (device.type, precision) == ("cuda", "bf16") else [padded_view]


def padded_view(qkv: torch.Tensor, packing: Packing, rate: float, causal: bool) -> torch.Tensor:
    """Works on every device, and pads for attention alone."""
    query, key, value = packing.unpack(qkv).permute(2, 0, 3, 1, 4)
    seen = None if causal or packing.is_the_batch else packing.real[:, None, None, :]
    return packing.pack(functional.scaled_dot_product_attention(query, key, value, seen, rate, causal).transpose(1, 2))


def variable_length(qkv: torch.Tensor, packing: Packing, rate: float, causal: bool) -> torch.Tensor:
    """FlashAttention. torch's public `varlen_attn` has no dropout, while the operator under it has."""
    bounds, longest = packing.bounds, packing.runs[0].slot
    flash = torch.ops.aten._flash_attention_forward
    mixed: torch.Tensor = flash(*qkv.unbind(1), bounds, bounds, longest, longest, rate, causal, False)[0]
    return mixed


def by_row(qkv: torch.Tensor, packing: Packing, rate: float, causal: bool) -> torch.Tensor:
    """For CPUs, where torch's fused attention has no dropout."""
    if rate or qkv.requires_grad:
        trained: torch.Tensor = _Blocked.apply(qkv, packing.runs, rate, causal)  # type: ignore[no-untyped-call]
        return trained
    mixed = torch.empty_like(qkv[:, 0])
    for run in packing.runs:
        query, key, value = _by_head(qkv, run)
        seen = None if causal else _real_keys(run)
        _by_head(mixed, run).copy_(functional.scaled_dot_product_attention(query, key, value, seen, 0.0, causal))
    return mixed


def _by_head(stream: torch.Tensor, run: Run) -> torch.Tensor:
    """A view of the run's part of the stream, as ([3,] rows, heads, slot, head size)."""
    rows: torch.Tensor = stream[run.places].unflatten(0, (-1, run.slot))
    return rows.permute(2, 0, 3, 1, 4) if stream.ndim == 4 else rows.transpose(1, 2)


def _real_keys(run: Run) -> torch.Tensor | None:
    if run.is_full:
        return None
    return (torch.arange(run.slot) < torch.from_numpy(run.lengths)[:, None])[:, None, None, :]


def _blocks(run: Run, heads: int) -> Iterator[slice]:
    size = torch.get_num_threads() * max(1, _BLOCK // run.slot**2)
    return (slice(start, start + size) for start in range(0, len(run.lengths) * heads, size))


def _bias(run: Run, heads: int, causal: bool, dtype: torch.dtype) -> torch.Tensor | None:
    """What is added to the scores of each row and head: minus infinity for the keys that are not seen."""
    if causal:
        return (
            torch.full((run.slot, run.slot), -torch.inf, dtype=dtype).triu(1).expand(len(run.lengths) * heads, -1, -1)
        )
    if (real := _real_keys(run)) is None:
        return None
    return torch.where(real, 0.0, -torch.inf).to(dtype).expand(-1, heads, -1, -1).flatten(0, 1)


def _scaled(source: torch.Tensor, target: torch.Tensor, rate: float) -> None:
    """Copy queries, keys and values, or their gradients. The factors of the scores and of dropout are free here."""
    for part, copy, factor in zip(source, target, (source.shape[-1] ** -0.5, 1, 1 / (1 - rate)), strict=True):
        torch.mul(part, factor, out=copy)


class _Blocked(torch.autograd.Function):
    """Of the weights it keeps only the softmax for the backward pass: a third of what autograd would."""

    @staticmethod
    def forward(ctx: Any, qkv: torch.Tensor, runs: list[Run], rate: float, causal: bool) -> torch.Tensor:
        heads, mixed, saved, ctx.masks = qkv.shape[2], torch.empty_like(qkv[:, 0]), [], []
        for run in runs:
            given = _by_head(qkv, run)
            inputs = qkv.new_empty(given.shape)
            _scaled(given, inputs, rate)
            inputs = inputs.flatten(1, 2)
            bias, outputs = _bias(run, heads, causal, qkv.dtype), torch.empty_like(inputs[0])
            saved.append(inputs)
            for block in _blocks(run, heads):
                query, key, value = inputs[:, block]
                scores = query.bmm(key.mT)
                weights = (scores if bias is None else scores.add_(bias[block])).softmax(dim=-1)
                mask = Mask.draw(weights.shape, rate) if rate else None
                if ctx.needs_input_grad[0]:
                    saved.append(weights)
                    ctx.masks.append(mask)
                dropped = zero_dropped(weights, mask.kept(weights), out=scores) if mask else weights
                torch.bmm(dropped, value, out=outputs[block])
            _by_head(mixed, run).copy_(outputs.unflatten(0, (-1, heads)))
        ctx.runs, ctx.rate = runs, rate
        ctx.save_for_backward(*saved)
        return mixed

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None, None]:
        places, heads, size = gradient.shape
        saved, masks, result = iter(ctx.saved_tensors), iter(ctx.masks), gradient.new_empty(places, 3, heads, size)
        for run in ctx.runs:
            inputs, of_outputs = next(saved), _by_head(gradient, run).contiguous().flatten(0, 1)
            of_inputs = torch.empty_like(inputs)
            for block in _blocks(run, heads):
                (query, key, value), (of_query, of_key, of_value) = inputs[:, block], of_inputs[:, block]
                weights = dropped = next(saved)
                of_weights = of_outputs[block].bmm(value.mT)
                if mask := next(masks):
                    kept = mask.kept(weights)
                    zero_dropped(of_weights, kept, out=of_weights)
                    dropped = zero_dropped(weights, kept, out=kept)
                torch.bmm(dropped.mT, of_outputs[block], out=of_value)
                of_scores = torch._softmax_backward_data(of_weights, weights, -1, weights.dtype)
                torch.bmm(of_scores, key, out=of_query)
                torch.bmm(of_scores.mT, query, out=of_key)
            _scaled(of_inputs.unflatten(1, (-1, heads)), _by_head(result, run), ctx.rate)
        return result, None, None, None
