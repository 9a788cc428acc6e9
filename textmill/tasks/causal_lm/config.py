"""The config keys of causal-lm."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from textmill.config.schema import AUTO, Config, Count, Data, Gate, Model, Number, Section, Share, Train, Whole

_FROM_SCRATCH: dict[str, Any] = {
    "batch_size": 64,
    "max_steps": 2500,
    "learning_rate": 1e-3,
    "decay": "cosine",
    "floor": 0.1,
    "warmup": 0.04,
    "weight_decay": 0.1,
    "betas": (0.9, 0.99),
    "eval_steps": 250,
}


class CausalData(Data):
    """The `data` keys of causal-lm."""

    validation_share: Annotated[Number, Field(gt=0, lt=0.5)] = 0.05
    """The share of data.train that validates if there is no data.validation: the text just before test."""
    test_share: Annotated[Number, Field(gt=0, lt=0.5)] = 0.05
    """The share of data.train that tests if there is no data.test: the end of the text."""

    @field_validator("max_train_rows", "max_eval_rows")
    @classmethod
    def _no_sample(cls, value: int | None) -> int | None:
        if value is not None:
            raise ValueError(
                "can't sample a running text. Lower train.max_steps, data.validation_share or data.test_share instead"
            )
        return value

    @field_validator("group", "slices")
    @classmethod
    def _no_columns(cls, value: Any) -> Any:
        if value not in (None, []):
            raise ValueError("has no meaning for a running text, so leave it out")
        return value


class Scratch(Section):
    """The shape of a GPT that is trained from scratch."""

    n_layer: Count = 6
    """Transformer blocks."""
    n_head: Count = 6
    """Attention heads in each block."""
    n_embd: Count = 384
    """The width, a multiple of `n_head`."""
    block_size: Count = 256
    """The context, in characters."""
    dropout: Annotated[Share, Field(lt=1)] = 0.2
    """Of the embeddings, the attention and each block's output."""

    @model_validator(mode="after")
    def _heads_share_the_width(self) -> Self:
        if self.n_embd % self.n_head:
            raise ValueError(f"needs an n_embd that is divisible by n_head, and has {self.n_embd} and {self.n_head}.")
        return self


class CausalModel(Model):
    """The `model` keys of causal-lm."""

    multilingual = "Qwen/Qwen2.5-0.5B"

    name: Annotated[str, BeforeValidator(lambda name: "" if name is None else name)] = ""
    """A pretrained model to fine-tune, such as `distilbert/distilgpt2`. Without one, a GPT learns the characters from
    scratch, and `train` has [other defaults](causal-lm.md#training)."""
    max_length: Annotated[Whole, Field(ge=4)] | None = None
    """Tokens per window of a pretrained model. Default: 256, or the model's limit if that is lower."""
    scratch: Scratch | None = None
    """The size of the GPT that is trained when there is no `name`."""

    @property
    def shape(self) -> Scratch:
        """The shape of the new GPT, with the defaults if `scratch` is not given."""
        return self.scratch or Scratch()

    def scratch_length(self) -> int | None:
        """Return the context of a GPT that is trained from scratch, or None with a pretrained model."""
        return None if self.name else self.shape.block_size

    @model_validator(mode="after")
    def _one_start(self) -> Self:
        if self.name and self.scratch:
            raise ValueError("has both a name and scratch. Keep name to fine-tune, or scratch to train a new GPT.")
        if not self.name and (self.max_length or self.revision):
            raise ValueError("takes max_length and revision only with a name. A new GPT has scratch.block_size.")
        if self.freeze_backbone:
            raise ValueError("has no new head for freeze_backbone to train. Leave that key out.")
        return self


class CausalGate(Gate):
    """The `gate` keys of causal-lm."""

    metric: str | None = "bits_per_byte"
    """The test metric that champion and challenger are compared by. `loss` and `perplexity` are per token, and so
    mean nothing between different tokenizers."""


class CausalConfig(Config):
    """The whole config of causal-lm."""

    data: CausalData
    model: CausalModel = CausalModel()
    gate: CausalGate = CausalGate()

    @model_validator(mode="after")
    def _scratch_defaults(self) -> Self:
        """Give `train` the defaults for training from scratch.

        They stay unset keys, so that a later override of `model.name` or `train.epochs` still displaces them.
        """
        if not self.model.name:
            given = self.train.model_fields_set
            displaced = {key for key in given if getattr(self.train, key) != AUTO}
            if "epochs" in displaced or "train.epochs" in self.sweep:
                displaced.add("max_steps")
            values = dict(self.train) | {key: value for key, value in _FROM_SCRATCH.items() if key not in displaced}
            object.__setattr__(self, "train", Train.model_construct(set(given), **values))
        return self
