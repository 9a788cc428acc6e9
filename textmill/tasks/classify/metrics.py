"""Classification metrics over per-row statistics, with each row counted any number of times.

The statistics are `truth` and `predicted`, as numbers into labels + unseen; `probabilities`, one
column for each of those; and the `confidence` in the prediction.
A champion may predict a class that the data no longer has: that is the one number past them.
With very many classes, the columns of `probabilities` are each row's own `classes`: see shortlist.py.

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
from textmill.evaluation.areas import AREAS, average_precision, cumulative_counts, roc_area
from textmill.evaluation.figures import Confusion, Curve, Figures
from textmill.evaluation.metrics import Arrays, Metric, MetricSet
from textmill.tasks.answers import Answers
from textmill.tasks.card import ModelCard
from textmill.tasks.classify.shortlist import (
    CALIBRATED,
    MOST_CLASSES_IN_FULL,
    NO_AREA,
    UNCALIBRATED,
    probabilities_of,
    row_areas,
    shortlisted,
)

Vector = NDArray[Any]

MAJORITY = "majority baseline"
BINS = 15
_CURVE_POINTS = 200


@dataclass(frozen=True)
class Tally:
    """For each class, the rows that have it, those predicted to, and those that are both."""

    true: Vector
    predicted: Vector
    correct: Vector

    @classmethod
    def of(cls, statistics: Arrays, counts: Vector, targets: Targets) -> Tally:
        """Count the classes of the statistics, with each row taken `counts` times."""
        truth = statistics["truth"]
        predicted = statistics["predicted"]
        size = len(targets.labels) + len(targets.unseen) + 1
        return cls(
            np.bincount(truth, counts, size),
            np.bincount(predicted, counts, size),
            np.bincount(truth, np.where(truth == predicted, counts, 0), size),
        )

    def precision(self) -> Vector:
        """Return each class's precision, or 0 where it is never predicted."""
        return _ratio(self.correct, self.predicted)

    def recall(self) -> Vector:
        """Return each class's recall, or 0 where it has no rows."""
        return _ratio(self.correct, self.true)

    def f1(self) -> Vector:
        """Return each class's F1."""
        return _ratio(2 * self.correct, self.true + self.predicted)

    def accuracy(self) -> float:
        """Return the share of rows that are right."""
        return float(self.correct.sum() / self.true.sum())

    def balanced_accuracy(self) -> float:
        """Return the mean recall of the classes that have rows."""
        return float(self.recall()[self.true > 0].mean())

    def mcc(self) -> float:
        """Return the Matthews correlation coefficient, or 0 where it is undefined."""
        total = self.true.sum()
        spread = (total**2 - self.predicted @ self.predicted) * (total**2 - self.true @ self.true)
        agreement = self.correct.sum() * total - self.true @ self.predicted
        return float(agreement / np.sqrt(spread)) if spread > 0 else 0.0


def build_metrics(targets: Targets) -> MetricSet:
    """Return the metrics of rows with one label.

    Precision, recall, F1 and the areas refer to the positive class, or else are macro averages.
    """
    positive = None if targets.positive is None else targets.labels.index(targets.positive)
    by_class = {"precision": Tally.precision, "recall": Tally.recall, "f1": Tally.f1}

    def has_positive(statistics: Arrays) -> bool:
        return positive is None or positive in statistics["truth"]

    def has_both_sides(rows: pa.Table) -> bool:
        answers = rows["answer"].unique().to_pylist()
        return len(answers) > 1 and (targets.positive is None or label_key(targets.positive) in answers)

    overall = partial(_overall, targets)
    of_class = partial(_of_class, targets)
    by_name = {
        "accuracy": Metric(partial(overall, Tally.accuracy)),
        **{
            name: Metric(partial(of_class, figure, positive), can_judge=has_positive)
            for name, figure in by_class.items()
        },
        "roc_auc": Metric(partial(_area, roc_area, positive), is_defined_on=has_both_sides, can_mix=False),
        "pr_auc": Metric(partial(_area, average_precision, positive), is_defined_on=has_both_sides, can_mix=False),
        "mcc": Metric(partial(overall, Tally.mcc), can_judge=lambda statistics: np.ptp(statistics["truth"]) > 0),
        "balanced_accuracy": Metric(partial(overall, Tally.balanced_accuracy)),
        **{f"macro_{name}": Metric(partial(of_class, figure, None)) for name, figure in by_class.items()},
        "loss": Metric(_log_loss, higher_is_better=False),
        "brier": Metric(_brier, higher_is_better=False),
        "ece": Metric(_calibration_error, higher_is_better=False, can_mix=False),
    }
    if positive is None:
        default = "macro_f1"
        headline = ["accuracy", "macro_precision", "macro_recall", "macro_f1", "mcc"]
    else:
        default = "f1"
        headline = ["accuracy", "precision", "recall", "f1", "roc_auc", "pr_auc", "mcc"]
    return MetricSet(
        by_name, select=default, gate=default, headline=headline, baseline=MAJORITY, baseline_metric="balanced_accuracy"
    )


def is_correct(statistics: Arrays) -> Vector:
    """Return whether each row got its label."""
    return np.asarray(statistics["truth"] == statistics["predicted"])


def reliability(statistics: Arrays, counts: Vector) -> tuple[Vector, Vector, Vector]:
    """Return the rows, mean confidence and share correct, in each of the equal bins of confidence that has rows."""
    confidence = statistics["confidence"]
    correct = is_correct(statistics)
    bins = np.minimum((confidence * BINS).astype(int), BINS - 1)
    rows = np.bincount(bins, counts)
    claimed = np.bincount(bins, counts * confidence)
    right = np.bincount(bins, np.where(correct, counts, 0))
    used = rows > 0
    return rows[used], claimed[used] / rows[used], right[used] / rows[used]


def _ratio(part: Vector, whole: Vector) -> Vector:
    """Divide element by element, with 0 where `whole` is 0."""
    return np.divide(part, whole, out=np.zeros(len(part)), where=whole > 0)


def _overall(targets: Targets, figure: Callable[[Tally], float], statistics: Arrays, counts: Vector) -> float:
    """Compute a figure that is over all classes, such as accuracy."""
    return figure(Tally.of(statistics, counts, targets))


def _of_class(
    targets: Targets, figure: Callable[[Tally], Vector], positive: int | None, statistics: Arrays, counts: Vector
) -> float:
    """Compute a figure for the positive class, or its macro average if there is none."""
    tally = Tally.of(statistics, counts, targets)
    if positive is not None:
        return float(figure(tally)[positive])
    # Not the classes that are merely predicted: two models would then be averaged over different ones.
    return float(figure(tally)[tally.true > 0].mean())


def _area(area: Callable[[Vector, Vector], float], positive: int | None, statistics: Arrays, counts: Vector) -> float:
    """Compute the area under a curve for the positive class, or its macro average. It is NaN without two classes."""
    truth = statistics["truth"]
    present = np.unique(truth[counts > 0])
    if len(present) < 2 or (positive is not None and positive not in present):
        return float("nan")
    classes = present if positive is None else [positive]
    known = np.full(truth.max() + 1, float(NO_AREA))
    if "areas" in statistics:
        shares = statistics["areas"][:, AREAS.index(area)]
        known = _ratio(np.bincount(truth, counts * shares), np.bincount(truth, counts))
    areas = []
    for number in classes:
        if known[number] >= 0:
            areas.append(known[number])
            continue
        _, true_positives, false_positives = cumulative_counts(
            probability_of(number, statistics), truth == number, counts
        )
        areas.append(area(true_positives, false_positives))
    return float(np.mean(areas))


def _calibration_error(statistics: Arrays, counts: Vector) -> float:
    rows, claimed, right = reliability(statistics, counts)
    return float(np.average(np.abs(claimed - right), weights=rows))


def _brier(statistics: Arrays, counts: Vector) -> float:
    """Compute the Brier score. It is halved for two classes, which is the usual binary form."""
    probabilities = statistics["probabilities"]
    squares = statistics["squares"] if "squares" in statistics else (probabilities**2).sum(axis=1)
    errors = squares - 2 * _probability_of_truth(statistics) + 1
    return float(np.average(errors, weights=counts)) / (2 if probabilities.shape[1] == 2 else 1)


def _log_loss(statistics: Arrays, counts: Vector) -> float:
    of_truth = _probability_of_truth(statistics)
    return float(np.average(-np.log(np.maximum(of_truth, np.finfo(float).eps)), weights=counts))


def _probability_of_truth(statistics: Arrays) -> Vector:
    if "of_truth" in statistics:
        return statistics["of_truth"]
    truth = statistics["truth"]
    return np.asarray(statistics["probabilities"][np.arange(len(truth)), truth])


def row_statistics(outputs: Arrays, rows: pa.Table, card: ModelCard, targets: Targets, *, ranks: bool = True) -> Arrays:
    """Return each row's statistics from a model's logits, or its shortlists.

    Its labels may differ from the data's, and data.label_map may have given several of them one name.
    Without `ranks`, the time for the exact areas of very many classes is saved.
    """
    numbers = {label_key(label): number for number, label in enumerate(targets.labels + targets.unseen)}
    data_numbers = np.array([numbers.get(label_key(label), len(numbers)) for label in card.labels])
    truth = np.array([numbers[answer] for answer in rows["answer"].to_pylist()], dtype=np.int64)
    if "logits" in outputs and max(len(numbers), len(card.labels)) > MOST_CLASSES_IN_FULL:
        model_numbers = np.full(len(numbers) + 1, -1)
        model_numbers[data_numbers] = np.arange(len(card.labels))
        logits = outputs["logits"]
        outputs = shortlisted(logits, model_numbers[truth], card)
        if ranks:
            outputs["areas"] = row_areas(logits, model_numbers[truth], card)

    if "logits" in outputs:
        model_probabilities = probabilities_of(outputs["logits"], card.temperature)
        classes = np.broadcast_to(np.arange(len(card.labels)), model_probabilities.shape)
        probabilities = np.zeros((len(truth), len(numbers) + 1))
        for column, number in enumerate(data_numbers):
            probabilities[:, number] += model_probabilities[:, column]
        by_class = {"probabilities": np.ascontiguousarray(probabilities[:, :-1])}
    else:
        entry = UNCALIBRATED if card.temperature == 1 else CALIBRATED
        by_class = {name: outputs[name][:, entry] for name in ("probabilities", "of_truth", "squares")}
        if "areas" in outputs:
            by_class["areas"] = outputs["areas"][:, entry]
        model_probabilities = by_class["probabilities"]
        classes = outputs["classes"]
        by_class["classes"] = data_numbers[classes].astype(np.int32)
        listed_truth = (model_probabilities * (by_class["classes"] == truth[:, None])).sum(axis=1)
        by_class["of_truth"] = np.maximum(by_class["of_truth"], listed_truth)

    # The threshold puts the positive class above or below every probability. serving.py chooses by the same rule.
    preference = model_probabilities
    if card.threshold is not None and card.positive is not None:
        positive = np.array([label == card.positive for label in card.labels])[classes]
        reaches = (model_probabilities * positive).sum(axis=1, keepdims=True) >= card.threshold
        preference = np.where(positive, np.where(reaches, np.inf, -np.inf), model_probabilities)
    chosen = np.arange(len(truth)), preference.argmax(axis=1)
    predicted = data_numbers[classes[chosen]]
    return {"truth": truth, "predicted": predicted, **by_class, "confidence": model_probabilities[chosen]}


def probability_of(number: int, statistics: Arrays) -> Vector:
    """Return the probability that each row has for one class."""
    if "classes" not in statistics:
        return statistics["probabilities"][:, number]
    rows, columns = np.nonzero(statistics["classes"] == number)
    return np.bincount(rows, statistics["probabilities"][rows, columns], len(statistics["truth"]))


def build_answers(statistics: Arrays, targets: Targets) -> Answers:
    """Return each row's expected and given label, by name."""
    names = np.array([*targets.labels, *targets.unseen, "(a label that has vanished)"], dtype=object)
    truth = statistics["truth"]
    predicted = statistics["predicted"]
    return Answers(names[truth], names[predicted], truth == predicted, statistics["confidence"])


def build_figures(statistics: Arrays, targets: Targets) -> Figures:
    """Return the confusion matrix, the scores of each class, and the curves."""
    labels = targets.labels + targets.unseen
    once = np.ones(len(statistics["truth"]))
    confusion = Confusion.of(labels, statistics["truth"], statistics["predicted"])
    curves = {} if targets.positive is None else _threshold_curves(statistics, labels.index(targets.positive))
    _, claimed, right = reliability(statistics, once)
    curves["reliability"] = Curve(
        "Reliability", "Confidence", "Share correct", claimed.tolist(), right.tolist(), diagonal=True
    )
    return Figures(confusion, class_table(Tally.of(statistics, once, targets), labels), curves)


def class_table(tally: Tally, labels: list[str]) -> dict[str, dict[str, float]]:
    """Return the precision, recall, F1 and rows of each label."""
    columns = {"precision": tally.precision(), "recall": tally.recall(), "f1": tally.f1(), "rows": tally.true}
    return {
        label: {name: float(values[number]) for name, values in columns.items()} for number, label in enumerate(labels)
    }


def points_to_draw(count: int) -> Vector:
    """Return the numbers of the points that are drawn of a curve with `count`, evenly spread."""
    return np.unique(np.linspace(0, count - 1, _CURVE_POINTS).round().astype(int))


def _threshold_curves(statistics: Arrays, positive: int) -> dict[str, Curve]:
    """Return the ROC and the precision-recall curve of the positive class, or none if the rows are all on one side."""
    truth = statistics["truth"]
    probabilities = probability_of(positive, statistics)
    scores, true_positives, false_positives = cumulative_counts(probabilities, truth == positive, np.ones(len(truth)))
    if not true_positives[-1] or not false_positives[-1]:
        return {}
    shown = points_to_draw(len(scores))
    thresholds = scores[shown].tolist()
    recall = (true_positives / true_positives[-1])[shown].tolist()
    precision = (true_positives / (true_positives + false_positives))[shown].tolist()
    false_rate = (false_positives / false_positives[-1])[shown].tolist()
    return {
        "roc": Curve(
            "ROC",
            "False positive rate",
            "True positive rate",
            [0, *false_rate],
            [0, *recall],
            [1, *thresholds],
            diagonal=True,
        ),
        "precision_recall": Curve("Precision and recall", "Recall", "Precision", recall, precision, thresholds),
    }
