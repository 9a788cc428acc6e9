"""Warnings on rows that were read correctly, but could spoil training or flatter a score.

Nothing is dropped for them, since each could be meant. They name files and lines, never text, since they go to MLflow.
"""

import zlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from textmill.data.reading import Table
from textmill.data.reading.arrays import Flags, Numbers, matches
from textmill.data.reading.names import split_named
from textmill.data.splits import whole_texts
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

SIMILARITY = 0.8
"""Words in both texts, as a share of words in either."""

_BANDS = 10
_HASHES_PER_BAND = 6
_ROWS_AT_ONCE = 5000
_MULTIPLIERS = np.random.default_rng(0).integers(2**63, size=(_BANDS, _HASHES_PER_BAND), dtype=np.uint64) * 2 + 1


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
    found = [(split, row) for split, rows in splits.items() for row in _conflicting_rows(rows)]
    if not found:
        return []
    split, row = found[0]
    return [
        f"Found {counted(len(found), 'conflict')} of labels for one text, "
        f"such as {place(split, row)} and {place(split, row + 1)}."
    ]


def warn_of_near_duplicates(splits: Mapping[str, pa.Table], place: Place) -> list[str]:
    """Return a warning for each held-out split with rows that nearly repeat a training row."""
    warnings = []
    held_out = {split: whole_texts(rows) for split, rows in splits.items() if split != "train"}
    for split, pairs in near_duplicates(whole_texts(splits["train"]), held_out).items():
        if pairs:
            row, twin = pairs[0]
            warnings.append(
                f"Found a near-duplicate in train for {counted(len(pairs), f'{split} row')} of "
                f"{len(splits[split]):,}, such as {place(split, row)} and {place('train', twin)}."
            )
    return warnings


def _conflicting_rows(rows: pa.Table) -> list[int]:
    """Return the rows whose next row has the same text and another answer. The rows must be ordered."""
    ids = rows["text_id"].to_numpy()
    answers = rows["answer"]
    repeated = np.flatnonzero(ids[1:] == ids[:-1]).tolist()
    return [row for row in repeated if answers[row] != answers[row + 1]]


def warn_of_spoiled_cells(rows: pa.Table, origin: Table) -> list[str]:
    """Return warnings on texts and labels that an export has probably spoiled, such as NULL or mojibake."""
    found: dict[str, Numbers] = {}
    for pattern, share, finding in _SPOILED_TEXT_SIGNS:
        flags = matches(rows["text"], pattern)
        if flags.mean() > share:
            found[finding] = np.flatnonzero(flags)
    if "label" in rows.column_names:
        labels = rows["label"]
        row_of_label = np.arange(len(rows))
        if pa.types.is_large_list(labels.type):
            row_of_label = pc.list_parent_indices(labels).to_numpy()
            labels = pc.list_flatten(labels)
        odd_labels = {
            "A label looks like a missing value, such as #N/A or NULL, but is a class": matches(labels, _MISSING),
            "A label occurs only once, as a typo, a footer or a shifted row would": _lone_labels(labels),
        }
        for finding, flags in odd_labels.items():
            found[finding] = np.unique(row_of_label[flags])
    numbers = rows["source_row"].to_numpy()
    return [
        f"{finding}: {counted(len(odd), 'row')}, at {origin.places(numbers[odd].tolist())}."
        for finding, odd in found.items()
        if len(odd)
    ]


def _lone_labels(labels: pa.ChunkedArray) -> Flags:
    """Return which labels occur only once. None is flagged if the classes have a long tail anyway."""
    codes = labels.combine_chunks().dictionary_encode().indices.to_numpy()
    counts = np.bincount(codes)
    single: Flags = counts[codes] == 1
    has_tail = single.sum() > _LONG_TAIL_SHARE * len(single) or np.isin(counts, (2, 3, 4)).sum() > 2
    return np.zeros_like(single) if has_tail else single


def near_duplicates(known: pa.ChunkedArray, others: Mapping[str, pa.ChunkedArray]) -> dict[str, list[tuple[int, int]]]:
    """Return, for each of `others`, the pairs of a row of its own and a row of `known` with nearly the same words.

    MinHash bands propose pairs and an exact count confirms each, so time grows with the rows and not with the pairs.
    No pair is reported wrongly; about one in twenty at the very threshold is missed, and next to none at 0.9.
    """
    known_bands = _minhash_bands(known)
    orders = np.argsort(known_bands, axis=1, kind="stable")
    found = {}
    for name, texts in others.items():
        twins: dict[int, int] = {}
        for band, known_band, order in zip(_minhash_bands(texts), known_bands, orders, strict=True):
            nearest = order[np.minimum(np.searchsorted(known_band, band, sorter=order), len(order) - 1)]
            rows = [row for row in np.flatnonzero(known_band[nearest] == band).tolist() if row not in twins]
            if not rows:
                continue
            own_words = _words(texts.take(rows)).to_pylist()
            known_words = _words(known.take(nearest[rows])).to_pylist()
            for row, one, other in zip(rows, own_words, known_words, strict=True):
                if _share_most_words(one, other):
                    twins[row] = int(nearest[row])
        found[name] = sorted(twins.items())
    return found


def _words(texts: pa.ChunkedArray) -> pa.Array:
    """Return the lower-case words of each text. Every text has at least one, though it may be empty."""
    plain = pc.replace_substring_regex(pc.utf8_lower(texts), r"[^\pL\pM\pN]+", " ")
    return pc.split_pattern(pc.utf8_trim(plain, " "), " ").combine_chunks()


def _share_most_words(one: list[str], other: list[str]) -> bool:
    return len(set(one) & set(other) - {""}) >= SIMILARITY * len({*one, *other})


def _minhash_bands(texts: pa.ChunkedArray) -> NDArray[Any]:
    """Return a hash for each band and text. Texts with nearly the same words probably agree in some band."""
    bands = np.zeros((_BANDS, len(texts)), dtype=np.uint64)
    for start in range(0, len(texts), _ROWS_AT_ONCE):
        words = _words(texts.slice(start, _ROWS_AT_ONCE))
        coded = words.flatten().dictionary_encode()
        hashes = np.array([zlib.crc32(word.encode()) for word in coded.dictionary.to_pylist()], dtype=np.uint64)
        hashes = hashes[coded.indices.to_numpy()]
        text_starts = words.offsets.to_numpy()[:-1]
        for band, multipliers in zip(bands[:, start : start + _ROWS_AT_ONCE], _MULTIPLIERS, strict=True):
            for multiplier in multipliers:
                band ^= np.minimum.reduceat(hashes * multiplier, text_starts)
    return bands
