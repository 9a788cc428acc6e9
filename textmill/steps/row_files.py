"""The run's CSV files and MLflow tables with a line for each row: its test predictions, and its doubtful labels.

Without report.examples they only say where a row is, and hold none of its cells.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from textmill.data import spill
from textmill.data.dataset import SPLITS
from textmill.data.reading.arrays import as_cell, repeated, text_column
from textmill.data.reading.spool import Block
from textmill.data.writing import write_blocks
from textmill.evaluation.doubtful_labels import find_doubts
from textmill.evaluation.paired import CHALLENGER, CHAMPION, PairedResults
from textmill.steps.context import StepContext
from textmill.tasks.answers import PREDICTIONS_FILE, Answers, notable_rows
from textmill.tracking.table_files import write_table

DOUBTFUL_FILE = "doubtful_labels.csv"
_TEXT_COLUMNS = ("text", "text_pair")
_CELLS = (*_TEXT_COLUMNS, "label", "suggested", "expected", "predicted", "champion_predicted")
# A table's pane is narrow, so what a reviewer reads comes first, and where the row is last.
_IN_TABLES = (*_CELLS, "error", "confidence", "doubt", "abstained", "split", "file", "row")


def write_predictions(context: StepContext, rows: pa.Table, results: PairedResults, folder: Path) -> None:
    """Write the challenger's answer to each test row, and the champion's, in the order of the data's files.

    Each kind of `notable_rows` among the compared ones also gets a table.
    """
    spec = context.spec
    statistics = results.statistics[CHALLENGER]
    answers = spec.task.answers(statistics, rows, spec.targets)
    assert answers
    places = context.places("test")
    columns = places.to_pydict() | _texts(rows)
    old = (
        spec.task.answers(results.statistics[CHAMPION], rows, spec.targets) if CHAMPION in results.statistics else None
    )
    columns |= {"expected": answers.expected} | _outcomes(answers)
    if answers.confidence is not None:
        columns["confidence"] = answers.confidence.astype(float).round(4)
    if "abstained" in statistics:
        columns["abstained"] = statistics["abstained"]
    if old:
        columns |= {f"champion_{name}": column for name, column in _outcomes(old).items()}

    def by_place(row: int) -> tuple[str, int]:
        return columns["file"][row], columns["row"][row]

    _write_csv(folder / PREDICTIONS_FILE, _shown(context, columns, sorted(range(len(rows)), key=by_place)))
    for kind, chosen in notable_rows(answers, old, results.compared).items():
        order = chosen.tolist() if answers.errors is not None else sorted(chosen.tolist(), key=by_place)
        _write_table(folder, kind, _shown(context, columns, order))


def write_doubtful_labels(context: StepContext, folder: Path) -> int:
    """Write the rows of all splits whose labels are probably wrong, the most doubtful first. Return how many."""
    parts = []
    for split in SPLITS:
        rows = context.rows(split)
        places = context.places(split)
        columns = {
            name: rows[name] for name in (*_TEXT_COLUMNS, "label", "text_id", "group_id") if name in rows.schema.names
        }
        parts.append(
            pa.table(columns | {"file": places["file"], "row": places["row"], "split": repeated(split, len(rows))})
        )
    rows = pa.concat_tables(parts)
    doubts = find_doubts(rows, context.spec.targets.labels)
    found = spill.take(rows, np.array([doubt.row for doubt in doubts], dtype=int))
    has_several = pa.types.is_large_list(rows["label"].type)
    columns = found.select(["file", "row", "split", "label"]).to_pydict()
    columns["suggested"] = [doubt.suggested if has_several else doubt.suggested[0] for doubt in doubts]
    columns["doubt"] = [round(doubt.score, 2) for doubt in doubts]
    shown = _shown(context, columns | _texts(found), range(len(doubts)))
    _write_csv(folder / DOUBTFUL_FILE, shown)
    _write_table(folder, "doubtful_labels", shown)
    return len(doubts)


def _outcomes(answers: Answers) -> dict[str, Any]:
    """Return the columns that say what one model answered, and how well."""
    columns = {"predicted": answers.given}
    if answers.correct is not None:
        columns["correct"] = answers.correct
    if answers.errors is not None:
        columns["error"] = np.array([float(f"{error:.4g}") for error in answers.errors])
    return columns


def _texts(rows: pa.Table) -> dict[str, Any]:
    return {name: rows[name].to_pylist() for name in _TEXT_COLUMNS if name in rows.column_names}


def _shown(context: StepContext, columns: dict[str, Any], order: Sequence[int]) -> dict[str, list[Any]]:
    """Return these rows of the columns, which are lists or arrays, without the columns that report.examples hides."""
    hidden = () if context.spec.config.report.examples else _CELLS
    shown = {}
    for name, column in columns.items():
        if name not in hidden:
            values = column.tolist() if isinstance(column, np.ndarray) else column
            shown[name] = [values[row] for row in order]
    return shown


def _write_csv(path: Path, columns: dict[str, list[Any]]) -> None:
    """Write the columns as a CSV that is safe to open in a spreadsheet."""
    cells = pa.table({name: text_column(list(map(as_cell, values))) for name, values in columns.items()})
    write_blocks(path, [Block(cells, cells)])


def _write_table(folder: Path, name: str, columns: dict[str, list[Any]]) -> None:
    write_table(folder, name, {key: columns[key] for key in _IN_TABLES if key in columns})
