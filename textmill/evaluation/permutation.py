"""An exact test of a gain: how often it would come about if each row's two answers were swapped at random.

A bootstrap is too sure of itself where the models differ on few rows, and can't see far into the tail.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from textmill.evaluation.metrics import Arrays, Metric

_MOST_BLOCKS = 1000  # more groups than this are swapped a few at a time, which is as exact
_GRID = 20_000  # the blocks' parts are rounded to whole numbers that add up to about this


def p_value(metric: Metric, new: Arrays, old: Arrays, groups: NDArray[Any], margin: float = 0.0) -> float:
    """Return the chance that a model which is worse than `old` by just the margin gains as much as `new` does.

    Rows with the same value in `groups` are swapped together. For accuracy, this is McNemar's exact test.
    """
    parts = _parts_of_gain(metric, new, old, groups)
    chance = _chance_by_swapping(parts, margin)
    return max(chance, _chance_of_unseen_losses(parts, margin, len(np.unique(groups)))) if margin else chance


def _chance_of_unseen_losses(parts: NDArray[Any], margin: float, units: int) -> float:
    """Return the chance of so few losses, less wins, from a model that truly loses the margin.

    Swapping can't tell, since it knows only the rows on which the models did differ. Here wins and losses are Poisson
    counts, at the likeliest rates that lie the margin apart.
    """
    from scipy.stats import skellam  # slow to import

    size = (parts**2).sum() / np.abs(parts).sum() if parts.any() else 1 / units
    wins = parts[parts > 0].sum() / size
    losses = -parts[parts < 0].sum() / size
    deficit = margin / size
    excess = wins + losses - 2 * deficit
    win_rate = max((excess + math.sqrt(excess**2 + 8 * wins * deficit)) / 4, 1e-9)
    return float(skellam.sf(round(wins - losses) - 1, win_rate, win_rate + deficit))


def _chance_by_swapping(parts: NDArray[Any], margin: float) -> float:
    """Return the chance that the parts, each with a random sign, add up to at least their sum plus the margin."""
    if not parts.any():
        return 0.0 if margin else 1.0
    unit = np.abs(parts).sum() / _GRID
    steps = np.rint(parts / unit).astype(int)
    sizes = np.abs(steps[steps != 0])
    # chances[n] is the probability that the parts which fall to `new` add up to n.
    chances = np.ones(1)
    for size in sizes:
        chances = (np.pad(chances, (0, size)) + np.pad(chances, (size, 0))) / 2
    gains = 2 * np.arange(len(chances)) - sizes.sum()
    return float(chances[gains >= steps.sum() + margin / unit].sum())


def _parts_of_gain(metric: Metric, new: Arrays, old: Arrays, groups: NDArray[Any]) -> NDArray[Any]:
    """Return what each block of rows adds to the gain, while all other rows count once for each model.

    So swapping a block changes the sign of its own part and nothing else, whatever the metric.
    """
    both = {name: _stacked(new[name], old[name]) for name in new.keys() & old.keys()}
    block_of_row = np.unique(groups, return_inverse=True)[1] % _MOST_BLOCKS
    parts = []
    for block in range(block_of_row.max() + 1):
        inside = (block_of_row == block).astype(float)
        with_new = metric.compute(both, np.concatenate([1 + inside, 1 - inside]))
        with_old = metric.compute(both, np.concatenate([1 - inside, 1 + inside]))
        parts.append(metric.gain(with_new, with_old))
    return np.nan_to_num(parts)


def _stacked(first: NDArray[Any], second: NDArray[Any]) -> NDArray[Any]:
    """Return the rows of both arrays. The narrower one is padded with zeros, as statistics of any width are."""
    shape = np.maximum(first.shape, second.shape)
    return np.concatenate([np.pad(part, [(0, lacking) for lacking in shape - part.shape]) for part in (first, second)])
