"""The config keys of seq2seq."""

from typing import Annotated

from pydantic import Field

from textmill.config.schema import Column, Config, Count, Data, Gate, Model, NotNegative, Switch, Train, Whole


class Seq2SeqData(Data):
    """The `data` keys of seq2seq."""

    column_keys = (*Data.column_keys, "target")

    target: Column | None = None
    """The column of rewritten text, likewise. `ref` also stands for `ref0`, `ref1` and so on."""
    prefix: str = ""
    """Put before every text exactly as written, such as `"grammar: "`. The registered model adds it itself."""


class Seq2SeqModel(Model):
    """The `model` keys of seq2seq."""

    multilingual = "google/mt5-small"

    name: Annotated[str, Field(min_length=1)] = "google-t5/t5-small"
    """The encoder-decoder model to start from: a Hub id, a folder, `s3://` or an MLflow `models:/` URI."""
    max_length: Annotated[Whole, Field(ge=4)] | None = None
    """Tokens per text and per target. Training cuts longer ones with a warning; test and serving rewrite a longer
    text in pieces. Default: 256, or the model's limit if that is lower."""
    freeze_backbone: Switch | NotNegative = False
    """`true` holds the encoder and the embeddings still. A number unfreezes them after that many epochs."""
    num_beams: Count = 1
    """The width of the beam search, in test and in the registered model. 1 is greedy."""
    max_new_tokens: Count | None = None
    """The most tokens to generate for one text, or one piece of a long text. Default: twice `max_length`."""


class Seq2SeqTrain(Train):
    """The `train` keys of seq2seq."""

    fixed_defaults = Train.fixed_defaults | {"learning_rate": 3e-4}

    batch_size: Count = 16
    """Pairs of a text and a target per optimizer step, whatever the number of devices."""


class Seq2SeqGate(Gate):
    """The `gate` keys of seq2seq."""

    metric: str | None = None
    """The test metric that champion and challenger are compared by. Default: `select.metric` if set, else `gleu`."""


class Seq2SeqConfig(Config):
    """The whole config of seq2seq."""

    data: Seq2SeqData
    model: Seq2SeqModel = Seq2SeqModel()
    train: Seq2SeqTrain = Seq2SeqTrain()
    gate: Seq2SeqGate = Seq2SeqGate()
