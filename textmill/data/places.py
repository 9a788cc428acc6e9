"""The file and the row that each row of a snapshot came from.

A snapshot is stored by its content, which a file keeps when it is moved or sorted. So its places are kept apart.
"""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from textmill.data.dataset import Dataset, Reading
from textmill.runtime.redaction import without_credentials


def save_places(reading: Reading, data: Dataset, folder: Path) -> None:
    """Write `<split>.parquet` for each split, with the `file` and the `row` of each of its rows."""
    for split, rows in data.stored_splits.items():
        origin = reading.origins[split if split in data.given else "train"]
        files, file_numbers, row_numbers = origin.locate(rows["source_row"].to_numpy())
        names = pa.array([without_credentials(file) for file in files], pa.string())
        places = pa.table({"file": pa.DictionaryArray.from_arrays(file_numbers, names), "row": row_numbers})
        pq.write_table(places, folder / f"{split}.parquet", compression="zstd")
