"""The config keys of classify."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from textmill.config.schema import Config, NotNegative, Number, Section, Select, Share, Text, Train
from textmill.tasks.labelled import LabelledData, RenamingData

ABSTENTION_METRICS = ("coverage", "answered_accuracy")


class ClassifyData(LabelledData, RenamingData):
    """The `data` keys of classify."""

    label_separator: Annotated[str, Field(min_length=1)] | Literal[False] | None = None
    """What stands between the labels of a row that has several, such as `","`. Lists need none.
    `false`: a cell is one label even if it looks like a list."""
    positive: Text | None = None
    """The class that precision, recall and F1 refer to. Guessed when there are two classes."""

    def splits_labels(self) -> bool:
        return self.label_separator is None


class ClassifyTrain(Train):
    """The `train` keys of classify."""

    label_weights: Literal["balanced"] | dict[Text, NotNegative] | None = None
    """`{label: weight}`, where unlisted labels weigh 1, or `balanced`."""


class Requirement(Section):
    """The precision or the recall that a threshold has to reach on validation."""

    precision: Annotated[Share, Field(gt=0)] | None = None
    recall: Annotated[Share, Field(gt=0)] | None = None

    @model_validator(mode="after")
    def _one_of_them(self) -> Self:
        if (self.precision is None) == (self.recall is None):
            raise ValueError("should require either a precision or a recall.")
        return self


class Abstain(Section):
    """The accuracy that the rows which a model answers have to reach on validation."""

    accuracy: Annotated[Share, Field(gt=0)]
    """The share of answered rows that are right."""


class ClassifySelect(Select):
    """The `select` keys of classify."""

    metric: str | None = None
    """The validation metric that picks the checkpoint. Default: `f1` with a positive class, else `macro_f1`, and
    `pr_auc` for multi-label data."""
    temperature: bool = True
    """Calibrate the probabilities with a temperature that is fitted on validation."""
    threshold: Requirement | Literal["best_f1"] | Annotated[Number, Field(gt=0, lt=1)] | None = None
    """The probability from which a row is positive: a number, `best_f1`, `{precision: 0.9}` or `{recall: 0.9}`,
    as reached on validation. Default: the likeliest label wins, which for two classes is 0.5.
    For multi-label data it applies to every label, and defaults to 0.5."""
    abstain: Abstain | None = None
    """Mark the rows that the model is too unsure of as [`abstained`](classify.md#abstaining), for a person to see."""


class ClassifyConfig(Config):
    """The whole config of classify."""

    data: ClassifyData
    train: ClassifyTrain = ClassifyTrain()
    select: ClassifySelect = ClassifySelect()

    @model_validator(mode="after")
    def _abstains_if_judged_by_it(self) -> Self:
        for name in (self.gate.metric, *self.gate.floors):
            if name in ABSTENTION_METRICS and self.select.abstain is None:
                raise ValueError(f"judges by {name}, which needs select.abstain. Set that, or choose another metric.")
        return self
