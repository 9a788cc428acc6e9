"""Self-attention within each row of a packed stream.

Each kernel takes the stream's queries, keys and values as (places, 3, heads, head size), and returns
(places, heads, head size).
"""

from collections.abc import Callable, Iterator
from typing import Any, Protocol

import torch
from torch.nn import functional

from textmill.training.fast.dropout import Mask, zero_dropped
from textmill.training.fast.packing import Packing, Run
from textmill.training.hardware import has_bf16

# Attention weights are worked on in blocks of this many for each thread, which stay in its cache.
_BLOCK = 2**18
_SHORT = 64  # tokens


class Kernel(Protocol):
    """One way to attend."""

    __name__: str

    def __call__(
        self, qkv: torch.Tensor, packing: Packing, rate: float, causal: bool, window: int | None = None
    ) -> torch.Tensor:
        """`rate` is that of dropout. A token sees those before it if `causal`, `window` on each side, or all."""


def kernels_for(device: torch.device, precision: str) -> list[Kernel]:
    """Return the kernels that may work on this device, the fastest first."""
    if device.type == "cpu":
        return [by_row]
    # FlashAttention needs 16 bits, and a card that is new enough for bf16.
    if device.type == "cuda" and precision != "fp32" and has_bf16(device):
        return [variable_length, padded_view]
    return [padded_view]


def padded_view(
    qkv: torch.Tensor, packing: Packing, rate: float, causal: bool, window: int | None = None
) -> torch.Tensor:
    """Attend with torch's own kernel, padding the stream for attention alone. It works on every device."""
    query, key, value = packing.unpack(qkv).permute(2, 0, 3, 1, 4)
    seen = None if causal or packing.is_the_batch else packing.real[:, None, None, :]
    if window is not None:
        seen = _nearby(seen, query.shape[2], window, qkv.device)
    return packing.pack(functional.scaled_dot_product_attention(query, key, value, seen, rate, causal).transpose(1, 2))


def variable_length(
    qkv: torch.Tensor, packing: Packing, rate: float, causal: bool, window: int | None = None
) -> torch.Tensor:
    """Attend with FlashAttention. torch's public `varlen_attn` has no dropout, while the operator under it has."""
    bounds = packing.bounds
    longest = packing.runs[0].slot
    flash = torch.ops.aten._flash_attention_forward
    sides = {"window_size_left": window, "window_size_right": window}
    attended: torch.Tensor = flash(*qkv.unbind(1), bounds, bounds, longest, longest, rate, causal, False, **sides)[0]
    return attended


def by_row(qkv: torch.Tensor, packing: Packing, rate: float, causal: bool, window: int | None = None) -> torch.Tensor:
    """Attend within each run of equally long rows. It is for CPUs, where torch's fused attention has no dropout."""
    # In bf16, plain products are faster than that kernel even without dropout.
    if rate or qkv.requires_grad or qkv.dtype == torch.bfloat16:
        return _in_blocks(qkv, packing, rate, causal, window)
    attended = torch.empty_like(qkv[:, 0])
    for run in packing.runs:
        query, key, value = _by_head(qkv, run)
        seen = None if causal else _seen_keys(run, window)
        _by_head(attended, run).copy_(functional.scaled_dot_product_attention(query, key, value, seen, 0.0, causal))
    return attended


def _in_blocks(qkv: torch.Tensor, packing: Packing, rate: float, causal: bool, window: int | None) -> torch.Tensor:
    """Attend with `_BlockedAttention`. Short rows go as one padded run, since a run costs more than their padding."""
    attend: Callable[..., torch.Tensor] = _BlockedAttention.apply
    rows, width = packing.places.shape
    if width > _SHORT or len(packing.runs) == 1:
        return attend(qkv, packing.runs, rate, causal, window)
    run = Run(0, width, packing.real.sum(dim=1).numpy())
    return packing.pack(attend(packing.unpack(qkv).flatten(0, 1), [run], rate, causal, window).unflatten(0, (rows, -1)))


def _by_head(stream: torch.Tensor, run: Run) -> torch.Tensor:
    """Return a view of the run's part of the stream, as ([3,] rows, heads, slot, head size)."""
    rows: torch.Tensor = stream[run.places].unflatten(0, (-1, run.slot))
    return rows.permute(2, 0, 3, 1, 4) if stream.ndim == 4 else rows.transpose(1, 2)


def _seen_keys(run: Run, window: int | None) -> torch.Tensor | None:
    """Return the attention mask that hides the run's padding and what lies past the window, or None if nothing does."""
    real = None if run.is_full else (torch.arange(run.slot) < torch.from_numpy(run.lengths)[:, None])[:, None, None, :]
    if window is None or run.slot <= window + 1:
        return real
    return _nearby(real, run.slot, window, torch.device("cpu"))


def _nearby(real: torch.Tensor | None, width: int, window: int, device: torch.device) -> torch.Tensor:
    """Return the mask of the `real` keys within the window. Padding sees itself, since a softmax needs one key."""
    places = torch.arange(width, device=device)
    distances = (places[:, None] - places).abs()[None, None]
    is_near = distances <= window
    return is_near if real is None else (is_near & real) | (distances == 0)


def _blocks(run: Run, heads: int) -> Iterator[slice]:
    """Return slices of the run's rows times heads, each small enough to stay in the threads' caches."""
    size = torch.get_num_threads() * max(1, _BLOCK // run.slot**2)
    return (slice(start, start + size) for start in range(0, len(run.lengths) * heads, size))


def _bias(run: Run, heads: int, causal: bool, window: int | None, dtype: torch.dtype) -> torch.Tensor | None:
    """Return what is added to the scores of each row and head: minus infinity for the keys that are not seen."""
    if causal:
        later_keys = torch.full((run.slot, run.slot), -torch.inf, dtype=dtype).triu(1)
        return later_keys.expand(len(run.lengths) * heads, -1, -1)
    if (seen := _seen_keys(run, window)) is None:
        return None
    return torch.where(seen, 0.0, -torch.inf).to(dtype).expand(len(run.lengths), heads, -1, -1).flatten(0, 1)


def _copy_scaled(source: torch.Tensor, target: torch.Tensor, rate: float) -> None:
    """Copy queries, keys and values, or their gradients, applying the factors of the scores and of dropout.

    The copy is needed anyway, so they cost nothing here.
    """
    for part, copy, factor in zip(source, target, (source.shape[-1] ** -0.5, 1, 1 / (1 - rate)), strict=True):
        torch.mul(part, factor, out=copy)


class _BlockedAttention(torch.autograd.Function):
    """Attention with dropout, computed block by block.

    Of the weights it keeps only the softmax for the backward pass: a third of what autograd would.
    """

    @staticmethod
    def forward(
        ctx: Any, qkv: torch.Tensor, runs: list[Run], rate: float, causal: bool, window: int | None
    ) -> torch.Tensor:
        heads = qkv.shape[2]
        attended = torch.empty_like(qkv[:, 0])
        saved = []
        ctx.masks = []
        for run in runs:
            given = _by_head(qkv, run)
            inputs = qkv.new_empty(given.shape)
            _copy_scaled(given, inputs, rate)
            inputs = inputs.flatten(1, 2)
            bias = _bias(run, heads, causal, window, qkv.dtype)
            outputs = torch.empty_like(inputs[0])
            saved.append(inputs)
            for block in _blocks(run, heads):
                query, key, value = inputs[:, block]
                scores = query.bmm(key.mT)
                if bias is not None:
                    scores.add_(bias[block])
                weights = scores.softmax(dim=-1)
                mask = Mask.draw(weights.shape, rate) if rate else None
                if ctx.needs_input_grad[0]:
                    saved.append(weights)
                    ctx.masks.append(mask)
                dropped = zero_dropped(weights, mask.kept(weights), out=scores) if mask else weights
                torch.bmm(dropped, value, out=outputs[block])
            _by_head(attended, run).copy_(outputs.unflatten(0, (-1, heads)))
        ctx.runs = runs
        ctx.rate = rate
        ctx.save_for_backward(*saved)
        return attended

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None, None, None]:
        places, heads, size = gradient.shape
        saved = iter(ctx.saved_tensors)
        masks = iter(ctx.masks)
        result = gradient.new_empty(places, 3, heads, size)
        for run in ctx.runs:
            inputs = next(saved)
            grad_outputs = _by_head(gradient, run).contiguous().flatten(0, 1)
            grad_inputs = torch.empty_like(inputs)
            for block in _blocks(run, heads):
                query, key, value = inputs[:, block]
                grad_query, grad_key, grad_value = grad_inputs[:, block]
                weights = next(saved)
                dropped = weights
                grad_weights = grad_outputs[block].bmm(value.mT)
                if mask := next(masks):
                    kept = mask.kept(weights)
                    zero_dropped(grad_weights, kept, out=grad_weights)
                    dropped = zero_dropped(weights, kept, out=kept)
                torch.bmm(dropped.mT, grad_outputs[block], out=grad_value)
                grad_scores = torch._softmax_backward_data(grad_weights, weights, -1, weights.dtype)
                torch.bmm(grad_scores, key, out=grad_query)
                torch.bmm(grad_scores.mT, query, out=grad_key)
            _copy_scaled(grad_inputs.unflatten(1, (-1, heads)), _by_head(result, run), ctx.rate)
        return result, None, None, None, None
