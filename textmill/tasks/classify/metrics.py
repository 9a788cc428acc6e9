"""Classification metrics over per-row statistics, with each row counted any number of times.

The statistics are `truth` and `predicted`, as numbers into labels + unseen; `probabilities`, one
column for each of those; and the `confidence` in the prediction.
A champion may predict a class that the data no longer has: that is the one number past them.

They equal scikit-learn's, which a property test holds. They are written here because the gate
computes them on thousands of resamples, where scikit-learn's input checks would take minutes.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from textmill.tasks.protocol import Metric, Targets

if TYPE_CHECKING:
    from textmill.tasks.protocol import Arrays

Vector = NDArray[Any]

_BINS = 15


@dataclass(frozen=True)
class Tally:
    """For each class, the rows that have it, those predicted to, and those that are both."""

    true: Vector
    predicted: Vector
    correct: Vector

    @classmethod
    def of(cls, statistics: Arrays, counts: Vector) -> Tally:
        truth, predicted = statistics["truth"], statistics["predicted"]
        size = statistics["probabilities"].shape[1] + 1
        return cls(
            np.bincount(truth, counts, size),
            np.bincount(predicted, counts, size),
            np.bincount(truth, counts * (truth == predicted), size),
        )

    def precision(self) -> Vector:
        return _ratio(self.correct, self.predicted)

    def recall(self) -> Vector:
        return _ratio(self.correct, self.true)

    def f1(self) -> Vector:
        return _ratio(2 * self.correct, self.true + self.predicted)

    def accuracy(self) -> float:
        return float(self.correct.sum() / self.true.sum())

    def balanced_accuracy(self) -> float:
        return float(self.recall()[self.true > 0].mean())

    def mcc(self) -> float:
        total = self.true.sum()
        spread = (total**2 - self.predicted @ self.predicted) * (total**2 - self.true @ self.true)
        agreement = self.correct.sum() * total - self.true @ self.predicted
        return float(agreement / np.sqrt(spread)) if spread > 0 else 0.0


def metrics(targets: Targets) -> dict[str, Metric]:
    """Precision, recall, F1 and the areas refer to the positive class, or else are macro averages."""
    positive = None if targets.positive is None else targets.labels.index(targets.positive)
    by_class = {"precision": Tally.precision, "recall": Tally.recall, "f1": Tally.f1}

    def has_positive(statistics: Arrays) -> bool:
        return positive is None or positive in statistics["truth"]

    return {
        "accuracy": Metric(partial(_overall, Tally.accuracy)),
        **{
            name: Metric(partial(_of_class, figure, positive), can_judge=has_positive)
            for name, figure in by_class.items()
        },
        "roc_auc": Metric(partial(_area, _roc_area, positive)),
        "pr_auc": Metric(partial(_area, _average_precision, positive)),
        "mcc": Metric(partial(_overall, Tally.mcc), can_judge=lambda found: np.ptp(found["truth"]) > 0),
        "balanced_accuracy": Metric(partial(_overall, Tally.balanced_accuracy)),
        **{f"macro_{name}": Metric(partial(_of_class, figure, None)) for name, figure in by_class.items()},
        "loss": Metric(_log_loss, higher_is_better=False),
        "brier": Metric(_brier, higher_is_better=False),
        "ece": Metric(_calibration_error, higher_is_better=False),
    }


def reliability(statistics: Arrays, counts: Vector) -> tuple[Vector, Vector, Vector]:
    """Rows, mean confidence and share correct, in each of 15 equal bins of confidence that has rows."""
    confidence, correct = statistics["confidence"], statistics["truth"] == statistics["predicted"]
    bins = np.minimum((confidence * _BINS).astype(int), _BINS - 1)
    rows, claimed, right = (np.bincount(bins, counts * values) for values in (1, confidence, correct))
    return rows[rows > 0], claimed[rows > 0] / rows[rows > 0], right[rows > 0] / rows[rows > 0]


def ranking(scores: Vector, is_positive: Vector, counts: Vector) -> tuple[Vector, Vector, Vector]:
    """Each distinct score, falling, with the true and the false positives at or above it."""
    order = np.argsort(-scores)
    order = order[counts[order] > 0]
    last_of_score = np.append(np.diff(scores[order]) != 0, True)
    true = np.cumsum((counts * is_positive)[order])[last_of_score]
    false = np.cumsum((counts * ~is_positive)[order])[last_of_score]
    return scores[order][last_of_score], true, false


def _ratio(part: Vector, whole: Vector) -> Vector:
    return np.divide(part, whole, out=np.zeros(len(part)), where=whole > 0)


def _overall(figure: Callable[[Tally], float], statistics: Arrays, counts: Vector) -> float:
    return figure(Tally.of(statistics, counts))


def _of_class(figure: Callable[[Tally], Vector], positive: int | None, statistics: Arrays, counts: Vector) -> float:
    tally = Tally.of(statistics, counts)
    if positive is not None:
        return float(figure(tally)[positive])
    # Not the classes that are merely predicted: two models would then be averaged over different ones.
    return float(figure(tally)[tally.true > 0].mean())


def _area(area: Callable[[Vector, Vector], float], positive: int | None, statistics: Arrays, counts: Vector) -> float:
    truth, probabilities = statistics["truth"], statistics["probabilities"]
    present = np.unique(truth[counts > 0])
    if len(present) < 2 or (positive is not None and positive not in present):
        return float("nan")
    classes = present if positive is None else [positive]
    return float(np.mean([area(*ranking(probabilities[:, c], truth == c, counts)[1:]) for c in classes]))


def _roc_area(true: Vector, false: Vector) -> float:
    return float(np.trapezoid(np.append(0, true / true[-1]), np.append(0, false / false[-1])))


def _average_precision(true: Vector, false: Vector) -> float:
    return float(np.diff(true, prepend=0) @ (true / (true + false)) / true[-1])


def _calibration_error(statistics: Arrays, counts: Vector) -> float:
    rows, claimed, right = reliability(statistics, counts)
    return float(np.average(np.abs(claimed - right), weights=rows))


def _brier(statistics: Arrays, counts: Vector) -> float:
    """Halved for two classes, which is the usual binary form."""
    probabilities = statistics["probabilities"]
    errors = (probabilities**2).sum(axis=1) - 2 * probabilities[np.arange(len(counts)), statistics["truth"]] + 1
    return float(np.average(errors, weights=counts)) / (2 if probabilities.shape[1] == 2 else 1)


def _log_loss(statistics: Arrays, counts: Vector) -> float:
    of_truth = statistics["probabilities"][np.arange(len(counts)), statistics["truth"]]
    return float(np.average(-np.log(np.maximum(of_truth, np.finfo(float).eps)), weights=counts))
