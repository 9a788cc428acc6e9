"""What the adapters of the labelling tools have in common."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from enum import StrEnum, auto
from typing import Any, ClassVar

import pyarrow.compute as pc

from textmill.data.reading.table import ReadOptions, Table
from textmill.runtime.errors import UserError

Row = dict[str, Any]
"""Cells by column: text, None, `Labels`, or a list of spans."""

MALFORMED = (KeyError, IndexError, TypeError, ValueError, AttributeError, RecursionError)
"""What an adapter raises if a row is not as its tool writes them."""


class Labels(list[str | int]):
    """The labels that apply to a row."""


class Skipped(StrEnum):
    """What a tool says of a row that is not to be trained on."""

    UNLABELLED = auto()
    SKIPPED = auto()
    REJECTED = auto()
    IGNORED = auto()


class Adapter(ABC):
    """Turns the rows of one tool's export into plain ones."""

    tool: ClassVar[str]

    def __init__(self, table: Table, options: ReadOptions) -> None:
        self.candidates: dict[str, list[str]] = {}
        """The columns that may hold the `text`, `label`, `slots` or `target`, where the export tells."""

    @staticmethod
    @abstractmethod
    def recognises(table: Table) -> bool:
        """Return whether the table is an export of this tool."""

    @abstractmethod
    def plain_rows(self, record: Row) -> list[Row] | Skipped:
        """Return the plain rows for one row of the table, whose cells are text, or the reason to leave it out."""

    def is_answered(self, row: Row) -> bool:
        """Return False for a plain row whose annotator submitted the form empty."""
        return True

    def offer(self, key: str, column: str) -> None:
        """Add a column to the candidates for a key."""
        columns = self.candidates.setdefault(key, [])
        if column not in columns:
            columns.append(column)

    def nothing_labelled_error(self, source: str, skipped: Mapping[str, int]) -> UserError:
        """Return the error to raise if every row was left out."""
        return UserError(
            f"{source} is an export of {self.tool} with no labelled row: {describe_skipped(skipped)}.\n"
            "Label some rows, and export them again."
        )


def describe_skipped(skipped: Mapping[str, int]) -> str:
    """Return the counts for a message: "12 rejected, 3 ignored"."""
    return ", ".join(f"{count:,} {reason}" for reason, count in skipped.items())


def malformed_error(place: str, tool: str) -> UserError:
    """Return the error to raise for a part of an export that its tool can't have written."""
    return UserError(
        f"{place} looks like an export of {tool}, but is not as {tool} writes them.\n"
        "Export it again, or save the texts and labels as a plain table."
    )


def decoded(cell: str | None) -> Any:
    """Return the list or object in a cell of JSON, and any other cell as it is."""
    if cell is None or not cell.startswith(("[", "{")):
        return cell
    try:
        return json.loads(cell)
    except (ValueError, RecursionError):
        return cell


def distinct_values(table: Table, column: str) -> Iterator[Any]:
    """Yield the `decoded` value of each distinct cell of a column that is not empty. A missing column has none."""
    if column in table.cells.column_names:
        yield from (decoded(cell.as_py()) for cell in pc.unique(table.cells[column]).drop_null())


def holds(table: Table, column: str, kind: type) -> bool:
    """Return whether a column has cells, and all of them are JSON of this kind: `list` or `dict`."""
    if column not in table.cells.column_names or table.cells[column].null_count == len(table.cells):
        return False
    return all(isinstance(value, kind) for value in distinct_values(table, column))


def yes_or_no(label: str, applies: bool) -> str:
    """Return the class of a row in a project that asks of one label whether it applies."""
    return label if applies else f"not {label}"
