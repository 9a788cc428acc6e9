"""Reads Parquet and Arrow, whose typed columns become text."""

import json
from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from textmill.data.reading import limits
from textmill.data.reading.arrays import TEXT, arrow_reader, blank_out, text_column, to_numbers
from textmill.data.reading.names import unique_names
from textmill.data.reading.table import Origin, Part
from textmill.errors import UserError


def read_parquet(data: bytes, file: str) -> Part:
    # ParquetFile rather than read_table, which loads pyarrow.dataset and with it pandas.
    from pyarrow.parquet import ParquetFile

    try:
        parquet = ParquetFile(arrow_reader(data))
        groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
        limits.check_unpacked(sum(group.total_byte_size for group in groups), file)
        table = parquet.read()
        table.validate(full=True)
    except (pa.ArrowException, OSError, ValueError) as error:
        raise _damaged(file, "Parquet", error) from error
    return from_arrow(table, file, "Parquet", _declared_classes(table))


def read_arrow(data: bytes, file: str) -> Part:
    try:
        open_batches = pa.ipc.open_file if data.startswith(b"ARROW1") else pa.ipc.open_stream
        table = open_batches(arrow_reader(data)).read_all()
        table.validate(full=True)
    except (pa.ArrowException, OSError, ValueError) as error:
        raise _damaged(file, "Arrow", error) from error
    return from_arrow(table, file, "Arrow", _declared_classes(table))


def from_arrow(table: pa.Table, file: str, format: str, classes: Mapping[str, list[str]]) -> Part:
    """`classes` has the names behind the ids of ClassLabel columns."""
    limits.check_columns(table.num_columns, file)
    names = unique_names(table.column_names)
    columns, class_names = [], {}
    for name, field, column in zip(names, table.schema, table.columns, strict=True):
        if field.name in classes and pa.types.is_integer(field.type):
            class_names[name] = classes[field.name]
            columns.append(_name_ids(column, class_names[name], f"The column {name!r} of {file}"))
        else:
            columns.append(_as_text(column))
    cells = pa.Table.from_arrays(columns, names)
    return Part(cells, [Origin(file, table.num_rows)], format, class_names=class_names)


def _declared_classes(table: pa.Table) -> dict[str, list[str]]:
    """The ClassLabel names that `datasets` stores in the files it writes."""
    try:
        features = json.loads((table.schema.metadata or {})[b"huggingface"])["info"]["features"]
        return {
            column: [str(name) for name in feature["names"]]
            for column, feature in features.items()
            if isinstance(feature, dict) and feature.get("_type") == "ClassLabel" and feature.get("names")
        }
    except (KeyError, TypeError, ValueError, AttributeError):
        return {}


def _name_ids(column: pa.ChunkedArray, names: list[str], place: str) -> pa.ChunkedArray:
    ids = to_numbers(column)
    if unknown := ids[(ids < -1) | (ids >= len(names))].tolist():
        raise UserError(
            f"{place} has the class id {unknown[0]}, but names only {len(names)} classes.\n"
            "Mend the data set's ClassLabel feature, or cast the column to plain numbers."
        )
    return pc.take(text_column(names), blank_out(column, ids == -1))


def _as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_floating(column.type):
        # NaN is how pandas stores a missing number.
        column = blank_out(column, to_numbers(pc.is_nan(column)) > 0)
    try:
        text = column.cast(TEXT)
    except pa.ArrowException:
        return text_column([_spell(value) for value in column.to_pylist()])
    if text.null_count == len(text):
        return text
    return blank_out(text, to_numbers(pc.binary_length(text)) == 0)


def _spell(value: object) -> str | None:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=_spell)
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def _damaged(file: str, format: str, error: Exception) -> UserError:
    cause = (str(error).splitlines() or [""])[0][:200]
    return UserError(f"{file} cannot be read as {format}: {cause}\nIt may be cut short. Copy or export it again.")
