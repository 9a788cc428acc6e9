"""Finds texts that share nearly all their words, in time that grows with the rows and not with the pairs.

MinHash bands propose pairs and an exact count confirms each. So no pair is reported wrongly; about
one in twenty at the very threshold is missed, and next to none at 0.9.
"""

import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

SIMILARITY = 0.8
"""Words in both texts, as a share of words in either."""

_BANDS, _HASHES_PER_BAND = 10, 6
_ROWS_AT_ONCE = 5000
_MULTIPLIERS = np.random.default_rng(0).integers(2**63, size=(_BANDS, _HASHES_PER_BAND), dtype=np.uint64) * 2 + 1


def near_duplicates(known: pa.ChunkedArray, others: Mapping[str, pa.ChunkedArray]) -> dict[str, list[tuple[int, int]]]:
    """For each of `others`, its rows that have a near-duplicate in `known`, each with that row."""
    known_bands = _bands(known)
    orders = np.argsort(known_bands, axis=1, kind="stable")
    found = {}
    for name, texts in others.items():
        twins: dict[int, int] = {}
        for band, known_band, order in zip(_bands(texts), known_bands, orders, strict=True):
            nearest = order[np.minimum(np.searchsorted(known_band, band, sorter=order), len(order) - 1)]
            rows = [row for row in np.flatnonzero(known_band[nearest] == band).tolist() if row not in twins]
            if rows:
                pairs = zip(
                    _words(texts.take(rows)).to_pylist(), _words(known.take(nearest[rows])).to_pylist(), strict=True
                )
                twins |= {row: int(nearest[row]) for row, pair in zip(rows, pairs, strict=True) if _alike(*pair)}
        found[name] = sorted(twins.items())
    return found


def _words(texts: pa.ChunkedArray) -> pa.Array:
    """Every text has at least one, though it may be empty."""
    plain = pc.replace_substring_regex(pc.utf8_lower(texts), r"[^\pL\pM\pN]+", " ")
    return pc.split_pattern(pc.utf8_trim(plain, " "), " ").combine_chunks()


def _alike(one: list[str], other: list[str]) -> bool:
    return len(set(one) & set(other) - {""}) >= SIMILARITY * len({*one, *other})


def _bands(texts: pa.ChunkedArray) -> NDArray[Any]:
    bands = np.zeros((_BANDS, len(texts)), dtype=np.uint64)
    for start in range(0, len(texts), _ROWS_AT_ONCE):
        words = _words(texts.slice(start, _ROWS_AT_ONCE))
        coded = words.flatten().dictionary_encode()
        hashes = np.array([zlib.crc32(word.encode()) for word in coded.dictionary.to_pylist()], dtype=np.uint64)
        hashes, firsts = hashes[coded.indices.to_numpy()], words.offsets.to_numpy()[:-1]
        for band, multipliers in zip(bands[:, start : start + _ROWS_AT_ONCE], _MULTIPLIERS, strict=True):
            for multiplier in multipliers:
                band ^= np.minimum.reduceat(hashes * multiplier, firsts)
    return bands
