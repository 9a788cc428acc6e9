"""A multi-label classifier's per-row statistics, and the metrics and figures over them.

`truth`, `predicted` and `correct` hold each row's labels as numbers from 1 into labels + unseen, padded with 0.
A champion's answers with a label that the data no longer has are left out, or dropping a label would pass for a gain.
`places` ranks every label of every row by how many distinct probabilities of true labels lie above its own, and
`true_places` has those of `truth`. With very many labels, `places` has only a row's likeliest false labels, and
`sampled_places` an even sample of the rest, each of which stands for `sample_weight` labels. That serves resamples and
slices. For the `ranked_rows` as a whole, `precisions` has the exact precision down to each true label.
`bins` has a row's number of labels, their summed probability and the true ones, in each bin of probability.

The metrics equal scikit-learn's, which a property test holds. None sorts, and those that count labels take time for
the labels that rows have, not for all that exist: the gate computes them on thousands of resamples.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from textmill.data import spill
from textmill.data.labels import label_key
from textmill.data.spec import Targets
from textmill.evaluation.figures import Curve, Figures
from textmill.evaluation.metrics import Arrays, Metric, MetricSet, concatenate, mean_of
from textmill.tasks.answers import Answers
from textmill.tasks.card import ModelCard
from textmill.tasks.classify.metrics import BINS, Tally, Vector, class_table, points_to_draw
from textmill.tasks.classify.shortlist import MOST_CLASSES_IN_FULL, SHORTLIST, row_blocks

DEFAULT_THRESHOLD = 0.5
FREQUENCY = "frequency baseline"


def sigmoid(logits: NDArray[Any], temperature: float) -> NDArray[Any]:
    """Return the probability of each logit at this temperature."""
    return np.asarray(np.exp(-np.logaddexp(0, -logits.astype(np.float64) / temperature)))


def truth_matrix(rows: pa.Table, labels: list[str]) -> NDArray[np.bool_]:
    """Return whether each row has each of these labels."""
    numbers = {label_key(label): number for number, label in enumerate(labels)}
    truth = np.zeros((len(rows), len(labels)), dtype=bool)
    for row, answer in enumerate(rows["answer"].to_pylist()):
        truth[row, [numbers[key] for key in json.loads(answer) if key in numbers]] = True
    return truth


def row_statistics(outputs: Arrays, rows: pa.Table, card: ModelCard, targets: Targets) -> Arrays:
    """Return each row's statistics from a model's logits."""
    threshold = DEFAULT_THRESHOLD if card.threshold is None else card.threshold
    logits, labels = _merged(outputs["logits"], card.labels)
    return compare_labels(logits, labels, threshold, rows, targets, partial(sigmoid, temperature=card.temperature))


def _merged(logits: NDArray[Any], labels: list[str]) -> tuple[NDArray[Any], list[str]]:
    """Return the logits and labels with one column for each name. Of labels that were merged, the likeliest counts."""
    numbers = {label: number for number, label in enumerate(dict.fromkeys(labels))}
    if len(numbers) == len(labels):
        return logits, labels
    merged = np.full((len(numbers), len(logits)), -np.inf)
    np.maximum.at(merged, [numbers[label] for label in labels], logits.T)
    return merged.T, list(numbers)


def compare_labels(
    scores: NDArray[Any],
    model_labels: list[str],
    threshold: float,
    rows: pa.Table,
    targets: Targets,
    to_probabilities: Callable[[NDArray[Any]], NDArray[Any]] = np.asarray,
) -> Arrays:
    """Return the statistics of a model that gives its labels these scores. Any other label gets the probability 0."""
    labels = targets.labels + targets.unseen
    numbers = {label_key(label): number for number, label in enumerate(labels)}
    data_numbers = np.array([numbers.get(label_key(label), len(labels)) for label in model_labels])
    shared = data_numbers < len(labels)

    def blocks() -> Iterator[tuple[NDArray[Any], NDArray[Any], NDArray[Any]]]:
        """Yield the probabilities of the model's labels and of the data's, and the truth, for a few rows at a time."""
        for block in row_blocks(len(rows), max(len(labels), len(model_labels))):
            own = to_probabilities(scores[block])
            probabilities = np.zeros((len(own), len(labels)))
            probabilities[:, data_numbers[shared]] = own[:, shared]
            yield own, probabilities, truth_matrix(rows[block], labels)

    levels = np.unique(np.concatenate([-probabilities[truth] for _, probabilities, truth in blocks()]))
    at_each_place = np.zeros((2, len(levels) + 1))  # how many true labels, and how many of all
    random = np.random.default_rng(0)
    parts = []
    for own, probabilities, truth in blocks():
        chosen = own >= threshold  # serving.py chooses by the same rule
        of_truth = np.where(truth, probabilities, 1 - probabilities)
        places = np.searchsorted(levels, -probabilities).astype(np.int32)
        at_each_place += [np.bincount(found, minlength=len(levels) + 1) for found in (places[truth], places.ravel())]
        true_numbers = _padded_numbers(truth, np.arange(len(labels)))
        statistics = {
            "truth": true_numbers,
            "predicted": _padded_numbers(chosen[:, shared], data_numbers[shared]),
            "correct": _padded_numbers(chosen[:, shared] & truth[:, data_numbers[shared]], data_numbers[shared]),
            "true_places": np.where(true_numbers, np.take_along_axis(places, true_numbers - 1, axis=1), len(levels)),
            "loss": -np.log(np.maximum(of_truth, np.finfo(float).eps)).mean(axis=1),
            "brier": ((1 - of_truth) ** 2).mean(axis=1),
            "bins": _sum_by_bin(probabilities, truth),
            "confidence": np.where(chosen, own, 1 - own).min(axis=1),
        }
        if len(labels) <= MOST_CLASSES_IN_FULL:
            parts.append(statistics | {"places": places})
        else:
            parts.append(statistics | _shortlist(np.where(truth, len(levels), places), random))
    joined = concatenate(_equally_wide(parts, last_place=len(levels)))
    joined["predicted"] = spill.on_disk(joined["predicted"])  # one row that gets all labels makes it that wide
    if len(labels) > MOST_CLASSES_IN_FULL:
        true, everything = at_each_place.cumsum(axis=1)
        joined["precisions"] = (true / np.maximum(everything, 1))[joined["true_places"]]
        joined["ranked_rows"] = np.full(len(rows), len(rows))
    return joined


def _shortlist(places: NDArray[Any], random: np.random.Generator) -> Arrays:
    """Return each row's first places, and of the others those at even steps from a random start."""
    in_order = np.sort(places, axis=1)
    step = (places.shape[1] - SHORTLIST) / SHORTLIST
    sampled = SHORTLIST + (step * (np.arange(SHORTLIST) + random.random((len(places), 1)))).astype(int)
    return {
        "places": in_order[:, :SHORTLIST].copy(),
        "sampled_places": np.take_along_axis(in_order, sampled, axis=1),
        "sample_weight": np.full(len(places), step),
    }


def _equally_wide(parts: list[Arrays], last_place: int) -> list[Arrays]:
    """Pad the blocks' lists of labels and places to the longest, with values that count for nothing."""
    fillers = {"truth": 0, "predicted": 0, "correct": 0, "true_places": last_place}
    for name, filler in fillers.items():
        width = max(part[name].shape[1] for part in parts)
        for part in parts:
            part[name] = np.pad(part[name], [(0, 0), (0, width - part[name].shape[1])], constant_values=filler)
    return parts


def is_exact(statistics: Arrays) -> NDArray[Any]:
    """Return whether each row got all its labels and no others."""
    true = np.count_nonzero(statistics["truth"], axis=1)
    predicted = np.count_nonzero(statistics["predicted"], axis=1)
    correct = np.count_nonzero(statistics["correct"], axis=1)
    return np.asarray((true == correct) & (predicted == correct))


def build_answers(statistics: Arrays, targets: Targets) -> Answers:
    """Return each row's expected and given labels, by name. A row's confidence is that of its least sure decision."""
    names = ["", *targets.labels, *targets.unseen]

    def spelled(rows: NDArray[Any]) -> NDArray[Any]:
        lines = [", ".join(names[number] for number in sorted(row) if number) or "(none)" for row in rows.tolist()]
        return np.array(lines, dtype=object)

    expected = spelled(statistics["truth"])
    given = spelled(statistics["predicted"])
    return Answers(expected, given, is_exact(statistics), statistics["confidence"])


def _padded_numbers(chosen: NDArray[Any], numbers: NDArray[Any]) -> NDArray[Any]:
    """Return, for each row, the `numbers` of its true columns, counted from 1 and padded with 0."""
    counts = chosen.sum(axis=1)
    dtype = np.int16 if numbers.max(initial=0) < np.iinfo(np.int16).max else np.int32
    padded = np.zeros((len(chosen), max(1, counts.max())), dtype)
    padded[np.arange(padded.shape[1]) < counts[:, None]] = numbers[np.nonzero(chosen)[1]] + 1
    return padded


def _sum_by_bin(probabilities: NDArray[Any], truth: NDArray[Any]) -> NDArray[Any]:
    """Return the statistic `bins`, as (rows, 3, bins)."""
    rows = len(probabilities)
    bins = np.minimum(np.nan_to_num(probabilities) * BINS, BINS - 1).astype(int)
    cells = (bins + BINS * np.arange(rows)[:, None]).ravel()
    labels = np.bincount(cells, minlength=rows * BINS)
    claimed = np.bincount(cells, probabilities.ravel(), rows * BINS)
    true = np.bincount(cells, truth.ravel(), rows * BINS)
    return np.stack([sums.reshape(rows, BINS) for sums in (labels, claimed, true)], axis=1)


_BY_LABEL = {"precision": Tally.precision, "recall": Tally.recall, "f1": Tally.f1}


def build_metrics(targets: Targets) -> MetricSet:
    """Return the metrics of multi-label rows.

    As with one label per row and no positive class, plain precision, recall and F1 are macro averages.
    """
    macro = {
        name: Metric(partial(_macro, figure, targets), can_judge=_has_labels) for name, figure in _BY_LABEL.items()
    }
    by_name = {
        "accuracy": Metric(lambda statistics, counts: float(np.average(is_exact(statistics), weights=counts))),
        **macro,
        **{
            f"micro_{name}": Metric(partial(_micro, figure), can_judge=_has_labels)
            for name, figure in _BY_LABEL.items()
        },
        **{f"macro_{name}": metric for name, metric in macro.items()},
        "pr_auc": Metric(_average_precision, can_mix=False),
        "loss": Metric(partial(mean_of, "loss"), higher_is_better=False),
        "brier": Metric(partial(mean_of, "brier"), higher_is_better=False),
        "ece": Metric(_calibration_error, higher_is_better=False, can_mix=False),
    }
    return MetricSet(
        by_name,
        # Checkpoints are compared before the threshold is fitted, and at 0.5 they may all predict nothing.
        select="pr_auc",
        gate="micro_f1",
        headline=["accuracy", "micro_precision", "micro_recall", "micro_f1", "macro_f1"],
        baseline=FREQUENCY,
        baseline_metric="micro_f1",
    )


def build_figures(statistics: Arrays, targets: Targets) -> Figures:
    """Return the scores of each label, and the curves over all labels."""
    once = np.ones(len(statistics["truth"]))
    per_class = class_table(_tally(statistics, once, targets), targets.labels + targets.unseen)
    curves = {}
    hits, precision = _ranking(statistics, once)
    if len(hits):
        shown = points_to_draw(len(hits))
        recall = (hits.cumsum() / hits.sum())[shown].tolist()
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
    """Return how often each number occurs, with each row taken `counts` times."""
    totals = np.zeros(max(size, int(numbers.max(initial=-1)) + 1))
    for block in row_blocks(*numbers.shape):
        totals += np.bincount(numbers[block].ravel(), np.repeat(counts[block], numbers.shape[1]), len(totals))
    return totals


def _tally(statistics: Arrays, counts: Vector, targets: Targets) -> Tally:
    """Count the true, predicted and correct rows of each label."""
    size = len(targets.labels) + len(targets.unseen) + 1  # with padding
    return Tally(*(_totals(statistics[name], counts, size)[1:] for name in ("truth", "predicted", "correct")))


def _micro(figure: Callable[[Tally], Vector], statistics: Arrays, counts: Vector) -> float:
    """Compute a figure from the counts of all labels together."""
    sums = (_totals(statistics[name], counts)[1:].sum(keepdims=True) for name in ("truth", "predicted", "correct"))
    return float(figure(Tally(*sums))[0])


def _macro(figure: Callable[[Tally], Vector], targets: Targets, statistics: Arrays, counts: Vector) -> float:
    """Average a figure over the labels that the rows have, so that any two models are averaged over the same ones."""
    tally = _tally(statistics, counts, targets)
    present = tally.true > 0
    return float(figure(tally)[present].mean()) if present.any() else 0.0


def _ranking(statistics: Arrays, counts: Vector) -> tuple[Vector, Vector]:
    """Return, for each probability that true labels have, falling: how many have it, and the precision down to it."""
    rows, columns = np.nonzero(statistics["truth"])
    if "true_places" in statistics:
        places = statistics["true_places"][rows, columns]
    else:  # as an earlier release stored them
        places = statistics["places"][rows, statistics["truth"][rows, columns] - 1]
    is_shortlist = "ranked_rows" in statistics
    if is_shortlist and statistics["ranked_rows"][0] == len(counts) and (counts == 1).all():
        _, firsts, hits = np.unique(places, return_index=True, return_counts=True)
        return hits, statistics["precisions"][rows[firsts], columns[firsts]]
    true = np.bincount(places, counts[rows], 1)
    everything = _totals(statistics["places"], counts, len(true))[: len(true)]
    if is_shortlist:
        sampled = _totals(statistics["sampled_places"], counts * statistics["sample_weight"], len(true))
        everything += true + sampled[: len(true)]
    return true[true > 0], true.cumsum()[true > 0] / everything.cumsum()[true > 0]


def _average_precision(statistics: Arrays, counts: Vector) -> float:
    hits, precision = _ranking(statistics, counts)
    return float(np.average(precision, weights=hits)) if len(hits) else float("nan")


def _calibration_error(statistics: Arrays, counts: Vector) -> float:
    labels, claimed, true = np.tensordot(counts, statistics["bins"], axes=1)
    return float(np.abs(claimed - true).sum() / labels.sum())
