"""Keeps only each row's likeliest classes, so that memory doesn't grow with rows times classes.

Only the macro averages of the two areas need more. Each row's share in its class's areas is therefore computed while
all scores are at hand. In a resample or a slice, a row is then still ranked against all test rows.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from textmill.data import spill
from textmill.evaluation.areas import AREAS, area_shares
from textmill.evaluation.metrics import Arrays, concatenate
from textmill.tasks.card import ModelCard

MOST_CLASSES_IN_FULL = 256
UNCALIBRATED = 0
CALIBRATED = 1
NO_AREA = -1
SHORTLIST = 64
_CELLS_AT_ONCE = 2**21
_COLUMN_CELLS_AT_ONCE = 2**24


def probabilities_of(logits: NDArray[Any], temperature: float) -> NDArray[Any]:
    """Return the softmax of each row's logits at this temperature."""
    scaled = logits.astype(np.float64) / temperature
    weights = np.exp(scaled - scaled.max(axis=1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def row_blocks(rows: int, classes: int) -> Iterator[slice]:
    """Yield ranges of rows whose scores for all classes take only a few megabytes."""
    size = max(1, _CELLS_AT_ONCE // classes)
    for start in range(0, rows, size):
        yield slice(start, start + size)
        spill.release()


def shortlisted(logits: NDArray[Any], truth: NDArray[Any], card: ModelCard) -> Arrays:
    """Return what the metrics need of the logits. `truth` has each row's number among the card's labels, or -1.

    `classes` is each row's shortlist, which always has the positive class. `probabilities` are those of the shortlist,
    `of_truth` that of the true class, and `squares` the sum of all squared ones. These three have two entries a row:
    `UNCALIBRATED`, and `CALIBRATED` with the card's temperature.
    """
    return concatenate(_shortlist_block(logits[block], truth[block], card) for block in row_blocks(*logits.shape))


def row_areas(logits: NDArray[Any], truth: NDArray[Any], card: ModelCard) -> NDArray[Any]:
    """Return `area_shares` of each row in its own class, uncalibrated and calibrated, as (rows, 2, areas).

    They are `NO_AREA` for a row whose class the model lacks, and for all where one class's areas would not be used.
    """
    areas = np.full((len(logits), 2, len(AREAS)), NO_AREA, np.float64)
    # With a positive class the areas are its own, and merged labels have no single score.
    if card.positive is not None or len(set(card.labels)) < len(card.labels) or len(np.unique(truth)) < 2:
        return areas
    for temperature in {1, card.temperature}:
        entries = [entry for entry, own in ((UNCALIBRATED, 1), (CALIBRATED, card.temperature)) if own == temperature]
        for number, probabilities in _by_class(logits, temperature):
            is_positive = truth == number
            if is_positive.any():
                areas[np.ix_(is_positive, entries)] = area_shares(probabilities, is_positive)[:, None]
    return areas


def _by_class(logits: NDArray[Any], temperature: float) -> Iterator[tuple[int, NDArray[Any]]]:
    """Yield each class's number and its column of `probabilities_of`, with only a few columns in memory."""
    rows, classes = logits.shape
    highest = np.empty(rows)
    totals = np.empty(rows)
    for block in row_blocks(rows, classes):
        scaled = logits[block].astype(np.float64) / temperature
        highest[block] = scaled.max(axis=1)
        totals[block] = np.exp(scaled - highest[block, None]).sum(axis=1)
    width = max(1, _COLUMN_CELLS_AT_ONCE // rows)
    for first in range(0, classes, width):
        columns = np.hstack([logits[block, first : first + width].T.copy() for block in row_blocks(rows, classes)])
        for number, column in enumerate(columns, first):
            yield number, np.exp(column.astype(np.float64) / temperature - highest) / totals


def _shortlist_block(logits: NDArray[Any], truth: NDArray[Any], card: ModelCard) -> Arrays:
    rows = np.arange(len(logits))
    priority = logits.copy()
    priority[rows, logits.argmax(axis=1)] = np.inf  # of equally likely classes, the first is predicted
    if card.positive is not None:
        priority[:, card.labels.index(card.positive)] = np.inf
    size = min(SHORTLIST, logits.shape[1])
    classes = np.sort(np.argpartition(-priority, size - 1, axis=1)[:, :size], axis=1)
    both = np.stack([probabilities_of(logits, 1), probabilities_of(logits, card.temperature)], axis=1)
    return {
        "classes": classes.astype(np.int32),
        "probabilities": np.take_along_axis(both, classes[:, None], axis=2),
        "of_truth": np.where(truth[:, None] >= 0, both[rows, :, truth], 0),
        "squares": (both**2).sum(axis=2),
    }
