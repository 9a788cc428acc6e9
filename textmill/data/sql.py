"""Sorts and joins tables that are larger than memory, with DuckDB, which spills to disk."""

import os
import tempfile
from collections.abc import Sequence
from itertools import chain
from typing import Any

import pyarrow as pa

from textmill.data import spill

_MEMORY_BYTES = 256 * 2**20
_MOST_THREADS = 2  # each takes its own share of that memory
_VECTOR_ROWS = 2048  # DuckDB holds a few vectors of this many rows, however long they are
_VECTORS = 8


def query(sql: str, **tables: pa.Table) -> pa.Table:
    """Return the result of a query that reads each of the named tables once."""
    import duckdb  # a bare training image lacks it

    pa.default_memory_pool().release_unused()
    row_bytes = max(table.nbytes // max(len(table), 1) for table in tables.values()) + 1
    with tempfile.TemporaryDirectory(prefix="textmill-sql-") as scratch:
        settings: dict[str, Any] = {
            "memory_limit": f"{max(_MEMORY_BYTES, _VECTORS * _VECTOR_ROWS * row_bytes)}B",
            "threads": min(_MOST_THREADS, os.cpu_count() or 1),
            "temp_directory": scratch,
            "autoinstall_known_extensions": False,
            "preserve_insertion_order": False,
            "arrow_large_buffer_size": True,
        }
        with duckdb.connect(config=settings) as database:
            for name, table in tables.items():
                database.register(name, _Stream(table))
            result = database.sql(sql).to_arrow_reader(min(spill.BLOCK_ROWS, spill.BLOCK_BYTES // row_bytes + 1))
            batches = (pa.Table.from_batches([batch]) for batch in result)
            return spill.collect(chain([result.schema.empty_table()], batches))


class _Stream:
    """A table that DuckDB pulls a block at a time. One of pyarrow's own readers it would have read ahead."""

    def __init__(self, table: pa.Table) -> None:
        self._table = table

    def __arrow_c_schema__(self) -> object:
        return self._table.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        batches = (batch for block in spill.blocks(self._table) for batch in block.to_batches())
        return pa.RecordBatchReader.from_batches(self._table.schema, batches).__arrow_c_stream__(requested_schema)


def sort(rows: pa.Table, keys: Sequence[str]) -> pa.Table:
    """Return the rows in ascending order of these columns. Texts are compared by their bytes."""
    # SQL would take two names that differ only in case for one.
    numbered = rows.rename_columns([f"column{number}" for number in range(rows.num_columns)])
    order = ", ".join(f"column{rows.column_names.index(key)}" for key in keys)
    found = query(f"SELECT * FROM given ORDER BY {order}", given=numbered)
    found = found.rename_columns(rows.column_names)
    # DuckDB returns every text and every list in its large form.
    return found if found.schema == rows.schema else spill.map_blocks(lambda block: block.cast(rows.schema), found)
