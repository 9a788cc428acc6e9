"""Splits irregular delimited text into rows.

Python's and Arrow's CSV parsers let an unclosed quote run on over the following rows. This one reads such
a quote as an ordinary character and goes on with the next line.
"""

import re
from collections import Counter
from collections.abc import Container
from dataclasses import dataclass, field

from textmill.data.labels import MAX_CLASSES, label_key

_LINE = re.compile(r"([^\r\n]*)(?:\r\n|\r|\n|\Z)")
_BREAK = re.compile(r"\r\n|\r|\n")


@dataclass
class Rows:
    cells: list[list[str]] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)
    stray_quotes: list[int] = field(default_factory=list)
    """Lines with an opening quote that was kept as a character."""
    doubtful: list[int] = field(default_factory=list)
    """Lines on which a cell starts that may really be several rows."""


def split_rows(text: str, delimiter: str, quoting: bool | None, first_line: int) -> Rows:
    """The non-empty rows. `quoting=None` follows CSV quoting except where that would swallow rows."""
    splitter = _Splitter(text, delimiter, first_line)
    rows = splitter.split(quoting is not False)
    if quoting is not None or not splitter.spanning:
        return rows
    shape = _Shape(rows, splitter.spanning.keys(), delimiter)
    if all(shape.are_rows(raw, cells) is False for raw, cells in splitter.spanning.values()):
        return rows
    del rows
    # One stray quote can hide the next, so the file is split afresh rather than patched.
    return splitter.split(True, shape)


class _Shape:
    """What the rows that fit on one line look like."""

    def __init__(self, rows: Rows, spanning: Container[int], delimiter: str) -> None:
        plain = [cells for cells, line in zip(rows.cells, rows.lines, strict=True) if line not in spanning]
        self._delimiter = delimiter
        self.width = Counter(map(len, plain or rows.cells)).most_common(1)[0][0]
        plain = [cells for cells in plain if len(cells) == self.width]
        self._classes: dict[int, set[str]] = {}
        for index in range(self.width):
            values = {cells[index] for cells in plain}
            keys = set(map(label_key, values)) if len(values) <= MAX_CLASSES else set()
            if 0 < len(keys) <= len(plain) / 2:
                self._classes[index] = keys

    def are_rows(self, raw: str, cells: list[str]) -> bool | None:
        """Whether the lines of what quoting makes one row are really rows of their own; None if unclear."""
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
        tokens = all(any(cell and " " not in cell for cell in (line[0], line[-1])) for line in lines)
        return None if tokens else False

    def _has_class(self, line: list[str]) -> bool:
        extra = len(line) - self.width
        return all(
            label_key(line[index]) in keys or label_key(line[index + extra]) in keys
            for index, keys in self._classes.items()
        )


class _Splitter:
    def __init__(self, text: str, delimiter: str, first_line: int) -> None:
        self._text = text
        self._delimiter = delimiter
        self._first_line = first_line
        self.spanning: dict[int, tuple[str, list[str]]] = {}
        edge = re.escape(delimiter) + r"\r\n"
        pad = "" if delimiter in "\t " else " *+"
        self._cell = re.compile(rf'{pad}"((?:[^"]++|"")*+)"{pad}(?![^{edge}])|([^{edge}]*+)')
        self._cell_on_line = re.compile(rf'{pad}"((?:[^"\r\n]++|"")*+)"{pad}(?![^{edge}])|([^{edge}]*+)')

    def split(self, quoting: bool, shape: _Shape | None = None) -> Rows:
        rows = Rows()
        position, number = 0, self._first_line
        while position < len(self._text) and (line := _LINE.match(self._text, position)):
            breaks = 0
            if quoting and '"' in line[1]:
                cells, end, stray = self._row(position, self._cell)
                if end > line.end(1):
                    raw = self._text[position:end]
                    verdict = shape.are_rows(raw, cells) if shape else False
                    if verdict:
                        cells, end, stray = self._row(position, self._cell_on_line)
                    else:
                        breaks = len(_BREAK.findall(raw))
                        self.spanning[number] = raw, cells
                    if verdict is None:
                        rows.doubtful.append(number)
                if stray:
                    rows.stray_quotes.append(number)
                position = end + (2 if self._text.startswith("\r\n", end) else 1)
            else:
                cells, position = line[1].split(self._delimiter), line.end()
            if any(map(str.strip, cells)):
                rows.cells.append(cells)
                rows.lines.append(number)
            number += 1 + breaks
        return rows

    def _row(self, position: int, pattern: re.Pattern[str]) -> tuple[list[str], int, bool]:
        """The cells of the row that starts here, where it ends, and whether a quote went unmatched."""
        cells, stray = [], False
        while cell := pattern.match(self._text, position):
            quoted, bare = cell.groups()
            cells.append(bare if quoted is None else quoted.replace('""', '"'))
            stray = stray or (quoted is None and bare.startswith('"'))
            position = cell.end()
            if not self._text.startswith(self._delimiter, position):
                break
            position += 1
        return cells, position, stray
