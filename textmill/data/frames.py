"""Takes rows that a Python program holds in memory, by writing them to files that steps and readers can open."""

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import pyarrow as pa

from textmill.config.overrides import Overrides
from textmill.data.reading.columnar import value_to_text
from textmill.data.reading.names import unique_names
from textmill.runtime.errors import UserError

if TYPE_CHECKING:
    import pandas as pd

Frame: TypeAlias = Any
"""A `pandas.DataFrame`, a `datasets.Dataset` or a `DatasetDict`. Both libraries are slow to import."""
Target: TypeAlias = str | os.PathLike[str] | Frame
"""A config file, a data source, or the rows themselves."""


def is_frame(value: object) -> bool:
    """Return whether a value is a pandas frame, or a `Dataset` or `DatasetDict`. It imports neither library."""
    return hasattr(value, "columns") or hasattr(value, "save_to_disk")


@contextmanager
def frames_as_files(target: Target, overrides: Overrides = ()) -> Iterator[tuple[str, Overrides]]:
    """Yield the target and the overrides with a temporary file in place of each frame."""
    if not (is_frame(target) or isinstance(target, str | os.PathLike)):
        raise UserError(
            f"Rows can't be read from a {type(target).__name__}. Pass a path, a pandas frame or a datasets.Dataset."
        )
    with tempfile.TemporaryDirectory(prefix="textmill-frames-") as folder:
        if isinstance(overrides, Mapping):
            overrides = {
                key: _save(value, Path(folder, key)) if is_frame(value) else value for key, value in overrides.items()
            }
        # The file's name becomes that of the model, unless an override gives one.
        yield _save(target, Path(folder, "rows")) if is_frame(target) else os.fspath(target), overrides


def _save(frame: Any, path: Path) -> str:
    """Write the rows, and return where they are. A data set keeps its splits and the names of its classes."""
    if hasattr(frame, "save_to_disk"):
        frame.save_to_disk(str(path))
        return str(path)
    if not hasattr(frame, "iloc"):
        raise UserError(f"Rows can't be read from a {type(frame).__name__} of this kind. Convert it to a pandas frame.")
    from pyarrow.parquet import write_table

    names = unique_names([str(name) for name in frame.columns])
    columns = [_arrow_column(frame.iloc[:, number]) for number in range(len(names))]
    write_table(pa.table(columns, names), path)
    return str(path)


def _arrow_column(column: "pd.Series") -> pa.Array:
    """Return a column of numbers as it is. Any other may hold values of several types, and becomes text."""
    if column.dtype.kind in "biuf" and not hasattr(column, "sparse"):
        return pa.array(column, from_pandas=True)
    cells = column.astype(object)
    values = (value.tolist() if hasattr(value, "tolist") else value for value in cells.where(cells.notna(), None))
    return pa.array([value_to_text(value) for value in values], pa.large_string())
