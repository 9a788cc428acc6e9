"""The config keys of instruct."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from textmill.config.schema import Column, Config, Count, Data, Gate, Lora, Model, Switch, Train, Whole


class InstructData(Data):
    """The `data` keys of instruct."""

    column_keys = (*Data.column_keys, "target")

    text: Column | None = None
    """The column of whole chats, or of prompts. Guessed from names such as `messages`, `prompt` or `instruction`."""
    target: Column | None = None
    """The column of answers to the prompts. Guessed from names such as `completion`, `output` or `response`."""
    input: Column | Literal[False] | None = None
    """A column whose text follows the prompt, as in Alpaca. Default: `input` or `context`. `false`: none."""
    system: Column | Literal[False] | None = None
    """The column of each row's system prompt. Default: `system` or `system_prompt`. `false`: none."""
    history: Column | Literal[False] | None = None
    """The column of earlier messages, or of pairs of a question and its answer. Default: `history`. `false`: none."""
    system_prompt: str | None = None
    """For chats that have none. The registered model adds it itself. Default: one that all training chats share."""


class InstructModel(Model):
    """The `model` keys of instruct."""

    multilingual = "Qwen/Qwen2.5-0.5B-Instruct"
    default_length = 2048

    name: Annotated[str, Field(min_length=1)] = "HuggingFaceTB/SmolLM2-135M-Instruct"
    """The decoder to start from: a Hub id, a folder, `s3://` or an MLflow `models:/` URI."""
    max_length: Annotated[Whole, Field(ge=16)] | None = None
    """Tokens of a prompt and its answer together. A longer chat [loses its oldest turns](instruct.md#long-chats).
    Default: 2,048, or the model's limit if that is lower."""
    max_new_tokens: Count | None = None
    """The most tokens to generate for one answer. Default: as many as the longest training answer has bytes."""
    lora: Switch | Lora = True
    """Train [LoRA adapters](lora.md) in place of the pretrained weights. `false` trains the whole model."""

    @model_validator(mode="after")
    def _has_no_head(self) -> Self:
        if self.freeze_backbone:
            raise ValueError("has no new head for freeze_backbone to train. Leave that key out.")
        return self


class InstructTrain(Train):
    """The `train` keys of instruct."""

    # A pretrained decoder picks up a format in few rows, and soon learns its answers by heart.
    rows_to_see = 2000
    most_epochs = 10
    usual_epochs = 2
    enough_rows = 100_000

    batch_size: Count = 8
    """Chats per optimizer step, whatever the number of devices."""


class InstructGate(Gate):
    """The `gate` keys of instruct."""

    metric: str | None = None
    """The test metric that champion and challenger are compared by. Default: `select.metric` if set, else
    `exact_match` for [short answers](instruct.md#metrics-and-the-gate) and `bits_per_byte` for others."""


class InstructConfig(Config):
    """The whole config of instruct."""

    data: InstructData
    model: InstructModel = InstructModel()
    train: InstructTrain = InstructTrain()
    gate: InstructGate = InstructGate()
