"""What a task gives the steps, apart from its model. No step and no training code branches on a task's name.

A task imports no torch. docs/new-task.md shows a whole one.
"""

import json
import pkgutil
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from textmill.data.spec import DataSpec, Targets, TaskConfig
from textmill.evaluation.classes import ClassCounts
from textmill.evaluation.figures import Figures
from textmill.evaluation.metrics import Arrays, Metric, MetricSet
from textmill.tasks.answers import Answers
from textmill.tasks.card import ModelCard

if TYPE_CHECKING:  # one needs pydantic, which a bare PyTorch image lacks, and the other torch
    from textmill.config.schema import Config
    from textmill.tasks.model import TaskModel


@dataclass(frozen=True)
class Serving:
    """How the registered model is called."""

    model: str
    """Its `ServedModel`, as `module:Class`. That module's source is copied into the model, with what it imports
    from textmill."""
    outputs: dict[str, Any]
    """The type of each field of a prediction: str, float, int, bool, `[item]`, `{"name": type}` or `{str: type}`."""
    example: dict[str, list[str]]
    """An input frame. Columns other than `text` are inputs of the model too."""
    params: dict[str, float | int] = field(default_factory=dict)
    """What a caller may set for one prediction, with its default."""
    network: str = "textmill.tasks.torch_network:SequenceNetwork"
    """The `TorchNetwork` that runs its weights unless they are exported, as `module:Class`."""


class Task(DataSpec):
    """A task has to give `config`, `model`, `parse`, `targets`, `metrics`, `statistics`, `baselines` and `serving`."""

    config: "type[Config]"
    """The config with this task's own keys and defaults.

    A key under `data` must act through the rows or `Targets`, since those are what runs are compared by.
    """
    model: str
    """Its `TaskModel`, as `module:Class`, so that torch is imported only by the steps that need it."""
    label_options: tuple[str, ...] = ()
    """The keys of `Targets.options` that list more labels, such as slots."""
    labels_whole_rows: bool = False
    """Whether a row's `label` is about all of its text, so that a linear model can look for doubtful ones."""
    is_right_or_wrong: bool = True
    """False if its `answers` are only nearer or further off."""
    generates: bool = False
    """Whether it writes an answer to each test row, a token at a time."""
    is_exportable: bool = False
    """Whether its registered model needs no more of a network than one pass, and so can run on ONNX."""

    @abstractmethod
    def metrics(self, targets: Targets) -> MetricSet:
        """Return the task's metrics. While a config is checked, `targets` is empty."""

    @abstractmethod
    def statistics(self, outputs: Arrays, rows: pa.Table, card: ModelCard, targets: Targets) -> Arrays:
        """Return what the metrics need of each raw row. `outputs` are the model's `eval_outputs`, or from `infer`."""

    @abstractmethod
    def baselines(
        self, train: pa.Table, test: pa.Table, targets: Targets, score_base: Callable[[], Arrays]
    ) -> dict[str, Arrays]:
        """Return the statistics of simple methods on the test rows. `score_base()` gives the starting model's."""

    @abstractmethod
    def serving(self, card: ModelCard) -> Serving:
        """Describe the registered model: its code, inputs and outputs."""

    def model_class(self) -> "type[TaskModel]":
        """Import and return the class that `model` names."""
        model_class: type[TaskModel] = pkgutil.resolve_name(self.model)
        return model_class

    # Optional: judging

    def variant_for_options(self, options: Mapping[str, Any]) -> "Task":
        """Return the variant that `variant_for_tables` chose, by the options that its `targets` noted."""
        return self

    def possible_metrics(self) -> Mapping[str, Metric]:
        """Return the metrics that a config may name before its data, and so its variant, is known."""
        return self.metrics(Targets()).all

    def calibrate(
        self, outputs: Arrays, rows: pa.Table, card: ModelCard, targets: Targets, config: TaskConfig
    ) -> tuple[ModelCard, list[str]]:
        """Fit what follows training, such as a temperature, on validation rows. Return the new card, and warnings."""
        return card, []

    def mismatch(self, card: ModelCard, targets: Targets) -> str | None:
        """Return why the model with this card can't be run on these targets' rows, or None if it can."""
        return None

    def unrelated_labels(self, card: ModelCard, targets: Targets) -> str | None:
        """Return a description of both sets of labels if they share too few for a comparison, or else None."""
        return None

    def comparable(self, statistics: Arrays, challenger: Arrays) -> Arrays:
        """Return the statistics of a champion or a baseline in the challenger's terms, such as per token of its own."""
        return statistics

    def class_counts(self, statistics: Arrays, targets: Targets) -> list[ClassCounts]:
        """Return each row's outcome on each class, for every kind of class that the task has."""
        return []

    def guess_positive(self, label_counts: Mapping[str, int]) -> str | None:
        """Return the class that precision and recall refer to where nobody has named one, or None."""
        return None

    # Optional: models from and for elsewhere

    def folded(self, card: ModelCard) -> tuple[float, float, ModelCard]:
        """Return the factor and the offset that the card applies to logits, and the card of a model that has them."""
        return 1 / card.temperature, 0.0, replace(card, temperature=1.0)

    @property
    def is_importable(self) -> bool:
        """Whether `textmill import` takes a Hugging Face model for this task."""
        return type(self).imported_card is not Task.imported_card

    def imported_card(self, card: ModelCard, config: TaskConfig, model_config: Mapping[str, Any]) -> ModelCard:
        """Return the card with the labels and options of a model that was trained elsewhere, given its config.json."""
        raise NotImplementedError

    # Optional: display

    @property
    def has_answers(self) -> bool:
        """Whether each row has an answer to show."""
        return type(self).answers is not Task.answers

    def describe_answer(self, row: Mapping[str, Any]) -> str:
        """Format a parsed row's label, references or answer for `textmill check`."""
        answer = row.get("label", row.get("references", row["answer"]))
        return " | ".join(answer) if isinstance(answer, list) else str(answer)

    def answers(self, statistics: Arrays, rows: pa.Table, targets: Targets) -> Answers | None:
        """Return each row's outcome for the report, or None if a row has no answer to show."""
        return None

    def figures(self, statistics: Arrays, targets: Targets) -> Figures:
        """Return the tables, curves and samples that say more than single numbers."""
        return Figures()

    def show(self, text: str, prediction: Mapping[str, Any]) -> str:
        """Format one prediction for `textmill predict`."""
        return json.dumps(prediction, ensure_ascii=False)
