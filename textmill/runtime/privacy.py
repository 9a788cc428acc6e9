"""Keeps the data's cells out of messages where `report.examples` is false. Messages go to logs, MLflow and webhooks.

A message that quotes a cell does so through `quoted` or `listed_cells`.
"""

import contextlib
import re
from collections.abc import Collection, Iterator
from contextvars import ContextVar

from textmill.runtime.text import counted, listed

HIDDEN = "<hidden>"

_WORDS_IN_A_NAME = 2
_NAME_CHARACTERS = 40
_HIDES_CELLS = ContextVar("hides_cells", default=False)
_IN_QUOTES = re.compile(r"""(?s)(?<!\w)b?['"].*['"]""")


@contextlib.contextmanager
def hiding_cells(hides: bool) -> Iterator[None]:
    """Hide cells, or show them, in the messages that are made within the block."""
    token = _HIDES_CELLS.set(hides)
    try:
        yield
    finally:
        _HIDES_CELLS.reset(token)


def hides_cells() -> bool:
    """Return whether messages that are made now hide cells."""
    return _HIDES_CELLS.get()


def unless_hidden(text: str) -> str:
    """Return text from the data as it is, or a placeholder."""
    return HIDDEN if _HIDES_CELLS.get() else text


def quoted(cell: str) -> str:
    """Return a cell in quotes, or a placeholder."""
    return unless_hidden(repr(cell))


def column_name(name: str) -> str:
    """Return a column's name, or a placeholder if it is long enough to be a cell that was taken for a name."""
    return unless_hidden(name) if len(name.split()) > _WORDS_IN_A_NAME or len(name) > _NAME_CHARACTERS else name


def listed_cells(cells: Collection[str]) -> str:
    """Return the first few cells in quotes, or a placeholder that counts them."""
    return f"<{counted(len(cells), 'hidden value')}>" if _HIDES_CELLS.get() else listed(cells)


def without_quotations(message: str) -> str:
    """Return a library's message without all from its first quotation mark to its last, where it would show a value."""
    return _IN_QUOTES.sub(HIDDEN, message)
