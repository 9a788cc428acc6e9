"""Reads what labelling tools export, and the layouts in which public data sets come. Each has a file here.

An export is read in two stages:

1. Where a tool keeps its texts deep in a structure, `unnest` brings them to the top, as the rows of a table.
2. For a task with labels, `with_plain_labels` has the tool's `Adapter` turn its annotations into plain cells, and
   leave out what nobody has labelled. Prediction and the language models take every text, so they skip this.
"""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from textmill.data.reading.arrays import as_cell, text_column
from textmill.data.reading.exports import doccano, label_studio, prodigy, rasa, spacy
from textmill.data.reading.exports.adapter import MALFORMED, Adapter, Labels, Row, Skipped, malformed_error
from textmill.data.reading.table import ReadOptions, Table

_UNNESTERS = {label_studio.TOOL: label_studio.unnest, rasa.TOOL: rasa.unnest, spacy.TOOL: spacy.unnest}
_ADAPTERS: tuple[type[Adapter], ...] = (label_studio.LabelStudio, prodigy.Prodigy, doccano.Doccano, spacy.Spacy)


def unnest(value: Any, file: str) -> tuple[str, list[Row]] | None:
    """Return the tool that wrote a JSON value and the rows inside it, or None if it is no tool's."""
    for tool, rows_of in _UNNESTERS.items():
        try:
            if (rows := rows_of(value)) is not None:
                return tool, rows
        except MALFORMED as error:
            raise malformed_error(file, tool) from error
    return None


def with_plain_labels(table: Table, options: ReadOptions) -> Table:
    """Return the labelled rows of a tool's export, with plain cells. Any other table is returned as it is."""
    as_exported = _without_capitals(table)
    kind = next((kind for kind in _ADAPTERS if kind.recognises(as_exported)), None)
    if kind is None:
        return table
    table = as_exported
    adapter = kind(table, options)
    rows: list[Row] = []
    source_rows = []
    skipped = Counter[str]()
    records = (record for batch in table.cells.to_batches(1024) for record in batch.to_pylist())
    for number, record in enumerate(records):
        try:
            found = adapter.plain_rows(record)
        except MALFORMED as error:
            raise malformed_error(table.where(number), adapter.tool) from error
        if isinstance(found, Skipped):
            skipped[found] += 1
        else:
            rows += found
            source_rows += [number] * len(found)
    # Where a row can have several labels, an empty form says that none applies. Otherwise it is still to do.
    if several := [name for name in adapter.candidates.get("label", []) if _has_several(rows, name)]:
        rows = [row | {name: Labels() for name in several if row.get(name) is None} for row in rows]
    elif not options.has_empty_answers:
        empty = {place for place, row in enumerate(rows) if not adapter.is_answered(row)}
        skipped += Counter({Skipped.UNLABELLED: len(empty)})
        rows = [row for place, row in enumerate(rows) if place not in empty]
        source_rows = [number for place, number in enumerate(source_rows) if place not in empty]
    if not rows:
        raise adapter.nothing_labelled_error(table.source, skipped)

    names = dict.fromkeys(name for row in rows for name in row)
    return replace(
        table,
        cells=pa.table({name: _plain_column([row.get(name) for row in rows]) for name in names}),
        formats=[text if text.startswith(adapter.tool) else f"{adapter.tool}, {text}" for text in table.formats],
        source_rows=np.array(source_rows, np.int64),
        candidates=adapter.candidates,
        skipped={str(reason): count for reason, count in skipped.items()},
    )


def _without_capitals(table: Table) -> Table:
    """Return the table under the names that tools write, if a database or a sheet has put its header in capitals."""
    names = table.cells.column_names
    if not all(name.isupper() for name in names):
        return table
    usual = ["Comments" if name == "COMMENTS" else name.lower() for name in names]
    return replace(table, cells=table.cells.rename_columns(usual))


def _has_several(rows: list[Row], column: str) -> bool:
    return any(isinstance(row.get(column), Labels) and len(row[column]) > 1 for row in rows)


def _plain_column(values: list[Any]) -> pa.ChunkedArray:
    """Return the values as text. Labels are bare names if every row has one, and otherwise JSON lists."""
    if all(len(value) == 1 for value in values if isinstance(value, Labels)):
        values = [value[0] if isinstance(value, Labels) else value for value in values]
    return text_column([as_cell(value) for value in values])
