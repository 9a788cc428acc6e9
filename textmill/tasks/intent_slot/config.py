"""The config keys of intent-slot."""

from typing import Literal

from textmill.config.schema import Column, Config, Data, NotNegative, Select, Text, Train
from textmill.tasks.labelled import RenamingData


class IntentSlotData(RenamingData):
    """The `data` keys of intent-slot."""

    path_keys = (*Data.path_keys, "gazetteer")
    column_keys = (*Data.column_keys, "label", "slots")

    label: Column | None = None
    """The intent column. Default: the one called `intent` or `label`."""
    slots: Column | None = None
    """The column of character spans. Default: the one called `slots`, `spans` or `entities`."""
    gazetteer: str | None = None
    """A table with the columns `phrase`, `feature` and, if wanted, `weight`. It ships with the model."""


class IntentSlotTrain(Train):
    """The `train` keys of intent-slot."""

    doc_weight: NotNegative = 1.0
    """The weight of the intent loss, for rows without a `doc_weight` of their own."""
    word_weight: NotNegative = 1.0
    """The weight of the slot loss, for rows without a `word_weight` of their own."""
    label_weights: Literal["balanced"] | dict[Text, NotNegative] | None = None
    """`{intent: weight}`, where unlisted intents weigh 1, or `balanced`."""
    slot_weights: Literal["balanced"] | dict[Text, NotNegative] | None = None
    """The same for the words of each slot. `O` stands for words outside any slot."""


class IntentSlotSelect(Select):
    """The `select` keys of intent-slot."""

    metric: str | None = None
    """The validation metric that picks the checkpoint. Default: `frame_accuracy`."""


class IntentSlotConfig(Config):
    """The whole config of intent-slot."""

    data: IntentSlotData
    train: IntentSlotTrain = IntentSlotTrain()
    select: IntentSlotSelect = IntentSlotSelect()
