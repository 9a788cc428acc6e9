"""How much a score owes to the luck of the test rows: a seeded bootstrap over rows, or groups of rows."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from textmill.evaluation.metrics import Arrays, Metric

_FEWEST_RESAMPLES = 2000
_MOST_RESAMPLES = 20_000
_RESAMPLES_IN_TAIL = 10
_INTERVAL_RESAMPLES = 1000


def resamples_for(share: float) -> int:
    """Return how many resamples it takes to find the quantile at this small share."""
    return min(max(round(_RESAMPLES_IN_TAIL / share), _FEWEST_RESAMPLES), _MOST_RESAMPLES)


def resamples(groups: NDArray[Any], count: int, seed: int = 0) -> Iterator[NDArray[Any]]:
    """Yield, for each of `count` resamples, how often each row occurs in it.

    Rows with the same value in `groups` are drawn together.
    """
    distinct, group_of_row = np.unique(groups, return_inverse=True)
    random = np.random.default_rng(seed)
    size = len(distinct)
    for _ in range(count):
        yield np.bincount(random.integers(size, size=size), minlength=size).astype(float)[group_of_row]


def gains(metric: Metric, new: Arrays, old: Arrays, groups: NDArray[Any], count: int) -> NDArray[Any]:
    """Return by how much `new` beats `old` on each resample where that is defined. Both are scored on the same one."""
    found = []
    for counts in resamples(groups, count):
        found.append(metric.gain(metric.compute(new, counts), metric.compute(old, counts)))
    return np.array(found)[np.isfinite(found)]


def intervals(
    metrics: Mapping[str, Metric], statistics: Arrays, groups: NDArray[Any]
) -> dict[str, tuple[float, float]]:
    """Return the 95% percentile interval of each metric that is defined."""
    scores = []
    for counts in resamples(groups, _INTERVAL_RESAMPLES):
        scores.append([metric.compute(statistics, counts) for metric in metrics.values()])
    found = {}
    for name, values in zip(metrics, np.array(scores).T, strict=True):
        finite = values[np.isfinite(values)]
        if len(finite):
            found[name] = (float(np.quantile(finite, 0.025)), float(np.quantile(finite, 0.975)))
    return found
