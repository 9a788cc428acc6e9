"""Label cells that hold more than one plain name: lists, joined labels and nested values."""

import ast
import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from typing import Literal

import numpy as np
import pyarrow as pa

from textmill.data.labels import label_key
from textmill.data.reading.arrays import matches
from textmill.data.reading.names import is_number
from textmill.data.splits import value_counts
from textmill.runtime.errors import UserError
from textmill.runtime.text import counted

_STARTS_LIKE_A_LIST = re.compile(r"""\[\s*(["'\[{]|\d+\s*,|null\b|true\b|false\b)""")
_BRACKETED = re.compile(r"[\[({]([^][(){}]*)[])}]")
# How numpy prints an array, and so how `datasets` writes a list into a CSV file.
_ARRAY_ITEM = r"""'[^'\\]*'|"[^"\\]*"|-?\d+"""
_ARRAY = re.compile(rf"\[ *(?:{_ARRAY_ITEM})(?:\s+(?:{_ARRAY_ITEM}))+\]")
_FLAGS = frozenset({"0", "1", "true", "false"})
_NESTED = r"""(?s)^\s*(\{\s*("[^"]*"|'[^']*')\s*:.*\}|\[\s*[\[{(].*[\]})]\s*\])\s*$"""


def is_multi_label(cells: pa.ChunkedArray, separator: str | Literal[False] | None) -> bool:
    """Return whether a label column holds several labels a row.

    `separator` is data.label_separator. `[1, 5]` may name a range, so a list of numbers counts only if no cell of the
    column is a word.
    """
    if separator is not None:
        return separator is not False
    distinct = [cell.strip() for cell in value_counts(cells) if cell is not None]
    lists = {cell for cell in distinct if parse_list(cell) is not None}
    if any('"' in cell or "'" in cell for cell in lists):
        return True
    return bool(lists) and all(cell in lists or not cell or is_number(cell) for cell in distinct)


def parse_labels(cell: str, separator: str | None) -> list[str] | None:
    """Return the labels in a cell, or None if it starts like a list and is not a list of labels."""
    labels = parse_list(cell.strip())
    if labels is None:
        if _STARTS_LIKE_A_LIST.match(cell.strip()):
            return None
        labels = _split_joined(cell, separator) if separator else [cell]
    return [label.strip() for label in labels if label_key(label)]


def _split_joined(cell: str, separator: str) -> list[str]:
    """Split a cell into labels at a separator.

    Brackets around all labels, as in PostgreSQL's `{a,b}` or Python's `('a', 'b')`, are no part of them.
    """
    if inside := _BRACKETED.fullmatch(cell.strip()):
        return [re.sub(r"""^(["'])(.*)\1$""", r"\2", label.strip()) for label in inside[1].split(separator)]
    return [label.strip() for label in cell.split(separator)]


def are_flags(rows: Collection[list[str]]) -> bool:
    """Return whether these are vectors such as `[0, 1, 0]`, which would otherwise be read as the labels 0 and 1."""
    widths = {len(labels) for labels in rows if labels}
    return len(widths) == 1 and widths != {1} and all(label_key(label) in _FLAGS for row in rows for label in row)


def parse_list(cell: str) -> list[str] | None:
    """Return the items of a list of labels as JSON, Python or numpy spell it, or None if the cell is no such list."""
    if not (cell.startswith("[") and cell.endswith("]")):
        return None
    if _ARRAY.fullmatch(cell):
        return [item[1:-1] if item[0] in "'\"" else item for item in re.findall(_ARRAY_ITEM, cell)]
    try:
        # pandas writes a list into a CSV file as Python spells it.
        is_python = cell.startswith("['") or (cell.startswith('["') and cell.endswith("']"))
        items = ast.literal_eval(cell) if is_python else json.loads(cell, parse_float=str)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None
    if not isinstance(items, list) or not all(isinstance(item, str | int) for item in items):
        return None
    # Python would read ['a' 'b', 'c'], which lacks a comma, as the labels "ab" and "c".
    if is_python and re.search(r"'\s+'", cell) and repr(items) != cell:
        return None
    return [str(item) for item in items]


def find_joined_labels(labels: Iterable[str]) -> tuple[str, list[str]] | None:
    """Return a separator and the labels that have it, if they look like other labels that it joins."""
    labels = sorted(labels)
    for separator in ",;|#+&":
        parts_of = {label: [part for part in _split_joined(label, separator) if part] for label in labels}
        alone = {parts[0] for parts in parts_of.values() if len(parts) == 1}
        compound = [label for label, parts in parts_of.items() if len(parts) > 1]
        uses = Counter(part for label in compound for part in set(parts_of[label]))
        recurring = {part for part, count in uses.items() if count > 1}
        joined = [label for label in compound if alone & set(parts_of[label]) or recurring >= set(parts_of[label])]
        if 2 * len(joined) > len(compound):
            return separator, joined
    return None


def check_not_nested(cells: pa.ChunkedArray, column: str, where: Callable[[int], str], cure: str) -> None:
    """Raise UserError if a label is an object, or a list of lists or objects. `where` gives a row's place."""
    distinct = pa.chunked_array([list(value_counts(cells))], cells.type)  # which are far fewer to search
    if matches(distinct, _NESTED).any():
        nested = np.flatnonzero(matches(cells, _NESTED)).tolist()
        raise UserError(
            f"The label column {column!r} holds objects or nested lists in {counted(len(nested), 'row')}, such as "
            f"{where(nested[0])}, and those are no classes.\n{cure}"
        )
