"""Turns rows of cells into a table with named columns, whatever format they came from.

`find_layout` finds the header and any title rows above it. `build_part` names the columns and drops what is not data.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textmill.data.labels import label_key
from textmill.data.reading import limits
from textmill.data.reading.arrays import Flags, Numbers, blank_out, matches, text_column
from textmill.data.reading.names import (
    is_date,
    is_known_name,
    is_number,
    name_key,
    named_hints,
    tidy_name,
    unique_names,
)
from textmill.data.reading.table import Origin, Part, ReadOptions
from textmill.data.spill import to_mask
from textmill.runtime.errors import UserError
from textmill.runtime.privacy import unless_hidden

HEAD_ROWS = 300
_TITLE_ROWS = 20

Row = Sequence[str]

_TOTAL = re.compile(r"\s*((grand )?totals?|sum):?\s*", re.IGNORECASE)


class _Evidence(IntEnum):
    """How strongly a row looks like a header, from weakest to strongest."""

    DATA = 0
    UNCLEAR = 1
    LIKELY = 2
    CONTRAST = 3
    """It has short words above a column of numbers or dates."""
    NAMES = 4
    """It has usual column names, or those that the user gave."""


@dataclass(frozen=True)
class Layout:
    """A table's header, if it has one, and where its data starts."""

    header: Row | None
    body: int
    """The index of the first row of data."""
    notes: tuple[str, ...] = ()
    header_line: int | None = None

    @property
    def has_space_after_delimiter(self) -> bool:
        """Whether a header such as "text, label" shows that the space belongs to the delimiter."""
        later = (self.header or ())[1:]
        return bool(later) and all(name.startswith(" ") and not name.endswith(" ") for name in later)


def find_layout(rows: Sequence[Row], lines: Sequence[int], file: str, options: ReadOptions) -> Layout:
    """Return the header and the first row of data, with a note on each doubtful guess.

    `rows` are the first non-empty rows below data.skip_rows, and `lines` their line numbers.
    """
    if not rows or options.header is False:
        return Layout(None, 0)
    hints = named_hints(options.columns)
    starts = [0] if options.skip_rows is not None else _possible_starts(rows, lines)
    starts = [start for start in starts if not _has_data_above(rows, start)]
    evidence = {start: _header_evidence(rows[start], rows[start + 1 :], hints) for start in starts}
    strongest = max(evidence.values())
    best = [start for start in starts if evidence[start] is strongest]
    # Of two good candidates the upper is a title; of two weak ones the lower is data.
    index = max(best) if strongest > _Evidence.LIKELY else min(best)
    named = _named_row(rows, hints) if options.skip_rows is None else None
    if named is not None and not _has_data_above(rows, named):
        index = named
        evidence[index] = _Evidence.NAMES

    notes = []
    shown = unless_hidden(", ".join(cell.strip()[:30] for cell in rows[index][:5]))
    if evidence[index] < _Evidence.LIKELY and options.header is None:
        if evidence[index] is _Evidence.UNCLEAR:
            notes.append(f"{file}:{lines[0]} ({shown}) was read as data. If it is a header, set data.header=true.")
        return Layout(None, 0, tuple(notes))
    if evidence[index] is _Evidence.LIKELY and options.header is None:
        notes.append(f"{file}:{lines[index]} ({shown}) was read as the header. If it is data, set data.header=false.")
    if index:
        notes.append(
            f"{file}: {index} title row(s) above the header on line {lines[index]} were skipped. "
            "data.skip_rows overrides that."
        )
    if len(rows) > index + 2 and _header_evidence(rows[index + 1], rows[index + 2 :], hints) >= _Evidence.CONTRAST:
        notes.append(
            f"{file}:{lines[index + 1]} looks like a second header row, but was read as data. "
            "If it is the real header, set data.skip_rows to the number of lines above it."
        )
    # pandas makes up such names for the columns that text spilled into.
    header = ["" if re.fullmatch(r"Unnamed: [1-9]\d*", cell) else cell for cell in rows[index]]
    return Layout(header, index + 1, tuple(notes), lines[index])


def _count_filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _has_data_above(rows: Sequence[Row], start: int) -> bool:
    """Return whether a row above `start` is as full as that row and shares a value with a column below it."""
    if not start:
        return False
    below = {(index, cell) for row in rows[start + 1 :] for index, cell in enumerate(row) if cell.strip()}
    full = [row for row in rows[:start] if _count_filled(row) >= _count_filled(rows[start])]
    return any(not below.isdisjoint(enumerate(row)) for row in full)


def _possible_starts(rows: Sequence[Row], lines: Sequence[int]) -> list[int]:
    """Return where a header may be: the first row, the first full one, and the one after the first empty line."""
    usual = sorted(map(_count_filled, rows))[len(rows) // 2]
    head = range(min(len(rows) - 1, _TITLE_ROWS))
    wide = next((index for index in head if _count_filled(rows[index]) > 1), 0)
    full = next((index for index in head if _count_filled(rows[index]) >= usual), 0)
    gap = next((index for index in head[1:] if lines[index] > lines[index - 1] + 1), 0)
    if usual < 2 or any(re.search("[\r\n]", cell) for row in rows[:gap] for cell in row):
        gap = 0
    return sorted({0, wide if usual > 1 else 0, full, gap})


def _named_row(rows: Sequence[Row], hints: set[str]) -> int | None:
    """Return the index of the first row with all the user's column names, or else with two usual ones."""
    head = rows[:_TITLE_ROWS]
    usual = sorted(map(_count_filled, rows))[len(rows) // 2]
    for index, row in enumerate(head):
        if hints and hints <= set(map(name_key, row)) and (_count_filled(row) > 1 or usual == 1):
            return index
    for index, row in enumerate(head):
        known = {name_key(cell) for cell in row if is_known_name(cell)}
        if len(known) >= 2 and _header_evidence(row, rows[index + 1 :], hints) is _Evidence.NAMES:
            return index
    return None


def _header_evidence(row: Row, below: Sequence[Row], hints: set[str]) -> _Evidence:
    """Return how strongly `row` looks like the header of the rows below it."""
    keys = list(map(name_key, row))
    # Joined files repeat their header, which must not count as its words turning up in the data.
    below = [other for other in below if not _is_same_header(other, keys)]
    columns = [(cell.strip(), _column_values(below, index)) for index, cell in enumerate(row) if cell.strip()]
    cells = [cell for cell, _ in columns]
    if len(cells) == 1 and 2 * sum(_count_filled(other) > 1 for other in below) > len(below) and keys[0]:
        return _Evidence.DATA
    has_prose = any(_is_prose(values) for _, values in columns)
    if has_prose and len(cells) > 1 and cells == [str(number) for number in range(len(cells))]:
        return _Evidence.LIKELY  # What pandas writes for a frame without names.

    recurs = [label_key(cell) in map(label_key, set(values)) for cell, values in columns]
    known = [is_known_name(cell) or name_key(cell) in hints for cell in cells]
    fresh_names = sum(name and not again for name, again in zip(known, recurs, strict=True))
    name_like = all(map(_is_name_like, cells))
    if all(known) and (len(cells) > 1 or fresh_names):
        return _Evidence.NAMES
    if any(recurs) or any(map(_is_number_or_date, cells)):
        return _Evidence.NAMES if fresh_names >= 2 else _Evidence.DATA
    if fresh_names and (name_like or fresh_names >= 2):
        return _Evidence.NAMES
    if any(values and sum(map(_is_number_or_date, values)) >= 0.9 * len(values) for _, values in columns):
        if name_like:
            return _Evidence.CONTRAST
        # A survey's question can be a column's name, but a statement is data with an odd label.
        return _Evidence.UNCLEAR if any(cell.endswith((".", "!")) for cell in cells) else _Evidence.LIKELY
    has_classes = any(0 < 2 * len(set(values)) <= len(values) for _, values in columns)
    if name_like and len(cells) > 1 and has_classes:
        return _Evidence.LIKELY
    if fresh_names and has_classes:
        return _Evidence.LIKELY
    if name_like and has_prose and all(" " not in cell for cell in cells) and len(cells) > 1:
        return _Evidence.LIKELY
    return _Evidence.UNCLEAR if name_like or (has_classes and len(below) >= 20) else _Evidence.DATA


def _column_values(rows: Sequence[Row], index: int) -> list[str]:
    """Return the cells of one column that are not blank, stripped."""
    return [row[index].strip() for row in rows if index < len(row) and row[index].strip()]


def _is_same_header(other: Row, keys: list[str]) -> bool:
    return len(other) == len(keys) and sorted(name_key(cell[:100]) for cell in other) == sorted(keys)


def _is_number_or_date(cell: str) -> bool:
    return is_number(cell) or is_date(cell)


def _is_name_like(cell: str) -> bool:
    return len(cell) <= 40 and len(cell.split()) <= 3 and not cell.endswith((".", "!", "?", "。", "！", "？"))


def _is_prose(values: Sequence[str]) -> bool:
    return sum(" " in value for value in values) > len(values) / 2


def used_width(row: Row) -> int:
    """Return the number of cells, not counting blank ones at the end."""
    width = len(row)
    while width and not row[width - 1].strip():
        width -= 1
    return width


def to_columns(rows: Sequence[Row], width: int) -> list[pa.ChunkedArray]:
    """Return the first `width` columns of the rows. Cells that a row lacks are null."""
    return [text_column([row[index] if index < len(row) else "" for row in rows]) for index in range(width)]


def build_part(columns: list[pa.ChunkedArray], lines: Numbers, layout: Layout, file: str, format: str) -> Part:
    """Return the columns under their names, without repeats of the header, its underline or empty last columns.

    `columns` and `lines` hold the rows below the header. Empty rows are the caller's to remove.
    """
    header = [tidy_name(cell) for cell in layout.header or ()][: len(columns)]
    header += [""] * (len(columns) - len(header))
    while columns and not header[-1] and not matches(columns[-1], r"\S").any():
        columns = columns[:-1]
        header = header[:-1]
    notes = list(layout.notes)
    names = unique_names(header)
    if renamed := [name for name, cell in zip(names, header, strict=True) if cell and name != cell]:
        notes.append(f"{file} has several columns of one name; the later ones are called {', '.join(renamed)}.")

    if layout.header is None and len(columns) > 2 and columns[-1].null_count > 0.9 * len(lines):
        places = limits.name_lines(file, lines[matches(columns[-1], r"\S")].tolist())
        notes.append(f"{places}: cells in column {names[-1]}, which most rows leave empty. Did text spill?")

    cells = pa.Table.from_arrays(columns, names)
    if layout.header is not None and cells.num_rows and _is_underline([column[0].as_py() or "" for column in columns]):
        notes.append(f"{file}:{lines[0]} only underlines the header; skipped, like the padding around each cell.")
        trimmed = [pc.utf8_trim(column[1:], " ") for column in columns]
        cells = pa.Table.from_arrays([blank_out(column, ~matches(column, "(?s).")) for column in trimmed], names)
        lines = lines[1:]
    if layout.header is not None and columns:
        repeats = _repeated_headers(cells, header, lines, file)
        if repeats.any():
            places = limits.name_lines(file, lines[repeats].tolist())
            notes.append(f"{places}: the header again, as in joined files; skipped.")
            cells = cells.filter(to_mask(~repeats))
            lines = lines[~repeats]
    if cells.num_rows and _TOTAL.fullmatch(cells.column(0)[-1].as_py() or ""):
        notes.append(f"{file}:{lines[-1]} looks like a row of totals, but was read as data. Remove it if it is.")
    has_header = layout.header is not None
    format = f"{format}, {'header' if has_header else 'no header'}"
    return Part(cells, [Origin(file, cells.num_rows, lines)], format, has_header, notes, header_line=layout.header_line)


def _is_underline(row: Sequence[str]) -> bool:
    """Return whether the row is the line of dashes that Markdown, psql and sqlcmd draw below a header."""
    return len(row) > 1 and "---" in "".join(row) and all(re.fullmatch(r" *(:?-[-+]*:?)? *", cell) for cell in row)


def _repeated_headers(cells: pa.Table, header: Sequence[str], lines: Numbers, file: str) -> Flags:
    """Return which rows repeat the header. Raise UserError if one has its columns in another order."""
    keys = [name_key(name) for name in header]
    repeats = np.zeros(cells.num_rows, np.bool_)
    probe = next((index for index, key in enumerate(keys) if key), None)
    if probe is None:
        return repeats
    # A loose pattern finds the few rows that are worth comparing in Python.
    any_name = "|".join(_loose_pattern(key) for key in keys[:50] if key)
    suspects = matches(cells.column(probe), rf'(?i)^[\s\x{{feff}}"_-]*({any_name})[\s"_-]*$')
    found = cells.filter(to_mask(suspects))
    rows = zip(*(column.to_pylist() for column in found.columns), strict=True)
    for index, row in zip(np.flatnonzero(suspects), rows, strict=True):
        row_keys = [name_key(tidy_name(cell or "").strip('"')) for cell in row]
        if row_keys == keys:
            repeats[index] = True
        elif sorted(row_keys) == sorted(keys):
            raise UserError(
                f"{file}:{lines[index]} repeats the header with its columns in another order.\n"
                "Keep the joined files apart and name their folder: then columns are matched by name."
            )
    return repeats


def _loose_pattern(key: str) -> str:
    """Return a pattern that matches every spelling of a column name, by its first letters and digits."""
    pattern = re.sub(r"[^a-z0-9]+", ".*", key[:30])
    return f"{pattern}.*" if len(key) > 30 else pattern
