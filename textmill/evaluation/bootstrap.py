"""How much a score owes to the luck of the test rows: a seeded bootstrap over rows, or groups of rows."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from textmill.evaluation.metrics import Arrays, Metric

RESAMPLES = 2000
_INTERVAL_RESAMPLES = 1000


def resamples(groups: NDArray[Any], count: int, seed: int = 0) -> Iterator[NDArray[Any]]:
    """How often each row occurs in each resample. Rows with the same value in `groups` are drawn together."""
    distinct, group_of_row = np.unique(groups, return_inverse=True)
    random, size = np.random.default_rng(seed), len(distinct)
    for _ in range(count):
        yield np.bincount(random.integers(size, size=size), minlength=size).astype(float)[group_of_row]


def gains(metric: Metric, new: Arrays, old: Arrays, groups: NDArray[Any]) -> NDArray[Any]:
    """By how much `new` is better than `old` on each resample, with both scored on the same one."""
    found = [metric.gain(metric.compute(new, rows), metric.compute(old, rows)) for rows in resamples(groups, RESAMPLES)]
    return np.array(found)[np.isfinite(found)]


def intervals(
    metrics: Mapping[str, Metric], statistics: Arrays, groups: NDArray[Any]
) -> dict[str, tuple[float, float]]:
    """The 95% percentile interval of each metric that is defined."""
    scores = np.array(
        [
            [metric.compute(statistics, rows) for metric in metrics.values()]
            for rows in resamples(groups, _INTERVAL_RESAMPLES)
        ]
    )
    found = {}
    for name, values in zip(metrics, scores.T, strict=True):
        if len(values := values[np.isfinite(values)]):
            found[name] = (float(np.quantile(values, 0.025)), float(np.quantile(values, 0.975)))
    return found
