"""Decides whether a model is really better than another. docs/retraining.md gives the method and its limits."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from textmill.config.schema import Gate
from textmill.evaluation.bootstrap import RESAMPLES, gains
from textmill.evaluation.metrics import Arrays, Metric, MetricSet
from textmill.evaluation.paired import CHALLENGER, CHAMPION, PairedResults, Slice
from textmill.runtime.errors import TextmillError

# Resamples of fewer independent units than this say nothing about the spread.
FEWEST_UNITS = 10
_POWER = 0.8


Decision = Literal["promoted", "rejected", "inconclusive"]


class Comparison(BaseModel):
    """The challenger beside the champion or a baseline, on the same rows. A positive gain is better."""

    against: str
    metric: str
    challenger: float
    other: float
    gain: float
    lower: float
    upper: float
    confidence: float
    margin: float
    rows: int
    units: int
    """The rows or groups that were resampled."""
    rows_needed: int | None
    """The test rows that would decide a gain of this size, at 80% power."""


@dataclass(frozen=True)
class Verdict:
    """The gate's decision, its reason in words, and the comparison behind it if one was made."""

    decision: Decision
    reason: str
    comparison: Comparison | None


def judge(
    gate: Gate,
    metrics: MetricSet,
    results: PairedResults,
    groups: NDArray[Any],
    scores: Mapping[str, float],
    slices: list[Slice],
    *,
    is_champion: bool,
    rolled_back: bool,
) -> Verdict:
    """Apply the gate: its floors and slice guards, and then the test against the champion or a baseline.

    `scores` and `slices` are the challenger's, and `groups` has each test row's group. `is_champion` and
    `rolled_back` are about the challenger's version, which may have been judged before.
    """
    if not gate.enabled and not rolled_back:
        return Verdict("promoted", "The gate is off.", None)

    failures = failed_guards(gate, metrics.gate, metrics.all, scores, slices)
    if is_champion:
        if failures:
            return Verdict("rejected", f"{' '.join(failures)} It is the champion, and stays until a rollback.", None)
        return Verdict("promoted", "It is the champion already.", None)

    is_first_model = CHAMPION not in results.statistics
    against = metrics.baseline if is_first_model else CHAMPION
    metric = metrics.baseline_metric if is_first_model else metrics.gate
    comparison = compare(
        metric,
        metrics.all[metric],
        results.on_compared(CHALLENGER),
        results.on_compared(against),
        groups[results.compared],
        against=against,
        confidence=gate.confidence,
        margin=0.0 if is_first_model else gate.margin,
    )
    if rolled_back:
        failures.insert(0, "This version was rolled back, so only `textmill promote` brings it back.")
    if failures:
        return Verdict("rejected", " ".join(failures), comparison)
    decision, reason = decide(comparison, is_first_model=is_first_model)
    was_tested = not is_first_model and comparison.units >= FEWEST_UNITS
    if decision == "inconclusive" and was_tested and gate.on_inconclusive == "promote":
        return Verdict("promoted", f"{reason} That is inconclusive, and gate.on_inconclusive is promote.", comparison)
    return Verdict(decision, reason, comparison)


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
    """Return the challenger's gain over the other model, with its bounds from a paired bootstrap of the same rows."""
    once = np.ones(len(groups))
    challenger_score = metric.compute(challenger, once)
    other_score = metric.compute(other, once)
    gain = metric.gain(challenger_score, other_score)
    spread = gains(metric, challenger, other, groups)
    if not metric.can_judge(challenger) or not math.isfinite(gain) or len(spread) < RESAMPLES / 2:
        raise TextmillError(
            f"The new model can't be compared with the {against}: {name} is undefined on these {len(groups):,} "
            "test rows. Add test rows of each class, or choose another gate.metric."
        )
    # The usual power analysis: the gain has to lie this many standard errors from the margin.
    standard_errors = NormalDist().inv_cdf(confidence) + NormalDist().inv_cdf(_POWER)
    distance = round(abs(gain + margin), 12)
    return Comparison(
        against=against,
        metric=name,
        challenger=challenger_score,
        other=other_score,
        gain=gain,
        lower=float(np.quantile(spread, 1 - confidence, method="lower")),
        upper=float(np.quantile(spread, confidence, method="higher")),
        confidence=confidence,
        margin=margin,
        rows=len(groups),
        units=len(np.unique(groups)),
        rows_needed=math.ceil(len(groups) * (standard_errors * spread.std() / distance) ** 2) if distance else None,
    )


def decide(comparison: Comparison, *, is_first_model: bool = False) -> tuple[Decision, str]:
    """Return the decision that a comparison supports, and its reason in words.

    `is_first_model` is for a model that is compared with a baseline, which it may not merely equal.
    """
    threshold = -comparison.margin
    facts = (
        f"{comparison.metric} is {comparison.challenger:.4f} against the {comparison.against}'s "
        f"{comparison.other:.4f} on {comparison.rows:,} test rows, a gain of {comparison.gain:+.4f}"
    )
    confidence_text = f"with {comparison.confidence * 100:g}% confidence"
    margin_text = f"; the margin is {comparison.margin:g}" if comparison.margin else ""
    certainty = confidence_text + margin_text
    if is_first_model and comparison.gain <= 0:
        return "rejected", f"{facts}. A first model has to beat that baseline."
    if comparison.units < FEWEST_UNITS:
        return "inconclusive", f"{facts}. It takes at least {FEWEST_UNITS} independent rows or groups to judge that."
    if comparison.lower > threshold:
        return "promoted", f"{facts} (at least {comparison.lower:+.4f} {certainty})."
    if comparison.upper < threshold:
        return "rejected", f"{facts} (at most {comparison.upper:+.4f} {certainty})."
    if comparison.rows_needed is None:
        cure = "No number of test rows would settle a tie; gate.margin lets an equally good model through."
    else:
        cure = f"About {_rounded_up(max(comparison.rows_needed, comparison.rows + 1)):,} test rows would settle it."
    bounds = f"at least {comparison.lower:+.4f}, at most {comparison.upper:+.4f}"
    return "inconclusive", f"{facts} ({bounds} {certainty}). {cure}"


def failed_guards(
    gate: Gate, name: str, metrics: Mapping[str, Metric], scores: Mapping[str, float], slices: list[Slice]
) -> list[str]:
    """Return a sentence for each floor and slice guard that the challenger fails. `name` is the gate's metric."""
    failures = []
    for floored, floor in gate.floors.items():
        value = scores.get(floored, math.nan)
        if not metrics[floored].gain(value, floor) >= 0:  # NaN fails too
            failures.append(f"{floored} is {value:.4f}, which misses its floor of {floor:g}.")
    if gate.max_slice_drop is None:
        return failures
    for part in slices:
        if part.gain is not None and part.compared_rows >= gate.min_slice_rows and -part.gain > gate.max_slice_drop:
            failures.append(
                f"Where {part.column} is {part.value!r}, {name} is {-part.gain:.4f} worse than the champion's on "
                f"{part.compared_rows:,} rows; gate.max_slice_drop is {gate.max_slice_drop:g}."
            )
    return failures


def _rounded_up(number: int) -> int:
    """Round up to two significant digits: the estimate has no more."""
    unit = int(10 ** max(0, len(str(number)) - 2))
    return math.ceil(number / unit) * unit
