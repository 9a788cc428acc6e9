"""GPT-2, which the character model is too, with the cheaper dropout and attention of the encoders."""

from typing import Any

import torch
from torch.nn import functional
from transformers.activations import NewGELUActivation
from transformers.modeling_outputs import BaseModelOutputWithPastAndCrossAttentions

from textmill.training.fast.attention import Kernel, padded_view
from textmill.training.fast.casting import products
from textmill.training.fast.dropout import dropout, rate_of
from textmill.training.fast.packing import Packing
from textmill.training.learner import Reads


class PackedGpt:
    """Stands in for the `forward` of a `GPT2Model`."""

    def __init__(self, base: Any, attend: Kernel) -> None:
        self._base = base
        self._attend = attend

    @staticmethod
    def fits(base: Any) -> bool:
        """Return whether this base model is one that it can stand in for."""
        config = base.config
        return type(base).__name__ == "GPT2Model" and bool(
            config.scale_attn_weights and not config.scale_attn_by_inverse_layer_idx and not config.add_cross_attention
        )

    def __call__(self, packing: Packing, reads: Reads, input_ids: torch.Tensor, **given: Any) -> Any:
        """Return the base model's outputs, with the last state of every token."""
        base = self._base
        states = base.wte(input_ids) + base.wpe.weight[: input_ids.shape[1]]
        states = dropout(packing.pack(states), rate_of(base.drop))
        for block in base.h:
            attention = block.attn
            mlp = block.mlp
            project, mix, widen, narrow = products([attention.c_attn], [attention.c_proj], [mlp.c_fc], [mlp.c_proj])
            qkv = project(block.ln_1(states)).unflatten(1, (3, attention.num_heads, -1))
            # In fp32 and without dropout, torch's own kernel is the fastest on CPUs too.
            attend = self._attend if attention.attn_dropout.p or qkv.dtype != torch.float32 else padded_view
            attended = attend(qkv, packing, rate_of(attention.attn_dropout), True).flatten(1)
            states = dropout(mix(attended), rate_of(attention.resid_dropout), onto=states)
            wide = widen(block.ln_2(states))
            # transformers writes this GELU out, in eight passes over its input.
            wide = functional.gelu(wide, approximate="tanh") if type(mlp.act) is NewGELUActivation else mlp.act(wide)
            states = dropout(narrow(wide), rate_of(mlp.dropout), onto=states)
        return BaseModelOutputWithPastAndCrossAttentions(packing.unpack(base.ln_f(states)))
