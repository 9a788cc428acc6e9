"""BERT, DistilBERT, RoBERTa and XLM-R without padding. Their embeddings and heads stay the stock ones."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import torch
from torch import nn
from torch.nn import functional
from transformers.modeling_outputs import BaseModelOutputWithPooling

from textmill.training.fast.attention import Kernel
from textmill.training.fast.dropout import dropout, rate_of
from textmill.training.fast.packing import Packing
from textmill.training.learner import Reads


@dataclass(frozen=True)
class _Layer:
    query: nn.Linear
    key: nn.Linear
    value: nn.Linear
    weights_dropout: nn.Dropout
    mix: nn.Linear
    mix_dropout: nn.Dropout | None
    mix_norm: nn.LayerNorm
    widen: nn.Linear
    activation: Callable[[torch.Tensor], torch.Tensor]
    narrow: nn.Linear
    narrow_dropout: nn.Dropout
    narrow_norm: nn.LayerNorm

    def project(self, states: torch.Tensor) -> torch.Tensor:
        three = (self.query, self.key, self.value)
        return functional.linear(
            states, torch.cat([one.weight for one in three]), torch.cat([one.bias for one in three])
        )

    def finish(self, states: torch.Tensor, mixed: torch.Tensor) -> torch.Tensor:
        """All that follows attention. It works on each token by itself."""
        states = self.mix_norm(dropout(self.mix(mixed), rate_of(self.mix_dropout), onto=states))
        change = self.narrow(self.activation(self.widen(states)))
        finished: torch.Tensor = self.narrow_norm(dropout(change, rate_of(self.narrow_dropout), onto=states))
        return finished

    def attend_from_first(self, states: torch.Tensor, real: torch.Tensor, heads: int) -> torch.Tensor:
        """Attention for the first token of each padded row.

        With one query, the key weights can be applied to it and the value weights to the weighted sum of the states,
        so no token is projected.
        """
        query = self.query(states[:, 0]).unflatten(1, (heads, -1))
        by_head = query.shape[1:]
        query = query * by_head[1] ** -0.5
        probe = torch.einsum("rhs,hsw->rhw", query, self.key.weight.unflatten(0, by_head))
        scores = probe @ states.mT + (query * self.key.bias.view(by_head)).sum(dim=-1, keepdim=True)
        weights = scores.masked_fill(~real[:, None], -torch.inf).softmax(dim=-1)
        weights = dropout(weights, rate_of(self.weights_dropout))
        mixed = torch.einsum("rhw,hsw->rhs", weights @ states, self.value.weight.unflatten(0, by_head))
        return (mixed + weights.sum(dim=-1, keepdim=True) * self.value.bias.view(by_head)).flatten(1)


def _bert_layers(base: Any) -> list[_Layer]:
    return _layers(
        base.encoder.layer,
        "attention.self.query attention.self.key attention.self.value attention.self.dropout",
        "attention.output.dense attention.output.dropout attention.output.LayerNorm",
        "intermediate.dense intermediate.intermediate_act_fn output.dense output.dropout output.LayerNorm",
    )


def _distilbert_layers(base: Any) -> list[_Layer]:
    return _layers(
        base.transformer.layer,
        "attention.q_lin attention.k_lin attention.v_lin attention.dropout",
        "attention.out_lin - sa_layer_norm",
        "ffn.lin1 ffn.activation ffn.lin2 ffn.dropout output_layer_norm",
    )


def _layers(stock: nn.ModuleList, *lines: str) -> list[_Layer]:
    """`lines` name the modules in the order of `_Layer`'s fields, with a dash for one that the family lacks."""
    names = " ".join(lines).split()
    parts: list[list[Any]] = [[None if name == "-" else attrgetter(name)(layer) for name in names] for layer in stock]
    return [_Layer(*of_layer) for of_layer in parts]


_LAYERS: dict[str, Callable[[Any], list[_Layer]]] = {
    "BertModel": _bert_layers,
    "DistilBertModel": _distilbert_layers,
    "RobertaModel": _bert_layers,
    "XLMRobertaModel": _bert_layers,
}


class PackedEncoder:
    """Stands in for the `forward` of a `BertModel` or one of its relatives."""

    def __init__(self, base: Any, attend: Kernel) -> None:
        self._base, self._attend = base, attend
        self._layers, self._heads = _LAYERS[type(base).__name__](base), base.config.num_attention_heads

    @staticmethod
    def fits(base: Any) -> bool:
        return type(base).__name__ in _LAYERS and not getattr(base.config, "is_decoder", False)

    def __call__(self, packing: Packing, reads: Reads, input_ids: torch.Tensor | None = None, **given: Any) -> Any:
        """Only the states that the head `reads` are the stock model's."""
        base, last = self._base, self._layers[-1]
        more = {name: given[name] for name in ("token_type_ids", "inputs_embeds") if given.get(name) is not None}
        states = packing.pack(base.embeddings(input_ids=input_ids, **more))
        for layer in self._layers[:-1]:
            states = layer.finish(states, self._mixed(layer, states, packing))

        if isinstance(reads, torch.Tensor):
            places, mixed = packing.places.flatten()[reads], self._mixed(last, states, packing)
            read = last.finish(states.index_select(0, places), mixed.index_select(0, places))
            final = read.new_zeros(packing.places.numel(), read.shape[1]).index_copy(0, reads, read)
            final = final.unflatten(0, packing.places.shape)
        elif reads == "first":
            rows = packing.unpack(states)
            # Small products of ever new shapes: bf16 would only add casts, and on a CPU kernels to compile.
            with torch.autocast(rows.device.type, enabled=False):
                mixed = last.attend_from_first(rows, packing.real, self._heads)
            final = last.finish(rows[:, 0], mixed)[:, None]
        else:
            final = packing.unpack(last.finish(states, self._mixed(last, states, packing)))
        pooler = getattr(base, "pooler", None)
        return BaseModelOutputWithPooling(final, pooler(final) if pooler else None)

    def _mixed(self, layer: _Layer, states: torch.Tensor, packing: Packing) -> torch.Tensor:
        qkv = layer.project(states).unflatten(1, (3, self._heads, -1))
        return self._attend(qkv, packing, rate_of(layer.weights_dropout), False).flatten(1)
