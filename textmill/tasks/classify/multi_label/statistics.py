"""From a multi-label classifier's logits to per-row statistics.

`truth`, `predicted` and `correct` hold each row's labels as numbers from 1 into labels + unseen, padded with 0.
A champion may predict labels that the data no longer has: those are the one number past them.
`places` ranks every label of every row by how many distinct probabilities of true labels lie above its own.
`bins` has a row's number of labels, their summed probability and the true ones, in each bin of probability.
"""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from textmill.data.labels import label_key
from textmill.tasks.protocol import Answers, ModelCard, Targets

if TYPE_CHECKING:
    from textmill.tasks.protocol import Arrays

DEFAULT_THRESHOLD = 0.5
_BINS = 15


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


def answers(statistics: Arrays, targets: Targets) -> Answers:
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
