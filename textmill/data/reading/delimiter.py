"""Finds the character that separates a file's cells, if there is one."""

import re
from collections import Counter
from dataclasses import dataclass

from textmill.data.reading.names import is_known_name, name_key, named_hints
from textmill.data.reading.options import ReadOptions

# In order of preference: the rarer a character is in prose, the less likely it fits by accident.
DELIMITER_NAMES = {"\x01": "Ctrl-A", "\t": "tabs", "|": "pipes", ";": "semicolons", ",": "commas"}
SEP_LINE = re.compile(rb'"?sep=([\t -~])"?[,;\t]*(?:\r\n|\r|\n)', re.IGNORECASE)

_EDGE = "".join(DELIMITER_NAMES) + "\r\n"
_QUOTED_CELL = re.compile(rf'(?<![^{_EDGE}]) ?"(?:[^"\\]++|""|\\"(?![{_EDGE}])|\\)*+"(?![^{_EDGE}])')
_SAMPLE_BYTES = 2**18
_SAMPLE_LINES = 500
_TITLE_LINES = 20


@dataclass(frozen=True)
class Delimiter:
    char: str
    rival: str | None = None
    """Another character that fits the file just as well."""
    in_prose: bool = False
    """Whether it stands where it would in a sentence, and is taken only for being so regular."""


def find_delimiter(data: bytes, suffix: str, options: ReadOptions) -> Delimiter | None:
    """The delimiter, or None for a file with one cell a line."""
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
    return Delimiter(best, rival, not is_table and scores[best] < 1 and _is_punctuation(lines, best))


def _sample_lines(data: bytes, options: ReadOptions) -> list[str]:
    """The first lines, with whatever delimiters and line breaks their quoted cells hold taken out."""
    size = _SAMPLE_BYTES
    while size < len(data) and data.count(b"\n", 0, size) + data.count(b"\r", 0, size) < 20:
        size *= 4
    raw = data[:size].splitlines(keepends=True)
    if size < len(data):
        raw.pop()
    text = b"".join(raw[options.skip_rows or 0 :]).decode()
    if options.quoting is not False:
        text = _QUOTED_CELL.sub(lambda cell: re.sub(f'[{_EDGE}"]', "", cell[0][:80]).rstrip() or "_", text)
    return [line for line in re.split(r"[\r\n]+", text) if line.strip()][:_SAMPLE_LINES]


def _has_header(lines: list[str], char: str, hints: set[str]) -> bool:
    for index, line in enumerate(lines[:_TITLE_LINES]):
        cells = line.split(char)
        if 1 < len(cells) <= 100:
            named = sum(name_key(cell) in hints or is_known_name(cell) for cell in cells if len(cell) < 100)
            if named >= 2 or (named and index == 0 and f"{char} " not in line):
                return True
    return False


def _score(lines: list[str], char: str, hints: set[str], is_table: bool) -> float:
    """How well the character explains the lines; 0 if they are better read without it."""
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
    if first > 2 * len(body) or (first and len(body) == 1) or present < (0.6 if is_table or char == "\t" else 0.8):
        return 0
    if char == "\t":
        # Tabs that only indent or trail a line separate nothing.
        return score if 2 * sum("\t" in line.strip() for line in body) >= len(body) else 0
    if _is_punctuation(body, char):
        is_regular = regular >= 0.95 * len(body) and (is_table or len(body) >= 10)
        return 0.9 * score if is_regular else 0
    return score


def _is_punctuation(lines: list[str], char: str) -> bool:
    """In prose a space follows a comma or semicolon, and in numbers such as 1,000 digits surround it."""
    bare = re.compile(rf"{re.escape(char)}(?! |$|\d{{3}}\b)|(?<!\d){re.escape(char)}\d")
    having = [line for line in lines if char in line]
    return char != "\t" and 2 * sum(bare.search(line) is not None for line in having) < len(having)
