"""Which columns hold the text and its targets."""

import re
from collections.abc import Iterable

from textmill.data.columns import choose_text
from textmill.data.extras import extra_columns
from textmill.data.reading import Table
from textmill.data.reading.names import is_id_name, name_key
from textmill.runtime.errors import UserError
from textmill.tasks.seq2seq.config import Seq2SeqData

_TEXT_NAMES = ("src", "source", "source_text", "input", "input_text", "original", "incorrect")
_TARGET_NAMES = (
    *("tgt", "trg", "target", "targets", "target_text", "output", "output_text"),
    *("ref", "reference", "references", "correct", "corrected", "correction", "corrections"),
)


def named_texts(names: Iterable[str], wanted: str | int | None) -> list[str]:
    keys = [name_key(wanted)] if isinstance(wanted, str) else _TEXT_NAMES
    return [name for name in names if name_key(name) in keys]


def named_targets(names: Iterable[str], wanted: str | int | None) -> list[str]:
    """The wanted name or else a usual one, with or without a number after it."""
    keys = [name_key(wanted)] if isinstance(wanted, str) else _TARGET_NAMES
    return [name for name in names if name_key(name) in keys or _unnumbered(name) in keys]


def choose_columns(table: Table, data: Seq2SeqData) -> tuple[str, list[str]]:
    """The text column, and each column of targets."""
    taken = extra_columns(table, data)
    free = [name for name in table.cells.column_names if name not in taken]
    text = None if data.text is None else table.column(data.text, "data.text")
    if data.target is None:
        targets = named_targets((name for name in free if name != text), None)
        if len({_unnumbered(name) for name in targets}) > 1:
            raise _no_clear_target(table)
    else:
        family = named_targets(free, data.target) if isinstance(data.target, str) else []
        targets = family or [table.column(data.target, "data.target")]

    rest = [name for name in free if name not in targets and not is_id_name(name)]
    if text is None:
        if len(named := named_texts(rest, None)) == 1:
            text = named[0]
        elif not table.has_header and not targets and len(rest) == 2:
            text = rest[0]
        else:
            text = choose_text(table, None, [*taken, *targets])
    if text in targets:
        raise UserError(f"data.text and data.target are both the column {text!r}. Change one of them.")
    if not targets and len(targets := [name for name in rest if name != text]) != 1:
        raise _no_clear_target(table)
    return text, targets


def input_text(table: Table, taken: list[str]) -> str:
    """The text column of a table that may lack targets."""
    names = table.cells.column_names
    if len(named := named_texts(names, None)) == 1:
        return named[0]
    if not table.has_header and len(names) == 2:
        return str(names[0])
    return choose_text(table, None, [*taken, *named_targets(names, None)])


def _unnumbered(name: str) -> str:
    return re.sub(r"(?<=\D)\d+$", "", name_key(name)).rstrip("_")


def _no_clear_target(table: Table) -> UserError:
    return UserError(
        f"No single column of {table.source} looks like the target.\n{table.describe_columns()}\n"
        "Name it with --set data.target=COLUMN. For parallel files, name them all with a glob such as 'dev.*'."
    )
