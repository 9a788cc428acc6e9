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
from textmill.report.summary import Table, format_score
from textmill.tasks.task import Answers

_EXAMPLES = 15
_CHARACTERS = 400
_MOST_CLASSES = 100


def scores(evaluation: Evaluation) -> Table:
    """Return the table of headline scores with their intervals."""
    rows = [
        [name, format_score(evaluation.metrics.get(name)), f"{low:.4f} to {high:.4f}"]
        for name, (low, high) in evaluation.intervals.items()
    ]
    return Table(["Metric", "Score", "95% interval"], rows)


def calibration(evaluation: Evaluation) -> Table:
    """Return the table of scores before and after calibration. It has no rows for a task that has no ECE."""
    before = evaluation.uncalibrated
    after = evaluation.metrics
    rows = []
    if "ece" in after:
        names = [name for name in ("ece", "brier", "loss") if name in after]
        rows = [[name, format_score(before.get(name)), format_score(after[name])] for name in names]
    return Table(["Metric", "Before", "After"], rows)


def classes(figures: Figures) -> Table:
    """Return the table of each class's precision, recall and F1, weakest first."""
    weakest = sorted(figures.per_class.items(), key=lambda item: item[1]["f1"])[:_MOST_CLASSES]
    names = ["precision", "recall", "f1"]
    rows = []
    for label, found in weakest:
        cells = [format_score(found[name]) for name in names]
        rows.append([label, f"{found['rows']:,.0f}", *cells])
    return Table(["Class", "Rows", *names], rows)


def slices(evaluation: Evaluation, gate_metric: str) -> Table:
    """Return the table of each slice's headline scores, and of its gain if a champion was compared."""
    names = list(evaluation.intervals)
    head = ["Slice", "Value", "Rows", *names]
    if evaluation.champion:
        head.append(f"Gain in {gate_metric}")
    rows = []
    for part in evaluation.slices:
        row = [part.column, part.value, f"{part.rows:,}"]
        row += [format_score(part.metrics.get(name)) for name in names]
        if evaluation.champion:
            row.append("–" if part.gain is None else f"{part.gain:+.4f}")
        rows.append(row)
    return Table(head, rows, text_columns=2)


def trials(plan: Plan, selection: Selection, found: Mapping[str, Trial]) -> Table:
    """Return the table of each trial's outcome, best step and validation score. `found` is by title."""
    rows = []
    for index, (title, trial) in enumerate(found.items()):
        best = next((point.values[plan.metric] for point in trial.evaluations if point.step == trial.best_step), None)
        outcome = ""
        if trial.failure:
            outcome = f"failed: {trial.failure}"
        elif index == selection.trial:
            outcome = "selected"
        rows.append([title, outcome, str(trial.best_step or "–"), format_score(best)])
    return Table(["Trial", "", "Best step", f"Validation {plan.metric}"], rows, text_columns=2)


def drift(found: Drift) -> Table:
    """Return the table that sets the champion's data beside today's, with the ten classes that moved most."""
    moved = sorted(found.class_shares.items(), key=lambda item: -abs(item[1][0] - item[1][1]))[:10]
    rows = [
        ["Rows", *(f"{rows:,}" for rows in found.rows)],
        ["The champion's texts that are still there", "100.0%", f"{1 - found.rows_lost:.1%}"],
        ["Median length in characters", *(f"{length:,.0f}" for length in found.median_characters)],
        *([f"Share of {label}", f"{then:.1%}", f"{now:.1%}"] for label, (then, now) in moved),
    ]
    return Table(["", "Champion's data", "Now"], rows)


def examples(rows: pa.Table, chosen: NDArray[Any], challenger: Answers, champion: Answers | None) -> Table:
    """Return the table of the chosen rows that the challenger is surest of, with each model's answer."""
    confidence = challenger.confidence
    indices = np.flatnonzero(chosen)
    if confidence is not None:
        indices = indices[np.argsort(-confidence[indices], kind="stable")]
    columns = {"Expected": challenger.expected}
    if champion:
        columns["Champion"] = champion.given
    columns["Challenger"] = challenger.given

    head = ["Text", *columns]
    if confidence is not None:
        head.append("Confidence")
    lines = []
    for index in indices[:_EXAMPLES].tolist():
        text = "  ⟷  ".join(rows[name][index].as_py() for name in ("text", "text_pair") if name in rows.column_names)
        cells = [text if len(text) <= _CHARACTERS else f"{text[:_CHARACTERS]}…"]
        for answers in columns.values():
            answer = str(answers[index])
            cells.append(word_diff(text, answer) if challenger.are_edits else answer)
        if confidence is not None:
            cells.append(f"{confidence[index]:.3f}")
        lines.append(cells)
    return Table(head, lines, text_columns=1 + len(columns))


def word_diff(before: str, after: str) -> Markup:
    """Return HTML that marks the words that `after` deletes from `before`, and those that it inserts."""
    old = before.split()
    new = after.split()
    parts = []
    for change, start, end, new_start, new_end in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        if change == "equal":
            parts.append(escape(" ".join(old[start:end])))
        if change in ("delete", "replace"):
            parts.append(Markup("<del>{}</del>").format(" ".join(old[start:end])))
        if change in ("insert", "replace"):
            parts.append(Markup("<ins>{}</ins>").format(" ".join(new[new_start:new_end])))
    return Markup(" ").join(parts)
