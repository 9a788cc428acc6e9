"""Writes blocks of rows as JSON Lines, Parquet or CSV. The file appears whole or not at all."""

import json
import re
import uuid
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from textmill.data.reading.spool import Block
from textmill.runtime.errors import UserError

_NUMBER = re.compile(r"[+-]?([0-9]+([.,][0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?")
# Spreadsheets skip white space before a formula, and in East Asian locales take the full-width signs too.
_FORMULA = re.compile(r"[\t\r]|[\s\x00-\x1f\ufeff]*[=+\-@＝＋－＠]")
_ROW_GROUP_BYTES = 32 * 2**20


def check_output(path: Path) -> None:
    """Raise UserError if `path` has no known extension or no folder, so that this shows before the work is done."""
    if path.suffix.lower() not in _WRITERS:
        raise UserError(f"The extension of {path} names no format. Use one of {', '.join(_WRITERS)}.")
    if path.is_dir() or not path.parent.is_dir():
        cause = "it is a folder" if path.is_dir() else f"there is no folder {path.parent}"
        raise UserError(f"Can't write {path}: {cause}. Name a file on this machine.")


def write_blocks(path: Path, blocks: Iterable[Block]) -> None:
    """Write the blocks, of which there is at least one, in the format that the path's extension names."""
    unfinished = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with unfinished.open("xb") as file:
            _WRITERS[path.suffix.lower()](file, iter(blocks))
        unfinished.replace(path)
    except OSError as error:
        raise UserError(f"Can't write {path}: {error.strerror or error}. Name another file.") from error
    finally:
        unfinished.unlink(missing_ok=True)


def _write_csv(file: BinaryIO, blocks: Iterator[Block]) -> None:
    for number, block in enumerate(blocks):
        if number == 0:
            file.write(_csv_line(block.cells.column_names).encode())
        rows = zip(*(column.to_pylist() for column in block.cells.columns), strict=True)
        file.write("".join(map(_csv_line, rows)).encode())


def _csv_line(row: Iterable[str | None]) -> str:
    return ",".join(map(_csv_cell, row)) + "\n"


def _csv_cell(cell: str | None) -> str:
    """Return the cell as CSV, with a ' before anything that a spreadsheet would run as a formula.

    All text is quoted, since a spreadsheet may also split at a semicolon or a tab, and find a formula after it.
    """
    if cell is None:
        return ""
    if _NUMBER.fullmatch(cell):
        return f'"{cell}"' if "," in cell else cell
    if _FORMULA.match(cell):
        cell = "'" + cell
    escaped = cell.replace('"', '""')
    return f'"{escaped}"'


def _write_json_lines(file: BinaryIO, blocks: Iterator[Block]) -> None:
    for block in blocks:
        columns = [
            map(_json_value, cells.to_pylist()) if _is_spelled_as_json(field.type) else cells.to_pylist()
            for field, cells in zip(block.typed.schema, block.cells.columns, strict=True)
        ]
        rows = (dict(zip(block.cells.column_names, row, strict=True)) for row in zip(*columns, strict=True))
        lines = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
        # Half of an emoji, which only an escape can spell, stays an escape.
        file.write(lines.encode(errors="backslashreplace"))


def _is_spelled_as_json(kind: pa.DataType) -> bool:
    checks = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_nested)
    return isinstance(kind, pa.JsonType) or any(check(kind) for check in checks)


def _json_value(cell: str | None) -> Any:
    """Return the value that a cell spells in JSON. JSON has no word for infinity or NaN, so they become null."""
    if cell is None or cell in ("inf", "-inf"):
        return None
    return json.loads(cell, parse_constant=lambda _: None)


def _write_parquet(file: BinaryIO, blocks: Iterator[Block]) -> None:
    group = [next(blocks).typed]
    size = group[0].nbytes
    with pq.ParquetWriter(file, group[0].schema, compression="zstd") as writer:
        for block in blocks:
            if size > _ROW_GROUP_BYTES:
                writer.write_table(pa.concat_tables(group))
                group = []
                size = 0
            group.append(block.typed)
            size += block.typed.nbytes
        writer.write_table(pa.concat_tables(group))


_WRITERS: dict[str, Callable[[BinaryIO, Iterator[Block]], None]] = {
    ".jsonl": _write_json_lines,
    ".parquet": _write_parquet,
    ".csv": _write_csv,
}
