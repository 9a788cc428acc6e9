"""Tables that are larger than memory.

Such a table is an ordinary Arrow table whose buffers are mapped from a file. Slicing it and adding or dropping columns
cost nothing. Whatever reads its cells goes through `blocks`, and whatever makes new ones through `collect`, so that
only about one block is in memory. A small table never leaves memory, and the same functions serve it.

A bare PyTorch image imports this, so it needs only numpy and pyarrow.
"""

import math
import mmap
import tempfile
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

BLOCK_BYTES = 16 * 2**20
BLOCK_ROWS = 2**17
_THREADS = 2  # each holds a block
_RECORDS_AT_ONCE = 2048
_FEW_ROWS = 512
# Each mapping holds a file descriptor, of which a process has few.
_LEAST_MAPPED_BYTES = 2**20

_mappings: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()
_mappings_lock = threading.Lock()

Cells = TypeVar("Cells", pa.Table, pa.ChunkedArray)
Given = TypeVar("Given")
Made = TypeVar("Made")


# Reading


def blocks(cells: Cells) -> Iterator[Cells]:
    """Yield consecutive slices of a table or a column, of about one block each. An empty one is yielded as it is."""
    table = pa.table([cells], ["cells"]) if isinstance(cells, pa.ChunkedArray) else cells
    start = 0
    for group in _grouped(_small_batches(table)):
        count = sum(map(len, group))
        yield cells.slice(start, count)
        start += count
        release()
    if not start:
        yield cells


def per_row(compute: Callable[[Cells], Any], cells: Cells) -> NDArray[Any]:
    """Return one number or flag for each row. `compute` gives those of a block, as numpy or Arrow, in any thread."""
    found = None
    start = 0
    for values in map(np.asarray, in_threads(compute, blocks(cells))):
        if found is None:
            found = np.empty(len(cells), values.dtype)
        found[start : start + len(values)] = values
        start += len(values)
    assert found is not None
    return found


def in_threads(compute: Callable[[Given], Made], items: Iterable[Given], threads: int = _THREADS) -> Iterator[Made]:
    """Yield what `compute` makes of each item, in order, while threads work on the next few.

    The threads don't see the caller's context variables. A single item needs no thread.
    """
    rest = iter(items)
    first = list(islice(rest, 2))
    has_several = len(first) > 1
    rest = chain(iter(first), rest)
    del first  # so that these items are freed like the others
    if has_several:
        pending = deque[Future[Made]]()
        with ThreadPoolExecutor(threads) as pool:
            for item in rest:
                pending.append(pool.submit(compute, item))
                if len(pending) > threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
    else:
        yield from map(compute, rest)
    release()


def release() -> None:
    """Drop the mapped pages that were read. The system keeps them in its cache for as long as it has room."""
    with _mappings_lock:
        for mapping in _mappings:
            mapping.madvise(mmap.MADV_DONTNEED)


# Making tables


def collect(tables: Iterable[pa.Table]) -> pa.Table:
    """Return one or more tables of the same columns as one, which is on disk unless it is small."""
    return pa.concat_tables(keep(pa.concat_tables(group).combine_chunks() for group in _grouped(tables)))


def keep(tables: Iterable[pa.Table]) -> list[pa.Table]:
    """Return the tables, whatever their columns. Those past the first block are moved to a temporary file."""
    rest = iter(tables)
    kept: list[pa.Table] = []
    size = 0
    for table in rest:
        size += table.nbytes
        if size > BLOCK_BYTES:
            return [*kept, *_moved_to_disk(chain([table], rest))]
        kept.append(table)
    return kept


def _moved_to_disk(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    with tempfile.TemporaryFile(prefix="textmill-") as file:

        def append(table: pa.Table) -> int:
            start = file.tell()
            with pa.ipc.new_stream(file, table.schema) as writer:
                writer.write_table(table)
            return start

        starts = list(in_threads(append, tables, threads=1))  # one is written while the next is made
        content = pa.py_buffer(_mapped(file))
    for start in starts:
        yield pa.ipc.open_stream(content.slice(start)).read_all()
        release()


def map_blocks(compute: Callable[[Cells], pa.Table], cells: Cells) -> pa.Table:
    """Return what `compute` makes of each block, as one table."""
    return collect(map(compute, blocks(cells)))


def from_records(records: Iterable[dict[str, Any]], schema: pa.Schema) -> pa.Table:
    """Return a table with a row for each record."""
    rest = iter(records)
    lists = iter(lambda: list(islice(rest, _RECORDS_AT_ONCE)), [])
    return collect(pa.Table.from_pylist(some, schema) for some in chain([[]], lists))


def select(rows: pa.Table, flags: NDArray[np.bool_]) -> pa.Table:
    """Return the flagged rows."""
    if flags.all():
        return rows

    def selected() -> Iterator[pa.Table]:
        start = 0
        for block in blocks(rows):
            yield block.filter(to_mask(flags[start : start + len(block)]))
            start += len(block)

    return collect(selected())


def take(rows: pa.Table, numbers: NDArray[Any]) -> pa.Table:
    """Return the rows of these numbers. To take from one table again and again, keep a `RowPicker`."""
    return RowPicker(rows).take(numbers)


class RowPicker:
    """Takes rows of a table by their numbers. Arrow's own `take` first copies all chunks of a column into one."""

    def __init__(self, rows: pa.Table) -> None:
        self._rows = rows
        self._batches = rows.to_batches()
        self._starts = np.cumsum([0, *map(len, self._batches)])
        self._is_small = len(self._batches) == 1 and rows.nbytes <= 2 * BLOCK_BYTES
        self._rows_at_once = _rows_in_a_block(len(rows), rows.nbytes)

    def take(self, numbers: NDArray[Any]) -> pa.Table:
        """Return the rows of these numbers, in that order."""
        if not len(numbers):
            return self._rows.schema.empty_table()
        size = self._rows_at_once
        if len(numbers) > size:
            return collect(self._take_block(numbers[start : start + size]) for start in range(0, len(numbers), size))
        if self._is_small:
            return self._rows.take(numbers)
        return self._take_few(numbers) if len(numbers) <= _FEW_ROWS else self._take_block(numbers)

    def _take_few(self, numbers: NDArray[Any]) -> pa.Table:
        """Join a slice for each row, which is fastest for a training step's batch."""
        owners = np.searchsorted(self._starts, numbers, side="right") - 1
        places = zip(owners.tolist(), (numbers - self._starts[owners]).tolist(), strict=True)
        taken = pa.concat_batches([self._batches[owner].slice(place, 1) for owner, place in places])
        release()
        return pa.Table.from_batches([taken])

    def _take_block(self, numbers: NDArray[Any]) -> pa.Table:
        """Visit each chunk once, and then put the rows in their order."""
        order = np.argsort(numbers, kind="stable")
        ascending = numbers[order]
        by_batch = np.split(ascending, np.searchsorted(ascending, self._starts[1:-1]))
        parts = []
        for batch, start, wanted in zip(self._batches, self._starts, by_batch, strict=False):
            if len(wanted):
                parts.append(batch.take(wanted - start))
                release()
        taken = pa.Table.from_batches(parts)
        return taken if np.array_equal(ascending, numbers) else taken.take(np.argsort(order))


def zeros(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Return an array of zeros, which is mapped from a temporary file if it is large. Its users call `release`."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size <= BLOCK_BYTES:
        return np.zeros(shape, dtype)
    # Written out, a full disk is an error now. In a sparse file it would be a signal later.
    parts = (bytes(min(BLOCK_BYTES, size - start)) for start in range(0, size, BLOCK_BYTES))
    return np.frombuffer(_mapped_copy(parts), dtype).reshape(shape)


def on_disk(values: NDArray[Any]) -> NDArray[Any]:
    """Return an array's values, mapped from a temporary file if they are many."""
    if values.nbytes <= BLOCK_BYTES:
        return values
    return np.frombuffer(_mapped_copy([np.ascontiguousarray(values).data]), values.dtype).reshape(values.shape)


def to_mask(flags: NDArray[np.bool_]) -> pa.Array:
    """Return numpy's booleans as an Arrow array, for `filter` and `if_else`. `pa.array` would import pandas."""
    return pa.Array.from_buffers(pa.bool_(), len(flags), [None, pa.py_buffer(np.packbits(flags, bitorder="little"))])


# Files


def save_rows(path: Path, rows: pa.Table) -> None:
    """Write a table to an Arrow file, a block at a time."""
    with pa.ipc.new_file(str(path), rows.schema) as writer:
        for block in blocks(rows):
            writer.write_table(block.combine_chunks())


def load_rows(path: Path) -> pa.Table:
    """Return the table in an Arrow file. A large one is mapped, so that processes share one copy too."""
    if path.stat().st_size < _LEAST_MAPPED_BYTES:
        with pa.OSFile(str(path)) as file:
            return pa.ipc.open_file(file).read_all()
    with path.open("rb") as file:
        rows = pa.ipc.open_file(pa.py_buffer(_mapped(file))).read_all()
    release()
    return rows


def save_parquet(path: Path, rows: pa.Table, repetitive: list[str]) -> None:
    """Write a table to a Parquet file, with a row group for each block. `repetitive` columns get a dictionary."""
    from pyarrow.parquet import ParquetWriter

    with ParquetWriter(
        path, rows.schema, compression="zstd", use_dictionary=repetitive, write_statistics=False
    ) as writer:
        for block in blocks(rows):
            writer.write_table(block)


def load_parquet(path: Path) -> pa.Table:
    """Return the table in a Parquet file."""
    from pyarrow.parquet import ParquetFile, read_metadata, read_schema

    metadata = read_metadata(path)

    def read_group(number: int) -> pa.Table:
        with ParquetFile(path, metadata=metadata, pre_buffer=False) as file:
            return file.read_row_group(number)

    groups = range(metadata.num_row_groups)
    return collect(in_threads(read_group, groups)) if groups else read_schema(path).empty_table()


def _mapped(file: IO[bytes]) -> mmap.mmap:
    """Return a file's content, which stays valid after the file is closed or deleted."""
    file.flush()
    mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_WRITE if file.writable() else mmap.ACCESS_READ)
    with _mappings_lock:
        _mappings.add(mapping)
    return mapping


def _mapped_copy(parts: Iterable[bytes | memoryview]) -> mmap.mmap:
    with tempfile.TemporaryFile(prefix="textmill-") as file:
        file.writelines(parts)
        return _mapped(file)


def _small_batches(table: pa.Table) -> Iterator[pa.RecordBatch]:
    """Yield the table's batches, with those that are larger than a block in several."""
    for batch in table.to_batches():
        size = _rows_in_a_block(len(batch), batch.nbytes)
        yield from (batch.slice(start, size) for start in range(0, len(batch), size))


def _rows_in_a_block(rows: int, size: int) -> int:
    return max(1, min(BLOCK_BYTES * rows // max(size, 1), BLOCK_ROWS))


def _grouped(parts: Iterable[Any]) -> Iterator[list[Any]]:
    """Yield consecutive tables or batches in groups that together fit into a block, where each alone does."""
    group: list[Any] = []
    size = 0
    count = 0
    for part in parts:
        if group and (size + part.nbytes > BLOCK_BYTES or count + len(part) > BLOCK_ROWS):
            yield group
            group = []
            size = 0
            count = 0
        group.append(part)
        size += part.nbytes
        count += len(part)
    if group:
        yield group
