"""Columns that no model sees: the group that keeps rows together, and the slices that scores are split by."""

import hashlib
from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from textmill.config.schema import Data
from textmill.data import spill, splits
from textmill.data.reading import Table
from textmill.data.spec import MUST_PASS
from textmill.runtime.errors import UserError

SLICE_PREFIX = "slice:"


def extra_columns(table: Table, data: Data) -> list[str]:
    """Return the columns that data.group and data.slices name, which are no guess for the text or the label."""
    found = [_find_column(table, column) for column in (data.group, *data.slices) if column is not None]
    return [column for column in found if column is not None]


def with_extras(
    rows: Mapping[str, pa.Table], tables: Mapping[str, Table], data: Data
) -> tuple[dict[str, pa.Table], list[str]]:
    """Return each split's rows with `group_id` and the slice columns added, and warnings."""
    extended = dict(rows)
    warnings = []
    source_of_test = "test" if "test" in tables else "train"
    for split, table in tables.items():
        if data.group is not None and split != MUST_PASS:
            column = table.column(data.group, "data.group") if split == "train" else _find_column(table, data.group)
            if column is None:
                warnings.append(f"data.{split} has no column {data.group!r}, so each of its rows is its own group.")
            extended[split] = extended[split].append_column("group_id", _group_ids(rows[split], table, column))
        if split == source_of_test:
            for column in dict.fromkeys(table.column(wanted, "data.slices") for wanted in data.slices):
                cells = _source_cells(rows[split], table, column)
                extended[split] = extended[split].append_column(SLICE_PREFIX + column, cells)
    return extended, warnings


def extras_digest(rows: pa.Table) -> str:
    """Return a hash of the rows' groups and slices."""
    digest = hashlib.sha256()
    for name in rows.column_names:
        if name == "group_id" or name.startswith(SLICE_PREFIX):
            # This spells the list of the name and all cells.
            digest.update(f"[{name!r}".encode())
            for block in spill.blocks(rows[name]):
                digest.update("".join(f", {cell!r}" for cell in block.to_pylist()).encode())
            digest.update(b"]")
    return digest.hexdigest()


def groups_of(rows: pa.Table) -> splits.Ids:
    """Return ids that are equal for rows that depend on each other: those of one group, or else of one text."""
    return splits.ids_in(rows, "group_id" if "group_id" in rows.column_names else "text_id")


def _group_ids(rows: pa.Table, table: Table, column: str | None) -> pa.ChunkedArray:
    """Return the hash of each row's group, or of its text if it has no group."""

    def ids_of(block: pa.Table) -> pa.Table:
        names = [""] * len(block) if column is None else _source_cells(block, table, column).to_pylist()
        named = zip(names, splits.whole_texts(block).to_pylist(), strict=True)
        return pa.table({"id": splits.text_ids(f"group\0{name}" if name else text for name, text in named)})

    return spill.map_blocks(ids_of, rows)["id"]


def _source_cells(rows: pa.Table, table: Table, column: str) -> pa.ChunkedArray:
    """Return the cells that the rows had in a column of their source, trimmed, with "" for a missing one."""
    cells = spill.take(table.cells.select([column]), rows["source_row"].to_numpy())[column]
    return spill.map_blocks(lambda block: pa.table({column: pc.utf8_trim_whitespace(block.fill_null(""))}), cells)[
        column
    ]


def _find_column(table: Table, column: str | int) -> str | None:
    try:
        return table.column(column, "")
    except UserError:
        return None
