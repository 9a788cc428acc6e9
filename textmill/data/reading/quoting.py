"""Decides what the quotes in a delimited file mean, and finds where its rows start."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from textmill.data.reading.arrays import Numbers

_QUOTE, _LF, _CR = b'"\n\r'
_BLOCK = 2**18


@dataclass(frozen=True)
class RowSpans:
    """The non-empty rows of a file: byte offsets, and the lines on which they start and end."""

    starts: Numbers
    ends: Numbers
    lines: Numbers
    last_lines: Numbers


def is_strict_csv(data: bytes, delimiter: str) -> bool:
    """Whether every quote opens a cell, closes one, or is doubled inside one, as a CSV writer leaves them."""
    quotes = _positions(data, _QUOTE)
    if len(quotes) % 2:
        return False
    view = np.frombuffer(data, np.uint8)
    # Clipping makes a quote at either end of the file its own neighbour, which passes.
    neighbours = view.take(np.concatenate((quotes[::2] - 1, quotes[1::2] + 1)), mode="clip")
    return bool(np.isin(neighbours, (ord(delimiter), _QUOTE, _LF, _CR)).all())


def undo_backslashes(data: bytes, delimiter: str) -> bytes | None:
    """The file as strict CSV, if it writes a quote inside a cell as \\", as Spark and MySQL do."""
    if b'\\"' not in data or not is_strict_csv(re.sub(rb'\\["\\]', b"_", data), delimiter):
        return None

    def rewrite(cell: re.Match[bytes]) -> bytes:
        return re.sub(rb'\\(["\\\r\n])', lambda escape: escape[1].replace(b'"', b'""'), cell[0])

    edge = re.escape(delimiter.encode()) + rb"\r\n"
    result = re.sub(rb'(?<![^%s])"(?:[^"\\]++|\\.)*+"' % edge, rewrite, data, flags=re.DOTALL)
    return result if is_strict_csv(result, delimiter) else None


def relies_on_quoting(data: bytes, delimiter: str) -> bool:
    """Whether some cell on one line is quoted because it has to be, which stray quotes don't bring about."""
    return any(delimiter.encode() in cell or b'"' in cell[1:-1] for cell in _quoted_cells(data, delimiter))


def quotes_are_literal(data: bytes, delimiter: str, rows: int) -> bool:
    """For a file that is not strict CSV: whether it was written without quoting, or with a few slips."""
    edge = re.escape(delimiter.encode()) + rb"\r\n"
    cells = list(_quoted_cells(data, delimiter))
    loose = data.count(b'"') - sum(cell.count(b'"') for cell in cells)
    escape_markdown = sum(b'""' in cell[1:-1] for cell in cells)
    if delimiter != "\t" and re.search(rb'%s +"[^"]*"(?![^%s])' % (re.escape(delimiter.encode()), edge), data):
        return False
    return 2 * escape_markdown < loose and (len(cells) <= loose or 2 * len(cells) < rows)


def find_rows(data: bytes, quoting: bool) -> RowSpans:
    """With `quoting`, the file must be strict CSV."""
    view = np.frombuffer(data, np.uint8)
    breaks = _positions(data, _LF)
    widths = np.ones(len(breaks), np.int64)
    if b"\r" in data:
        returns = _positions(data, _CR)
        lone_feeds = breaks[view.take(breaks - 1, mode="clip") != _CR]
        breaks = np.sort(np.concatenate((returns, lone_feeds)), kind="stable")
        widths = 1 + ((view[breaks] == _CR) & (view.take(breaks + 1, mode="clip") == _LF))
    closing = np.arange(len(breaks))
    if quoting:
        closing = closing[np.searchsorted(_positions(data, _QUOTE), breaks) % 2 == 0]
    starts = np.concatenate(([0], (breaks + widths)[closing]))
    ends = np.concatenate((breaks[closing], [len(data)]))
    lines = np.concatenate(([1], closing + 2))
    last_lines = np.concatenate((closing + 1, [len(breaks) + 1]))
    filled = ends > starts
    return RowSpans(starts[filled], ends[filled], lines[filled], last_lines[filled])


def _quoted_cells(data: bytes, delimiter: str) -> Iterator[bytes]:
    edge = re.escape(delimiter.encode()) + rb"\r\n"
    pattern = rb'"(?<![^%s]")(?:[^"\r\n]++|"")*+"(?![^%s])' % (edge, edge)
    return (cell[0] for cell in re.finditer(pattern, data))


def _positions(data: bytes, byte: int) -> Numbers:
    view = np.frombuffer(data, np.uint8)
    blocks = [np.flatnonzero(view[at : at + _BLOCK] == byte) + at for at in range(0, len(view) + 1, _BLOCK)]
    return np.concatenate(blocks)
