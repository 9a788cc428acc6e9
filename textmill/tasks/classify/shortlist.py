"""Keeps only each row's likeliest classes, so that memory doesn't grow with rows times classes.

Every metric stays exact but the macro averages of the two areas, for which a class that is not on a row's shortlist
has probability 0.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from textmill.evaluation.metrics import Arrays, concatenate
from textmill.tasks.card import ModelCard

MOST_CLASSES_IN_FULL = 256
UNCALIBRATED = 0
CALIBRATED = 1
_SHORTLIST = 64
_CELLS_AT_ONCE = 2**21


def probabilities_of(logits: NDArray[Any], temperature: float) -> NDArray[Any]:
    """Return the softmax of each row's logits at this temperature."""
    scaled = logits.astype(np.float64) / temperature
    weights = np.exp(scaled - scaled.max(axis=1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def row_blocks(rows: int, classes: int) -> Iterator[slice]:
    """Yield ranges of rows whose scores for all classes take only a few megabytes."""
    size = max(1, _CELLS_AT_ONCE // classes)
    return (slice(start, start + size) for start in range(0, rows, size))


def shortlisted(logits: NDArray[Any], truth: NDArray[Any], card: ModelCard) -> Arrays:
    """Return what the metrics need of the logits. `truth` has each row's number among the card's labels, or -1.

    `classes` is each row's shortlist, which always has the positive class. `probabilities` are those of the shortlist,
    `of_truth` that of the true class, and `squares` the sum of all squared ones. These three have two entries a row:
    `UNCALIBRATED`, and `CALIBRATED` with the card's temperature.
    """
    return concatenate(_shortlist_block(logits[block], truth[block], card) for block in row_blocks(*logits.shape))


def _shortlist_block(logits: NDArray[Any], truth: NDArray[Any], card: ModelCard) -> Arrays:
    rows = np.arange(len(logits))
    priority = logits.copy()
    priority[rows, logits.argmax(axis=1)] = np.inf  # of equally likely classes, the first is predicted
    if card.positive is not None:
        priority[:, card.labels.index(card.positive)] = np.inf
    size = min(_SHORTLIST, logits.shape[1])
    classes = np.sort(np.argpartition(-priority, size - 1, axis=1)[:, :size], axis=1)
    both = np.stack([probabilities_of(logits, 1), probabilities_of(logits, card.temperature)], axis=1)
    return {
        "classes": classes.astype(np.int32),
        "probabilities": np.take_along_axis(both, classes[:, None], axis=2),
        "of_truth": np.where(truth[:, None] >= 0, both[rows, :, truth], 0),
        "squares": (both**2).sum(axis=2),
    }
