"""BERT, DistilBERT, RoBERTa, XLM-R and ELECTRA without padding. Their embeddings and heads stay the stock ones."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from transformers.modeling_outputs import BaseModelOutputWithPooling

from textmill.training.fast.attention import Kernel
from textmill.training.fast.casting import Product, products
from textmill.training.fast.dropout import dropout, rate_of
from textmill.training.fast.packing import Packing
from textmill.training.learner import Reads
from textmill.training.lora import is_adapted


@dataclass(frozen=True)
class _Layer:
    """The stock modules of one transformer layer, under the same names for every family."""

    query: nn.Linear
    key: nn.Linear
    value: nn.Linear
    weights_dropout: nn.Dropout
    attention_output: nn.Linear
    attention_output_dropout: nn.Dropout | None
    attention_norm: nn.LayerNorm
    intermediate: nn.Linear
    activation: Callable[[torch.Tensor], torch.Tensor]
    output: nn.Linear
    output_dropout: nn.Dropout
    output_norm: nn.LayerNorm

    def all_products(self) -> list[Product]:
        """Return the product that gives queries, keys and values side by side, and then those that `finish` takes."""
        return products([self.query, self.key, self.value], [self.attention_output], [self.intermediate], [self.output])

    def finishing_products(self) -> list[Product]:
        """Return only the products that `finish` takes."""
        return products([self.attention_output], [self.intermediate], [self.output])

    def finish(self, states: torch.Tensor, attended: torch.Tensor, finishing: Sequence[Product]) -> torch.Tensor:
        """Run all of the layer that follows attention, and return the new states. It works on each token by itself."""
        mix, widen, narrow = finishing
        states = self.attention_norm(dropout(mix(attended), rate_of(self.attention_output_dropout), onto=states))
        change = narrow(self.activation(widen(states)))
        finished: torch.Tensor = self.output_norm(dropout(change, rate_of(self.output_dropout), onto=states))
        return finished

    def attend_from_first(self, states: torch.Tensor, real: torch.Tensor, heads: int) -> torch.Tensor:
        """Return attention's output for the first token of each padded row.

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
        attended = torch.einsum("rhw,hsw->rhs", weights @ states, self.value.weight.unflatten(0, by_head))
        return (attended + weights.sum(dim=-1, keepdim=True) * self.value.bias.view(by_head)).flatten(1)


def _bert_layers(base: Any) -> list[_Layer]:
    return [
        _Layer(
            query=layer.attention.self.query,
            key=layer.attention.self.key,
            value=layer.attention.self.value,
            weights_dropout=layer.attention.self.dropout,
            attention_output=layer.attention.output.dense,
            attention_output_dropout=layer.attention.output.dropout,
            attention_norm=layer.attention.output.LayerNorm,
            intermediate=layer.intermediate.dense,
            activation=layer.intermediate.intermediate_act_fn,
            output=layer.output.dense,
            output_dropout=layer.output.dropout,
            output_norm=layer.output.LayerNorm,
        )
        for layer in base.encoder.layer
    ]


def _distilbert_layers(base: Any) -> list[_Layer]:
    return [
        _Layer(
            query=layer.attention.q_lin,
            key=layer.attention.k_lin,
            value=layer.attention.v_lin,
            weights_dropout=layer.attention.dropout,
            attention_output=layer.attention.out_lin,
            attention_output_dropout=None,
            attention_norm=layer.sa_layer_norm,
            intermediate=layer.ffn.lin1,
            activation=layer.ffn.activation,
            output=layer.ffn.lin2,
            output_dropout=layer.ffn.dropout,
            output_norm=layer.output_layer_norm,
        )
        for layer in base.transformer.layer
    ]


_LAYERS: dict[str, Callable[[Any], list[_Layer]]] = {
    "BertModel": _bert_layers,
    "DistilBertModel": _distilbert_layers,
    "ElectraModel": _bert_layers,
    "RobertaModel": _bert_layers,
    "XLMRobertaModel": _bert_layers,
}


class PackedEncoder:
    """Stands in for the `forward` of a `BertModel` or one of its relatives."""

    def __init__(self, base: Any, attend: Kernel) -> None:
        self._base = base
        self._attend = attend
        self._layers = _LAYERS[type(base).__name__](base)
        self._heads = base.config.num_attention_heads

    @staticmethod
    def fits(base: Any) -> bool:
        """Return whether this base model is one that it can stand in for."""
        return type(base).__name__ in _LAYERS and not getattr(base.config, "is_decoder", False)

    def __call__(self, packing: Packing, reads: Reads, input_ids: torch.Tensor | None = None, **given: Any) -> Any:
        """Return the base model's outputs. Only the states that the head `reads` are the stock model's."""
        base = self._base
        last = self._layers[-1]
        embedding_inputs = {
            name: given[name] for name in ("token_type_ids", "inputs_embeds") if given.get(name) is not None
        }
        states = packing.pack(base.embeddings(input_ids=input_ids, **embedding_inputs))
        if widen := getattr(base, "embeddings_project", None):  # a small ELECTRA's embeddings are narrower
            states = widen(states).to(states.dtype)
        for layer in self._layers[:-1]:
            states = self._run(layer, states, packing)

        if isinstance(reads, torch.Tensor):
            read = self._run(last, states, packing, packing.places.flatten()[reads])
            final = read.new_zeros(packing.places.numel(), read.shape[1]).index_copy(0, reads, read)
            final = final.unflatten(0, packing.places.shape)
        elif reads == "first" and not is_adapted(last.query):
            rows = packing.unpack(states)
            # Small products of ever new shapes: bf16 would only add casts, and on a CPU kernels to compile.
            with torch.autocast(rows.device.type, enabled=False):
                attended = last.attend_from_first(rows, packing.real, self._heads)
            final = last.finish(rows[:, 0], attended, last.finishing_products())[:, None]
        else:
            final = packing.unpack(self._run(last, states, packing))
        pooler = getattr(base, "pooler", None)
        return BaseModelOutputWithPooling(final, pooler(final) if pooler else None)

    def _run(
        self, layer: _Layer, states: torch.Tensor, packing: Packing, places: torch.Tensor | None = None
    ) -> torch.Tensor:
        """Return a layer's new states for every token of the stream, or only for those at these places."""
        project, *finishing = layer.all_products()
        qkv = project(states).unflatten(1, (3, self._heads, -1))
        attended = self._attend(qkv, packing, rate_of(layer.weights_dropout), False).flatten(1)
        if places is None:
            return layer.finish(states, attended, finishing)
        return layer.finish(states.index_select(0, places), attended.index_select(0, places), finishing)
