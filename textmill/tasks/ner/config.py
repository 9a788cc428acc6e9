"""The config keys of ner."""

from typing import Annotated

from pydantic import Field

from textmill.config.schema import Column, Config, Data, Model, Select, Switch, Text, Train, Whole
from textmill.tasks.labelled import RenamingData


class NerData(RenamingData):
    """The `data` keys of ner."""

    column_keys = (*Data.column_keys, "label")
    has_empty_answers = True

    text: Column | None = None
    """The column of texts, or of lists of tokens, by name or number from 0. Guessed when there is one clear answer."""
    label: Column | None = None
    """The column of tags or of character spans. Default: one with a name such as `ner_tags`, `entities` or `spans`."""
    tag_names: list[Text] = []
    """What tags that are numbers stand for, from 0 on: `[O, B-PER, I-PER]`. A Hugging Face data set says so itself."""


class NerModel(Model):
    """The `model` keys of ner."""

    max_length: Annotated[Whole, Field(ge=8)] | None = None
    """Tokens per window. A longer text is tagged in several that overlap. Default: 256, or the model's limit if that
    is lower."""


class NerTrain(Train):
    """The `train` keys of ner."""

    rows_to_see = 15_000  # few of a row's words are in an entity


class NerSelect(Select):
    """The `select` keys of ner."""

    metric: str | None = None
    """The validation metric that picks the checkpoint. Default: `f1`."""
    outside_penalty: Switch = True
    """Fit on validation [how readily](ner.md#training) a word is marked. `false` takes the likeliest tags."""


class NerConfig(Config):
    """The whole config of ner."""

    data: NerData
    model: NerModel = NerModel()
    train: NerTrain = NerTrain()
    select: NerSelect = NerSelect()
