"""Applies the gate's settings to a contest."""

from dataclasses import dataclass

import pyarrow as pa

from textmill.data.extras import groups_of
from textmill.evaluation.contest import CHALLENGER, CHAMPION, Contest
from textmill.evaluation.gate import FEWEST_UNITS, compare, decide, failed_guards
from textmill.records import Comparison, Decision, Evaluation, Plan
from textmill.tasks import get_task


@dataclass(frozen=True)
class Verdict:
    decision: Decision
    reason: str
    comparison: Comparison | None


def judge(
    plan: Plan, evaluation: Evaluation, contest: Contest, rows: pa.Table, *, is_champion: bool, rolled_back: bool
) -> Verdict:
    """`is_champion` and `rolled_back` are about the judged version, which may have been judged before."""
    gate, task = plan.config.gate, get_task(plan.card.task)
    metrics = task.metrics(plan.snapshot.targets)
    first = CHAMPION not in contest.statistics
    against, metric = task.first_hurdle(plan.snapshot.targets) if first else (CHAMPION, plan.gate_metric)
    if not gate.enabled and not rolled_back:
        return Verdict("promoted", "The gate is off.", None)

    failures = failed_guards(gate, plan.gate_metric, metrics, evaluation.metrics, evaluation.slices)
    if is_champion:
        if failures:
            return Verdict("rejected", f"{' '.join(failures)} It is the champion, and stays until a rollback.", None)
        return Verdict("promoted", "It is the champion already.", None)
    comparison = compare(
        metric,
        metrics[metric],
        contest.on_compared(CHALLENGER),
        contest.on_compared(against),
        groups_of(rows)[contest.compared],
        against=against,
        confidence=gate.confidence,
        margin=0.0 if first else gate.margin,
    )
    if rolled_back:
        failures.insert(0, "This version was rolled back, so only `textmill promote` brings it back.")
    if failures:
        return Verdict("rejected", " ".join(failures), comparison)
    decision, reason = decide(comparison, first=first)
    was_tested = not first and comparison.units >= FEWEST_UNITS
    if decision == "inconclusive" and was_tested and gate.on_inconclusive == "promote":
        return Verdict("promoted", f"{reason} That is inconclusive, and gate.on_inconclusive is promote.", comparison)
    return Verdict(decision, reason, comparison)
