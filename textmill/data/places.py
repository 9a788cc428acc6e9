"""The file and the row that each row of a snapshot came from.

A snapshot is stored by its content, which a file keeps when it is moved or sorted. So its places are kept apart.
"""

from functools import partial
from pathlib import Path

import pyarrow as pa

from textmill.data import spill
from textmill.data.dataset import Dataset, Reading
from textmill.data.reading import Table
from textmill.runtime.redaction import without_credentials


def save_places(reading: Reading, data: Dataset, folder: Path) -> None:
    """Write `<split>.parquet` for each split, with the `file` and the `row` of each of its rows."""
    for split, rows in data.stored_splits.items():
        origin = reading.origins[split if split in data.given else "train"]
        names = pa.array([without_credentials(file.file) for file in origin.origins], pa.string())
        places = spill.map_blocks(partial(_places, origin, names), rows["source_row"])
        spill.save_parquet(folder / f"{split}.parquet", places, repetitive=["file"])


def _places(origin: Table, names: pa.Array, source_rows: pa.ChunkedArray) -> pa.Table:
    file_numbers, row_numbers = origin.locate(source_rows.to_numpy())
    return pa.table({"file": pa.DictionaryArray.from_arrays(file_numbers, names), "row": row_numbers})
