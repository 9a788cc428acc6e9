"""Reads a column of numbers as people write them: with a decimal point or comma, and perhaps grouped by thousands."""

import re
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from textmill.data import spill
from textmill.runtime.errors import UserError
from textmill.runtime.privacy import quoted

_LARGEST = 1e100  # its square can still be summed
_MOST_OUTVOTED = 10
_CURE = """Name the decimal mark with --set 'data.decimal=","' or --set 'data.decimal="."'."""
_NUMBER = r"[+-]?(?:(?:[1-9]\d{{0,2}}(?:[{groups}]\d{{3}})+|\d+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?"
_LOOKALIKES = str.maketrans("−－＋．，", "--+.,")
_SPACES = " '’\u00a0\u202f"
_GROUPS = {".": f",{_SPACES}", ",": f".{_SPACES}"}
_PATTERNS = {mark: re.compile(_NUMBER.format(mark=mark, groups=groups)) for mark, groups in _GROUPS.items()}


def readings(cell: str) -> dict[str, float]:
    """Return the cell's value under each decimal mark that makes it a number: `1,250` has two, and `n/a` none."""
    cell = cell.strip().translate(_LOOKALIKES)
    values = {
        mark: float(re.sub(f"[{_GROUPS[mark]}]", "", cell).replace(",", ".")) + 0.0  # which turns -0.0 into 0.0
        for mark, pattern in _PATTERNS.items()
        if pattern.fullmatch(cell)
    }
    return {mark: value for mark, value in values.items() if abs(value) <= _LARGEST}


def parse_numbers(
    cells: pa.ChunkedArray, decimal: str | None, where: Callable[[int], str]
) -> tuple[NDArray[Any], list[str]]:
    """Return each cell's value, or NaN if it is no number, and notes. `decimal` is data.decimal, `where` a row's place.

    A cell with two readings follows the cells that have one. Raise UserError if they leave it open.
    """
    notes: list[str] = []
    if decimal is None:
        decimal, notes = _choose_decimal_mark(cells, where)

    def value_of(cell: str) -> float:
        found = readings(cell)
        return found.get(decimal or ".", next(iter(found.values()), np.nan))

    def values_of(block: pa.ChunkedArray) -> NDArray[Any]:
        texts = block.to_pylist()
        values = {cell: value_of(cell) for cell in set(texts)}
        return np.array([values[cell] for cell in texts], dtype=np.float64)

    return spill.per_row(values_of, cells), notes


def _choose_decimal_mark(cells: pa.ChunkedArray, where: Callable[[int], str]) -> tuple[str | None, list[str]]:
    """Return the mark by which to read the cells that have two readings, or None if none has, and notes."""
    unclear: dict[str, None] = {}
    shown = Counter[str]()
    for block in spill.blocks(cells):
        for cell in block.unique().to_pylist():
            found = readings(cell)
            if len(set(found.values())) > 1:
                unclear[cell] = None
            elif len(found) == 1:
                shown.update(found.keys())
    if not unclear:
        return None, []
    decimal = _decimal_mark(shown, list(unclear))
    example = next((cell for cell in unclear if (decimal or ".") not in cell), next(iter(unclear)))
    place = f"{where(cells.index(example).as_py())}: the mark in {quoted(example)}"
    if decimal is None:
        raise UserError(f"{place} may be a decimal one, or group thousands.\n{_CURE}")
    if decimal not in example:
        return decimal, [f"{place} was taken to group thousands, as other cells have the decimal mark {decimal!r}."]
    if not shown:
        return decimal, [f"{place} was taken for a decimal point, though it could group thousands. {_CURE}"]
    return decimal, []


def _decimal_mark(shown: Counter[str], unclear: list[str]) -> str | None:
    """Return the mark by which to read the unclear cells, given how many others show each, or None if that is open."""
    if not shown:
        return None if any("," in cell for cell in unclear) else "."
    mark, *others = shown
    grouped = sum(mark not in cell for cell in unclear)
    # One mistyped cell must not make a whole column a thousand times larger.
    return None if others or grouped > _MOST_OUTVOTED * shown[mark] else mark
