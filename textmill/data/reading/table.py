"""What readers take and return: the options that override their guesses, and text cells that know their lines."""

import difflib
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from textmill.data.reading.arrays import Numbers
from textmill.data.reading.limits import BrokenRows
from textmill.data.reading.names import name_key
from textmill.runtime.errors import UserError
from textmill.runtime.privacy import column_name, quoted

if TYPE_CHECKING:  # it needs pydantic, which a bare PyTorch image lacks
    from textmill.data.cache import Cache

FORMATS: tuple[str, ...] = (
    "csv",
    "tsv",
    "jsonl",
    "json",
    "parquet",
    "arrow",
    "xlsx",
    "conll",
    "fasttext",
    "label-text",
    "lines",
    "folders",
)

_DELIMITER_WORDS = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "space": " "}

_LISTED_COLUMNS = 30


@dataclass(frozen=True)
class ReadOptions:
    """Overrides of the readers' guesses. Each field up to `sheet` is the key `data.<field>`; None means "guess"."""

    format: str | None = None
    encoding: str | None = None
    delimiter: str | None = None
    quoting: bool | None = None
    """True: CSV quoting. False: quotes are ordinary characters."""
    header: bool | None = None
    skip_rows: int | None = None
    """Lines or sheet rows above the header, empty ones included."""
    sheet: str | int | None = None
    columns: tuple[str | int, ...] = ()
    """The columns that the user named: a hint for finding the header."""
    splits_labels: bool = False
    """Whether a cell in which a labelling tool has joined several labels is to be split."""
    has_empty_answers: bool = False
    """Whether a labelling form that was sent in empty is an answer, as it is for a text without entities."""
    cache: "Cache | None" = field(default=None, compare=False, repr=False)
    """Where the rows of large files are kept from run to run."""
    broken_in_blocks: list[BrokenRows] | None = field(default=None, compare=False, repr=False)
    """If a file is read in blocks: where a reader leaves the rows that it can't read."""

    def __post_init__(self) -> None:
        if self.format is not None and self.format not in FORMATS:
            raise UserError(f"data.format is {self.format!r}. Use one of: {', '.join(FORMATS)}.")
        if self.skip_rows is not None and self.skip_rows < 0:
            raise UserError(f"data.skip_rows is {self.skip_rows}. Use 0 or more.")
        if self.delimiter is not None:
            delimiter = _DELIMITER_WORDS.get(self.delimiter.lower(), self.delimiter)
            if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n\0':
                raise UserError(
                    f"data.delimiter is {self.delimiter!r}. "
                    "Use one ASCII character, or one of: comma, semicolon, tab, pipe, space."
                )
            object.__setattr__(self, "delimiter", delimiter)


@dataclass(frozen=True)
class Origin:
    """Consecutive rows from one file."""

    file: str
    rows: int
    lines: Numbers | None = None
    """The line on which each row starts, for formats that have lines."""
    split: str | None = None
    """The split that the source puts them in, if it has splits of its own."""

    def place(self, row: int) -> str:
        """Return where a row of these, counted from 0, is: "reviews.csv:17" or "reviews.parquet, row 16"."""
        if self.lines is not None:
            return f"{self.file}:{self.lines[row]}"
        return self.file if self.rows == 1 else f"{self.file}, row {row + 1}"


@dataclass
class Part:
    """The rows of one file, or of one block of it, as a reader returns them."""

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
        """The name of the first file that the rows came from."""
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
    source_rows: Numbers | None = field(default=None, repr=False)
    """For a labelling tool's export: which of the origins' rows each row was made from."""
    candidates: dict[str, list[str]] = field(default_factory=dict)
    """For such an export: the columns that may hold the `text`, `label`, `slots` or `target`, where it tells."""
    skipped: dict[str, int] = field(default_factory=dict)
    """For such an export: how many rows were left out because it marks them as rejected, unlabelled and so on."""

    def by_split(self) -> dict[str, "Table"]:
        """Return a table for each split that the source brings itself, or nothing if it does not have several."""
        pieces: dict[str, list[tuple[Origin, pa.Table]]] = {}
        for origin, start in zip(self.origins, self._starts, strict=False):
            pieces.setdefault(origin.split or "train", []).append((origin, self.cells.slice(start, origin.rows)))
        if len(pieces) < 2:
            return {}
        tables = {}
        for split, found in pieces.items():
            origins, cells = zip(*found, strict=True)
            tables[split] = replace(self, cells=pa.concat_tables(cells), origins=origins)
        return tables

    def column(self, ref: str | int, key: str) -> str:
        """Return the name of the column with this name or number from 0.

        Raise UserError if there is none. It names `key`, the config key that gave `ref`.
        """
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
        """Return a sentence that lists the columns, with the first row's cells where they have no names."""
        names = self.cells.column_names
        shown = names[:_LISTED_COLUMNS]
        more = f" and {len(names) - len(shown):,} more" if len(names) > len(shown) else ""
        if self.has_header:
            return f"Its columns are: {', '.join(column_name(name)[:60] for name in shown)}{more}."
        examples = (f"{name} ({quoted((self.cells[name][0].as_py() or '')[:30])})" for name in shown)
        return f"It has no header, so its columns are numbered: {', '.join(examples)}{more}."

    def where(self, row: int) -> str:
        """Return the file and line of a row that is counted from 0: "reviews.csv:17"."""
        if self.source_rows is not None:
            row = int(self.source_rows[row])
        index = bisect_right(self._starts, row) - 1
        return self.origins[index].place(row - self._starts[index])

    def locate(self, rows: Numbers) -> tuple[Numbers, Numbers]:
        """Return for each of these rows the number of its origin, and its line, or else its row from 1."""
        if self.source_rows is not None:
            rows = self.source_rows[rows]
        file_numbers = np.searchsorted(self._starts, rows, side="right") - 1
        return file_numbers, self._lines[rows]

    def places(self, rows: Sequence[int]) -> str:
        """Return the files and lines of the first three of these rows, for a message."""
        return ", ".join(self.where(row) for row in rows[:3]) + (", …" if len(rows) > 3 else "")

    @cached_property
    def _lines(self) -> Numbers:
        lines = [np.arange(origin.rows) + 1 if origin.lines is None else origin.lines for origin in self.origins]
        return lines[0] if len(lines) == 1 else np.concatenate(lines)

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *accumulate(origin.rows for origin in self.origins)]
