"""Reads CSV, TSV and their relatives.

dialect.py finds the delimiter and what the quotes mean. A well-formed file then goes to Arrow's parser, and any other
to `repair_csv`.
"""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.csv

from textmill.data.reading import limits
from textmill.data.reading.arrays import TEXT, Flags, Numbers, arrow_reader, matches
from textmill.data.reading.dialect import (
    DELIMITER_NAMES,
    NO_DELIMITER,
    SEP_LINE,
    CsvText,
    Quotes,
    byte_positions,
    classify_quotes,
    find_delimiter,
)
from textmill.data.reading.encoding import Text
from textmill.data.reading.header import HEAD_ROWS, find_layout, used_width
from textmill.data.reading.repair import repair_csv
from textmill.data.reading.table import Part, ReadOptions
from textmill.data.spill import to_mask

_QUOTE, _LF, _CR = b'"\n\r'
_LINE = re.compile(rb"[^\r\n]*(?:\r\n|\r|\n)?")
_QUOTED_CELL = re.compile(r'"((?:[^"]++|"")*+)"')
_NOT_WHITE_SPACE = r"[^\s\pZ\x0b\x1c-\x1f\x85]"


@dataclass(frozen=True)
class _RowSpans:
    """The non-empty rows of a file: byte offsets, and the lines on which they start and end."""

    starts: Numbers
    ends: Numbers
    lines: Numbers
    last_lines: Numbers


def read_delimited(text: Text, suffix: str, options: ReadOptions) -> Part:
    """Return the rows of a delimited file, with notes on what was guessed or repaired."""
    found = find_delimiter(text.data, suffix, options)
    delimiter = found.char if found else NO_DELIMITER
    data, first_line = _skip_leading_lines(text, options.skip_rows or 0)
    data = _remove_export_leftovers(data, delimiter)
    data, quotes = classify_quotes(data, delimiter, options.quoting)
    csv = CsvText(text.file, text.encoding, data, first_line, delimiter, quotes, options)
    part = _read_well_formed(csv)
    if part is None:
        part = repair_csv(csv)
    if found and found.rival:
        part.notes.append(
            f"{text.file} could be split at {DELIMITER_NAMES[found.char]} or at "
            f"{DELIMITER_NAMES[found.rival]}; the first was chosen. data.delimiter overrides that."
        )
    return part


def _skip_leading_lines(text: Text, skip_rows: int) -> tuple[bytes, int]:
    """Return the data below Excel's `sep=` line and data.skip_rows, and the number of its first line."""
    start = 0
    first_line = text.first_line + skip_rows
    if sep_line := SEP_LINE.match(text.data):
        start = sep_line.end()
        first_line += 1
    for _ in range(min(skip_rows, len(text.data))):
        if line := _LINE.match(text.data, start):
            start = line.end()
    return text.data[start:], first_line


def _remove_export_leftovers(data: bytes, delimiter: str) -> bytes:
    """Remove the byte-order marks of joined files, and the semicolons with which Excel can pad every line."""
    if delimiter == "," and (line := _LINE.match(data)) and line[0].rstrip(b"\r\n").endswith(b";"):
        stripped, count = re.subn(rb";+(?=[\r\n]|\Z)", b"", data)
        if count > 0.9 * max(data.count(b"\n"), data.count(b"\r")):
            data = stripped
    # One byte is found much faster than four.
    return data.replace(b"\n\xef\xbb\xbf", b"\n") if b"\xef" in data else data


def _read_well_formed(csv: CsvText) -> Part | None:
    """Return the rows as Arrow parses them, or None if any row needs a closer look."""
    if csv.quotes is Quotes.BROKEN:
        return None
    quoting = csv.quotes in (Quotes.CSV, Quotes.PROBABLY_CSV)
    spans = _find_rows(csv.data, quoting)
    if not len(spans.starts) or csv.data.startswith(b"\xef\xbb\xbf"):
        return None
    first_row = csv.data[spans.starts[0] : spans.ends[0]].decode()
    width = _count_cells(first_row, csv.delimiter, quoting)
    limits.check_columns(width, f"{csv.file}:{csv.first_line + spans.lines[0] - 1}")
    if not width or (csv.quotes is Quotes.PROBABLY_CSV and _may_join_rows(csv, spans, width)):
        return None
    cells = _parse(csv, width, quoting, longest_row=int((spans.ends - spans.starts).max()))
    if cells is None or cells.num_rows != len(spans.lines):
        return None

    lines = spans.lines + csv.first_line - 1
    has_text = _rows_with_text(cells)
    if not has_text.all():
        cells = cells.filter(to_mask(has_text))
        lines = lines[has_text]
    head_columns = (column.to_pylist() for column in cells.slice(0, HEAD_ROWS).columns)
    head = [[cell or "" for cell in row] for row in zip(*head_columns, strict=True)]
    layout = find_layout(head, lines[:HEAD_ROWS].tolist(), csv.file, csv.options)
    columns = cells.slice(layout.body).columns
    if layout.header is not None:
        unnamed = columns[used_width(layout.header) :]
        if layout.has_space_after_delimiter or any(column.null_count < len(column) for column in unnamed):
            return None
    return csv.to_part(columns, lines[layout.body :], layout, quoting)


def _find_rows(data: bytes, quoting: bool) -> _RowSpans:
    """Return where each non-empty row starts and ends. With `quoting`, the data must be strict CSV."""
    view = np.frombuffer(data, np.uint8)
    breaks = byte_positions(data, _LF)
    break_sizes = np.ones(len(breaks), np.int64)
    if b"\r" in data:
        returns = byte_positions(data, _CR)
        lone_feeds = breaks[view.take(breaks - 1, mode="clip") != _CR]
        breaks = np.sort(np.concatenate((returns, lone_feeds)), kind="stable")
        is_crlf = (view[breaks] == _CR) & (view.take(breaks + 1, mode="clip") == _LF)
        break_sizes = np.where(is_crlf, 2, 1)
    row_breaks = np.arange(len(breaks))
    if quoting:
        # A line break lies outside a quoted cell if an even number of quotes comes before it.
        row_breaks = row_breaks[np.searchsorted(byte_positions(data, _QUOTE), breaks) % 2 == 0]
    starts = np.concatenate(([0], (breaks + break_sizes)[row_breaks]))
    ends = np.concatenate((breaks[row_breaks], [len(data)]))
    lines = np.concatenate(([1], row_breaks + 2))
    last_lines = np.concatenate((row_breaks + 1, [len(breaks) + 1]))
    filled = ends > starts
    return _RowSpans(starts[filled], ends[filled], lines[filled], last_lines[filled])


def _count_cells(row: str, delimiter: str, quoting: bool) -> int:
    """Return the number of cells in a well-formed row, or 0 if all are blank."""
    if quoting:
        # One quote stands in for each quoted text, since a quote is never the delimiter.
        row = _QUOTED_CELL.sub(lambda cell: '"' if cell[1].strip() else "", row)
    cells = row.split(delimiter)
    return len(cells) if any(map(str.strip, cells)) else 0


def _may_join_rows(csv: CsvText, spans: _RowSpans, width: int) -> bool:
    """Return whether two stray quotes could have made one row out of several."""
    delimiter = csv.delimiter.encode()
    for index in np.flatnonzero(spans.last_lines > spans.lines):
        lines = csv.data[spans.starts[index] : spans.ends[index]].splitlines()
        if min(lines[0].count(delimiter), lines[-1].count(delimiter)) >= width - 1 > 0:
            return True
    return False


def _parse(csv: CsvText, width: int, quoting: bool, longest_row: int) -> pa.Table | None:
    """Return all rows as text, the header among them, or None if Arrow refuses one."""
    names = [str(number) for number in range(width)]
    try:
        return pyarrow.csv.read_csv(
            arrow_reader(csv.data),
            pyarrow.csv.ReadOptions(column_names=names, block_size=min(2**22 + 2 * longest_row, 2**30)),
            pyarrow.csv.ParseOptions(
                delimiter=csv.delimiter, quote_char='"' if quoting else False, newlines_in_values=quoting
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


def _rows_with_text(cells: pa.Table) -> Flags:
    """Return which rows have more than white space in some cell."""
    has_text = np.zeros(cells.num_rows, np.bool_)
    for column in cells.columns:
        if not has_text.all():
            has_text |= matches(column, _NOT_WHITE_SPACE)
    return has_text
