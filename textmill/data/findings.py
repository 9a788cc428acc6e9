"""Warnings on rows that were read correctly, but could spoil training or flatter a score.

Nothing is dropped for them, since each could be meant. They name files and lines, never text, since they go to MLflow.
"""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textmill.data import spill
from textmill.data.reading import Table
from textmill.data.reading.arrays import Flags, Numbers, matches
from textmill.data.reading.names import split_named
from textmill.data.splits import like_the_row_before, value_counts
from textmill.runtime.text import counted

Place = Callable[[str, int], str]
"""Returns the file and line of a split's row."""

_MISSING = r"^\s*(\\N|NULL|null|NaN|nan|NA|N/A|n/a|<NA>|#(N/A|NAME\?|VALUE!|REF!|DIV/0!|ERROR!|NUM!))\s*$"
# What a cell has, the share of rows from which that counts, and the finding.
_SPOILED_TEXT_SIGNS = (
    (_MISSING, 0, "The text is a stand-in for a missing value, such as #NAME? or NULL"),
    (
        r"â€|Ã[\x{80}-\x{bf}]|ðŸ",
        0,
        "The text has signs such as â€™ or Ã©, from UTF-8 that was once opened as Windows-1252",
    ),
    (r"\x{fffd}", 0, "The text has the replacement character, left where an earlier conversion lost one"),
    (r"\\n[A-Z\\]|[.!?]\\n|\\r\\n", 0, r"The text has \n written out, as database dumps do, and it was kept so"),
    (r"""(?s)^b(['].*[']|["].*["])$""", 0.5, "The text is wrapped in b'…', as Python prints bytes"),
    (r"""(?s)^(\[["'].*["']\]|\{["'].*\})$""", 0.5, "The text is a list or an object, read with its brackets"),
)
_LONG_TAIL_SHARE = 0.1


def warn_of_mixed_splits(source: Table) -> list[str]:
    """Return a warning if the files of data.train are named for different splits."""
    files: dict[str, str] = {}
    for origin in source.origins:
        if split := split_named(origin.file):
            files.setdefault(split, origin.file)
    if len(files) < 2:
        return []
    return [
        f"data.train holds {' and '.join(files.values())}, which were read as one table. "
        f"To keep them apart, name each in {' and '.join(f'data.{split}' for split in files)}."
    ]


def warn_of_conflicts(splits: Mapping[str, pa.Table], place: Place) -> list[str]:
    """Return a warning if one text occurs with different labels."""
    found = {split: np.flatnonzero(_is_conflict(rows)) for split, rows in splits.items()}
    for split, rows in found.items():
        if len(rows):
            return [
                f"Found {counted(sum(map(len, found.values())), 'conflict')} of labels for one text, "
                f"such as {place(split, int(rows[0]) - 1)} and {place(split, int(rows[0]))}."
            ]
    return []


def _is_conflict(rows: pa.Table) -> Flags:
    """Return which of the ordered rows have the text of the row before, and another answer."""
    return like_the_row_before(rows, "text_id") & ~like_the_row_before(rows, "answer")


def warn_of_spoiled_cells(rows: pa.Table, origin: Table) -> list[str]:
    """Return warnings on texts and labels that an export has probably spoiled, such as NULL or mojibake."""
    found: dict[str, Numbers] = {}
    # One pass finds the few rows that each sign is then looked for in.
    has_sign = matches(rows["text"], "|".join(f"(?:{pattern})" for pattern, _, _ in _SPOILED_TEXT_SIGNS))
    suspects = spill.select(rows.select(["text"]), has_sign)["text"]
    for pattern, share, finding in _SPOILED_TEXT_SIGNS:
        odd = np.flatnonzero(has_sign)[matches(suspects, pattern)]
        if len(odd) > share * len(rows):
            found[finding] = odd
    if "label" in rows.column_names:
        counts = value_counts(rows["label"])
        names = pa.chunked_array([list(counts)], pa.large_string())
        odd_labels = {
            "A label looks like a missing value, such as #N/A or NULL, but is a class": matches(names, _MISSING),
            "A label occurs only once, as a typo, a footer or a shifted row would": _is_lone(list(counts.values())),
        }
        for finding, flags in odd_labels.items():
            if flags.any():
                found[finding] = np.flatnonzero(spill.per_row(partial(_has_any, names.filter(flags)), rows["label"]))
    numbers = rows["source_row"]
    return [
        f"{finding}: {counted(len(odd), 'row')}, at {origin.places([numbers[int(row)].as_py() for row in odd[:4]])}."
        for finding, odd in found.items()
    ]


def _is_lone(counts: list[int]) -> Flags:
    """Return which labels occur only once. None is flagged if the classes have a long tail anyway."""
    single: Flags = np.array(counts) == 1
    has_tail = single.sum() > _LONG_TAIL_SHARE * sum(counts) or np.isin(counts, (2, 3, 4)).sum() > 2
    return np.zeros_like(single) if has_tail else single


def _has_any(wanted: pa.ChunkedArray, labels: pa.ChunkedArray) -> Flags:
    """Return which rows have one of the wanted labels, as their only one or in their list."""
    if not pa.types.is_large_list(labels.type):
        return np.asarray(pc.is_in(labels, wanted))
    has_any = np.zeros(len(labels), dtype=bool)
    has_any[pc.list_parent_indices(labels).filter(pc.is_in(pc.list_flatten(labels), wanted)).to_numpy()] = True
    return has_any
