"""Finds the header, and any title rows above it, in the first rows of a table."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

from textmill.data.labels import label_key
from textmill.data.reading.names import is_date, is_known_name, is_number, name_key, named_hints
from textmill.data.reading.options import ReadOptions

HEAD_ROWS = 300
_TITLE_ROWS = 20

Row = Sequence[str]


class _Evidence(IntEnum):
    DATA = 0
    UNCLEAR = 1
    LIKELY = 2
    CONTRAST = 3
    NAMES = 4


@dataclass(frozen=True)
class Layout:
    header: Row | None
    body: int
    """The index of the first row of data."""
    notes: tuple[str, ...] = ()
    header_line: int | None = None


def find_layout(rows: Sequence[Row], lines: Sequence[int], file: str, options: ReadOptions) -> Layout:
    """`rows` are the first non-empty rows below `data.skip_rows`, and `lines` their line numbers."""
    if not rows or options.header is False:
        return Layout(None, 0)
    hints = named_hints(options.columns)
    starts = [0] if options.skip_rows is not None else _possible_starts(rows, lines)
    evidence = {s: _judge(rows[s], rows[s + 1 :], hints) for s in starts if not _has_data_above(rows, s)}
    # Of two good candidates the upper is a title; of two weak ones the lower is data.
    index = max(evidence, key=lambda s: (evidence[s], s if evidence[s] > _Evidence.LIKELY else -s))
    named = _named_row(rows, hints) if options.skip_rows is None else None
    if named is not None and not _has_data_above(rows, named):
        index, evidence[named] = named, _Evidence.NAMES

    notes = []
    shown = ", ".join(cell.strip()[:30] for cell in rows[index][:5])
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
    if len(rows) > index + 2 and _judge(rows[index + 1], rows[index + 2 :], hints) >= _Evidence.CONTRAST:
        notes.append(
            f"{file}:{lines[index + 1]} looks like a second header row, but was read as data. "
            "If it is the real header, set data.skip_rows to the number of lines above it."
        )
    # pandas makes up such names for the columns that text spilled into.
    header = ["" if re.fullmatch(r"Unnamed: [1-9]\d*", cell) else cell for cell in rows[index]]
    return Layout(header, index + 1, tuple(notes), lines[index])


def _filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _has_data_above(rows: Sequence[Row], start: int) -> bool:
    """Whether a row above `start` is as full as that row and shares a value with a column below it."""
    if not start:
        return False
    below = {(index, cell) for row in rows[start + 1 :] for index, cell in enumerate(row) if cell.strip()}
    full = [row for row in rows[:start] if _filled(row) >= _filled(rows[start])]
    return any(not below.isdisjoint(enumerate(row)) for row in full)


def _possible_starts(rows: Sequence[Row], lines: Sequence[int]) -> list[int]:
    """The first row, the first full row below narrower ones, and the row after the first gap."""
    usual = sorted(map(_filled, rows))[len(rows) // 2]
    head = range(min(len(rows) - 1, _TITLE_ROWS))
    wide = next((index for index in head if _filled(rows[index]) > 1), 0)
    full = next((index for index in head if _filled(rows[index]) >= usual), 0)
    gap = next((index for index in head[1:] if lines[index] > lines[index - 1] + 1), 0)
    if usual < 2 or any(re.search("[\r\n]", cell) for row in rows[:gap] for cell in row):
        gap = 0
    return sorted({0, wide if usual > 1 else 0, full, gap})


def _named_row(rows: Sequence[Row], hints: set[str]) -> int | None:
    """The first row that has all the user's column names, or else two usual ones."""
    head = rows[:_TITLE_ROWS]
    usual = sorted(map(_filled, rows))[len(rows) // 2]
    for index, row in enumerate(head):
        if hints and hints <= set(map(name_key, row)) and (_filled(row) > 1 or usual == 1):
            return index
    for index, row in enumerate(head):
        known = {name_key(cell) for cell in row if is_known_name(cell)}
        if len(known) >= 2 and _judge(row, rows[index + 1 :], hints) is _Evidence.NAMES:
            return index
    return None


def _judge(row: Row, below: Sequence[Row], hints: set[str]) -> _Evidence:
    keys = list(map(name_key, row))
    # Joined files repeat their header, which must not count as its words turning up in the data.
    below = [other for other in below if not _repeats(other, keys)]
    columns = [
        (
            cell.strip(),
            [other[index].strip() for other in below if index < len(other) and other[index].strip()],
        )
        for index, cell in enumerate(row)
        if cell.strip()
    ]
    cells = [cell for cell, _ in columns]
    if len(cells) == 1 and 2 * sum(_filled(other) > 1 for other in below) > len(below) and keys[0]:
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
    if any(recurs):
        return _Evidence.NAMES if fresh_names >= 2 else _Evidence.DATA
    if any(map(_is_figure, cells)):
        return _Evidence.NAMES if fresh_names >= 2 else _Evidence.DATA
    if fresh_names and (name_like or fresh_names >= 2):
        return _Evidence.NAMES
    if any(values and sum(map(_is_figure, values)) >= 0.9 * len(values) for _, values in columns):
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


def _repeats(other: Row, keys: list[str]) -> bool:
    return len(other) == len(keys) and sorted(name_key(cell[:100]) for cell in other) == sorted(keys)


def _is_figure(cell: str) -> bool:
    return is_number(cell) or is_date(cell)


def _is_name_like(cell: str) -> bool:
    return len(cell) <= 40 and len(cell.split()) <= 3 and not cell.endswith((".", "!", "?", "。", "！", "？"))


def _is_prose(values: Sequence[str]) -> bool:
    return sum(" " in value for value in values) > len(values) / 2
