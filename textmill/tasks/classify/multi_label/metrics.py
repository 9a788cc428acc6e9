"""A multi-label classifier's per-row statistics, and the metrics and figures over them.

`truth`, `predicted` and `correct` hold each row's labels as numbers from 1 into labels + unseen, padded with 0.
A champion may predict labels that the data no longer has: those are the one number past them.
`places` ranks every label of every row by how many distinct probabilities of true labels lie above its own.
`bins` has a row's number of labels, their summed probability and the true ones, in each bin of probability.

The metrics equal scikit-learn's, which a property test holds. None sorts, and those that count labels take time for
the labels that rows have, not for all that exist: the gate computes them on thousands of resamples.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from textmill.data.labels import label_key
from textmill.data.spec import Targets
from textmill.evaluation.figures import Curve, Figures
from textmill.evaluation.metrics import Arrays, Metric, MetricSet
from textmill.tasks.card import ModelCard
from textmill.tasks.classify.metrics import Tally, Vector
from textmill.tasks.task import Answers

DEFAULT_THRESHOLD = 0.5
FREQUENCY = "frequency baseline"
_BINS = 15
_CURVE_POINTS = 200


def probabilities_of(logits: NDArray[Any], temperature: float) -> NDArray[Any]:
    return np.asarray(np.exp(-np.logaddexp(0, -logits.astype(np.float64) / temperature)))


def truth_of(rows: pa.Table, labels: list[str]) -> NDArray[np.bool_]:
    """Whether each row has each of these labels."""
    numbers = {label_key(label): number for number, label in enumerate(labels)}
    truth = np.zeros((len(rows), len(labels)), dtype=bool)
    for row, answer in enumerate(rows["answer"].to_pylist()):
        truth[row, [numbers[key] for key in json.loads(answer) if key in numbers]] = True
    return truth


def statistics(outputs: Arrays, rows: pa.Table, card: ModelCard, targets: Targets) -> Arrays:
    threshold = DEFAULT_THRESHOLD if card.threshold is None else card.threshold
    return judged(probabilities_of(outputs["logits"], card.temperature), card.labels, threshold, rows, targets)


def judged(own: NDArray[Any], own_labels: list[str], threshold: float, rows: pa.Table, targets: Targets) -> Arrays:
    """The statistics of a model that gives its `own_labels` these probabilities. Any other label gets 0."""
    labels = targets.labels + targets.unseen
    numbers = {label_key(label): number for number, label in enumerate(labels)}
    place = np.array([numbers.get(label_key(label), len(labels)) for label in own_labels])
    shared = place < len(labels)
    truth, probabilities = truth_of(rows, labels), np.zeros((len(own), len(labels)))
    probabilities[:, place[shared]] = own[:, shared]
    chosen = own >= threshold  # serving.py chooses by the same rule
    levels = np.unique(-probabilities[truth])
    of_truth = np.where(truth, probabilities, 1 - probabilities)
    return {
        "truth": _padded(truth, np.arange(len(labels))),
        "predicted": _padded(chosen, place),
        "correct": _padded(chosen[:, shared] & truth[:, place[shared]], place[shared]),
        "places": np.searchsorted(levels, -probabilities).astype(np.int32),
        "loss": -np.log(np.maximum(of_truth, np.finfo(float).eps)).mean(axis=1),
        "brier": ((1 - of_truth) ** 2).mean(axis=1),
        "bins": _binned(probabilities, truth),
        "confidence": np.where(chosen, own, 1 - own).min(axis=1),
    }


def is_exact(statistics: Arrays) -> NDArray[Any]:
    true, predicted, correct = (
        np.count_nonzero(statistics[name], axis=1) for name in ("truth", "predicted", "correct")
    )
    return np.asarray((true == correct) & (predicted == correct))


def answers(statistics: Arrays, rows: pa.Table, targets: Targets) -> Answers:
    """A row's confidence is that of its least sure decision."""
    names = ["", *targets.labels, *targets.unseen, "(a label that has vanished)"]

    def spelled(rows: NDArray[Any]) -> NDArray[Any]:
        lines = [", ".join(names[number] for number in sorted(row) if number) or "(none)" for row in rows.tolist()]
        return np.array(lines, dtype=object)

    expected, given = spelled(statistics["truth"]), spelled(statistics["predicted"])
    return Answers(expected, given, is_exact(statistics), statistics["confidence"])


def _padded(chosen: NDArray[Any], numbers: NDArray[Any]) -> NDArray[Any]:
    counts = chosen.sum(axis=1)
    padded = np.zeros((len(chosen), max(1, counts.max())), dtype=np.int32)
    padded[np.arange(padded.shape[1]) < counts[:, None]] = numbers[np.nonzero(chosen)[1]] + 1
    return padded


def _binned(probabilities: NDArray[Any], truth: NDArray[Any]) -> NDArray[Any]:
    rows = len(probabilities)
    bins = np.minimum(np.nan_to_num(probabilities) * _BINS, _BINS - 1).astype(int) + _BINS * np.arange(rows)[:, None]
    sums = [np.bincount(bins.ravel(), values, rows * _BINS) for values in (None, probabilities.ravel(), truth.ravel())]
    return np.stack([found.reshape(rows, _BINS) for found in sums], axis=1)


_BY_LABEL = {"precision": Tally.precision, "recall": Tally.recall, "f1": Tally.f1}


def metrics(targets: Targets) -> MetricSet:
    """As with one label per row and no positive class, plain precision, recall and F1 are macro averages."""
    macro = {
        name: Metric(partial(_macro, figure, targets), can_judge=_has_labels) for name, figure in _BY_LABEL.items()
    }
    found = {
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
    return MetricSet(
        found,
        # Checkpoints are compared before the threshold is fitted, and at 0.5 they may all predict nothing.
        select="pr_auc",
        gate="micro_f1",
        headline=["accuracy", "micro_precision", "micro_recall", "micro_f1", "macro_f1"],
        baseline=FREQUENCY,
        baseline_metric="micro_f1",
    )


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
