"""Decides whether a model is really better than another. docs/gate.md gives the method and its limits."""

import math
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from textmill.config.schema import Gate
from textmill.evaluation.bootstrap import gains, resamples_for
from textmill.evaluation.metrics import Arrays, Metric, MetricSet
from textmill.evaluation.paired import ANCHOR, CHALLENGER, CHAMPION, PairedResults
from textmill.evaluation.permutation import p_value
from textmill.runtime.errors import TextmillError

# Resamples of fewer independent units than this say nothing about the spread.
FEWEST_UNITS = 10
_POWER = 0.8


Decision = Literal["promoted", "rejected", "inconclusive", "pending"]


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
    looks: int = 1
    """The verdicts that the confidence of `lower` is spread over."""
    p_value: float | None = None
    """Of the exact test, which is made only if `lower` would promote the challenger and the metric allows it."""


@dataclass(frozen=True)
class Verdict:
    """The gate's decision, its reason in words, and the comparison behind it if one was made."""

    decision: Decision
    reason: str
    comparison: Comparison | None
    anchor: str | None = None
    """The older of `ANCHOR` and `CHAMPION` that a promoted model has not beaten outright: its own anchor."""


def judge(
    gate: Gate,
    metrics: MetricSet,
    results: PairedResults,
    groups: NDArray[Any],
    failures: list[str],
    *,
    is_champion: bool,
    rolled_back: bool,
) -> Verdict:
    """Apply the gate: its guards, and then the test against the champion and its anchor, or against a baseline.

    `groups` has each test row's group, and `failures` a sentence for each guard that the challenger fails.
    `is_champion` and `rolled_back` are about the challenger's version, which may have been judged before.
    """
    if not gate.enabled and not rolled_back:
        return Verdict("promoted", "The gate is off.", None)
    if is_champion:
        if failures:
            return Verdict("rejected", f"{' '.join(failures)} It is the champion, and stays until a rollback.", None)
        return Verdict("promoted", "It is the champion already.", None)

    if CHAMPION in results.statistics:
        verdict = _against_champion(gate, metrics, results, groups)
    else:
        comparison = _compare_with(metrics.baseline, metrics.baseline_metric, gate, metrics, results, groups)
        verdict = Verdict(*decide(comparison, is_first_model=True), comparison)
    if rolled_back:
        failures = ["This version was rolled back, so only `textmill promote` brings it back.", *failures]
    return Verdict("rejected", " ".join(failures), verdict.comparison) if failures else verdict


def _against_champion(gate: Gate, metrics: MetricSet, results: PairedResults, groups: NDArray[Any]) -> Verdict:
    """Return the verdict of the test against the champion, which that against its anchor can overrule."""
    verdict = _against(CHAMPION, gate, metrics, results, groups)
    if verdict.decision != "promoted" or ANCHOR not in results.statistics:
        return verdict
    second = _against(ANCHOR, gate, metrics, results, groups)
    if second.decision == "promoted":
        return replace(verdict, anchor=second.anchor or verdict.anchor)
    reason = (
        "It would pass against the champion, but losses within gate.margin must not add up. So it also faces the "
        f"anchor, an earlier champion that no model has beaten since: {second.reason}"
    )
    return replace(second, reason=reason)


def _against(other: str, gate: Gate, metrics: MetricSet, results: PairedResults, groups: NDArray[Any]) -> Verdict:
    comparison = _compare_with(other, metrics.gate, gate, metrics, results, groups)
    decision, reason = decide(comparison)
    if decision == "inconclusive" and comparison.units >= FEWEST_UNITS and gate.on_inconclusive == "promote":
        return Verdict(
            "promoted", f"{reason} That is inconclusive, and gate.on_inconclusive is promote.", comparison, other
        )
    return Verdict(decision, reason, comparison, anchor=None if comparison.lower > 0 else other)


def _compare_with(
    other: str, metric: str, gate: Gate, metrics: MetricSet, results: PairedResults, groups: NDArray[Any]
) -> Comparison:
    is_baseline = other not in (CHAMPION, ANCHOR)
    return compare(
        metric,
        metrics.all[metric],
        results.on_compared(CHALLENGER),
        results.on_compared(other),
        groups[results.compared],
        against=other,
        confidence=gate.confidence,
        margin=0.0 if is_baseline else gate.margin,
        looks=1 if is_baseline else gate.looks,
    )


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
    looks: int = 1,
) -> Comparison:
    """Return the challenger's gain over the other model, with its bounds from a paired bootstrap of the same rows."""
    once = np.ones(len(groups))
    challenger_score = metric.compute(challenger, once)
    other_score = metric.compute(other, once)
    gain = metric.gain(challenger_score, other_score)
    risk = _risk(confidence, looks)
    resamples = resamples_for(risk)
    spread = gains(metric, challenger, other, groups, resamples)
    if not metric.can_judge(challenger) or not math.isfinite(gain) or len(spread) < resamples / 2:
        raise TextmillError(
            f"The new model can't be compared with the {against}: {name} is undefined on these {len(groups):,} "
            "test rows. Add test rows of each class, or choose another gate.metric."
        )
    # The usual power analysis: the gain has to lie this many standard errors from the margin.
    standard_errors = NormalDist().inv_cdf(1 - risk) + NormalDist().inv_cdf(_POWER)
    distance = round(abs(gain + margin), 12)
    lower = float(np.quantile(spread, risk, method="lower"))
    return Comparison(
        against=against,
        metric=name,
        challenger=challenger_score,
        other=other_score,
        gain=gain,
        lower=lower,
        upper=float(np.quantile(spread, confidence, method="higher")),
        confidence=confidence,
        margin=margin,
        rows=len(groups),
        units=len(np.unique(groups)),
        rows_needed=math.ceil(len(groups) * (standard_errors * spread.std() / distance) ** 2) if distance else None,
        looks=looks,
        p_value=p_value(metric, challenger, other, groups, margin) if lower > -margin and metric.can_mix else None,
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
    if comparison.looks > 1:
        confidence_text += f" over {comparison.looks:,} verdicts"
    margin_text = f"; the margin is {comparison.margin:g}" if comparison.margin else ""
    certainty = confidence_text + margin_text
    if is_first_model and comparison.gain <= 0:
        return "rejected", f"{facts}. A first model has to beat that baseline."
    if comparison.units < FEWEST_UNITS:
        return "inconclusive", f"{facts}. It takes at least {FEWEST_UNITS} independent rows or groups to judge that."
    risk = _risk(comparison.confidence, comparison.looks)
    if comparison.p_value is not None and comparison.p_value > risk:
        return "inconclusive", (
            f"{facts}. By an exact test, chance gives that with a probability of {comparison.p_value:.2g}, where "
            f"{risk:.2g} is allowed. More test rows would settle it."
        )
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


def _risk(confidence: float, looks: int) -> float:
    """Return the chance of a wrong promotion that one verdict may take."""
    return (1 - confidence) / looks


def _rounded_up(number: int) -> int:
    """Round up to two significant digits: the estimate has no more."""
    unit = int(10 ** max(0, len(str(number)) - 2))
    return math.ceil(number / unit) * unit
