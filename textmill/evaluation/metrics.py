"""What a metric is, and how per-row statistics are reduced to scores."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from textmill.data import spill

Arrays = dict[str, NDArray[Any]]
"""Named arrays with one element, or one line, per row."""

Candidate = TypeVar("Candidate")


@dataclass(frozen=True)
class Metric:
    """Reduces per-row statistics to one number, or NaN where it is undefined.

    `compute(statistics, counts)` takes row i `counts[i]` times, so it also scores any resample.
    """

    compute: Callable[[Arrays, NDArray[Any]], float]
    higher_is_better: bool = True
    """If so, the metric's best value is 1."""
    can_judge: Callable[[Arrays], bool] = lambda statistics: True
    """False for rows on which every model scores the same, such as F1 without a positive row."""
    is_defined_on: Callable[[pa.Table], bool] = lambda rows: True
    """False for raw rows on which every model scores NaN, such as the ROC area of a single class."""
    on_validation: bool = True
    """False if it needs more than the trainer's forward pass gives, such as generated text."""
    can_mix: bool = True
    """False if it holds rows' probabilities against each other, so that a mixture of two models' rows means nothing."""

    def gain(self, new: float, old: float) -> float:
        """Return by how much `new` is better than `old`. It is rounded, so equal scores never differ by float noise."""
        difference = new - old if self.higher_is_better else old - new
        return round(difference, 12) + 0.0  # adding zero turns -0.0 into 0.0


@dataclass(frozen=True)
class MetricSet:
    """A task's metrics, and which of them does what where the config doesn't say."""

    all: Mapping[str, Metric]
    select: str
    """Picks the checkpoint, on validation."""
    gate: str
    """Compares challenger and champion, so it has to be comparable between any two models."""
    headline: list[str]
    """Shown first, with intervals and by slice."""
    baseline: str
    """The baseline that a model has to beat when there is no champion."""
    baseline_metric: str
    """The metric of the comparison with the baseline."""


def mean_of(name: str, statistics: Arrays, counts: NDArray[Any]) -> float:
    """Return the mean of one statistic, or NaN if it is missing, as a baseline's loss may be."""
    return float(counts @ statistics[name] / counts.sum()) if name in statistics else math.nan


def row_count(statistics: Arrays) -> int:
    """Return how many rows the statistics cover."""
    return len(next(iter(statistics.values())))


def is_finite(statistics: Arrays) -> bool:
    """Return whether the statistics hold no NaN and no infinity."""
    return all(np.isfinite(values).all() for values in statistics.values() if values.dtype.kind == "f")


def score(metrics: Mapping[str, Metric], statistics: Arrays) -> dict[str, float]:
    """Return every metric over all rows. A model that put out NaN scores NaN, not the luck of class 0."""
    if not is_finite(statistics):
        return dict.fromkeys(metrics, math.nan)
    once = np.ones(row_count(statistics))
    return {name: metric.compute(statistics, once) for name, metric in metrics.items()}


def defined(scores: Mapping[str, float]) -> dict[str, float]:
    """Return the scores that are finite."""
    return {name: value for name, value in scores.items() if math.isfinite(value)}


def best_of(scored: Iterable[tuple[Candidate, float]], higher_is_better: bool) -> Candidate | None:
    """Return the first candidate with the best score, or None if no score is finite."""
    sign = 1 if higher_is_better else -1
    finite = [pair for pair in scored if math.isfinite(pair[1])]
    return max(finite, key=lambda pair: sign * pair[1])[0] if finite else None


def subset(statistics: Arrays, rows: NDArray[Any]) -> Arrays:
    """Return the statistics of the rows that a mask or an array of indices picks."""
    return {name: values[rows] for name, values in statistics.items()}


def concatenate(blocks: Iterable[Arrays]) -> Arrays:
    """Return the arrays of several blocks of rows as one."""
    parts = list(blocks)
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def save_arrays(path: Path, arrays: Arrays) -> None:
    """Write the arrays to an .npz file, without pickle."""
    np.savez(path, allow_pickle=False, **arrays)


def load_arrays(path: Path) -> Arrays:
    """Return the arrays in an .npz file. Large ones are kept on disk."""
    with np.load(path, allow_pickle=False) as arrays:
        return {name: spill.on_disk(values) for name, values in arrays.items()}
