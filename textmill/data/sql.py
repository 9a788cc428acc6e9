"""Sorts and joins tables that are larger than memory, with DuckDB, which spills to disk."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import pyarrow as pa

from textmill.data import spill

_MEMORY_BYTES = 384 * 2**20
_MOST_THREADS = 2  # each takes its own share of that memory
_VECTOR_ROWS = 2048  # DuckDB holds a few vectors of this many rows, however long they are
_VECTORS = 8


def query(sql: str, rows_at_once: int = spill.BLOCK_ROWS, **tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Yield the result of a query, in one or more blocks. Each table that it names is given as one or more blocks."""
    import duckdb  # a bare training image lacks it

    row_bytes = spill.BLOCK_BYTES // rows_at_once
    with tempfile.TemporaryDirectory(prefix="textmill-sql-") as scratch:
        settings = {
            "memory_limit": f"{max(_MEMORY_BYTES, _VECTORS * _VECTOR_ROWS * row_bytes)}B",
            "threads": str(min(_MOST_THREADS, os.cpu_count() or 1)),
            "temp_directory": scratch,
            "autoinstall_known_extensions": "false",
            "preserve_insertion_order": "false",
        }
        with duckdb.connect(config=dict(settings)) as database:
            for name, blocks in tables.items():
                for number, block in enumerate(blocks):
                    rows = database.from_arrow(block)
                    (rows.insert_into if number else rows.create)(name)
            result = database.sql(sql).to_arrow_reader(rows_at_once)
            yield from (pa.Table.from_batches(batches, result.schema) for batches in chain([[]], zip(result)))


def sort(rows: pa.Table, keys: Sequence[str]) -> pa.Table:
    """Return the rows in ascending order of these columns. Texts are compared by their bytes."""
    # SQL would take two names that differ only in case for one.
    numbered = rows.rename_columns([f"column{number}" for number in range(rows.num_columns)])
    order = ", ".join(f"column{rows.column_names.index(key)}" for key in keys)
    rows_at_once = min(spill.BLOCK_ROWS, spill.BLOCK_BYTES * len(rows) // max(rows.nbytes, 1) + 1)
    found = query(f"SELECT * FROM given ORDER BY {order}", max(rows_at_once, 64), given=spill.blocks(numbered))
    return spill.collect(block.rename_columns(rows.column_names).cast(rows.schema) for block in found)
