"""The config keys of masked-lm."""

from typing import Annotated

from pydantic import Field

from textmill.config.schema import Config, Gate, Model, Share, Train, Whole


class MaskedModel(Model):
    """The `model` keys of masked-lm."""

    max_length: Annotated[Whole, Field(ge=4)] | None = None
    """Tokens per window; a longer row gives several. Default: 256, or the model's limit if that is lower."""


class MaskedTrain(Train):
    """The `train` keys of masked-lm."""

    mask_rate: Annotated[Share, Field(gt=0)] = 0.15
    """The share of tokens that a training step predicts. Evaluation's mask does not follow it."""


class MaskedGate(Gate):
    """The `gate` keys of masked-lm."""

    metric: str | None = "bits_per_byte"
    """The test metric that champion and challenger are compared by. The other metrics are per token, and so mean
    nothing between different tokenizers."""


class MaskedConfig(Config):
    """The whole config of masked-lm."""

    model: MaskedModel = MaskedModel()
    train: MaskedTrain = MaskedTrain()
    gate: MaskedGate = MaskedGate()
