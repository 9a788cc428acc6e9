"""The result of reading: text cells that remember where they came from."""

import difflib
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate

import pyarrow as pa

from textmill.data.reading.arrays import Numbers
from textmill.data.reading.names import name_key
from textmill.data.reading.options import ReadOptions
from textmill.runtime.errors import UserError

_LISTED_COLUMNS = 30


@dataclass(frozen=True)
class Origin:
    """A run of rows from one file."""

    file: str
    rows: int
    lines: Numbers | None = None
    """The line on which each row starts, for formats that have lines."""

    def place(self, row: int) -> str:
        if self.lines is not None:
            return f"{self.file}:{self.lines[row]}"
        return self.file if self.rows == 1 else f"{self.file}, row {row + 1}"


@dataclass
class Part:
    """What one reader made of one file."""

    cells: pa.Table
    origins: list[Origin]
    format: str
    has_header: bool = True
    notes: list[str] = field(default_factory=list)
    class_names: dict[str, list[str]] = field(default_factory=dict)
    partition: dict[str, str] = field(default_factory=dict)
    """Values that the file's path gives to all its rows, as in `label=spam/part-0.parquet`."""
    typed: dict[str, pa.ChunkedArray] = field(default_factory=dict)
    """The columns that the file gives a type, as it has them."""
    header_line: int | None = None
    dialect: ReadOptions | None = None
    """For a text file: the options that read its later lines, under the same header, in the same way."""

    @property
    def file(self) -> str:
        return self.origins[0].file


@dataclass(frozen=True)
class Table:
    """All rows of a source. Every cell is text as written, and an empty or missing one is null."""

    source: str
    cells: pa.Table
    has_header: bool
    formats: list[str]
    """What was understood, for people: "CSV, semicolons, UTF-8 with BOM, header"."""
    notes: list[str]
    """Guesses and oddities worth a warning."""
    class_names: dict[str, list[str]]
    """The names of Hugging Face ClassLabel columns, in id order. The cells hold names, not ids."""
    origins: Sequence[Origin] = field(repr=False)

    def column(self, ref: str | int, key: str) -> str:
        """The column with this name or number from 0. `key` is the config key that gave it."""
        names: list[str] = self.cells.column_names
        advice = ""
        if isinstance(ref, str):
            if ref in names:
                return ref
            alike = [name for name in names if name_key(name) == name_key(ref)]
            if len(alike) == 1:
                return alike[0]
            if near := alike or difflib.get_close_matches(ref, names, n=1):
                advice = f" Did you mean {' or '.join(map(repr, near))}?"
        if str(ref).isdecimal() and int(ref) < len(names):
            return names[int(ref)]
        header_cure = "" if self.has_header else " If the first row holds names, add --set data.header=true."
        raise UserError(
            f"{key} is {ref!r}, but {self.source} has no such column.{advice}\n{self.describe_columns()}\n"
            f"Set {key} to a column's name, or to its number counted from 0.{header_cure}"
        )

    def describe_columns(self) -> str:
        """A sentence that lists the columns, with the first row's cells where they have no names."""
        names = self.cells.column_names
        shown = names[:_LISTED_COLUMNS]
        more = f" and {len(names) - len(shown):,} more" if len(names) > len(shown) else ""
        if self.has_header:
            return f"Its columns are: {', '.join(name[:60] for name in shown)}{more}."
        examples = (f"{name} ({(self.cells[name][0].as_py() or '')[:30]!r})" for name in shown)
        return f"It has no header, so its columns are numbered: {', '.join(examples)}{more}."

    def where(self, row: int) -> str:
        """The place of a row, counted from 0, in its file: "reviews.csv:17"."""
        index = bisect_right(self._starts, row) - 1
        return self.origins[index].place(row - self._starts[index])

    def places(self, rows: Sequence[int]) -> str:
        """The places of the first few of these rows."""
        return ", ".join(self.where(row) for row in rows[:3]) + (", …" if len(rows) > 3 else "")

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *accumulate(origin.rows for origin in self.origins)]
