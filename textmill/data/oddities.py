"""Signs that an export has spoiled cells which were read correctly. They are only warned of: each could be meant."""

import numpy as np
import pyarrow as pa

from textmill.data.reading import Table
from textmill.data.reading.arrays import Flags, matches
from textmill.wording import counted

_MISSING = r"^\s*(\\N|NULL|null|NaN|nan|NA|<NA>|#(N/A|NAME\?|VALUE!|REF!|DIV/0!|ERROR!|NUM!))\s*$"
# What a cell has, the share of rows from which that counts, and the finding.
_IN_TEXTS = (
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
_STRAY_SHARE = 0.1


def oddities(rows: pa.Table, origin: Table) -> list[str]:
    """Warnings on the usable rows of a source. They name places, never text."""
    found = {}
    for pattern, share, finding in _IN_TEXTS:
        if (flags := matches(rows["text"], pattern)).mean() > share:
            found[finding] = flags
    if "label" in rows.column_names and pa.types.is_large_string(rows["label"].type):
        found["The label looks like a missing value, such as NULL or #N/A, but is a class"] = matches(
            rows["label"], _MISSING
        )
        found["The label occurs only once, as a typo, a footer or a shifted row would"] = _strays(rows["label"])
    numbers = rows["source_row"].to_numpy()
    return [
        f"{finding}: {counted(int(flags.sum()), 'row')}, at {origin.places(np.sort(numbers[flags]).tolist())}."
        for finding, flags in found.items()
        if flags.any()
    ]


def _strays(labels: pa.ChunkedArray) -> Flags:
    """Labels of one row, unless the classes have a long tail anyway."""
    codes = labels.combine_chunks().dictionary_encode().indices.to_numpy()
    counts = np.bincount(codes)
    single: Flags = counts[codes] == 1
    has_tail = single.mean() > _STRAY_SHARE or np.isin(counts, (2, 3, 4)).sum() > 2
    return single & (not has_tail)
