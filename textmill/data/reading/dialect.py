"""Works out how a delimited file is written: what separates its cells, and what its quotes mean."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np
import pyarrow as pa

from textmill.data.reading.arrays import Numbers
from textmill.data.reading.header import Layout, build_part
from textmill.data.reading.names import is_known_name, name_key, named_hints
from textmill.data.reading.table import Part, ReadOptions

# In order of preference: the rarer a character is in prose, the less likely it fits by accident.
DELIMITER_NAMES = {"\x01": "Ctrl-A", "\t": "tabs", "|": "pipes", ";": "semicolons", ",": "commas"}
# Stands in for the delimiter of a file that has one column, so that its quoting is still understood.
NO_DELIMITER = "\x1f"
SEP_LINE = re.compile(rb'"?sep=([\t -~])"?[,;\t]*(?:\r\n|\r|\n)', re.IGNORECASE)

_EDGE = "".join(DELIMITER_NAMES) + "\r\n"
_QUOTED_CELL = re.compile(rf'(?<![^{_EDGE}]) ?"(?:[^"\\]++|""|\\"(?![{_EDGE}])|\\)*+"(?![^{_EDGE}])')
_SAMPLE_BYTES = 2**18
_SAMPLE_LINES = 500
_TITLE_LINES = 20

_QUOTE, _LF, _CR = b'"\n\r'
_APOSTROPHE = ord("'")
_SWAP_QUOTES = bytes.maketrans(b"'\"", b"\"'")
_SCAN_BYTES = 2**18


@dataclass(frozen=True)
class Delimiter:
    """The character that separates a file's cells, and how sure that is."""

    char: str
    rival: str | None = None
    """Another character that fits the file just as well."""
    in_prose: bool = False
    """Whether it stands where it would in a sentence, and is taken only for being so regular."""


class Quotes(Enum):
    """What the double quotes in a file mean."""

    LITERAL = auto()
    """They are ordinary characters, or there are none."""
    CSV = auto()
    """They enclose cells, by CSV's rules."""
    PROBABLY_CSV = auto()
    """They follow CSV's rules, but no cell needs them, so they could be strays that happen to pair up."""
    PROBABLY_LITERAL = auto()
    """They break CSV's rules so often that the file seems to be written without quoting."""
    BROKEN = auto()
    """They enclose cells, with some slips."""


@dataclass(frozen=True)
class CsvText:
    """A delimited file from the line on which its table may start, with its dialect."""

    file: str
    encoding: str
    data: bytes
    first_line: int
    delimiter: str
    quotes: Quotes
    options: ReadOptions

    def to_part(self, columns: list[pa.ChunkedArray], lines: Numbers, layout: Layout, quoting: bool) -> Part:
        """Return the part for the rows that were read from this text, with CSV `quoting` or without."""
        part = build_part(columns, lines, layout, self.file, self._describe(quoting))
        part.dialect = replace(self.options, format="csv", delimiter=self.delimiter)
        if self.quotes is Quotes.PROBABLY_LITERAL and not quoting:
            part.dialect = replace(part.dialect, quoting=False)
        return part

    def _describe(self, quoting: bool) -> str:
        if self.delimiter == "\t":
            words = ["TSV"]
        elif self.delimiter == NO_DELIMITER:
            words = ["CSV", "one column"]
        else:
            words = ["CSV", DELIMITER_NAMES.get(self.delimiter, f"split at {self.delimiter!r}")]
        if not quoting and b'"' in self.data:
            words.append("literal quotes")
        elif quoting and self.delimiter == "\t":
            words.append("CSV quoting")
        return ", ".join([*words, self.encoding])


def find_delimiter(data: bytes, suffix: str, options: ReadOptions) -> Delimiter | None:
    """Return the delimiter, or None for a file with one cell a line."""
    if options.delimiter is not None:
        return Delimiter(options.delimiter)
    if options.format == "tsv":
        return Delimiter("\t")
    if declared := SEP_LINE.match(data):
        return Delimiter(declared[1].decode())

    lines = _sample_lines(data, options)
    hints = named_hints(options.columns)
    # A lone "text" on the first line heads a single column, unless it is a title above a real header.
    lone_name = lines and (is_known_name(lines[0]) or {name_key(lines[0])} == hints)
    if lone_name and not any(_has_header(lines, char, hints) for char in DELIMITER_NAMES):
        return None
    is_table = suffix in (".csv", ".tsv") or options.format == "csv"
    scores = {char: _score(lines, char, hints, is_table) for char in DELIMITER_NAMES}
    best, second = sorted(scores, key=lambda char: -scores[char])[:2]
    if not scores[best]:
        return None
    rival = second if scores[second] == scores[best] and best != "\t" else None
    in_prose = not is_table and scores[best] < 1 and _is_punctuation(lines, best)
    return Delimiter(best, rival, in_prose)


def _sample_lines(data: bytes, options: ReadOptions) -> list[str]:
    """Return the first lines, without the delimiters and line breaks that their quoted cells hold."""
    size = _SAMPLE_BYTES
    while size < len(data) and data.count(b"\n", 0, size) + data.count(b"\r", 0, size) < 20:
        size *= 4
    raw = data[:size].splitlines(keepends=True)
    if size < len(data):
        raw.pop()
    text = b"".join(raw[options.skip_rows or 0 :]).decode()
    if options.quoting is not False:
        text = _QUOTED_CELL.sub(_flatten_cell, text)
    return [line for line in re.split(r"[\r\n]+", text) if line.strip()][:_SAMPLE_LINES]


def _flatten_cell(cell: re.Match[str]) -> str:
    """Return the start of a quoted cell as plain words, never empty."""
    return re.sub(f'[{_EDGE}"]', "", cell[0][:80]).rstrip() or "_"


def _has_header(lines: list[str], char: str, hints: set[str]) -> bool:
    """Return whether one of the first lines, split at `char`, gives column names."""
    for index, line in enumerate(lines[:_TITLE_LINES]):
        cells = line.split(char)
        if 1 < len(cells) <= 100:
            named = sum(name_key(cell) in hints or is_known_name(cell) for cell in cells if len(cell) < 100)
            if named >= 2 or (named and index == 0 and f"{char} " not in line):
                return True
    return False


def _score(lines: list[str], char: str, hints: set[str], is_table: bool) -> float:
    """Return how well `char` explains the lines: above 1 with a header, and 0 if they read better without it."""
    first = next((index for index, line in enumerate(lines[:_TITLE_LINES]) if char in line), None)
    if first is None:
        return 0
    body = lines[first:]
    counts = Counter(line.count(char) for line in body if char in line)
    present = counts.total() / len(body)
    regular = max(counts.values())
    score = regular / len(lines)
    if present >= 0.5 and _has_header(lines, char, hints):
        return 1 + score
    starts_too_late = first > 2 * len(body) or (first > 0 and len(body) == 1)
    least_present = 0.6 if is_table or char == "\t" else 0.8
    if starts_too_late or present < least_present:
        return 0
    if char == "\t":
        # Tabs that only indent or trail a line separate nothing.
        return score if 2 * sum("\t" in line.strip() for line in body) >= len(body) else 0
    if _is_punctuation(body, char):
        is_regular = regular >= 0.95 * len(body) and (is_table or len(body) >= 10)
        return 0.9 * score if is_regular else 0
    return score


def _is_punctuation(lines: list[str], char: str) -> bool:
    """Return whether `char` mostly stands as in prose: before a space, or in a number such as 1,000."""
    bare = re.compile(rf"{re.escape(char)}(?! |$|\d{{3}}\b)|(?<!\d){re.escape(char)}\d")
    having = [line for line in lines if char in line]
    return char != "\t" and 2 * sum(bare.search(line) is not None for line in having) < len(having)


def classify_quotes(data: bytes, delimiter: str, quoting: bool | None) -> tuple[bytes, Quotes]:
    """Return the data, with single quotes or backslash escapes rewritten as CSV's, and what its quotes mean.

    `quoting` is data.quoting.
    """
    if quoting is not False and (rewritten := _rewrite_single_quotes(data, delimiter)):
        return rewritten, Quotes.CSV
    if quoting is False or b'"' not in data:
        return data, Quotes.LITERAL
    if _is_strict_csv(data, delimiter):
        is_certain = quoting or _relies_on_quoting(data, delimiter)
        return data, Quotes.CSV if is_certain else Quotes.PROBABLY_CSV
    if rewritten := _rewrite_backslash_escapes(data, delimiter):
        return rewritten, Quotes.CSV
    if quoting is None and _quotes_look_literal(data, delimiter):
        return data, Quotes.PROBABLY_LITERAL
    return data, Quotes.BROKEN


def _is_strict_csv(data: bytes, delimiter: str, quote: int = _QUOTE) -> bool:
    """Return whether every quote opens a cell, closes one, or is doubled inside one."""
    quotes = byte_positions(data, quote)
    if len(quotes) % 2:
        return False
    view = np.frombuffer(data, np.uint8)
    # Clipping makes a quote at either end of the file its own neighbour, which passes.
    neighbours = view.take(np.concatenate((quotes[::2] - 1, quotes[1::2] + 1)), mode="clip")
    return bool(np.isin(neighbours, (ord(delimiter), quote, _LF, _CR)).all())


def _rewrite_single_quotes(data: bytes, delimiter: str) -> bytes | None:
    """Return the data as strict CSV if `'` encloses its cells just as `"` would, or else None."""
    if b"'" not in data or not _is_strict_csv(data, delimiter, _APOSTROPHE):
        return None
    if b'"' in data and _is_strict_csv(data, delimiter) and _relies_on_quoting(data, delimiter):
        return None
    quotes_every_cell = data.startswith(b"'") and f"'{delimiter}'".encode() in data
    if not (quotes_every_cell or _relies_on_quoting(data.translate(_SWAP_QUOTES), delimiter)):
        return None

    def rewrite(cell: re.Match[bytes]) -> bytes:
        content = cell[0] if cell[1] is None else cell[1].replace(b"''", b"'")
        return b'"%s"' % content.replace(b'"', b'""')

    edge = re.escape(delimiter.encode()) + rb"\r\n"
    return re.sub(rb"'((?:[^']++|'')*+)'|[^%s]+" % edge, rewrite, data)


def _rewrite_backslash_escapes(data: bytes, delimiter: str) -> bytes | None:
    """Return the data as strict CSV if it escapes quotes with a backslash, as Spark and MySQL do, or else None."""
    if b'\\"' not in data or not _is_strict_csv(re.sub(rb'\\["\\]', b"_", data), delimiter):
        return None

    def rewrite(cell: re.Match[bytes]) -> bytes:
        return re.sub(rb'\\(["\\\r\n])', lambda escape: escape[1].replace(b'"', b'""'), cell[0])

    edge = re.escape(delimiter.encode()) + rb"\r\n"
    result = re.sub(rb'(?<![^%s])"(?:[^"\\]++|\\.)*+"' % edge, rewrite, data, flags=re.DOTALL)
    return result if _is_strict_csv(result, delimiter) else None


def _relies_on_quoting(data: bytes, delimiter: str) -> bool:
    """Return whether some cell on one line is quoted because it has to be, which stray quotes don't bring about."""
    return any(delimiter.encode() in cell or b'"' in cell[1:-1] for cell in _quoted_cells(data, delimiter))


def _quotes_look_literal(data: bytes, delimiter: str) -> bool:
    """Return whether a file that is not strict CSV was written without quoting, rather than with a few slips."""
    escaped = re.escape(delimiter.encode())
    quoted_after_space = rb'%s +"[^"]*"(?![^%s\r\n])' % (escaped, escaped)
    if delimiter != "\t" and re.search(quoted_after_space, data):
        return False
    lines = max(data.count(b"\n"), data.count(b"\r"))
    cells = list(_quoted_cells(data, delimiter))
    loose_quotes = data.count(b'"') - sum(cell.count(b'"') for cell in cells)
    cells_with_escapes = sum(b'""' in cell[1:-1] for cell in cells)
    return 2 * cells_with_escapes < loose_quotes and (len(cells) <= loose_quotes or 2 * len(cells) < lines)


def _quoted_cells(data: bytes, delimiter: str) -> Iterator[bytes]:
    """Return the properly quoted cells that fit on one line, with their quotes."""
    edge = re.escape(delimiter.encode()) + rb"\r\n"
    pattern = rb'"(?<![^%s]")(?:[^"\r\n]++|"")*+"(?![^%s])' % (edge, edge)
    return (cell[0] for cell in re.finditer(pattern, data))


def byte_positions(data: bytes, byte: int) -> Numbers:
    """Return the offsets at which `byte` occurs. The data is scanned in pieces, to keep the masks small."""
    view = np.frombuffer(data, np.uint8)
    starts = range(0, len(view) + 1, _SCAN_BYTES)
    return np.concatenate([np.flatnonzero(view[start : start + _SCAN_BYTES] == byte) + start for start in starts])
