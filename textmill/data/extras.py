"""Columns that no model sees: the group that keeps rows together, and the slices that scores are split by."""

import hashlib
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textmill.config.schema import Data
from textmill.data import splits
from textmill.data.reading import Table
from textmill.runtime.errors import UserError

SLICE_PREFIX = "slice:"


def extra_columns(table: Table, data: Data) -> list[str]:
    """The columns of this table that are spoken for, and so are no guess for the text or the label."""
    found = [_find(table, column) for column in (data.group, *data.slices) if column is not None]
    return [column for column in found if column is not None]


def with_extras(
    rows: Mapping[str, pa.Table], tables: Mapping[str, Table], data: Data
) -> tuple[dict[str, pa.Table], list[str]]:
    """Each split's rows with `group_id` and the slice columns, and warnings."""
    extended, warnings = dict(rows), []
    for split, table in tables.items():

        def cells(column: str, table: Table = table, split: str = split) -> pa.ChunkedArray:
            return pc.utf8_trim_whitespace(pc.fill_null(table.cells[column].take(rows[split]["source_row"]), ""))

        if data.group is not None:
            column = table.column(data.group, "data.group") if split == "train" else _find(table, data.group)
            if column is None:
                warnings.append(f"data.{split} has no column {data.group!r}, so each of its rows is its own group.")
            names = splits.values(cells(column)) if column is not None else [""] * len(rows[split])
            pairs = zip(names, splits.values(splits.whole_texts(rows[split])), strict=True)
            ids = splits.text_ids(f"group\0{name}" if name else text for name, text in pairs)
            extended[split] = extended[split].append_column("group_id", pa.array(ids))
        if split == ("test" if "test" in tables else "train"):
            for column in dict.fromkeys(table.column(wanted, "data.slices") for wanted in data.slices):
                extended[split] = extended[split].append_column(SLICE_PREFIX + column, cells(column))
    return extended, warnings


def extras_digest(rows: pa.Table) -> str:
    digest = hashlib.sha256()
    for name in rows.column_names:
        if name == "group_id" or name.startswith(SLICE_PREFIX):
            digest.update(repr([name, *splits.values(rows[name])]).encode())
    return digest.hexdigest()


def groups_of(rows: pa.Table) -> splits.Ids:
    """Equal for rows that are not independent of each other. Without data.group, those are equal texts."""
    return np.asarray(rows["group_id" if "group_id" in rows.column_names else "text_id"].to_numpy())


def _find(table: Table, column: str | int) -> str | None:
    try:
        return table.column(column, "")
    except UserError:
        return None
