"""Finds rows whose labels are probably wrong, by a linear model that has not seen them.

It is not the trained model: that has learnt its training rows by heart, and test labels that were mended after its
answers would favour it from then on. scikit-learn is imported where it is used, since it is slow to import.
"""

import warnings
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from textmill.data import spill
from textmill.data.extras import groups_of
from textmill.data.splits import iter_values, sample, whole_texts

MOST_LABELS = 1000  # with more, the rows that fit into the time leave too few for each
_FOLDS = 5
_FEWEST_EXAMPLES = 3  # of a label, for the model to have an opinion on it
_LEAST_LEAD = 0.75  # a score is about 1 for a label that clearly applies, and about -1 for one that clearly doesn't
_LEAST_LOG_ODDS = 3  # twenty to one
_LEAST_VARIANCE = 0.01
# A word, or a single sign. In Thai, Lao, Japanese and Chinese, which have no spaces, each character is one.
_TOKEN = r"[^\W\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]+|\S"
# These keep the fits to seconds on any data.
_MOST_ROWS = 20_000
_MOST_SCORES = 4_000_000  # rows times labels
_MOST_WEIGHTS = 5_000_000


@dataclass(frozen=True)
class Doubt:
    """A row whose label is probably wrong."""

    row: int
    suggested: list[str]
    score: float
    """By how much the suggestion beats the row's own label. It ranks the rows of one data set."""


def find_doubts(rows: pa.Table, labels: list[str]) -> list[Doubt]:
    """Return the doubtful rows, the most doubtful first. Their `label` is one of `labels`, or a list of them."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    examples = sample(rows, min(_MOST_ROWS, _MOST_SCORES // len(labels)), None)
    words = TfidfVectorizer(
        token_pattern=_TOKEN, ngram_range=(1, 2), sublinear_tf=True, max_features=_MOST_WEIGHTS // len(labels)
    )
    features = words.fit_transform(whole_texts(examples).to_pylist())
    truth = _truth(examples, labels)
    has_several = pa.types.is_large_list(rows["label"].type)
    doubts = []
    for fold in range(_FOLDS):
        learnt = groups_of(examples) % _FOLDS != fold
        known = truth[learnt].sum(axis=0) >= _FEWEST_EXAMPLES
        if known.sum() < 2:
            continue
        names = [label for label, is_known in zip(labels, known, strict=True) if is_known]
        model = _fit(features[learnt], truth[learnt][:, known])
        held_out = np.flatnonzero(groups_of(rows) % _FOLDS == fold)
        for start in range(0, len(held_out), len(examples)):
            numbers = held_out[start : start + len(examples)]
            block = spill.take(rows, numbers)
            scores = model.decision_function(words.transform(whole_texts(block).to_pylist()))
            doubt, suggested = (_judge_each_label if has_several else _judge_one_label)(scores, _truth(block, names))
            for place in np.flatnonzero(doubt).tolist():
                kept = [label for label in _labels_of(block, place) if label not in names]
                chosen = [names[number] for number in np.flatnonzero(suggested[place])]
                doubts.append(Doubt(int(numbers[place]), chosen + kept, float(doubt[place])))
    return sorted(_without_unlearnt(doubts, rows), key=lambda doubt: (-doubt.score, doubt.row))


def _without_unlearnt(doubts: list[Doubt], rows: pa.Table) -> list[Doubt]:
    """Leave out the doubts about a label that is doubted in most of its rows: the model has failed to learn that."""
    given = Counter(label for cell in iter_values(rows["label"]) for label in _as_list(cell))
    taken_away = [set(_labels_of(rows, doubt.row)) - set(doubt.suggested) for doubt in doubts]
    doubted = Counter(label for labels in taken_away for label in labels)
    unlearnt = {label for label, count in doubted.items() if 2 * count > given[label]}
    return [doubt for doubt, labels in zip(doubts, taken_away, strict=True) if not labels & unlearnt]


def _fit(features: Any, truth: NDArray[np.bool_]) -> Any:
    """Return a support vector machine for each label."""
    from sklearn.multiclass import OneVsRestClassifier
    from sklearn.svm import LinearSVC

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of a label that every row has, and of a fit that has not quite converged
        return OneVsRestClassifier(LinearSVC(C=0.5, tol=0.1, dual=True, random_state=0)).fit(
            features, truth.astype(int)
        )


def _judge_one_label(scores: NDArray[Any], truth: NDArray[np.bool_]) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """Return by how much the best label beats each row's own, and that label. A small lead or unknown label gives 0."""
    best = scores.max(axis=1, keepdims=True)
    lead = ((best - scores) * truth).sum(axis=1)
    return np.where(lead > _LEAST_LEAD, lead, 0), scores == best


def _judge_each_label(scores: NDArray[Any], truth: NDArray[np.bool_]) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """Return the log odds against each row's most doubtful label, given or left out, and the labels to suggest.

    A low score alone says little, since a label that the model has half learnt scores low on many of its own rows.
    """
    evidence = _log_likelihood_ratios(scores, truth)
    with np.errstate(divide="ignore"):
        log_prior = np.log(truth.mean(axis=0))
    doubts = np.where(truth, -evidence, evidence + log_prior)
    is_doubtful = doubts > _LEAST_LOG_ODDS
    return np.where(is_doubtful, doubts, 0).max(axis=1), truth ^ is_doubtful


def _log_likelihood_ratios(scores: NDArray[Any], truth: NDArray[np.bool_]) -> NDArray[Any]:
    """Return how much likelier each score is among the rows with its label than among the others, as a logarithm.

    Both are taken for normal distributions of one variance. It is 0 for a label that all rows have, or none.
    """
    given, absent = np.ma.array(scores, mask=~truth), np.ma.array(scores, mask=truth)
    distance = np.ma.maximum(given.mean(axis=0) - absent.mean(axis=0), 0)
    middle = (given.mean(axis=0) + absent.mean(axis=0)) / 2
    variance = np.ma.maximum((given.var(axis=0) + absent.var(axis=0)) / 2, _LEAST_VARIANCE)
    return np.ma.filled(distance / variance * (scores - middle), 0)


def _truth(rows: pa.Table, labels: list[str]) -> NDArray[np.bool_]:
    """Return whether each row has each of these labels."""
    numbers = {label: number for number, label in enumerate(labels)}
    truth = np.zeros((len(rows), len(labels)), dtype=bool)
    for row, cell in enumerate(rows["label"].to_pylist()):
        truth[row, [numbers[label] for label in _as_list(cell) if label in numbers]] = True
    return truth


def _labels_of(rows: pa.Table, row: int) -> list[str]:
    return _as_list(rows["label"][row].as_py())


def _as_list(cell: str | list[str]) -> list[str]:
    return [cell] if isinstance(cell, str) else cell
