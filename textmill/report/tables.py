"""The report's tables."""

from __future__ import annotations

from collections.abc import Mapping
from difflib import SequenceMatcher
from typing import Any

import numpy as np
import pyarrow as pa
from markupsafe import Markup, escape
from numpy.typing import NDArray

from textmill.data.drift import Drift
from textmill.evaluation.figures import Figures
from textmill.jobs.records import Evaluation, Plan, Selection, Trial
from textmill.report.summary import Table, number
from textmill.tasks.task import Answers

_EXAMPLES = 15
_CHARACTERS = 400
_MOST_CLASSES = 100


def scores(evaluation: Evaluation) -> Table:
    rows = [
        [name, number(evaluation.metrics.get(name)), f"{low:.4f} to {high:.4f}"]
        for name, (low, high) in evaluation.intervals.items()
    ]
    return Table(["Metric", "Score", "95% interval"], rows)


def calibration(evaluation: Evaluation) -> Table:
    before, after = evaluation.uncalibrated, evaluation.metrics
    names = [name for name in ("ece", "brier", "loss") if name in after and "ece" in after]
    return Table(
        ["Metric", "Before", "After"], [[name, number(before.get(name)), number(after[name])] for name in names]
    )


def classes(figures: Figures) -> Table:
    worst = sorted(figures.per_class.items(), key=lambda item: item[1]["f1"])[:_MOST_CLASSES]
    names = ["precision", "recall", "f1"]
    rows = [[label, f"{found['rows']:,.0f}", *(number(found[name]) for name in names)] for label, found in worst]
    return Table(["Class", "Rows", *names], rows)


def slices(evaluation: Evaluation, gate_metric: str) -> Table:
    names, compared = list(evaluation.intervals), evaluation.champion is not None
    rows = [
        [part.column, part.value, f"{part.rows:,}", *(number(part.metrics.get(name)) for name in names)]
        + ["–" if part.gain is None else f"{part.gain:+.4f}"] * compared
        for part in evaluation.slices
    ]
    return Table(["Slice", "Value", "Rows", *names] + [f"Gain in {gate_metric}"] * compared, rows, text_columns=2)


def trials(plan: Plan, selection: Selection, found: Mapping[str, Trial]) -> Table:
    rows = []
    for index, (title, trial) in enumerate(found.items()):
        best = next((point.values[plan.metric] for point in trial.evaluations if point.step == trial.best_step), None)
        outcome = f"failed: {trial.failure}" if trial.failure else "selected" if index == selection.trial else ""
        rows.append([title, outcome, str(trial.best_step or "–"), number(best)])
    return Table(["Trial", "", "Best step", f"Validation {plan.metric}"], rows, text_columns=2)


def drift(found: Drift) -> Table:
    moved = sorted(found.class_shares.items(), key=lambda item: -abs(item[1][0] - item[1][1]))[:10]
    rows = [
        ["Rows", *(f"{rows:,}" for rows in found.rows)],
        ["The champion's texts that are still there", "100.0%", f"{1 - found.rows_lost:.1%}"],
        ["Median length in characters", *(f"{length:,.0f}" for length in found.median_characters)],
        *([f"Share of {label}", f"{then:.1%}", f"{now:.1%}"] for label, (then, now) in moved),
    ]
    return Table(["", "Champion's data", "Now"], rows)


def examples(rows: pa.Table, chosen: NDArray[Any], own: Answers, champion: Answers | None) -> Table:
    """The chosen rows that the challenger is surest of."""
    places = np.flatnonzero(chosen)
    if own.confidence is not None:
        places = places[np.argsort(-own.confidence[places], kind="stable")]
    columns = {"Expected": own.expected, **({"Champion": champion.given} if champion else {}), "Challenger": own.given}
    cells = []
    for row in places[:_EXAMPLES].tolist():
        text = "  ⟷  ".join(rows[name][row].as_py() for name in ("text", "text_pair") if name in rows.column_names)
        answers = [word_diff(text, str(said[row])) if own.are_edits else str(said[row]) for said in columns.values()]
        confidence = [] if own.confidence is None else [f"{own.confidence[row]:.3f}"]
        cells.append([text if len(text) <= _CHARACTERS else f"{text[:_CHARACTERS]}…", *answers, *confidence])
    return Table(["Text", *columns, *["Confidence"] * (own.confidence is not None)], cells, 1 + len(columns))


def word_diff(before: str, after: str) -> Markup:
    old, new = before.split(), after.split()
    parts = []
    for change, start, end, new_start, new_end in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        if change == "equal":
            parts.append(escape(" ".join(old[start:end])))
        if change in ("delete", "replace"):
            parts.append(Markup("<del>{}</del>").format(" ".join(old[start:end])))
        if change in ("insert", "replace"):
            parts.append(Markup("<ins>{}</ins>").format(" ".join(new[new_start:new_end])))
    return Markup(" ").join(parts)
