"""Llama, Qwen, Mistral and other decoders without padding.

Their own code runs on the stream as if it were one long row. Only attention is replaced, through the interface that
transformers has for that, so that no token sees another row's. The tokens that all rows start with, such as a system
prompt, have the same states in each, and are computed once.
"""

from collections.abc import Callable
from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from textmill.training.fast.attention import Kernel, by_row, padded_view
from textmill.training.fast.packing import Packing
from textmill.training.learner import Reads

_ATTENTION = "sdpa_or_packed"


class PackedDecoder:
    """Stands in for the `forward` of a decoder whose attention can be replaced."""

    def __init__(self, base: Any, attend: Kernel) -> None:
        self._base = base
        self._attend = attend
        # For good, since gradient checkpointing attends again after the pass. It is not saved with the model.
        base.config._attn_implementation = _ATTENTION
        windows = (getattr(base.config, name, None) for name in ("sliding_window", "attention_chunk_size"))
        self._window = min(filter(None, windows), default=None)

    @staticmethod
    def fits(base: Any) -> bool:
        """Return whether this base model is one that it can stand in for."""
        return bool(base.is_backend_compatible() and base.config._attn_implementation in ("sdpa", _ATTENTION))

    def __call__(self, packing: Packing, reads: Reads, input_ids: torch.Tensor, **given: Any) -> Any:
        """Return the base model's outputs, with the last state of every token."""
        own_forward = type(self._base).forward
        width = input_ids.shape[1]
        if self._window and width > self._window:  # the kernels let a token see all of its row
            return own_forward(self._base, input_ids=input_ids, **given)

        computed, spread = _without_repeated_start(input_ids, packing)

        def attend_by_row(qkv: torch.Tensor, rate: float) -> torch.Tensor:
            # Where there is no dropout, torch's own kernel is fused on CPUs too.
            attend = padded_view if self._attend is by_row and not rate else self._attend
            attended = attend(qkv.index_select(0, spread), packing, rate, True)
            return attended.index_select(0, packing.places.flatten()[computed])

        outputs = own_forward(
            self._base,
            input_ids=input_ids.flatten()[computed][None],
            position_ids=(computed % width)[None],
            attention_mask=input_ids.new_ones(1, 1, 1, 1, dtype=torch.bool),  # given one, the model builds none
            use_cache=False,
            attend_by_row=attend_by_row,
        )
        outputs["last_hidden_state"] = packing.unpack(outputs["last_hidden_state"][0].index_select(0, spread))
        return outputs


def _without_repeated_start(input_ids: torch.Tensor, packing: Packing) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the tokens of the flattened batch that have to be computed, and which of those each place stands for."""
    is_shared = ((input_ids == input_ids[0]) & packing.real).all(dim=0).cummin(dim=0).values
    column = packing.sources % input_ids.shape[1]
    computed, spread = torch.where(is_shared[column], column, packing.sources).unique(return_inverse=True)
    return computed, spread


def _attention(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    attend_by_row: Callable[[torch.Tensor, float], torch.Tensor] | None = None,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    """Attend as transformers' `sdpa` does, or in a packed pass by row. The inputs are (rows, heads, tokens, size)."""
    if attend_by_row is None:
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)
    usual_scaling = query.shape[-1] ** -0.5
    if (scaling := options.get("scaling") or usual_scaling) != usual_scaling:
        query = query * (scaling / usual_scaling)
    queries_per_key = query.shape[1] // key.shape[1]
    parts = [query, key.repeat_interleave(queries_per_key, dim=1), value.repeat_interleave(queries_per_key, dim=1)]
    # Under autocast, rotary embeddings leave queries and keys in fp32.
    qkv = torch.stack([part[0].transpose(0, 1).to(value.dtype) for part in parts], dim=1)
    return attend_by_row(qkv, options.get("dropout", 0.0))[None], None


AttentionInterface.register(_ATTENTION, _attention)
AttentionMaskInterface.register(_ATTENTION, sdpa_mask)
