"""Runs a stock model with a packed stand-in for its base model."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa
import torch

from textmill.training.fast.attention import Kernel
from textmill.training.fast.decoders import PackedDecoder
from textmill.training.fast.dropout import dropout, rate_of
from textmill.training.fast.encoders import PackedEncoder
from textmill.training.fast.gpt import PackedGpt
from textmill.training.fast.modern_bert import PackedModernBert
from textmill.training.fast.packing import Packing
from textmill.training.forward import Forward
from textmill.training.learner import Batch, Learner


def stand_in_for(learner: Learner) -> type[PackedEncoder | PackedModernBert | PackedGpt | PackedDecoder] | None:
    """Return the class that can replace the learner's base model, or None if that has to run its own code."""
    base: Any = learner.model.base_model
    config = base.config
    is_stock = type(base).__module__.startswith("transformers.m")  # remote code is in transformers_modules
    if config.output_hidden_states or config.output_attentions or not is_stock:
        return None
    # All but PackedDecoder call the layers' parts themselves, past transformers' gradient checkpointing.
    checkpoints = base.is_activation_checkpointing
    if learner.language_model == "CLM":
        if PackedGpt.fits(base) and not checkpoints:
            return PackedGpt
        return PackedDecoder if PackedDecoder.fits(base) else None
    if checkpoints or learner.tokenizer.padding_side != "right":
        return None
    if PackedModernBert.fits(base):
        return PackedModernBert
    return PackedEncoder if PackedEncoder.fits(base) else None


class PackedForward(Forward):
    """A forward pass in which the base model works on one stream of tokens, without padding."""

    is_packed = True

    def __init__(self, learner: Learner, attend: Kernel) -> None:
        super().__init__(learner, f"packed, {attend.__name__}")
        kind = stand_in_for(learner)
        self._base = learner.model.base_model
        assert kind is not None
        self._stand_in = kind(self._base, attend)
        self._first_dropout = getattr(getattr(self._base, "embeddings", None), "dropout", None)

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
