"""Signs that an export has spoiled cells which were read correctly. They are only warned of: each could be meant."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textmill.data.reading import Table
from textmill.data.reading.arrays import Flags, Numbers, matches
from textmill.runtime.text import counted

_MISSING = r"^\s*(\\N|NULL|null|NaN|nan|NA|N/A|n/a|<NA>|#(N/A|NAME\?|VALUE!|REF!|DIV/0!|ERROR!|NUM!))\s*$"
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
    found: dict[str, Numbers] = {}
    for pattern, share, finding in _IN_TEXTS:
        if (flags := matches(rows["text"], pattern)).mean() > share:
            found[finding] = np.flatnonzero(flags)
    if "label" in rows.column_names:
        labels, owners = rows["label"], np.arange(len(rows))
        if pa.types.is_large_list(labels.type):
            labels, owners = pc.list_flatten(labels), pc.list_parent_indices(labels).to_numpy()
        for finding, flags in {
            "A label looks like a missing value, such as #N/A or NULL, but is a class": matches(labels, _MISSING),
            "A label occurs only once, as a typo, a footer or a shifted row would": _strays(labels),
        }.items():
            found[finding] = np.unique(owners[flags])
    numbers = rows["source_row"].to_numpy()
    return [
        f"{finding}: {counted(len(odd), 'row')}, at {origin.places(numbers[odd].tolist())}."
        for finding, odd in found.items()
        if len(odd)
    ]


def _strays(labels: pa.ChunkedArray) -> Flags:
    """Labels of one row, unless the classes have a long tail anyway."""
    codes = labels.combine_chunks().dictionary_encode().indices.to_numpy()
    counts = np.bincount(codes)
    single: Flags = counts[codes] == 1
    has_tail = single.sum() > _STRAY_SHARE * len(single) or np.isin(counts, (2, 3, 4)).sum() > 2
    return single & (not has_tail)
