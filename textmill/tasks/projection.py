"""Logits at chosen positions only. Its source is copied into each registered model, so it imports no textmill."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch

_SOFTMAXES_AT_ONCE = 32


@contextmanager
def projecting_only(model: Any, positions: torch.Tensor) -> Iterator[None]:
    """Make `model`, through any wrapper, give logits of the shape (1, positions, vocabulary) within the block.

    `positions` count through the flattened batch. The head works on each position by itself, so it is enough to hand
    it fewer: the model's modules and weights stay as they are.
    """

    def select(module: torch.nn.Module, inputs: Any, outputs: Any) -> None:
        outputs["last_hidden_state"] = outputs["last_hidden_state"].flatten(0, 1)[positions][None]

    with model.base_model.register_forward_hook(select):
        yield


@contextmanager
def logits_only_at(decoder: Any, positions: torch.Tensor) -> Iterator[None]:
    """Do as `projecting_only` for a decoder, whose head is one layer. Not every decoder calls its base model."""

    def select(module: torch.nn.Module, inputs: tuple[torch.Tensor]) -> torch.Tensor:
        return inputs[0].flatten(0, 1)[positions][None]

    with decoder.get_output_embeddings().register_forward_pre_hook(select):
        yield


def summed_losses(logits: torch.Tensor, batch: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Return each row's summed cross-entropy as `nats`, and its `tokens` with a label and those that are `correct`.

    `logits` and the batch's `labels` are those at its `positions`.
    """
    labels = batch["labels"]
    shape = batch["input_ids"].shape

    # In parts, since the softmax makes a copy of the logits.
    losses = torch.empty_like(labels, dtype=torch.float32)
    for start in range(0, len(labels), _SOFTMAXES_AT_ONCE):
        part = slice(start, start + _SOFTMAXES_AT_ONCE)
        losses[part] = torch.nn.functional.cross_entropy(logits[part].float(), labels[part], reduction="none")

    def sum_by_row(values: torch.Tensor) -> torch.Tensor:
        spread = torch.zeros(shape.numel(), device=values.device)
        return spread.index_put((batch["positions"],), values.float()).view(shape).sum(1)

    return {
        "nats": sum_by_row(losses),
        "tokens": sum_by_row(torch.ones_like(labels)),
        "correct": sum_by_row(logits.argmax(1) == labels),
    }
