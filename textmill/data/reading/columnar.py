"""Reads Parquet and Arrow, whose typed columns become text."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import accumulate, islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from textmill.data.reading import limits
from textmill.data.reading.arrays import TEXT, arrow_reader, blank_out, text_column, to_numbers
from textmill.data.reading.expansion import decoded_bytes, parquet_group_bytes
from textmill.data.reading.names import unique_names
from textmill.data.reading.table import Origin, Part
from textmill.runtime.errors import UserError

_BLOCK_ROWS = 65_536


def read_parquet(data: bytes, file: str) -> Part:
    """Return the rows of a Parquet file, as text."""
    # ParquetFile rather than read_table, which loads pyarrow.dataset and with it pandas.
    from pyarrow.parquet import ParquetFile

    with as_user_error(file, "Parquet"):
        for size in accumulate(parquet_group_bytes(arrow_reader(data))):
            limits.check_unpacked(size, file)
        table = ParquetFile(arrow_reader(data)).read()
        table.validate(full=True)
    return from_arrow(table, file, "Parquet", _declared_classes(table))


def parquet_blocks(path: Path, file: str, size: int) -> Iterator[Part]:
    """Yield the rows of a Parquet file on disk, in parts of about `size` bytes."""
    from pyarrow.parquet import ParquetFile

    with as_user_error(file, "Parquet"), ParquetFile(path, buffer_size=2**20, pre_buffer=False) as parquet:
        for number, group_bytes in enumerate(parquet_group_bytes(path)):
            rows = min(_BLOCK_ROWS, size * parquet.metadata.row_group(number).num_rows // max(group_bytes, 1) + 1)
            for batch in parquet.iter_batches(rows, [number]):
                table = pa.Table.from_batches([batch])
                table.validate(full=True)
                yield from_arrow(table, file, "Parquet", _declared_classes(table))


def read_arrow(data: bytes, file: str) -> Part:
    """Return the rows of an Arrow file or stream, as text."""
    with as_user_error(file, "Arrow"):
        open_batches = pa.ipc.open_file if data.startswith(b"ARROW1") else pa.ipc.open_stream
        size = 0
        for batch in _batches(open_batches(arrow_reader(data))):
            batch.validate(full=True)
            size += sum(map(decoded_bytes, batch.columns))
            if size > len(data):  # a file that takes no more room than on disk has no limit
                limits.check_unpacked(size, file)
        table = open_batches(arrow_reader(data)).read_all()
    return from_arrow(table, file, "Arrow", _declared_classes(table))


def _batches(reader: pa.RecordBatchFileReader | pa.RecordBatchStreamReader) -> Iterator[pa.RecordBatch]:
    if isinstance(reader, pa.RecordBatchFileReader):
        yield from map(reader.get_batch, range(reader.num_record_batches))
    else:
        yield from reader


def from_arrow(table: pa.Table, file: str, format: str, classes: Mapping[str, list[str]]) -> Part:
    """Return a typed table as text cells. `classes` has the names behind the ids of ClassLabel columns."""
    limits.check_columns(table.num_columns, file)
    names = unique_names(table.column_names)
    columns = []
    class_names = {}
    typed = {}
    for name, field, column in zip(names, table.schema, table.columns, strict=True):
        is_list = pa.types.is_list(field.type) or pa.types.is_large_list(field.type)
        item_type = field.type.value_type if is_list else field.type
        if field.name in classes and pa.types.is_integer(item_type):
            class_names[name] = classes[field.name]
            to_names = _id_lists_to_names if is_list else _ids_to_names
            columns.append(to_names(column, class_names[name], f"The column {name!r} of {file}"))
        else:
            columns.append(_as_text(column))
            if not (pa.types.is_string(field.type) or field.type == TEXT):
                typed[name] = column
    cells = pa.Table.from_arrays(columns, names)
    return Part(cells, [Origin(file, table.num_rows)], format, class_names=class_names, typed=typed)


def _declared_classes(table: pa.Table) -> dict[str, list[str]]:
    """Return the ClassLabel names that `datasets` stores in the files it writes."""
    try:
        return class_labels(json.loads((table.schema.metadata or {})[b"huggingface"])["info"]["features"])
    except (KeyError, TypeError, ValueError, AttributeError):
        return {}


def class_labels(features: Mapping[str, Any]) -> dict[str, list[str]]:
    """Return the names of each ClassLabel column, and of each list of them, from the features of `datasets`."""
    found = {}
    for column, feature in features.items():
        # A list is spelled [feature] or {"feature": feature}, depending on the release.
        item = feature[0] if isinstance(feature, list) and feature else feature
        item = item.get("feature", item) if isinstance(item, dict) else None
        if isinstance(item, dict) and item.get("_type") == "ClassLabel" and item.get("names"):
            found[column] = [str(name) for name in item["names"]]
    return found


def _id_lists_to_names(column: pa.ChunkedArray, names: list[str], place: str) -> pa.ChunkedArray:
    """Return each list of class ids as a JSON list of class names."""
    items = iter(_ids_to_names(pc.list_flatten(column), names, place).to_pylist())
    cells: list[str | None] = []
    for size in pc.list_value_length(column).to_pylist():
        if size is None:
            cells.append(None)
        else:
            cells.append(value_to_text([name for name in islice(items, size) if name]))
    return text_column(cells)


def _ids_to_names(column: pa.ChunkedArray, names: list[str], place: str) -> pa.ChunkedArray:
    """Return the name of each class id, and null for -1."""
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
        return text_column([value_to_text(value) for value in column.to_pylist()])
    if text.null_count == len(text):
        return text
    return blank_out(text, to_numbers(pc.binary_length(text)) == 0)


def value_to_text(value: object) -> str | None:
    """Return a value as the text of a cell. Lists and objects become JSON."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=value_to_text)
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


@contextmanager
def as_user_error(file: str, format: str) -> Iterator[None]:
    """Turn an error of Arrow's within the block into a UserError that names the file."""
    try:
        yield
    except (pa.ArrowException, OSError, ValueError) as error:
        cause = next(iter(str(error).splitlines()), "")[:200]
        cure = "It may be cut short. Copy or export it again."
        raise UserError(f"{file} cannot be read as {format}: {cause}\n{cure}") from error
