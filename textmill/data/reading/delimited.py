"""Reads CSV, TSV and their relatives: regular files with Arrow's parser, irregular ones row by row."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.csv

from textmill.data.reading import limits
from textmill.data.reading.arrays import TEXT, arrow_reader, matches, to_mask
from textmill.data.reading.delimiter import DELIMITER_NAMES, SEP_LINE, find_delimiter
from textmill.data.reading.encoding import Text
from textmill.data.reading.grid import build_part, to_columns
from textmill.data.reading.header import HEAD_ROWS, Layout, find_layout
from textmill.data.reading.options import ReadOptions
from textmill.data.reading.quoting import (
    RowSpans,
    find_rows,
    is_strict_csv,
    quotes_are_literal,
    relies_on_quoting,
    undo_backslashes,
)
from textmill.data.reading.ragged import mend_rows, table_width, used_width
from textmill.data.reading.splitting import Rows, split_rows
from textmill.data.reading.table import Part
from textmill.runtime.errors import UserError

# Stands in for the delimiter of a file that has one column, so that its quoting is still understood.
_NO_DELIMITER = "\x1f"
_LINE = re.compile(rb"[^\r\n]*(?:\r\n|\r|\n)?")


def read_delimited(text: Text, suffix: str, options: ReadOptions) -> Part:
    found = find_delimiter(text.data, suffix, options)
    declared = SEP_LINE.match(text.data)
    start = declared.end() if declared else 0
    for _ in range(min(options.skip_rows or 0, len(text.data))):
        line = _LINE.match(text.data, start)
        start = line.end() if line else start
    skipped = bool(declared) + (options.skip_rows or 0)
    delimiter = found.char if found else _NO_DELIMITER
    body = _Body(text, _without_leftovers(text.data[start:], delimiter), text.first_line + skipped, delimiter, options)
    part = body.read()
    part.dialect = replace(options, format="csv", delimiter=body.delimiter, quoting=body.proven_quoting)
    if found and found.rival:
        part.notes.append(
            f"{text.file} could be split at {DELIMITER_NAMES[found.char]} or at "
            f"{DELIMITER_NAMES[found.rival]}; the first was chosen. data.delimiter overrides that."
        )
    return part


def _without_leftovers(data: bytes, delimiter: str) -> bytes:
    """Joined files leave byte-order marks, and an Excel that expected semicolons pads every line with them."""
    if delimiter == "," and (line := _LINE.match(data)) and line[0].rstrip(b"\r\n").endswith(b";"):
        stripped, count = re.subn(rb";+(?=[\r\n]|\Z)", b"", data)
        if count > 0.9 * max(data.count(b"\n"), data.count(b"\r")):
            data = stripped
    return data.replace(b"\n\xef\xbb\xbf", b"\n")


@dataclass
class _Body:
    """A file from the line on which its table may start."""

    text: Text
    data: bytes
    first_line: int
    delimiter: str
    options: ReadOptions
    proven_quoting: bool | None = None
    """False once reading has shown the quotes to be ordinary characters; else data.quoting."""

    def read(self) -> Part:
        quoting = self.proven_quoting = self.options.quoting
        if quoting is False or b'"' not in self.data:
            return self._read_regular(False) or self._read_irregular(False)
        if is_strict_csv(self.data, self.delimiter):
            if quoting or relies_on_quoting(self.data, self.delimiter):
                return self._read_regular(True) or self._read_irregular(True)
            return self._read_regular(None) or self._read_irregular(None)
        if rewritten := undo_backslashes(self.data, self.delimiter):
            self.data = rewritten
            return self._read_regular(True) or self._read_irregular(True)
        lines = max(self.data.count(b"\n"), self.data.count(b"\r"))
        if quoting is None and quotes_are_literal(self.data, self.delimiter, lines):
            part = self._read_regular(False)
            self.proven_quoting = False if part else self._literal_if_it_fits()
            return part or self._read_irregular(self.proven_quoting)
        return self._read_irregular(quoting)

    def _literal_if_it_fits(self) -> bool | None:
        """Literal quotes, unless quoting explains rows that would otherwise have the wrong width."""

        def misfits(quoting: bool | None) -> int:
            widths = np.array([len(row) for row in self._split(quoting).cells], np.int64)
            return len(widths) - int(np.bincount(widths, minlength=1).max())

        return False if misfits(False) <= misfits(None) else None

    def _split(self, quoting: bool | None) -> Rows:
        return split_rows(self.data.decode(), self.delimiter, quoting, self.first_line)

    def _read_regular(self, certain: bool | None) -> Part | None:
        """The fast path, or None if any row needs a closer look. None for `certain` is quoting in doubt."""
        quoting = certain is not False
        spans = find_rows(self.data, quoting)
        if not len(spans.starts) or self.data.startswith(b"\xef\xbb\xbf"):
            return None
        first = self.data[spans.starts[0] : spans.ends[0]].decode()
        first_rows = split_rows(first, self.delimiter, quoting, 1).cells
        width = len(first_rows[0]) if first_rows else 0
        limits.check_columns(width, f"{self.text.file}:{self.first_line + spans.lines[0] - 1}")
        if not width or (certain is None and self._may_swallow(spans, width)):
            return None
        cells = self._parse(width, quoting, int((spans.ends - spans.starts).max()))
        if cells is None or cells.num_rows != len(spans.lines):
            return None

        lines = spans.lines + self.first_line - 1
        filled = np.zeros(cells.num_rows, np.bool_)
        for column in cells.columns:
            if not filled.all():
                filled |= matches(column, r"[^\s\pZ\x0b\x1c-\x1f\x85]")
        if not filled.all():
            cells, lines = cells.filter(to_mask(filled)), lines[filled]
        head_columns = (column.to_pylist() for column in cells.slice(0, HEAD_ROWS).columns)
        head = [[cell or "" for cell in row] for row in zip(*head_columns, strict=True)]
        layout = find_layout(head, lines[:HEAD_ROWS].tolist(), self.text.file, self.options)
        columns = cells.slice(layout.body).columns
        if layout.header is not None:
            unnamed = columns[used_width(layout.header) :]
            if self._is_padded(layout) or any(column.null_count < len(column) for column in unnamed):
                return None
        return build_part(columns, lines[layout.body :], layout, self.text.file, self._describe(quoting))

    def _may_swallow(self, spans: RowSpans, width: int) -> bool:
        """Whether two stray quotes could have made one row out of several."""
        delimiter = self.delimiter.encode()
        for index in np.flatnonzero(spans.last_lines > spans.lines):
            lines = self.data[spans.starts[index] : spans.ends[index]].splitlines()
            if min(lines[0].count(delimiter), lines[-1].count(delimiter)) >= width - 1 > 0:
                return True
        return False

    def _parse(self, width: int, quoting: bool, longest_row: int) -> pa.Table | None:
        names = [str(number) for number in range(width)]
        try:
            return pyarrow.csv.read_csv(
                arrow_reader(self.data),
                pyarrow.csv.ReadOptions(column_names=names, block_size=min(2**22 + 2 * longest_row, 2**30)),
                pyarrow.csv.ParseOptions(
                    delimiter=self.delimiter, quote_char='"' if quoting else False, newlines_in_values=quoting
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(names, TEXT),
                    null_values=[""],
                    strings_can_be_null=True,
                    check_utf8=False,
                ),
            )
        except pa.ArrowInvalid:
            return None

    def _read_irregular(self, quoting: bool | None) -> Part:
        file = self.text.file
        split = self._split(quoting)
        if split.doubtful:
            raise UserError(
                f"{limits.name_lines(file, split.doubtful)}: a quoted cell runs over several lines that look "
                "like rows of their own.\nUse --set data.quoting=true if it is one cell, "
                "or --set data.quoting=false if quotes are ordinary characters in this file."
            )
        layout = find_layout(split.cells[:HEAD_ROWS], split.lines[:HEAD_ROWS], file, self.options)
        rows, lines = split.cells[layout.body :], split.lines[layout.body :]
        if layout.header is not None and _has_row_names(layout.header, rows):
            layout = replace(layout, header=["", *layout.header])
        width = table_width(layout.header, rows)
        limits.check_columns(width, file)
        notes = mend_rows(rows, lines, width, self.delimiter, file)
        if self._is_padded(layout):
            for row in rows:
                row[1:] = [cell.removeprefix(" ") for cell in row[1:]]
        if split.stray_quotes:
            places = limits.name_lines(file, split.stray_quotes)
            notes.append(f"{places}: a quote that encloses no cell was kept as text. See data.quoting.")
        description = self._describe(quoting is not False)
        part = build_part(to_columns(rows, width), np.array(lines, np.int64), layout, file, description)
        part.notes += notes
        return part

    def _is_padded(self, layout: Layout) -> bool:
        """A header such as "text, label" shows that the space belongs to the delimiter."""
        later = (layout.header or ())[1:]
        return bool(later) and all(name.startswith(" ") and not name.endswith(" ") for name in later)

    def _describe(self, quoting: bool) -> str:
        if self.delimiter == "\t":
            words = ["TSV"]
        elif self.delimiter == _NO_DELIMITER:
            words = ["CSV", "one column"]
        else:
            words = ["CSV", DELIMITER_NAMES.get(self.delimiter, f"split at {self.delimiter!r}")]
        if not quoting and b'"' in self.data:
            words.append("literal quotes")
        elif quoting and self.delimiter == "\t":
            words.append("CSV quoting")
        return ", ".join([*words, self.text.encoding])


def _has_row_names(header: Sequence[str], rows: Sequence[Sequence[str]]) -> bool:
    """R's write.table numbers the rows and leaves that column out of the header."""
    numbers = {row[0] for row in rows if len(row) == len(header) + 1 and row[0].isdecimal() and row[-1]}
    return len(numbers) == len(rows) > 1
