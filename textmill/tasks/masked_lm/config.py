"""The config keys of masked-lm."""

from typing import Annotated

from pydantic import Field

from textmill.config.schema import Config, Gate, Model, Share, Train, Whole


class MaskedModel(Model):
    max_length: Annotated[Whole, Field(ge=4)] | None = None
    """Tokens per window; a longer row gives several. Default: 256, or the model's limit if that is lower."""


class MaskedTrain(Train):
    mask_rate: Annotated[Share, Field(gt=0)] = 0.15
    """The share of tokens that a training step predicts. Evaluation's mask does not follow it."""


class MaskedGate(Gate):
    metric: str | None = "bits_per_byte"
    """The test metric that champion and challenger are compared by. The other metrics are per token, and so mean
    nothing between different tokenizers."""


class MaskedConfig(Config):
    model: MaskedModel = MaskedModel()
    train: MaskedTrain = MaskedTrain()
    gate: MaskedGate = MaskedGate()
