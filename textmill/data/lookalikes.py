"""Notices data that is meant for another task than the config's, and says which."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from textmill.data.chats import UnsupportedChatError, parse_chat
from textmill.data.label_cells import parse_list
from textmill.data.reading import Table
from textmill.data.reading.arrays import spread_sample
from textmill.data.reading.conll import is_tag
from textmill.data.reading.names import is_id_name, is_number, name_key

_SAMPLE_ROWS = 200
_SAMPLE_NUMBERS = 5000
_FEW_FRACTIONS = 10  # half stars from 0.5 to 5 are still classes
_FEW_WHOLE_NUMBERS = 20
_WHOLE_NUMBER = re.compile(r"\d{1,9}(\.0*)?")


@dataclass(frozen=True)
class Lookalike:
    """A column that is some task's kind of data."""

    task: str
    column: str
    holds: str
    purpose: str

    def __str__(self) -> str:
        return f"The column {self.column!r} holds {self.holds}. To {self.purpose}, add --set task={self.task}."

    def spoils(self, columns: Mapping[str, str]) -> bool:
        """Return whether another task would learn nonsense from the columns that it has guessed, by config key."""
        if self.task == "ner":
            return columns.get("label") == self.column
        if self.task == "instruct" and "label" not in columns:  # chats with a label are there to be classified
            takes_prompts_alone = columns.keys() == {"text"} and name_key(columns["text"]) != "text"
            return self.column in columns.values() or takes_prompts_alone
        return False


def find_lookalike(table: Table, labels: Iterable[str]) -> Lookalike | None:
    """Return what the table looks like: chats, tags, or many numbers in one of the columns `labels`."""
    names = table.cells.column_names
    if column := chat_column(table, names):
        return Lookalike("instruct", column, "chats", "train on their answers")
    if column := next((name for name in names if _holds_tags(table, name)), None):
        return Lookalike("ner", column, "a tag for each word", "learn to mark entities")
    candidates = [name for name in labels if name in names and not is_id_name(name)]
    if column := next((name for name in candidates if _holds_quantities(table, name)), None):
        return Lookalike(
            "regress", column, "many different numbers", "predict a number, and not one of so many classes"
        )
    return None


def chat_column(table: Table, names: Iterable[str]) -> str | None:
    """Return the first of these columns in which most cells are chats, or None."""

    def is_chat(cell: str) -> bool:
        try:
            return any(message["role"] == "user" for message in parse_chat(cell) or [])
        except UnsupportedChatError:
            return True

    for name in names:
        cells = _sample(table, name, _SAMPLE_ROWS)
        if 2 * sum(map(is_chat, cells)) > len(cells):
            return name
    return None


def _holds_tags(table: Table, name: str) -> bool:
    cells = _sample(table, name, _SAMPLE_ROWS)
    tags = Counter(tag for cell in cells for tag in parse_list(cell) or cell.split())
    has_several_in_a_cell = tags.total() > len(cells)
    return has_several_in_a_cell and "O" in tags and all(map(is_tag, tags))


def _holds_quantities(table: Table, name: str) -> bool:
    """Return whether a column has many different numbers, other than class ids that count up from 0 or 1."""
    cells = _sample(table, name, _SAMPLE_NUMBERS)
    numbers = [cell for cell in cells if is_number(cell)]
    distinct = set(numbers)
    if len(numbers) < 0.9 * len(cells):
        return False
    if not all(map(_WHOLE_NUMBER.fullmatch, distinct)):
        return len(distinct) > _FEW_FRACTIONS
    values = set(map(float, distinct))
    return len(values) > _FEW_WHOLE_NUMBERS and (min(values) > 1 or max(values) > 2 * len(values))


def _sample(table: Table, name: str, rows: int) -> list[str]:
    """Return a column's cells that are not empty, from about this many rows."""
    cells = spread_sample(table.cells.select([name]), rows)[name].to_pylist()
    return [cell.strip() for cell in cells if cell and not cell.isspace()]
