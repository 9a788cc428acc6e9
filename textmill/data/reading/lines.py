"""Reads the formats with one row a line and no delimiter: fastText, `label text`, and plain text."""

import json
import re
from collections import Counter

import numpy as np

from textmill.data.reading.encoding import Text
from textmill.data.reading.header import HEAD_ROWS, Layout, build_part, find_layout, to_columns
from textmill.data.reading.limits import name_lines
from textmill.data.reading.names import LABEL_NAMES, is_known_name, is_number, name_key, named_hints
from textmill.data.reading.table import Part, ReadOptions

_PREFIX = "__label__"
_LEADING_TAGS = re.compile(r"\s*((?:__label__\S+(?:\s+,(?=\s))?\s*)+)(.*)", re.DOTALL)
_TAG = re.compile(r"(?<!\S)__label__(\S+)")
_POLAR_WORDS = frozenset({"pos", "neg", "positive", "negative", "neutral", "spam", "ham", "true", "false"})
# Plain sentences start with few different words too, and those must not be taken for labels.
_OPENERS = re.compile(
    r"i|we|you|it|he|she|they|an?|the|this|that|my|is|are|do|does|can|how|wh(at|en|ere|ich|o|y)|please|\W+",
    re.IGNORECASE,
)


def is_fasttext(data: bytes) -> bool:
    """Return whether most of the first lines start or end with a `__label__` tag."""
    lines = [line for line in data[: 2**16].splitlines()[:100] if line.strip()]
    tagged = sum(re.match(rb"\s*__label__[^\s,;]+,?(\s|$)|.*\s__label__\S+\s*$", line) is not None for line in lines)
    # A table may hold such labels in one of its columns.
    has_header = bool(lines) and any(map(is_known_name, re.split(r"[\t,;|]", lines[0].decode(errors="replace"))))
    return 2 * tagged > len(lines) and not (has_header and b"__label__" not in lines[0])


def is_label_text(data: bytes) -> bool:
    """Return whether nearly every line is a word from a small set, a space, and more."""
    lines = data.splitlines()
    pairs = [line.decode().split(maxsplit=1) for line in lines[:: len(lines) // 5000 + 1] if line.strip()]
    if pairs and len(pairs[0]) == 2 and name_key(pairs[0][0]) in LABEL_NAMES and is_known_name(pairs[0][1]):
        return True
    firsts = Counter(pair[0] for pair in pairs if len(pair) == 2)
    if len(pairs) < 2 or firsts.total() < 0.9 * len(pairs) or any(word[-1] in ",;|" for word in firsts):
        return False
    if all(is_number(word) or word.lower() in _POLAR_WORDS for word in firsts):
        return len(firsts) <= max(2, len(pairs) / 2)
    return 2 <= len(firsts) <= len(pairs) / 10 and not any(map(_OPENERS.fullmatch, firsts))


def read_fasttext(text: Text, options: ReadOptions) -> Part:
    """Return the columns `label` and `text`. A line with several labels gets them as a JSON list."""
    lines, numbers = _numbered_lines(text, options)
    rows = []
    several = []
    for line, number in zip(lines, numbers, strict=True):
        leading = _LEADING_TAGS.fullmatch(line)
        tags = list(dict.fromkeys(tag.removesuffix(",") for tag in _TAG.findall(line)))
        rest = leading[2] if leading else line
        if _PREFIX in rest:
            rest = _TAG.sub("", rest).strip()
        if len(tags) > 1:
            several.append(number)
            label = json.dumps(sorted(tags), ensure_ascii=False)
        else:
            label = tags[0] if tags else ""
        rows.append([label, rest])
    part = build_part(to_columns(rows, 2), np.array(numbers, np.int64), Layout(("label", "text"), 0), text.file, "")
    part.format = f"fastText, {text.encoding}"
    if several:
        part.notes.append(f"{name_lines(text.file, several)}: several labels on one line, so the data is multi-label.")
    return part


def read_label_text(text: Text, options: ReadOptions) -> Part:
    """Return two columns: each line's first word, and the rest."""
    lines, numbers = _numbered_lines(text, options)
    rows = [re.split(r"[ \t]", line.lstrip(), maxsplit=1) for line in lines]
    layout = find_layout(rows[:HEAD_ROWS], numbers[:HEAD_ROWS], text.file, options)
    columns = to_columns(rows[layout.body :], 2)
    body_lines = np.array(numbers[layout.body :], np.int64)
    part = build_part(columns, body_lines, layout, text.file, f"label and text on each line, {text.encoding}")
    if options.format is None and not all(is_number(row[0]) for row in rows[layout.body :]):
        part.notes.append(
            f"The first word of each line of {text.file} was read as its label. "
            "If it belongs to the text, set data.format=lines."
        )
    return part


def read_lines(text: Text, options: ReadOptions) -> Part:
    """Return one column, with each non-empty line as it stands."""
    lines, numbers = _numbered_lines(text, options)
    has_header = options.header
    if has_header is None and lines:
        has_header = name_key(lines[0]) in {"text", "sentence", *named_hints(options.columns)}
    layout = Layout(None, 0)
    if has_header:
        layout = Layout(lines[:1], 1, header_line=numbers[0] if lines else None)
    columns = to_columns([[line] for line in lines[layout.body :]], 1)
    body_lines = np.array(numbers[layout.body :], np.int64)
    return build_part(columns, body_lines, layout, text.file, f"one text a line, {text.encoding}")


def _numbered_lines(text: Text, options: ReadOptions) -> tuple[list[str], list[int]]:
    """Return the non-empty lines below data.skip_rows, and their numbers."""
    # bytes.splitlines knows only LF, CRLF and CR; str.splitlines would also split at U+0085 and U+2028.
    lines = [line.decode().removeprefix("\ufeff") for line in text.data.splitlines()]
    filled = [index for index in range(options.skip_rows or 0, len(lines)) if lines[index].strip()]
    return [lines[index] for index in filled], [index + text.first_line for index in filled]
