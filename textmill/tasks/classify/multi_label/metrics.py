"""Multi-label metrics over the arrays that `statistics` describes, with each row counted any number of times.

They equal scikit-learn's, which a property test holds. None sorts, and those that count labels take time for the labels
that rows have, not for all that exist: the gate computes them on thousands of resamples.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from textmill.evaluation.figures import Curve, Figures
from textmill.tasks.classify.metrics import Tally, Vector
from textmill.tasks.classify.multi_label.statistics import is_exact
from textmill.tasks.protocol import Metric, Targets

if TYPE_CHECKING:
    from textmill.tasks.protocol import Arrays

_BY_LABEL = {"precision": Tally.precision, "recall": Tally.recall, "f1": Tally.f1}
_CURVE_POINTS = 200


def metrics(targets: Targets) -> dict[str, Metric]:
    """As with one label per row and no positive class, plain precision, recall and F1 are macro averages."""
    macro = {
        name: Metric(partial(_macro, figure, targets), can_judge=_has_labels) for name, figure in _BY_LABEL.items()
    }
    return {
        "accuracy": Metric(lambda statistics, counts: float(np.average(is_exact(statistics), weights=counts))),
        **macro,
        **{
            f"micro_{name}": Metric(partial(_micro, figure), can_judge=_has_labels)
            for name, figure in _BY_LABEL.items()
        },
        **{f"macro_{name}": metric for name, metric in macro.items()},
        "pr_auc": Metric(_average_precision),
        "loss": Metric(partial(_mean, "loss"), higher_is_better=False),
        "brier": Metric(partial(_mean, "brier"), higher_is_better=False),
        "ece": Metric(_calibration_error, higher_is_better=False),
    }


def figures(statistics: Arrays, targets: Targets) -> Figures:
    once = np.ones(len(statistics["truth"]))
    tally = _tally(statistics, once, targets)
    columns = {**{name: figure(tally) for name, figure in _BY_LABEL.items()}, "rows": tally.true}
    per_class = {
        label: {name: float(values[number]) for name, values in columns.items()}
        for number, label in enumerate(targets.labels + targets.unseen)
    }
    curves = {}
    found, precision = _ranking(statistics, once)
    if len(found):
        shown = np.unique(np.linspace(0, len(found) - 1, _CURVE_POINTS).round().astype(int))
        recall = (found.cumsum() / found.sum())[shown].tolist()
        curves["precision_recall"] = Curve(
            "Precision and recall over all labels", "Recall", "Precision", recall, precision[shown].tolist()
        )
    bins = statistics["bins"].sum(axis=0)
    labels, claimed, true = bins[:, bins[0] > 0]
    curves["reliability"] = Curve(
        "Reliability", "Probability", "Share true", (claimed / labels).tolist(), (true / labels).tolist(), diagonal=True
    )
    return Figures(None, per_class, curves)


def _has_labels(statistics: Arrays) -> bool:
    return bool(statistics["truth"].any())


def _totals(numbers: Vector, counts: Vector, size: int = 0) -> Vector:
    """How often each number occurs."""
    return np.bincount(numbers.ravel(), np.repeat(counts, numbers.shape[1]), size)


def _tally(statistics: Arrays, counts: Vector, targets: Targets) -> Tally:
    size = len(targets.labels) + len(targets.unseen) + 2
    return Tally(*(_totals(statistics[name], counts, size)[1:] for name in ("truth", "predicted", "correct")))


def _micro(figure: Callable[[Tally], Vector], statistics: Arrays, counts: Vector) -> float:
    sums = (_totals(statistics[name], counts)[1:].sum(keepdims=True) for name in ("truth", "predicted", "correct"))
    return float(figure(Tally(*sums))[0])


def _macro(figure: Callable[[Tally], Vector], targets: Targets, statistics: Arrays, counts: Vector) -> float:
    """Over the labels that the rows have, so that any two models are averaged over the same ones."""
    tally = _tally(statistics, counts, targets)
    present = tally.true > 0
    return float(figure(tally)[present].mean()) if present.any() else 0.0


def _ranking(statistics: Arrays, counts: Vector) -> tuple[Vector, Vector]:
    """For each probability that true labels have, falling: how many have it, and the precision down to it."""
    everything = _totals(statistics["places"], counts)
    rows, columns = np.nonzero(statistics["truth"])
    places = statistics["places"][rows, statistics["truth"][rows, columns] - 1]
    true = np.bincount(places, counts[rows], len(everything))
    return true[true > 0], true.cumsum()[true > 0] / everything.cumsum()[true > 0]


def _average_precision(statistics: Arrays, counts: Vector) -> float:
    found, precision = _ranking(statistics, counts)
    return float(np.average(precision, weights=found)) if len(found) else float("nan")


def _mean(name: str, statistics: Arrays, counts: Vector) -> float:
    return float(np.average(statistics[name], weights=counts))


def _calibration_error(statistics: Arrays, counts: Vector) -> float:
    labels, claimed, true = np.tensordot(counts, statistics["bins"], axes=1)
    return float(np.abs(claimed - true).sum() / labels.sum())
