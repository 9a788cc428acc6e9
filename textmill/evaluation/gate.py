"""Decides whether a model is really better than another. docs/retraining.md gives the method and its limits."""

from __future__ import annotations

import math
from collections.abc import Mapping
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from textmill.config.schema import Gate
from textmill.errors import TextmillError
from textmill.evaluation.bootstrap import RESAMPLES, gains
from textmill.records import Comparison, Decision, Slice
from textmill.tasks.protocol import Metric

if TYPE_CHECKING:
    from textmill.tasks.protocol import Arrays

# Resamples of fewer independent units than this say nothing about the spread.
FEWEST_UNITS = 10
_POWER = 0.8


def compare(
    name: str,
    metric: Metric,
    challenger: Arrays,
    other: Arrays,
    groups: NDArray[Any],
    *,
    against: str,
    confidence: float,
    margin: float = 0.0,
) -> Comparison:
    """A paired bootstrap of the challenger's gain over the other model, on the same rows."""
    once = np.ones(len(groups))
    scores = metric.compute(challenger, once), metric.compute(other, once)
    gain, spread = metric.gain(*scores), gains(metric, challenger, other, groups)
    if not metric.can_judge(challenger) or not math.isfinite(gain) or len(spread) < RESAMPLES / 2:
        raise TextmillError(
            f"The new model can't be compared with the {against}: {name} is undefined on these {len(groups):,} "
            "test rows. Add test rows of each class, or choose another gate.metric."
        )
    reach = NormalDist().inv_cdf(confidence) + NormalDist().inv_cdf(_POWER)
    distance = round(abs(gain + margin), 12)
    return Comparison(
        against=against,
        metric=name,
        challenger=scores[0],
        other=scores[1],
        gain=gain,
        lower=float(np.quantile(spread, 1 - confidence, method="lower")),
        upper=float(np.quantile(spread, confidence, method="higher")),
        confidence=confidence,
        margin=margin,
        rows=len(groups),
        units=len(np.unique(groups)),
        rows_needed=math.ceil(len(groups) * (reach * spread.std() / distance) ** 2) if distance else None,
    )


def decide(comparison: Comparison, *, first: bool = False) -> tuple[Decision, str]:
    """`first` is for a model that is compared with a baseline, which it may not merely equal."""
    found, bar = comparison, -comparison.margin
    facts = (
        f"{found.metric} is {found.challenger:.4f} against the {found.against}'s {found.other:.4f} on "
        f"{found.rows:,} test rows, a gain of {found.gain:+.4f}"
    )
    sure = f"with {found.confidence * 100:g}% confidence"
    margin = f"; the margin is {found.margin:g}" if found.margin else ""
    if first and found.gain <= 0:
        return "rejected", f"{facts}. A first model has to beat that baseline."
    if found.units < FEWEST_UNITS:
        return "inconclusive", f"{facts}. It takes at least {FEWEST_UNITS} independent rows or groups to judge that."
    if found.lower > bar:
        return "promoted", f"{facts} (at least {found.lower:+.4f} {sure}{margin})."
    if found.upper < bar:
        return "rejected", f"{facts} (at most {found.upper:+.4f} {sure}{margin})."
    if found.rows_needed is None:
        cure = "No number of test rows would settle a tie; gate.margin lets an equally good model through."
    else:
        cure = f"About {_rounded_up(max(found.rows_needed, found.rows + 1)):,} test rows would settle it."
    return "inconclusive", f"{facts} (at least {found.lower:+.4f}, at most {found.upper:+.4f} {sure}{margin}). {cure}"


def failed_guards(
    gate: Gate, name: str, metrics: Mapping[str, Metric], scores: Mapping[str, float], slices: list[Slice]
) -> list[str]:
    """A sentence for each floor and slice guard that the challenger fails. `name` is the gate's metric."""
    failures = []
    for floored, floor in gate.floors.items():
        value = scores.get(floored, math.nan)
        if not metrics[floored].gain(value, floor) >= 0:
            failures.append(f"{floored} is {value:.4f}, which misses its floor of {floor:g}.")
    for part in slices:
        if gate.max_slice_drop is not None and part.gain is not None:
            too_much = part.compared_rows >= gate.min_slice_rows and -part.gain > gate.max_slice_drop
            if too_much:
                failures.append(
                    f"Where {part.column} is {part.value!r}, {name} is {-part.gain:.4f} worse than the champion's on "
                    f"{part.compared_rows:,} rows; gate.max_slice_drop is {gate.max_slice_drop:g}."
                )
    return failures


def _rounded_up(number: int) -> int:
    """To two significant digits: the estimate has no more."""
    unit = int(10 ** max(0, len(str(number)) - 2))
    return math.ceil(number / unit) * unit
