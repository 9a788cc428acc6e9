"""Runs a stock model with a packed stand-in for its base model."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa
import torch

from textmill.training.fast.attention import Kernel
from textmill.training.fast.dropout import dropout, rate_of
from textmill.training.fast.encoders import PackedEncoder
from textmill.training.fast.gpt import PackedGpt
from textmill.training.fast.packing import Packing
from textmill.training.forward import Forward
from textmill.training.learner import Batch, Learner


def stand_in_for(learner: Learner) -> type[PackedEncoder | PackedGpt] | None:
    """Return the class that can replace the learner's base model, or None if that has to run its own code."""
    base: Any = learner.model.base_model
    config = base.config
    is_stock = type(base).__module__.startswith("transformers.m")  # remote code is in transformers_modules
    if config.output_hidden_states or config.output_attentions or not is_stock:
        return None
    if learner.language_model == "CLM":
        return PackedGpt if PackedGpt.fits(base) else None
    return PackedEncoder if PackedEncoder.fits(base) and learner.tokenizer.padding_side == "right" else None


class PackedForward(Forward):
    """A forward pass in which the base model works on one stream of tokens, without padding."""

    is_packed = True

    def __init__(self, learner: Learner, attend: Kernel) -> None:
        super().__init__(learner, f"packed, {attend.__name__}")
        kind = stand_in_for(learner)
        self._base = learner.model.base_model
        assert kind is not None
        self._stand_in = kind(self._base, attend)
        embeddings = getattr(self._base, "embeddings", None)
        self._first_dropout = embeddings.dropout if embeddings else None

    def _run(self, model: torch.nn.Module, rows: pa.Table, batch: Batch, precision: str) -> Any:
        device = self.learner.model.device
        packing = Packing.of(rows["length"].to_numpy(), device, few_shapes=(device.type, precision) == ("cpu", "bf16"))
        with contextlib.ExitStack() as stack:
            stand_in = functools.partial(self._stand_in, packing, self.learner.tokens_read_by_head(batch))
            stack.enter_context(_replacing_forward(self._base, stand_in))
            if module := self._first_dropout:
                stack.enter_context(_replacing_forward(module, functools.partial(dropout, rate=rate_of(module))))
            return self.learner.forward(model, batch)


@contextlib.contextmanager
def _replacing_forward(module: torch.nn.Module, forward: Callable[..., Any]) -> Iterator[None]:
    """Replace a module's `forward` within the block.

    That is only for one pass, so that a model which is saved, or used to generate, is the stock one.
    """
    vars(module)["forward"] = forward
    try:
        yield
    finally:
        del vars(module)["forward"]
