"""Deals with rows that have more or fewer cells than the table has columns."""

from collections import Counter
from collections.abc import Sequence

from textmill.data.labels import label_key
from textmill.data.reading import limits
from textmill.data.reading.names import is_number
from textmill.data.reading.splitting import split_rows

_SAMPLE_ROWS = 20_000


def used_width(row: Sequence[str]) -> int:
    """The number of cells, not counting empty ones at the end."""
    width = len(row)
    while width and not row[width - 1].strip():
        width -= 1
    return width


def table_width(header: Sequence[str] | None, rows: Sequence[Sequence[str]]) -> int:
    """How many columns are real. Past them there is only padding, or text that spilled."""
    if header is None:
        sizes = Counter(map(len, rows))
        usual = max(sizes, key=lambda size: (sizes[size], -size), default=0)
        return max((used_width(row) for row in rows if len(row) == usual), default=0)
    width = used_width(header)
    # An unnamed column that most rows fill is a column all the same.
    while width < len(header) and 2 * sum(used_width(row) > width for row in rows) > len(rows):
        width += 1
    return width


def mend_rows(rows: list[list[str]], lines: Sequence[int], width: int, delimiter: str, file: str) -> list[str]:
    """Gives every row `width` cells, in place, and returns notes on those that had not.

    Extra cells come from delimiters in unquoted text. They are joined again if the cells that then land in
    the other columns belong there. Otherwise the row is emptied, since its label cannot be trusted.
    """
    usual = max([width, *(size for size, _ in Counter(map(len, rows)).most_common(1))])
    odd = [index for index, row in enumerate(rows) if len(row) not in (width, usual) or used_width(row) > width]
    columns = _Columns([row for row in rows if usual >= len(row) >= width >= used_width(row)] if odd else [], width)
    short: list[int] = []
    joined: list[int] = []
    broken: list[int] = []
    for index in odd:
        row = rows[index]
        if len(row) < width:
            rows[index] = columns.unwrap(row, delimiter) or row
            short += [lines[index]] * (rows[index] is row)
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
    notes = limits.report_broken(file, broken, len(rows), f"more cells than the {width} columns", cure)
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


class _Columns:
    """What the rows of the right width hold."""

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
        """The cells of a line that was quoted as a whole, by an Excel that had not split it."""
        if len(row) != 1 or '"' not in row[0]:
            return None
        inner = split_rows(row[0], delimiter, True, 1).cells
        return inner[0] if [len(cells) for cells in inner] == [self._width] and self._fits(inner[0], 0) else None

    def rejoin(self, row: list[str], usual: int, delimiter: str) -> list[str] | None:
        """`usual` is the number of cells in most rows, padding included."""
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
        return all(
            label_key(row[index]) in self._values[index] or (self._numeric[index] and is_number(row[index]))
            for index in range(start, self._width)
            if index != self._text
        )
