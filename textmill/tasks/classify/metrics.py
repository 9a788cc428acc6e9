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
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from textmill.data.labels import label_key
from textmill.data.spec import Targets
from textmill.evaluation.figures import Confusion, Curve, Figures
from textmill.evaluation.metrics import Arrays, Metric, MetricSet
from textmill.tasks.card import ModelCard
from textmill.tasks.task import Answers

Vector = NDArray[Any]

MAJORITY = "majority baseline"
_BINS = 15
_CURVE_POINTS = 200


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


def metrics(targets: Targets) -> MetricSet:
    """Precision, recall, F1 and the areas refer to the positive class, or else are macro averages."""
    positive = None if targets.positive is None else targets.labels.index(targets.positive)
    by_class = {"precision": Tally.precision, "recall": Tally.recall, "f1": Tally.f1}

    def has_positive(statistics: Arrays) -> bool:
        return positive is None or positive in statistics["truth"]

    found = {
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
    if positive is None:
        default = "macro_f1"
        headline = ["accuracy", "macro_precision", "macro_recall", "macro_f1", "mcc"]
    else:
        default = "f1"
        headline = ["accuracy", "precision", "recall", "f1", "roc_auc", "pr_auc", "mcc"]
    return MetricSet(
        found, select=default, gate=default, headline=headline, baseline=MAJORITY, baseline_metric="balanced_accuracy"
    )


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


def probabilities_of(logits: NDArray[Any], temperature: float) -> NDArray[Any]:
    scaled = logits.astype(np.float64) / temperature
    weights = np.exp(scaled - scaled.max(axis=1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def statistics(outputs: Arrays, rows: pa.Table, card: ModelCard, targets: Targets) -> Arrays:
    own = probabilities_of(outputs["logits"], card.temperature)
    # serving.py chooses by the same rule.
    preference = own.copy()
    if card.threshold is not None and card.positive is not None:
        positive = card.labels.index(card.positive)
        preference[:, positive] = np.where(own[:, positive] >= card.threshold, 2, -1)

    numbers = {label_key(label): number for number, label in enumerate(targets.labels + targets.unseen)}
    place = np.array([numbers.get(label_key(label), len(numbers)) for label in card.labels])
    probabilities = np.zeros((len(own), len(numbers) + 1))
    probabilities[:, place] = own
    chosen = preference.argmax(axis=1)
    return {
        "truth": np.array([numbers[answer] for answer in rows["answer"].to_pylist()], dtype=np.int64),
        "predicted": place[chosen],
        "probabilities": np.ascontiguousarray(probabilities[:, :-1]),
        "confidence": own[np.arange(len(own)), chosen],
    }


def answers(statistics: Arrays, rows: pa.Table, targets: Targets) -> Answers:
    names = np.array([*targets.labels, *targets.unseen, "(a label that has vanished)"], dtype=object)
    truth, predicted = statistics["truth"], statistics["predicted"]
    return Answers(names[truth], names[predicted], truth == predicted, statistics["confidence"])


def figures(statistics: Arrays, targets: Targets) -> Figures:
    labels = targets.labels + targets.unseen
    truth, once = statistics["truth"], np.ones(len(statistics["truth"]))
    matrix = np.zeros((len(labels), len(labels)), dtype=int)
    np.add.at(matrix, (truth, statistics["predicted"]), 1)
    tally = Tally.of(statistics, once)
    columns = {"precision": tally.precision(), "recall": tally.recall(), "f1": tally.f1(), "rows": tally.true}
    per_class = {
        label: {name: float(values[number]) for name, values in columns.items()} for number, label in enumerate(labels)
    }
    curves = {}
    if targets.positive is not None:
        positive = labels.index(targets.positive)
        scores, true, false = ranking(statistics["probabilities"][:, positive], truth == positive, once)
        if true[-1] and false[-1]:
            shown = np.unique(np.linspace(0, len(scores) - 1, _CURVE_POINTS).round().astype(int))
            scores, true, false = scores[shown], true[shown], false[shown]
            recall, at = (true / true[-1]).tolist(), scores.tolist()
            curves["roc"] = Curve(
                "ROC", "False positive rate", "True positive rate",
                [0, *(false / false[-1]).tolist()], [0, *recall], [1, *at], diagonal=True,
            )  # fmt: skip
            curves["precision_recall"] = Curve(
                "Precision and recall", "Recall", "Precision", recall, (true / (true + false)).tolist(), at
            )
    _, claimed, right = reliability(statistics, once)
    curves["reliability"] = Curve(
        "Reliability", "Confidence", "Share correct", claimed.tolist(), right.tolist(), diagonal=True
    )
    return Figures(Confusion(labels, matrix.tolist()), per_class, curves)
