"""Sorts and joins tables that are larger than memory, with DuckDB, which spills to disk."""

import contextlib
import math
import os
import tempfile
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from textmill.data import spill

_MEMORY_BYTES = 256 * 2**20
_MOST_THREADS = 2  # each takes its own share of that memory
_VECTOR_ROWS = 2048  # DuckDB holds a few vectors of this many rows, however long they are
_VECTORS = 8
_MERGE_FACTOR = 4  # 2 GB in vectors of 3 MB took about 3 for each thread
_DOUBLINGS = 3
_NUMBER = "number in the table"


def query(sql: str, **tables: pa.Table) -> pa.Table:
    """Return the result of a query that reads each of the named tables once."""
    import duckdb  # a bare training image lacks it

    vector_bytes = max(map(_largest_vector, tables.values()))
    # A sort merges a vector from each of its runs, and a run is as large as a thread's memory.
    to_merge = _MERGE_FACTOR * math.isqrt(vector_bytes * sum(table.nbytes for table in tables.values()))
    memory = max(_MEMORY_BYTES, _VECTORS * vector_bytes, to_merge)
    threads = min(_MOST_THREADS, os.cpu_count() or 1, memory // max(to_merge, 1))
    rows_at_once = min(spill.BLOCK_ROWS, spill.BLOCK_BYTES * _VECTOR_ROWS // vector_bytes + 1)
    pa.default_memory_pool().release_unused()
    for _ in range(_DOUBLINGS):
        # That memory is only an estimate, and DuckDB stops at its limit even where the machine has more.
        with contextlib.suppress(duckdb.OutOfMemoryException):
            return _run(sql, tables, {"memory_limit": f"{memory}B", "threads": threads}, rows_at_once)
        memory *= 2
    return _run(sql, tables, {"memory_limit": f"{memory}B", "threads": threads}, rows_at_once)


def _run(sql: str, tables: Mapping[str, pa.Table], limits: dict[str, Any], rows_at_once: int) -> pa.Table:
    import duckdb

    settings = {
        "autoinstall_known_extensions": False,
        "preserve_insertion_order": False,
        "arrow_large_buffer_size": True,
    }
    with (
        tempfile.TemporaryDirectory(prefix="textmill-sql-") as scratch,
        duckdb.connect(config=settings | limits | {"temp_directory": scratch}) as database,
    ):
        for name, table in tables.items():
            database.register(name, _Stream(table))
        result = database.sql(sql).to_arrow_reader(rows_at_once)
        batches = (pa.Table.from_batches([batch]) for batch in result)
        return spill.collect(chain([result.schema.empty_table()], batches))


def _largest_vector(table: pa.Table) -> int:
    """Return the most bytes that the rows of one vector take, and at least 1."""
    sizes = [1]
    for start in range(0, len(table), spill.BLOCK_ROWS):
        block = table.slice(start, spill.BLOCK_ROWS)
        sizes += [block.slice(first, _VECTOR_ROWS).nbytes for first in range(0, len(block), _VECTOR_ROWS)]
        spill.release()
    return max(sizes)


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
    if len(keys) < rows.num_columns and _VECTORS * _largest_vector(rows) > _MEMORY_BYTES:
        # Long cells are cheaper to fetch afterwards than to carry through the sort.
        light = rows.select(keys).append_column(_NUMBER, [np.arange(len(rows))])
        return spill.take(rows, spill.per_row(np.asarray, _sorted(light, keys)[_NUMBER]))
    return _sorted(rows, keys)


def _sorted(rows: pa.Table, keys: Sequence[str]) -> pa.Table:
    # SQL would take two names that differ only in case for one.
    numbered = rows.rename_columns([f"column{number}" for number in range(rows.num_columns)])
    order = ", ".join(f"column{rows.column_names.index(key)}" for key in keys)
    found = query(f"SELECT * FROM given ORDER BY {order}", given=numbered)
    found = found.rename_columns(rows.column_names)
    # DuckDB returns every text and every list in its large form.
    return found if found.schema == rows.schema else spill.map_blocks(lambda block: block.cast(rows.schema), found)
