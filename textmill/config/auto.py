"""Chooses what `auto` stands for under `train`. It is one rule for all data; docs/training.md has the experiments."""

import math
from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel

from textmill.config.schema import AUTO, Train
from textmill.runtime.text import counted

# The learning rate is this, divided by the model's width and its layers.
_RATE_TIMES_SIZE = 0.35
_LOWEST_RATE = 1e-5
_HIGHEST_RATE = 5e-4
_RATE_OF_UNKNOWN_SIZE = 5e-5
_T5_RATE_FACTOR = 4  # its weights are that much larger, and AdamW's steps don't grow with them

# With labels, the rate falls from the last layer to the embeddings. It starts higher, so that its mean stays the same.
_LAST_LAYERS_FACTOR = 1.6
_EMBEDDINGS_SHARE = 0.25
_HEAD_RATE_FACTOR = 50

# With LoRA, the rate is this, divided by the model's width.
_LORA_RATE_TIMES_WIDTH = 0.5
_HIGHEST_LORA_RATE = 1e-3
_LORA_RATE_OF_UNKNOWN_SIZE = 2e-4

# Small data is repeated until the model has seen enough rows, which takes longer the more labels there are.
_ROWS_TO_SEE_PER_LABEL = 250
_MOST_ROWS_TO_SEE = 28_000

_MOST_EVALUATIONS = 7
_PATIENCE = 3


class ModelSize(BaseModel):
    """What the learning rate depends on. Width and layers are None where the model's config doesn't give them."""

    width: int | None = None
    layers: int | None = None
    is_t5: bool = False
    shares_layers: bool = False
    """Whether all layers have the same weights, as ALBERT's do. Their rates can't differ then."""

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> Self:
        """Return the size that a model's config.json states."""
        config = {**config, **(config.get("text_config") or {})}

        def first(*keys: str) -> int | None:
            return next((config[key] for key in keys if isinstance(config.get(key), int)), None)

        return cls(
            width=first("hidden_size", "d_model", "dim", "n_embd"),
            layers=first("num_hidden_layers", "num_layers", "n_layers", "n_layer", "encoder_layers"),
            is_t5=str(config.get("model_type")).endswith("t5"),
            shares_layers="num_hidden_groups" in config,
        )


class Choice(BaseModel):
    """The values that a trial trains with, whether the config sets them or leaves them at `auto`."""

    learning_rate: float | None
    """None only in `textmill check`, if the model's size is not at hand."""
    head_learning_rate: float | None
    """None if there is no head, or if it has no rate of its own."""
    layer_decay: float = 1.0
    epochs: float | None
    """None if train.max_steps decides."""
    eval_epochs: int
    """The epochs between evaluations, unless train.eval_steps is set."""
    patience: int | None

    def __str__(self) -> str:
        rate = "by the model's size" if self.learning_rate is None else f"{self.learning_rate:g}"
        parts = [f"learning rate {rate}"]
        if self.head_learning_rate:
            parts.append(f"{self.head_learning_rate:g} for the head")
        if self.layer_decay < 1:
            parts.append(f"a layer decay of {self.layer_decay:g}")
        if self.epochs:
            parts.append("1 epoch" if self.epochs == 1 else f"{self.epochs:g} epochs")
        if self.patience:
            parts.append(f"a patience of {counted(self.patience, 'evaluation')}")
        return ", ".join(parts)

    def config_keys(self) -> dict[str, float | None]:
        """Return the values under their dotted config keys."""
        return {f"train.{key}": value for key, value in self.model_dump(exclude={"eval_epochs"}).items()}


def choose(train: Train, size: ModelSize | None, rows: int, labels: int, lora: bool = False) -> Choice:
    """Return the values to train with, for this many training rows and labels. Without labels there is no head."""
    head_rate = None if train.head_learning_rate == AUTO else train.head_learning_rate
    layer_decay = None if train.layer_decay == AUTO else train.layer_decay
    rate: float | None = None
    if train.learning_rate != AUTO:
        rate = train.learning_rate
    elif size and lora:
        rate = _lora_rate(size)
        if labels and head_rate is None:
            head_rate = _rounded(_HEAD_RATE_FACTOR * _learning_rate(size, decays=False))
    elif size:
        if labels and size.layers and not size.shares_layers and layer_decay is None:
            layer_decay = round(_EMBEDDINGS_SHARE ** (1 / size.layers), 2)
        rate = _learning_rate(size, decays=layer_decay not in (None, 1))
        if labels and head_rate is None:
            head_rate = _rounded(_HEAD_RATE_FACTOR * rate)

    epochs: float | None = None
    eval_epochs = 1
    patience = None
    if train.max_steps is None and train.epochs == AUTO:
        epochs = _epochs(train, rows, labels)
        eval_epochs = math.ceil(epochs / _MOST_EVALUATIONS)
        if train.eval_steps is None and epochs > _PATIENCE + 1:
            patience = _PATIENCE
    elif train.max_steps is None and train.epochs != AUTO:
        epochs = train.epochs
    if train.patience != AUTO:
        patience = train.patience
        eval_epochs = 1  # since that patience counts epochs
    return Choice(
        learning_rate=rate,
        head_learning_rate=head_rate,
        layer_decay=layer_decay or 1,
        epochs=epochs,
        eval_epochs=eval_epochs,
        patience=patience,
    )


def _learning_rate(size: ModelSize, *, decays: bool) -> float:
    if not (size.width and size.layers):
        return _RATE_OF_UNKNOWN_SIZE
    rate = _RATE_TIMES_SIZE / (size.width * size.layers)
    if size.is_t5:
        rate *= _T5_RATE_FACTOR
    if decays:
        rate *= _LAST_LAYERS_FACTOR
    return _rounded(min(max(rate, _LOWEST_RATE), _HIGHEST_RATE))


def _lora_rate(size: ModelSize) -> float:
    if not size.width:
        return _LORA_RATE_OF_UNKNOWN_SIZE
    return _rounded(min(_LORA_RATE_TIMES_WIDTH / size.width, _HIGHEST_LORA_RATE))


def _epochs(train: Train, rows: int, labels: int) -> int:
    to_see = min(train.rows_to_see + _ROWS_TO_SEE_PER_LABEL * labels, _MOST_ROWS_TO_SEE)
    for_small_data = min(round(to_see / rows), train.most_epochs)
    for_large_data = min(round(train.enough_rows / rows), train.usual_epochs)
    return max(for_small_data, for_large_data, 1)


def _rounded(rate: float) -> float:
    """Round to two significant digits."""
    return float(f"{rate:.1e}")
