"""Parts of the test rows that are scored on their own: by text length, and by `data.slices` columns."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from textmill.data.extras import SLICE_PREFIX
from textmill.data.splits import value_counts

_MOST_VALUES = 50


def slice_masks(rows: pa.Table) -> Iterator[tuple[str, str, NDArray[Any]]]:
    """Column, value and rows of each slice. A column's rarest values, past the first 50, are one slice."""
    for name in rows.column_names:
        if name.startswith(SLICE_PREFIX):
            counts = value_counts(rows[name])
            common = sorted(counts, key=lambda value: (-counts[value], value))[:_MOST_VALUES]
            place = pc.fill_null(pc.index_in(rows[name], pa.array(common, rows[name].type)), len(common)).to_numpy()
            for number in np.unique(place):
                value = common[number] or "(empty)" if number < len(common) else "(all others)"
                yield name.removeprefix(SLICE_PREFIX), value, place == number

    lengths = pc.utf8_length(rows["text"]).to_numpy()
    third = np.searchsorted(np.quantile(lengths, [1 / 3, 2 / 3], method="lower"), lengths)
    for number in np.unique(third):
        inside = third == number
        yield "text length", f"{lengths[inside].min():,} to {lengths[inside].max():,} characters", inside
