"""Reducing per-row statistics to scores, and comparing scores in the right direction."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from textmill.tasks.protocol import Metric

if TYPE_CHECKING:
    from textmill.tasks.protocol import Arrays

Candidate = TypeVar("Candidate")


def row_count(statistics: Arrays) -> int:
    return len(next(iter(statistics.values())))


def is_finite(statistics: Arrays) -> bool:
    return all(np.isfinite(values).all() for values in statistics.values() if values.dtype.kind == "f")


def score(metrics: Mapping[str, Metric], statistics: Arrays) -> dict[str, float]:
    """Every metric over all rows. A model that put out NaN scores NaN, not the luck of class 0."""
    if not is_finite(statistics):
        return dict.fromkeys(metrics, math.nan)
    once = np.ones(row_count(statistics))
    return {name: metric.compute(statistics, once) for name, metric in metrics.items()}


def defined(scores: Mapping[str, float]) -> dict[str, float]:
    return {name: value for name, value in scores.items() if math.isfinite(value)}


def best_of(scored: Iterable[tuple[Candidate, float]], higher_is_better: bool) -> Candidate | None:
    """The first candidate with the best score. NaN never wins."""
    sign = 1 if higher_is_better else -1
    finite = [pair for pair in scored if math.isfinite(pair[1])]
    return max(finite, key=lambda pair: sign * pair[1])[0] if finite else None


def subset(statistics: Arrays, rows: NDArray[Any]) -> Arrays:
    return {name: values[rows] for name, values in statistics.items()}


def save_arrays(path: Path, arrays: Arrays) -> None:
    np.savez(path, allow_pickle=False, **arrays)


def load_arrays(path: Path) -> Arrays:
    with np.load(path, allow_pickle=False) as arrays:
        return dict(arrays)
