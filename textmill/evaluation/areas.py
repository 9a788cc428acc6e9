"""The areas under the ROC and the precision-recall curve, with each row counted any number of times."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[Any]


def cumulative_counts(scores: Vector, is_positive: Vector, counts: Vector) -> tuple[Vector, Vector, Vector]:
    """Return each distinct score, falling, with the true and the false positives at or above it."""
    order = np.argsort(-scores)
    order = order[counts[order] > 0]
    last_of_score = np.append(np.diff(scores[order]) != 0, True)
    true_positives = np.cumsum(np.where(is_positive, counts, 0)[order])[last_of_score]
    false_positives = np.cumsum(np.where(is_positive, 0, counts)[order])[last_of_score]
    return scores[order][last_of_score], true_positives, false_positives


def roc_area(true_positives: Vector, false_positives: Vector) -> float:
    """Return the area under the ROC curve, given `cumulative_counts`."""
    recall = np.append(0, true_positives / true_positives[-1])
    false_rate = np.append(0, false_positives / false_positives[-1])
    return float(np.trapezoid(recall, false_rate))


def average_precision(true_positives: Vector, false_positives: Vector) -> float:
    """Return the area under the precision-recall curve, given `cumulative_counts`."""
    precision = true_positives / (true_positives + false_positives)
    return float(np.diff(true_positives, prepend=0) @ precision / true_positives[-1])


AREAS = (roc_area, average_precision)


def area_shares(scores: Vector, is_positive: Vector) -> NDArray[Any]:
    """Return for each positive row the numbers whose means are the `AREAS`, as (rows, areas).

    They are the share of negative rows that score lower, with ties counted half, and the precision down to its score.
    """
    own = scores[is_positive]
    positives = np.sort(own)
    negatives = np.sort(scores[~is_positive])
    lower = np.searchsorted(negatives, own, side="left")
    not_higher = np.searchsorted(negatives, own, side="right")
    true_positives = len(positives) - np.searchsorted(positives, own, side="left")
    precision = true_positives / (true_positives + len(negatives) - lower)
    return np.column_stack([(lower + not_higher) / (2 * len(negatives)), precision])
