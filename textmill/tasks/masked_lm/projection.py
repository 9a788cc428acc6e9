"""Logits at chosen positions only. Its source is copied into each registered model, so it imports no textmill."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch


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
