"""Keeps a source's rows on disk, to hand them out a block at a time under one set of columns."""

import pickle
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import IO

import numpy as np
import pyarrow as pa

from textmill.data.reading.arrays import TEXT
from textmill.data.reading.joining import join_parts
from textmill.data.reading.names import name_key
from textmill.data.reading.table import Origin, Part, Table

_SAMPLE_ROWS = 5_000
_FEWEST_SAMPLE_ROWS = 20


@dataclass(frozen=True)
class Block:
    """Some consecutive rows of a source, as text and with their types."""

    cells: pa.Table
    """As text, like the cells of a `Table`."""
    typed: pa.Table
    """The same, but a column has a type if all files that fill it give it that one."""


class Spool:
    """The rows of a source, kept in a temporary file.

    All of the source is read at once, so its faults and all its columns are known before any row is used.
    """

    def __init__(self, source: str, parts: Iterable[Part], file: IO[bytes]) -> None:
        self.rows = 0
        self._file = file
        self._part_count = 0
        heads: list[Part] = []
        for part in parts:
            heads.append(_head(part, max(_SAMPLE_ROWS - self.rows, _FEWEST_SAMPLE_ROWS)))
            if part.cells.num_rows and part.cells.num_columns:
                pickle.dump((join_parts(source, [part]), part.typed), file)
                self.rows += part.cells.num_rows
                self._part_count += 1
        self.sample: Table = join_parts(source, heads)
        """Some rows of every part, with all columns and notes."""
        self._types = self._column_types()

    @property
    def schema(self) -> pa.Schema:
        """The schema of each block's `typed` table."""
        return pa.schema({name: self._types.get(name, TEXT) for name in self.sample.cells.column_names})

    def blocks(self, rows: int) -> Iterator[Block]:
        """Yield every row, in order, at most `rows` at a time."""
        schema = self.schema
        for cells, typed in self._stored_parts():
            found = dict(zip(cells.column_names, cells.columns, strict=True))
            block = Block(
                pa.table({name: found.get(name, pa.nulls(len(cells), TEXT)) for name in schema.names}),
                pa.table({field.name: _typed_column(field, found, typed, len(cells)) for field in schema}),
            )
            for start in range(0, len(cells), rows):
                yield Block(block.cells.slice(start, rows), block.typed.slice(start, rows))

    def _column_types(self) -> dict[str, pa.DataType]:
        """Return the type of each column: the one that all parts with values in it agree on, or else text."""
        declared: dict[str, pa.DataType] = {}
        agreed: dict[str, pa.DataType] = {}
        for cells, typed in self._stored_parts():
            declared |= {name: column.type for name, column in typed.items()}
            for name in cells.column_names:
                if cells[name].null_count < cells.num_rows:
                    kind = typed[name].type if name in typed else TEXT
                    agreed[name] = kind if agreed.get(name, kind) == kind else TEXT
        return declared | agreed

    def _stored_parts(self) -> Iterator[tuple[pa.Table, dict[str, pa.ChunkedArray]]]:
        """Yield each part's cells and typed columns, under the names that the sample has for them."""
        names = self.sample.cells.column_names
        by_key = {name_key(name): name for name in reversed(names)}
        self._file.seek(0)
        for _ in range(self._part_count):
            table, typed = pickle.load(self._file)
            renamed = {}
            for own in table.cells.column_names:
                is_numbered = not table.has_header and own.isdecimal()
                name = names[int(own)] if is_numbered else own
                renamed[own] = name if name in names else by_key[name_key(name)]
            yield table.cells.rename_columns(renamed), {renamed[name]: column for name, column in typed.items()}


def _head(part: Part, rows: int) -> Part:
    """Return a copy of the part's first rows, which keeps none of the others in memory."""
    cells = part.cells.take(np.arange(min(rows, len(part.cells)))) if part.cells.num_columns else part.cells
    return replace(part, cells=cells, origins=[Origin(part.file, len(cells))], typed={})


def _typed_column(
    field: pa.Field, cells: dict[str, pa.ChunkedArray], typed: dict[str, pa.ChunkedArray], rows: int
) -> pa.ChunkedArray | pa.Array:
    """Return a part's column in the type of `field`, or nulls if the part has no values for it."""
    columns = cells if field.type == TEXT else typed
    column = columns.get(field.name)
    return column if column is not None and column.type == field.type else pa.nulls(rows, field.type)
