"""Picks the text and label columns, and asks when there is more than one good answer."""

import re
import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from textmill.data.labels import label_key
from textmill.data.numbers import readings
from textmill.data.reading import Table
from textmill.data.reading.arrays import spread_sample
from textmill.data.reading.names import LABEL_NAMES, TEXT_NAMES, is_date, is_id_name, is_number, name_key
from textmill.runtime.errors import UserError
from textmill.runtime.privacy import column_name, quoted

_SAMPLE_ROWS = 5_000
_LISTED = 10
# Names that mean "the thing to predict"; others, such as "category" or "rating", are often just metadata.
_TARGET_NAMES = frozenset({"class", "target", "sentiment", "intent"})
_ADDRESS = re.compile(r"\w+://\S+|\S+@\S+\.\w+")
_NESTED_VALUE = re.compile(r'\{".*\}|\[[-\d\[{].*[\d\]}]\]|\[\d?\]', re.DOTALL)


@dataclass(frozen=True)
class _Column:
    """What a sample of a column's cells looks like."""

    name: str
    example: str
    is_id: bool
    is_words: bool
    is_prose: bool
    is_category: bool
    is_numbers: bool


def choose_text(table: Table, text: str | int | None, exclude: Collection[str] = ()) -> str:
    """Return the text column of a table that needs no labels. Columns in `exclude` are never guessed."""
    if text is not None:
        return table.column(text, "data.text")
    return _guess_text(table, _describe_columns(table, exclude))


def choose_columns(
    table: Table, text: str | int | None, label: str | int | None, exclude: Collection[str] = ()
) -> tuple[str, str]:
    """Return the text and label columns, as given or guessed. Columns in `exclude` are never guessed."""
    text_name = None if text is None else table.column(text, "data.text")
    label_name = None if label is None else table.column(label, "data.label")
    if text_name is not None and label_name is not None:
        if text_name == label_name:
            raise UserError(f"data.text and data.label are both the column {text_name!r}. Change one of them.")
        return text_name, label_name

    columns = [column for column in _describe_columns(table, exclude) if column.name not in (text_name, label_name)]
    if text_name is None:
        text_name = _guess_text(table, columns)
    if label_name is None:
        label_name = _guess_label(table, [column for column in columns if column.name != text_name])
    return text_name, label_name


def choose_numbers(table: Table, exclude: Collection[str]) -> str:
    """Guess the label column of a table whose labels are numbers. Columns in `exclude` are never guessed."""
    columns = _among_candidates(table, _describe_columns(table, exclude), "label")
    if exact := _named(columns, {"label", "labels", "target"}):
        return _only_candidate(table, exact, "label")
    numeric = [column for column in columns if column.is_numbers and not is_id_name(column.name)]
    return _only_candidate(table, _named(numeric, LABEL_NAMES) or numeric, "label")


def _guess_text(table: Table, columns: Sequence[_Column]) -> str:
    columns = _among_candidates(table, columns, "text")
    if exact := _named(columns, {"text"}):
        return _only_candidate(table, exact, "text")
    labels = _named(columns, LABEL_NAMES)
    words = [column for column in columns if column.is_words and not column.is_id and column not in labels]
    named = _named(words, TEXT_NAMES)
    prose = [column for column in words if column.is_prose and not column.is_category]
    likely = [column for column in words if column in prose or (column in named and not column.is_category)]
    repeated_prose = [column for column in words if column.is_prose]
    varied = [column for column in words if not column.is_category]
    best_first = [likely, named, repeated_prose, varied, words]
    return _only_candidate(table, next(filter(None, best_first), []), "text")


def _guess_label(table: Table, columns: Sequence[_Column]) -> str:
    columns = _among_candidates(table, columns, "label")
    if len(columns) == 1 and "label" in table.candidates:
        return columns[0].name
    if exact := _named(columns, {"label", "labels"}):
        return _only_candidate(table, exact, "label")
    if declared := [column for column in columns if column.name in table.class_names]:
        return _only_candidate(table, declared, "label")
    usable = [column for column in columns if column.example and not column.is_id]
    named = _named(usable, LABEL_NAMES)
    if len(named) == 1 and _named(named, _TARGET_NAMES):
        return named[0].name
    likely = [column for column in usable if column.is_category or column in named]
    if not likely:
        likely = [column for column in usable if not column.is_prose]
    return _only_candidate(table, likely, "label")


def _among_candidates(table: Table, columns: Sequence[_Column], key: str) -> Sequence[_Column]:
    """Return those of the columns that a labelling tool's export allows for a key."""
    if key not in table.candidates:
        return columns
    return [column for column in columns if column.name in table.candidates[key]]


def _named(columns: Sequence[_Column], names: Collection[str]) -> list[_Column]:
    return [column for column in columns if name_key(column.name) in names]


def _only_candidate(table: Table, candidates: Sequence[_Column], role: str) -> str:
    """Return the name of the one candidate for a role. Raise UserError if there is none, or several."""
    if len(candidates) == 1:
        return candidates[0].name
    if not candidates and table.cells.num_columns == 1:
        raise UserError(
            f"No column of {table.source} looks like the {role}.\n{table.describe_columns()}\n"
            f"Add a column for the {role}. If the lines hold several cells, name what separates them in data.delimiter."
        )
    if not candidates:
        raise UserError(
            f"No column of {table.source} looks like the {role}.\n{table.describe_columns()}\n"
            f"Name it with --set data.{role}=COLUMN."
        )
    listing = "\n".join(
        f"  {column_name(column.name)}: {quoted(column.example[:60])}" for column in candidates[:_LISTED]
    )
    raise UserError(
        f"Several columns of {table.source} could be the {role}:\n{listing}\n"
        f"Choose one, for example with --set {shlex.quote(f'data.{role}={column_name(candidates[0].name)}')}"
    )


def _describe_columns(table: Table, exclude: Collection[str]) -> list[_Column]:
    sample = spread_sample(table.cells, _SAMPLE_ROWS)
    return [_describe(name, sample[name].to_pylist()) for name in sample.column_names if name not in exclude]


def _describe(name: str, cells: Sequence[str | None]) -> _Column:
    values = [cell.strip()[:200] for cell in cells if cell and not cell.isspace()]
    count = len(values)
    distinct = len({label_key(value) for value in set(values)})
    dates_and_addresses = sum(is_date(value) or bool(_ADDRESS.fullmatch(value)) for value in values)
    nested = sum(bool(_NESTED_VALUE.fullmatch(cell)) for cell in cells if cell)
    lists = sum(value.startswith(('["', "['")) for value in values)
    numbers = sum(map(is_number, values))
    codes = sum(map(_is_code, values))
    # Ids without digits, such as "edgurhb", give themselves away by their fixed length.
    fixed_width = count >= 20 and len({len(value) for value in values}) == 1 and all(map(_is_token, values))
    all_different = count >= 4 and distinct >= 0.95 * count
    holds_ids = 2 * dates_and_addresses > count or (all_different and (2 * codes > count or fixed_width))
    most_classes = count / 2 if count > 20 else count - 1
    return _Column(
        name=name,
        example=values[0] if values else "",
        is_id=is_id_name(name) or holds_ids,
        is_words=2 * (numbers + nested) < count,
        is_prose=2 * lists < count and sum(map(_word_count, values)) > 2 * count,
        is_category=2 * count >= len(cells) and 2 <= distinct <= most_classes,
        is_numbers=2 * sum(bool(readings(value)) for value in values) > count,
    )


def _is_token(value: str) -> bool:
    return value.isascii() and " " not in value


def _is_code(value: str) -> bool:
    return _is_token(value) and any(map(str.isdigit, value))


def _word_count(value: str) -> float:
    # Chinese, Japanese and Thai put no spaces between words.
    unspaced = 0 if value.isascii() else sum(char >= "\u2e80" or "\u0e00" <= char <= "\u0e7f" for char in value)
    return max(len(value.split()), unspaced / 2)
