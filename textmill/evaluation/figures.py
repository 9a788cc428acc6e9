"""Results that are tables and curves, as plain data for KFP, MLflow and the report to draw."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Confusion:
    """A confusion matrix."""

    labels: list[str]
    counts: list[list[int]]
    """One line per true class, one column per predicted class."""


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


@dataclass(frozen=True)
class Figures:
    """What a task shows of a model's test results, beyond its scores."""

    confusion: Confusion | None = None
    per_class: dict[str, dict[str, float]] = field(default_factory=dict)
    curves: dict[str, Curve] = field(default_factory=dict)
    samples: list[tuple[str, str]] = field(default_factory=list)
    """A prompt and what the model made of it. They count as users' text."""
