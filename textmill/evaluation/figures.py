"""Results that are tables and curves, as plain data for KFP, MLflow and the report to draw."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

_MOST_CLASSES = 256


@dataclass(frozen=True)
class Confusion:
    """A confusion matrix."""

    labels: list[str]
    counts: list[list[int]]
    """One line per true class, one column per predicted class."""

    @classmethod
    def of(cls, labels: list[str], truth: NDArray[Any], predicted: NDArray[Any]) -> Self:
        """Count rows by their true and predicted number. Of very many classes, the least confused count as one."""
        places = np.arange(len(labels))
        if len(labels) > _MOST_CLASSES:
            wrong = truth != predicted
            mistakes = np.bincount(np.append(truth[wrong], predicted[wrong]), minlength=len(labels))
            kept = np.sort(np.argsort(-mistakes, kind="stable")[:_MOST_CLASSES])
            places = np.full(len(labels), len(kept))
            places[kept] = np.arange(len(kept))
            labels = [*(labels[number] for number in kept), f"({len(labels) - len(kept):,} others)"]
        counts = np.zeros((len(labels), len(labels)), dtype=int)
        np.add.at(counts, (places[truth], places[predicted]), 1)
        return cls(labels, counts.tolist())


@dataclass(frozen=True)
class Curve:
    """A line in the unit square, such as a ROC curve."""

    title: str
    x_name: str
    y_name: str
    x: list[float]
    y: list[float]
    thresholds: list[float] = field(default_factory=list)
    diagonal: bool = False
    """Whether the line y = x is drawn for comparison."""
    lowest_y: float = 0.0
    """Where the y axis starts."""


@dataclass(frozen=True)
class Scatter:
    """The true and the predicted value of some rows."""

    true: list[float]
    predicted: list[float]


@dataclass(frozen=True)
class Figures:
    """What a task shows of a model's test results, beyond its scores."""

    confusion: Confusion | None = None
    per_class: dict[str, dict[str, float]] = field(default_factory=dict)
    curves: dict[str, Curve] = field(default_factory=dict)
    samples: list[tuple[str, str]] = field(default_factory=list)
    """A prompt and what the model made of it. They count as users' text."""
    scatter: Scatter | None = None
