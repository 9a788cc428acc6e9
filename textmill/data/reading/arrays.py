"""Moves values between Python, numpy and Arrow.

`pa.array`, `pa.scalar` and `to_numpy` import pandas where it is installed, which takes longer than reading
most files. These functions go through buffers instead.
"""

import json
import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from textmill.data import spill
from textmill.data.spill import to_mask

TEXT = pa.large_string()
Flags = NDArray[np.bool_]
Numbers = NDArray[np.int64]

_CHUNK_ROWS = 65_536
_MOST_SAMPLE_BYTES = 64 * 2**20


def as_cell(value: object) -> str | None:
    """Return a value as the text of a cell: a string as it is, and anything else but None as JSON."""
    return value if value is None or isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def text_column(values: Sequence[str | None]) -> pa.ChunkedArray:
    """Return the values as a text column in which empty strings are null."""
    chunks = []
    for start in range(0, len(values), _CHUNK_ROWS):
        encoded = [_encode(value) if value else b"" for value in values[start : start + _CHUNK_ROWS]]
        sizes = np.fromiter(map(len, encoded), np.int64, len(encoded))
        offsets = np.concatenate(([0], np.cumsum(sizes)))
        buffers = [to_mask(sizes > 0).buffers()[1], pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
        chunks.append(pa.Array.from_buffers(TEXT, len(encoded), buffers))
    return pa.chunked_array(chunks, TEXT)


def repeated(value: str, count: int) -> pa.ChunkedArray:
    """Return a text column that has the value in each of one or more rows, and takes the memory of one block."""
    block = text_column([value] * min(count, spill.BLOCK_ROWS))
    return pa.chunked_array(block.chunks * math.ceil(count / len(block)))[:count]


def to_numbers(column: pa.ChunkedArray) -> Numbers:
    """Return an integer or boolean column as numpy, with 0 for null."""
    numbers = np.zeros(len(column), np.int64)
    if len(column):
        array = column.cast(pa.int64()).combine_chunks()
        numbers[:] = np.frombuffer(array.buffers()[1], np.int64, len(array), 8 * array.offset)
        if array.null_count:
            numbers[to_numbers(pc.is_null(column)) > 0] = 0
    return numbers


def matches(column: pa.ChunkedArray, pattern: str) -> Flags:
    """Return which cells match an RE2 pattern. Null never does."""
    return spill.per_row(lambda block: to_numbers(pc.match_substring_regex(block, pattern)) > 0, column)


def is_blank(column: pa.ChunkedArray) -> Flags:
    """Return which cells are missing, empty or all white space."""
    return spill.per_row(lambda block: pc.or_(pc.equal(block, ""), pc.utf8_is_space(block)).fill_null(True), column)


def blank_out(column: pa.ChunkedArray, flags: Flags) -> pa.ChunkedArray:
    """Return the column with null in the flagged cells."""
    return pc.if_else(to_mask(flags), pa.nulls(len(column), column.type), column) if flags.any() else column


def spread_sample(cells: pa.Table, size: int) -> pa.Table:
    """Return about `size` rows from all over the table, which is often sorted by label. Fewer if they are long."""
    size = min(size, _MOST_SAMPLE_BYTES * cells.num_rows // max(cells.nbytes, 1) + 1)
    if cells.num_rows <= size:
        return cells
    # Random rather than evenly spaced, which would see one class only where classes take turns.
    random = np.random.default_rng(0)
    share = size / cells.num_rows
    return spill.map_blocks(lambda block: block.filter(to_mask(random.random(len(block)) < share)), cells)


def arrow_reader(data: bytes) -> pa.BufferReader:
    """Return a reader over a copy of the data that Arrow owns.

    Arrow's threads may drop their input after a read has returned. If Python owns it and is already shutting
    down, that aborts the process.
    """
    buffer = pa.allocate_buffer(len(data))
    memoryview(buffer).cast("B")[:] = data
    return pa.BufferReader(buffer)


def _encode(value: str) -> bytes:
    try:
        return value.encode()
    except UnicodeEncodeError:
        # JSON can spell half of an emoji, which UTF-8 cannot; it becomes U+FFFD.
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()
