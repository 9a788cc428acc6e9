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
    cells: pa.Table
    """As text, like the cells of a `Table`."""
    typed: pa.Table
    """The same, but a column has a type if all files that fill it give it that one."""


class Spool:
    """All of the source is read at once, so its faults and all its columns are known before any row is used."""

    def __init__(self, source: str, parts: Iterable[Part], file: IO[bytes]) -> None:
        self.rows = 0
        self._file = file
        self._types: dict[str, pa.DataType] = {}
        heads: list[Part] = []
        self._count = 0
        for part in parts:
            heads.append(_head(part, max(_SAMPLE_ROWS - self.rows, _FEWEST_SAMPLE_ROWS)))
            if part.cells.num_rows and part.cells.num_columns:
                pickle.dump((join_parts(source, [part]), part.typed), file)
                self.rows += part.cells.num_rows
                self._count += 1
        self.sample: Table = join_parts(source, heads)
        """Some rows of every part, with all columns and notes."""
        declared: dict[str, pa.DataType] = {}
        for cells, typed in self._stored():
            declared |= {name: column.type for name, column in typed.items()}
            for name in cells.column_names:
                if cells[name].null_count < cells.num_rows:
                    kind = typed[name].type if name in typed else TEXT
                    self._types[name] = kind if self._types.get(name, kind) == kind else TEXT
        self._types = declared | self._types

    @property
    def schema(self) -> pa.Schema:
        """That of each block's `typed`."""
        return pa.schema({name: self._types.get(name, TEXT) for name in self.sample.cells.column_names})

    def blocks(self, rows: int) -> Iterator[Block]:
        """Every row, in order, at most `rows` at a time."""
        schema = self.schema
        for cells, typed in self._stored():
            found = dict(zip(cells.column_names, cells.columns, strict=True))
            block = Block(
                pa.table({name: found.get(name, pa.nulls(len(cells), TEXT)) for name in schema.names}),
                pa.table({field.name: _of_type(field, found, typed, len(cells)) for field in schema}),
            )
            for start in range(0, len(cells), rows):
                yield Block(block.cells.slice(start, rows), block.typed.slice(start, rows))

    def _stored(self) -> Iterator[tuple[pa.Table, dict[str, pa.ChunkedArray]]]:
        """Each part's cells and typed columns, under the names that the sample has for them."""
        names = self.sample.cells.column_names
        by_key = {name_key(name): name for name in reversed(names)}
        self._file.seek(0)
        for _ in range(self._count):
            table, typed = pickle.load(self._file)
            own = table.cells.column_names
            known = [names[int(name)] if not table.has_header and name.isdecimal() else name for name in own]
            renamed = {old: new if new in names else by_key[name_key(new)] for old, new in zip(own, known, strict=True)}
            yield table.cells.rename_columns(renamed), {renamed[name]: column for name, column in typed.items()}


def _head(part: Part, rows: int) -> Part:
    """A copy of the first rows, which keeps none of the others in memory."""
    cells = part.cells.take(np.arange(min(rows, len(part.cells)))) if part.cells.num_columns else part.cells
    return replace(part, cells=cells, origins=[Origin(part.file, len(cells))], typed={})


def _of_type(
    field: pa.Field, cells: dict[str, pa.ChunkedArray], typed: dict[str, pa.ChunkedArray], rows: int
) -> pa.ChunkedArray | pa.Array:
    column = (cells if field.type == TEXT else typed).get(field.name)
    return column if column is not None and column.type == field.type else pa.nulls(rows, field.type)
