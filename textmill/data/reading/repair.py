"""Reads CSV that is not well-formed: stray quotes, and rows with too many or too few cells.

`repair_csv` is the only way in. Python's and Arrow's parsers let an unclosed quote run on over the following rows.
The one here reads such a quote as an ordinary character, and goes on with the next line.
"""

import re
from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from textmill.data.labels import MAX_CLASSES, label_key
from textmill.data.reading import limits
from textmill.data.reading.dialect import CsvText, Quotes
from textmill.data.reading.header import HEAD_ROWS, find_layout, to_columns, used_width
from textmill.data.reading.names import is_number
from textmill.data.reading.table import Part
from textmill.runtime.errors import UserError

_LINE = re.compile(r"([^\r\n]*)(?:\r\n|\r|\n|\Z)")
_BREAK = re.compile(r"\r\n|\r|\n")

_SAMPLE_ROWS = 20_000


def repair_csv(csv: CsvText) -> Part:
    """Return the rows of a file that is not well-formed, with a note on each kind of repair.

    Raise UserError if a quoted cell could as well be several rows, or if too many rows can't be repaired.

    This is to grow no further. Every repair is a guess that can misread another file, so for a new kind of damage,
    refuse the file with a message that names the line and the cure.
    """
    quoting = _choose_quoting(csv)
    split = _split_rows(csv.data.decode(), csv.delimiter, quoting, csv.first_line)
    if split.doubtful:
        raise UserError(
            f"{limits.name_lines(csv.file, split.doubtful)}: a quoted cell runs over several lines that look "
            "like rows of their own.\nUse --set data.quoting=true if it is one cell, "
            "or --set data.quoting=false if quotes are ordinary characters in this file."
        )
    layout = find_layout(split.cells[:HEAD_ROWS], split.lines[:HEAD_ROWS], csv.file, csv.options)
    rows = split.cells[layout.body :]
    lines = split.lines[layout.body :]
    if layout.header is not None and _has_row_names(layout.header, rows):
        layout = replace(layout, header=["", *layout.header])
    width = _table_width(layout.header, rows)
    limits.check_columns(width, csv.file)
    notes = _fit_rows(rows, lines, width, csv)
    if layout.has_space_after_delimiter:
        for row in rows:
            row[1:] = [cell.removeprefix(" ") for cell in row[1:]]
    if split.stray_quotes:
        places = limits.name_lines(csv.file, split.stray_quotes)
        notes.append(f"{places}: a quote that encloses no cell was kept as text. See data.quoting.")
    part = csv.to_part(to_columns(rows, width), np.array(lines, np.int64), layout, quoting is not False)
    part.notes += notes
    return part


def _choose_quoting(csv: CsvText) -> bool | None:
    """Return the `quoting` to split with. Quotes that look literal are, unless quoting gives more rows one width."""
    if csv.quotes is Quotes.CSV:
        return True
    if csv.quotes is Quotes.LITERAL:
        return False
    if csv.quotes is Quotes.PROBABLY_LITERAL and _count_ragged_rows(csv, False) <= _count_ragged_rows(csv, None):
        return False
    return csv.options.quoting


def _count_ragged_rows(csv: CsvText, quoting: bool | None) -> int:
    """Return how many rows lack the commonest width, if the file is split with this `quoting`."""
    rows = _split_rows(csv.data.decode(), csv.delimiter, quoting, csv.first_line).cells
    widths = Counter(map(len, rows))
    return len(rows) - max(widths.values(), default=0)


@dataclass
class _Rows:
    """The non-empty rows of a file, and the line on which each starts."""

    cells: list[list[str]] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)
    stray_quotes: list[int] = field(default_factory=list)
    """Lines with an opening quote that was kept as a character."""
    doubtful: list[int] = field(default_factory=list)
    """Lines on which a cell starts that may really be several rows."""


def _split_rows(text: str, delimiter: str, quoting: bool | None, first_line: int) -> _Rows:
    """Return the non-empty rows. `quoting=None` follows CSV quoting except where that would join rows."""
    splitter = _Splitter(text, delimiter, first_line)
    rows = splitter.split(quoting is not False)
    if quoting is not None or not splitter.multiline:
        return rows
    shape = _RowShape(rows, splitter.multiline.keys(), delimiter)
    if all(shape.are_separate_rows(raw, cells) is False for raw, cells in splitter.multiline.values()):
        return rows
    del rows
    # One stray quote can hide the next, so the file is split afresh rather than patched.
    return splitter.split(True, shape)


class _RowShape:
    """What the rows that fit on one line look like."""

    def __init__(self, rows: _Rows, multiline: Container[int], delimiter: str) -> None:
        plain = [cells for cells, line in zip(rows.cells, rows.lines, strict=True) if line not in multiline]
        self._delimiter = delimiter
        self.width = Counter(map(len, plain or rows.cells)).most_common(1)[0][0]
        plain = [cells for cells in plain if len(cells) == self.width]
        self._classes: dict[int, set[str]] = {}
        for index in range(self.width):
            values = {cells[index] for cells in plain}
            keys = set(map(label_key, values)) if len(values) <= MAX_CLASSES else set()
            if 0 < len(keys) <= len(plain) / 2:
                self._classes[index] = keys

    def are_separate_rows(self, raw: str, cells: list[str]) -> bool | None:
        """Return whether the lines that quoting makes one row are really rows of their own, or None if unclear."""
        lines = [line.split(self._delimiter) for line in _BREAK.split(raw) if line.strip()]
        if self.width < 2 or len(lines) < 2:
            return False
        whole = [line for line in lines if len(line) >= self.width]
        if len(lines[0]) < self.width or len(lines[-1]) < self.width or len(whole) < 0.8 * len(lines):
            return False
        if self._classes and sum(map(self._has_class, whole)) >= 0.75 * len(whole):
            return True
        if any(len(line) != self.width for line in lines):
            return False
        if len(cells) != self.width:
            return True
        if self._classes or '""' in raw:
            return False
        if self._delimiter == "\t":
            return True
        # Lines of prose with one comma each are common; a single word at the edge of each is not.
        if all(_is_one_word(line[0]) or _is_one_word(line[-1]) for line in lines):
            return None
        return False

    def _has_class(self, line: list[str]) -> bool:
        """Return whether the line has a known label in each column of labels, counted from either end."""
        extra = len(line) - self.width
        return all(
            label_key(line[index]) in keys or label_key(line[index + extra]) in keys
            for index, keys in self._classes.items()
        )


def _is_one_word(cell: str) -> bool:
    return bool(cell) and " " not in cell


class _Splitter:
    """A CSV parser that keeps an unmatched quote as a character."""

    def __init__(self, text: str, delimiter: str, first_line: int) -> None:
        self._text = text
        self._delimiter = delimiter
        self._first_line = first_line
        self.multiline: dict[int, tuple[str, list[str]]] = {}
        """The raw text and the cells of each row that spans several lines, by its first line."""
        edge = re.escape(delimiter) + r"\r\n"
        pad = "" if delimiter in "\t " else " *+"
        self._cell = re.compile(rf'{pad}"((?:[^"]++|"")*+)"{pad}(?![^{edge}])|([^{edge}]*+)')
        self._cell_on_line = re.compile(rf'{pad}"((?:[^"\r\n]++|"")*+)"{pad}(?![^{edge}])|([^{edge}]*+)')

    def split(self, quoting: bool, shape: _RowShape | None = None) -> _Rows:
        """Return the rows. With a `shape`, a quoted cell whose lines look like rows is not taken for one cell."""
        rows = _Rows()
        position = 0
        number = self._first_line
        while position < len(self._text) and (line := _LINE.match(self._text, position)):
            breaks = 0
            if quoting and '"' in line[1]:
                cells, end, stray = self._read_row(position, self._cell)
                if end > line.end(1):
                    raw = self._text[position:end]
                    are_separate = shape.are_separate_rows(raw, cells) if shape else False
                    if are_separate:
                        cells, end, stray = self._read_row(position, self._cell_on_line)
                    else:
                        breaks = len(_BREAK.findall(raw))
                        self.multiline[number] = raw, cells
                    if are_separate is None:
                        rows.doubtful.append(number)
                if stray:
                    rows.stray_quotes.append(number)
                position = end + (2 if self._text.startswith("\r\n", end) else 1)
            else:
                cells = line[1].split(self._delimiter)
                position = line.end()
            if any(map(str.strip, cells)):
                rows.cells.append(cells)
                rows.lines.append(number)
            number += 1 + breaks
        return rows

    def _read_row(self, position: int, pattern: re.Pattern[str]) -> tuple[list[str], int, bool]:
        """Return the cells of the row that starts here, where it ends, and whether a quote went unmatched."""
        cells = []
        stray = False
        while cell := pattern.match(self._text, position):
            quoted, bare = cell.groups()
            cells.append(bare if quoted is None else quoted.replace('""', '"'))
            if quoted is None and bare.startswith('"'):
                stray = True
            position = cell.end()
            if not self._text.startswith(self._delimiter, position):
                break
            position += 1
        return cells, position, stray


def _has_row_names(header: Sequence[str], rows: Sequence[Sequence[str]]) -> bool:
    """Return whether the rows are numbered in a column that the header lacks, as R's write.table leaves them."""
    numbers = {row[0] for row in rows if len(row) == len(header) + 1 and row[0].isdecimal() and row[-1]}
    return len(numbers) == len(rows) > 1


def _table_width(header: Sequence[str] | None, rows: Sequence[Sequence[str]]) -> int:
    """Return how many columns are real. Past them there is only padding, or text that spilled."""
    if header is None:
        sizes = Counter(map(len, rows))
        usual = max(sizes, key=lambda size: (sizes[size], -size), default=0)
        return max((used_width(row) for row in rows if len(row) == usual), default=0)
    width = used_width(header)
    # An unnamed column that most rows fill is a column all the same.
    while width < len(header) and 2 * sum(used_width(row) > width for row in rows) > len(rows):
        width += 1
    return width


def _fit_rows(rows: list[list[str]], lines: Sequence[int], width: int, csv: CsvText) -> list[str]:
    """Give every row `width` cells, in place, and return notes on those that had another number.

    Extra cells come from delimiters in unquoted text. They are joined again if the cells that then land in
    the other columns belong there. Otherwise the row is emptied, since its label cannot be trusted.
    """
    file = csv.file
    delimiter = csv.delimiter
    sizes = Counter(map(len, rows))
    commonest = max(sizes, key=lambda size: sizes[size], default=0)
    usual = max(width, commonest)
    odd = [index for index, row in enumerate(rows) if len(row) not in (width, usual) or used_width(row) > width]
    regular = [row for row in rows if used_width(row) <= width <= len(row) <= usual] if odd else []
    columns = _ColumnProfile(regular, width)
    short: list[int] = []
    joined: list[int] = []
    broken: list[int] = []
    for index in odd:
        row = rows[index]
        if len(row) < width:
            if unwrapped := columns.unwrap(row, delimiter):
                rows[index] = unwrapped
            else:
                short.append(lines[index])
        elif mended := columns.rejoin(row, usual, delimiter):
            rows[index] = mended
            joined.append(lines[index])
        elif used_width(row) > width:
            rows[index] = []
            broken.append(lines[index])
    for row in rows:
        if len(row) != width:
            row[:] = row[:width] + [""] * (width - len(row))

    cure = "Put quotes around texts that hold the delimiter, or check data.delimiter and data.quoting."
    found = limits.BrokenRows(file, broken, f"more cells than the {width} columns", cure)
    notes = limits.report_broken(found, len(rows), csv.options.broken_in_blocks)
    if joined:
        notes.append(
            f"{limits.name_lines(file, joined)}: text spilled over an unquoted {delimiter!r} into extra "
            "cells, which were joined to it again."
        )
    if short:
        notes.append(
            f"{limits.name_lines(file, short)}: fewer cells than the {width} columns; the rest count as "
            "empty. A line break in an unquoted text has this effect."
        )
    return notes


class _ColumnProfile:
    """What each column holds in the rows of the right width, and which one is the text."""

    def __init__(self, rows: Sequence[Sequence[str]], width: int) -> None:
        sample = rows[:: len(rows) // _SAMPLE_ROWS + 1]
        self._width = width
        columns = [[row[index] for row in sample] for index in range(width)]
        self._values = [{label_key(value) for value in set(column)} for column in columns]
        self._numeric = [bool(column) and all(map(is_number, column)) for column in columns]
        varied = [
            index
            for index, column in enumerate(columns)
            if 2 * len(self._values[index]) > len(column) and not self._numeric[index]
        ]
        prose = [index for index in varied if 2 * sum(" " in v.strip() for v in columns[index]) > len(sample)]
        candidates = prose or varied
        self._text = candidates[0] if len(candidates) == 1 else None

    def unwrap(self, row: list[str], delimiter: str) -> list[str] | None:
        """Return the cells of a line that Excel quoted as a whole because it had not split it, or else None."""
        if len(row) != 1 or '"' not in row[0]:
            return None
        inner = _split_rows(row[0], delimiter, True, 1).cells
        if len(inner) == 1 and len(inner[0]) == self._width and self._fits(inner[0], 0):
            return inner[0]
        return None

    def rejoin(self, row: list[str], usual: int, delimiter: str) -> list[str] | None:
        """Return the row with its spilled text joined again, or None if the other cells would then not fit.

        `usual` is the number of cells in most rows, padding included.
        """
        if self._text is None or used_width(row) <= self._text + 1:
            return None
        # If the row reads well as it stands, the extra cells are something else, such as a remark.
        if self._text < self._width - 1 and self._fits(row, self._text + 1):
            return None
        # The empty cells at the end are padding, or else the last columns, pushed there by the text.
        for extra in (used_width(row) - self._width, len(row) - usual):
            end = self._text + extra + 1
            mended = [*row[: self._text], delimiter.join(row[self._text : end]), *row[end:]]
            if extra > 0 and not any(map(str.strip, mended[self._width :])) and self._fits(mended, self._text + 1):
                return mended
        return None

    def _fits(self, row: Sequence[str], start: int) -> bool:
        """Return whether each cell from `start` on, but for the text, is a value that its column can hold."""
        return all(
            label_key(row[index]) in self._values[index] or (self._numeric[index] and is_number(row[index]))
            for index in range(start, self._width)
            if index != self._text
        )
