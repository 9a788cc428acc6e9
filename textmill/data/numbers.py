"""Reads a column of numbers as people write them: with a decimal point or comma, and perhaps grouped by thousands."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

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
    cells: Sequence[str], decimal: str | None, where: Callable[[int], str]
) -> tuple[NDArray[Any], list[str]]:
    """Return each cell's value, or NaN if it is no number, and notes. `decimal` is data.decimal, `where` a row's place.

    A cell with two readings follows the cells that have one. Raise UserError if they leave it open.
    """
    by_cell = {cell: readings(cell) for cell in dict.fromkeys(cells)}
    unclear = [cell for cell, found in by_cell.items() if len(set(found.values())) > 1]
    notes = []
    if decimal is None and unclear:
        shown = Counter(mark for found in by_cell.values() if len(found) == 1 for mark in found)
        decimal = _decimal_mark(shown, unclear)
        example = next((cell for cell in unclear if (decimal or ".") not in cell), unclear[0])
        place = f"{where(cells.index(example))}: the mark in {quoted(example)}"
        if decimal is None:
            raise UserError(f"{place} may be a decimal one, or group thousands.\n{_CURE}")
        if decimal not in example:
            notes.append(f"{place} was taken to group thousands, as other cells have the decimal mark {decimal!r}.")
        elif not shown:
            notes.append(f"{place} was taken for a decimal point, though it could group thousands. {_CURE}")
    values = {cell: found.get(decimal or ".", next(iter(found.values()), np.nan)) for cell, found in by_cell.items()}
    return np.array([values[cell] for cell in cells], dtype=np.float64), notes


def _decimal_mark(shown: Counter[str], unclear: list[str]) -> str | None:
    """Return the mark by which to read the unclear cells, given how many others show each, or None if that is open."""
    if not shown:
        return None if any("," in cell for cell in unclear) else "."
    mark, *others = shown
    grouped = sum(mark not in cell for cell in unclear)
    # One mistyped cell must not make a whole column a thousand times larger.
    return None if others or grouped > _MOST_OUTVOTED * shown[mark] else mark
