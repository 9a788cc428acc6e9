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

_JOIN_BYTES = 256 * 2**20
_SORT_BYTES = 512 * 2**20
_MOST_THREADS = 2  # each takes its own share of the memory
_VECTOR_ROWS = 2048  # DuckDB holds a few vectors of this many rows, however long they are
_VECTORS = 16
_MERGE_FACTOR = 4  # 2 GB in vectors of 3 MB took about 3 for each thread
_DOUBLINGS = 3
_NUMBER = "number in the table"


def query(sql: str, **tables: pa.Table) -> pa.Table:
    """Return the result of a query that reads each of the named tables of short rows once."""
    return _run(sql, tables, _JOIN_BYTES, _MOST_THREADS, spill.BLOCK_ROWS)


def sort(rows: pa.Table, keys: Sequence[str]) -> pa.Table:
    """Return the rows in ascending order of these columns. Texts are compared by their bytes."""
    vector_bytes = _largest_vector(rows)
    if _VECTORS * vector_bytes > _SORT_BYTES and len(keys) < rows.num_columns:
        # Such long cells are cheaper to fetch afterwards than to carry through the sort.
        light = rows.select(keys).append_column(_NUMBER, [np.arange(len(rows))])
        in_order = _sorted(light, keys, _largest_vector(light))
        return spill.take(rows, spill.per_row(np.asarray, in_order[_NUMBER]))
    return _sorted(rows, keys, vector_bytes)


def _sorted(rows: pa.Table, keys: Sequence[str], vector_bytes: int) -> pa.Table:
    # A sort merges a vector from each of its runs, and a run is as large as a thread's memory.
    to_merge = _MERGE_FACTOR * math.isqrt(vector_bytes * rows.nbytes)
    threads = _MOST_THREADS if to_merge <= _SORT_BYTES else 1
    memory = max(_SORT_BYTES, _VECTORS * vector_bytes, threads * to_merge)
    rows_at_once = min(spill.BLOCK_ROWS, spill.BLOCK_BYTES * _VECTOR_ROWS // vector_bytes + 1)
    # SQL would take two names that differ only in case for one.
    numbered = rows.rename_columns([f"column{number}" for number in range(rows.num_columns)])
    order = ", ".join(f"column{rows.column_names.index(key)}" for key in keys)
    found = _run(f"SELECT * FROM given ORDER BY {order}", {"given": numbered}, memory, threads, rows_at_once)
    found = found.rename_columns(rows.column_names)
    # DuckDB returns every text and every list in its large form.
    return found if found.schema == rows.schema else spill.map_blocks(lambda block: block.cast(rows.schema), found)


def _largest_vector(table: pa.Table) -> int:
    """Return the most bytes that the rows of one vector take, and at least 1."""
    sizes = [1]
    for start in range(0, len(table), spill.BLOCK_ROWS):
        block = table.slice(start, spill.BLOCK_ROWS)
        sizes += [block.slice(first, _VECTOR_ROWS).nbytes for first in range(0, len(block), _VECTOR_ROWS)]
        spill.release()
    return max(sizes)


def _run(sql: str, tables: Mapping[str, pa.Table], memory: int, threads: int, rows_at_once: int) -> pa.Table:
    """Return a query's result. `memory` is only an estimate, and is doubled if DuckDB stops at it."""
    import duckdb  # a bare training image lacks it

    def run_within(limit: int) -> pa.Table:
        settings: dict[str, Any] = {
            "memory_limit": f"{limit}B",
            "threads": min(threads, os.cpu_count() or 1),
            "autoinstall_known_extensions": False,
            "preserve_insertion_order": False,
            "arrow_large_buffer_size": True,
        }
        with (
            tempfile.TemporaryDirectory(prefix="textmill-sql-") as scratch,
            duckdb.connect(config=settings | {"temp_directory": scratch}) as database,
        ):
            for name, table in tables.items():
                database.register(name, _Stream(table))
            result = database.sql(sql).to_arrow_reader(rows_at_once)
            batches = (pa.Table.from_batches([batch]) for batch in result)
            return spill.collect(chain([result.schema.empty_table()], batches))

    pa.default_memory_pool().release_unused()
    for _ in range(_DOUBLINGS):
        with contextlib.suppress(duckdb.OutOfMemoryException):
            return run_within(memory)
        memory *= 2
    return run_within(memory)


class _Stream:
    """A table that DuckDB pulls a block at a time. One of pyarrow's own readers it would have read ahead."""

    def __init__(self, table: pa.Table) -> None:
        self._table = table

    def __arrow_c_schema__(self) -> object:
        return self._table.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        batches = (batch for block in spill.blocks(self._table) for batch in block.to_batches())
        return pa.RecordBatchReader.from_batches(self._table.schema, batches).__arrow_c_stream__(requested_schema)
