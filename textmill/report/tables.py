"""The report's tables."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from textmill.data.drift import Drift
from textmill.evaluation.classes import ClassCounts
from textmill.jobs.records import Evaluation, Plan, Result, Selection, Trial
from textmill.report.findings import ClassScore

_WEAKEST_IN_MATRIX = 12
_COLUMNS_IN_MATRIX = 20


@dataclass(frozen=True)
class Table:
    """A table whose cells are plain text. Whoever draws it escapes them."""

    head: list[str]
    rows: list[list[str]]
    text_columns: tuple[int, ...] = (0,)
    """The columns that hold no numbers."""
    change_column: int | None = None
    """The column of gains, which are coloured by their sign."""


@dataclass(frozen=True)
class Matrix:
    """A part of a confusion matrix: the weakest classes, and what they are taken for."""

    columns: list[str]
    rows: list[tuple[str, list[int]]]
    """Each true class, with its count in each column."""
    is_whole: bool


def format_score(value: float | None, digits: int = 4) -> str:
    """Return a score with this many decimals, or a dash for None. A huge one, such as a perplexity, gets none."""
    if value is None:
        return "–"
    return f"{value:.{digits}f}" if abs(value) < 1000 else f"{value:.4g}"


def scoreboard(result: Result, evaluation: Evaluation) -> Table:
    """Return the table of each model's headline scores on the compared rows."""
    metrics = list(evaluation.scoreboard["challenger"])
    names = {
        "challenger": f"challenger (v{result.model.version})",
        "champion": f"champion (v{evaluation.champion_version})",
        "anchor": f"anchor (v{evaluation.anchor_version})",
    }
    rows = []
    for model, scores in evaluation.scoreboard.items():
        cells = [format_score(scores.get(metric)) for metric in metrics]
        rows.append([names.get(model, model), *cells])
    return Table([f"On {evaluation.compared_rows:,} test rows", *metrics], rows)


def scores(evaluation: Evaluation) -> Table:
    """Return the table of headline scores with their intervals."""
    rows = [
        [name, format_score(evaluation.metrics.get(name)), f"{format_score(low)} to {format_score(high)}"]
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
    return Table(["Calibration", "Before", "After"], rows)


def classes(shown: list[ClassScore]) -> Table:
    """Return the table of these classes' F1, with the champion's if there is one, and what each is taken for."""
    has_champion = any(score.champion_f1 is not None for score in shown)
    head = ["Class", "Rows", "F1", *(["Champion", "Change"] if has_champion else []), "Most often taken for"]
    rows = []
    for score in shown:
        row = [score.name, f"{score.rows:,}", format_score(score.f1, 2)]
        if has_champion:
            row += [format_score(score.champion_f1, 2), f"{score.change:+.2f}"]
        rows.append([*row, f"{score.taken_for} ({score.times_taken:,})" if score.taken_for else "–"])
    return Table(head, rows, text_columns=(0, len(head) - 1), change_column=4)


def confusion(kinds: Iterable[ClassCounts]) -> Matrix | None:
    """Return the confusion matrix of the weakest classes, or None if no kind of class is given once per row."""
    counts = next((kind for kind in kinds if kind.one_per_row), None)
    if counts is None:
        return None
    true = counts.true.sum(axis=0)
    weakest = [number for number in np.argsort(counts.f1(), kind="stable") if true[number]][:_WEAKEST_IN_MATRIX]
    lines = (counts.true.T @ counts.predicted).tocsr()[weakest].toarray()
    totals = lines.sum(axis=0)
    others = [number for number in np.argsort(-totals, kind="stable") if totals[number] and number not in weakest]
    columns = [*weakest, *others][:_COLUMNS_IN_MATRIX]
    names = [_shortened(counts.names[number]) for number in columns]
    cells = lines[:, columns]
    rest = true[weakest] - cells.sum(axis=1)
    if rest.any():
        names.append("(others)")
        cells = np.column_stack([cells, rest])
    return Matrix(names, list(zip(names, cells.tolist(), strict=False)), len(weakest) == np.count_nonzero(true))


def _shortened(label: str) -> str:
    """Return a long label without its middle: related labels tend to share their start."""
    label = " ".join(label.split())
    return label if len(label) <= 40 else f"{label[:20]}…{label[-19:]}"


def slices(evaluation: Evaluation, gate_metric: str) -> Table:
    """Return the table of each slice's score by the gate's metric. With a champion, the worst gain comes first."""
    head = ["Slice", "Value", "Rows", gate_metric, *(["Gain"] if evaluation.champion else [])]
    rows = []
    for part in sorted(evaluation.slices, key=lambda part: part.gain or 0):
        row = [part.column, part.value, f"{part.rows:,}", format_score(part.metrics.get(gate_metric))]
        if evaluation.champion:
            row.append("–" if part.gain is None else f"{part.gain:+.4f}")
        rows.append(row)
    return Table(head, rows, text_columns=(0, 1), change_column=4)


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
    return Table(["Trial", "", "Best step", f"Validation {plan.metric}"], rows, text_columns=(0, 1))


def drift(found: Drift) -> Table:
    """Return the table that sets the champion's data beside today's, with the five classes that moved most."""
    moved = sorted(found.class_shares.items(), key=lambda item: -abs(item[1][0] - item[1][1]))[:5]
    rows = [
        ["Rows", *(f"{rows:,}" for rows in found.rows)],
        ["The champion's texts that are still there", "100.0%", f"{1 - found.rows_lost:.1%}"],
        ["Median length in characters", *(f"{length:,.0f}" for length in found.median_characters)],
        *([f"Share of {label}", f"{then:.1%}", f"{now:.1%}"] for label, (then, now) in moved),
    ]
    return Table(["", "Champion's data", "Now"], rows)
