"""Reads a column of numbers as people write them: with a decimal point or comma, and perhaps grouped by thousands."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from textmill.runtime.errors import UserError
from textmill.runtime.privacy import quoted

_LARGEST = 1e100  # its square can still be summed
_NUMBER = r"[+-]?(?:(?:[1-9]\d{{0,2}}(?:[{groups}]\d{{3}})+|\d+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?"
_SPACES = " '’\u00a0\u202f"
_GROUPS = {".": f",{_SPACES}", ",": f".{_SPACES}"}
_PATTERNS = {mark: re.compile(_NUMBER.format(mark=mark, groups=groups)) for mark, groups in _GROUPS.items()}


def readings(cell: str) -> dict[str, float]:
    """Return the cell's value under each decimal mark that makes it a number: `1,250` has two, and `n/a` none."""
    cell = cell.strip().replace("\u2212", "-")
    values = {
        mark: float(re.sub(f"[{_GROUPS[mark]}]", "", cell).replace(",", ".")) + 0.0  # which turns -0.0 into 0.0
        for mark, pattern in _PATTERNS.items()
        if pattern.fullmatch(cell)
    }
    return {mark: value for mark, value in values.items() if abs(value) <= _LARGEST}


def parse_numbers(cells: Sequence[str], decimal: str | None, where: Callable[[int], str]) -> NDArray[Any]:
    """Return each cell's value, or NaN if it is no number. `decimal` is data.decimal, and `where` a row's place.

    A cell with two readings follows the cells that have one. Raise UserError if they leave it open.
    """
    by_cell = {cell: readings(cell) for cell in dict.fromkeys(cells)}
    shown = {mark for found in by_cell.values() if len(found) == 1 for mark in found}
    unclear = [cell for cell, found in by_cell.items() if len(set(found.values())) > 1]
    if decimal is None and len(shown) == 1:
        decimal = shown.pop()
    elif decimal is None and unclear and (shown or any("," in cell for cell in unclear)):
        raise UserError(
            f"{where(cells.index(unclear[0]))}: the mark in {quoted(unclear[0])} may be a decimal one, or group "
            "thousands.\nName the decimal mark with --set 'data.decimal=\",\"' or --set 'data.decimal=\".\"'."
        )
    values = {cell: found.get(decimal or ".", next(iter(found.values()), np.nan)) for cell, found in by_cell.items()}
    return np.array([values[cell] for cell in cells], dtype=np.float64)
