"""ModernBERT without padding. Most of its layers attend only to the tokens nearby."""

from typing import Any

import torch
from torch import nn
from transformers.modeling_outputs import BaseModelOutput

from textmill.training.fast.attention import Kernel
from textmill.training.fast.casting import products
from textmill.training.fast.dropout import dropout, rate_of
from textmill.training.fast.packing import Packing
from textmill.training.learner import Reads


class PackedModernBert:
    """Stands in for the `forward` of a `ModernBertModel`."""

    def __init__(self, base: Any, attend: Kernel) -> None:
        self._base = base
        self._attend = attend

    @staticmethod
    def fits(base: Any) -> bool:
        """Return whether this base model is one that it can stand in for."""
        return type(base).__name__ == "ModernBertModel"

    def __call__(self, packing: Packing, reads: Reads, input_ids: torch.Tensor | None = None, **given: Any) -> Any:
        """Return the base model's outputs, with the last state of every token: its classifier may average them."""
        base = self._base
        embeds = given.get("inputs_embeds")
        if embeds is None:
            assert input_ids is not None
            states = base.embeddings(input_ids=packing.pack(input_ids))
        else:
            states = base.embeddings(inputs_embeds=packing.pack(embeds))
        width = packing.places.shape[1]
        positions = packing.sources % width
        rotations = {kind: _rotation(*base.rotary_emb(states, positions, kind)) for kind in base.rotary_emb.layer_types}
        for layer in base.layers:
            is_local = layer.attention_type == "sliding_attention" and base.config.sliding_window < width - 1
            window = base.config.sliding_window if is_local else None
            states = self._layer(layer, states, packing, rotations[layer.attention_type], window)
        return BaseModelOutput(packing.unpack(base.final_norm(states)))

    def _layer(
        self, layer: Any, states: torch.Tensor, packing: Packing, rotation: tuple[torch.Tensor, ...], window: int | None
    ) -> torch.Tensor:
        attention = layer.attn
        mlp = layer.mlp
        project, mix, widen, narrow = products([attention.Wqkv], [attention.Wo], [mlp.Wi], [mlp.Wo])
        qkv = _rotated(project(layer.attn_norm(states)).unflatten(1, (3, -1, attention.head_dim)), *rotation)
        rate = rate_of(attention.out_drop if isinstance(attention.out_drop, nn.Dropout) else None)
        states = dropout(mix(self._attend(qkv, packing, rate, False, window).flatten(1)), rate, onto=states)
        values, gates = widen(layer.mlp_norm(states)).chunk(2, dim=-1)
        return states + narrow(dropout(mlp.act(values) * gates, rate_of(mlp.drop)))


def _rotation(cos: torch.Tensor, sin: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the factors of a head's values, and of the same with their halves swapped, for each place."""
    first, second = sin.chunk(2, dim=-1)
    return cos[:, None, None], torch.cat([-first, second], dim=-1)[:, None, None]


def _rotated(qkv: torch.Tensor, own: torch.Tensor, swapped: torch.Tensor) -> torch.Tensor:
    """Return the queries and keys with their rotary position embedding, and the values as they are."""
    pair, values = qkv.split([2, 1], dim=1)
    turned = torch.addcmul(pair * own, pair.roll(pair.shape[-1] // 2, dims=-1), swapped)
    return torch.cat([turned.to(values.dtype), values], dim=1)
