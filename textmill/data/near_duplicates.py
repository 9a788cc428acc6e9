"""Finds held-out rows that nearly repeat a training row, and so flatter a score.

MinHash bands propose pairs, one bit of each hash rules out most that are unlike, and an exact count confirms the rest.
So time grows with the rows and not with the pairs. No pair is reported wrongly; about one in twenty at the very
threshold is missed, and next to none at 0.9.
"""

import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from textmill.data import spill
from textmill.data.cache import Cache
from textmill.data.findings import Place
from textmill.data.splits import whole_texts
from textmill.runtime.text import counted

SIMILARITY = 0.8
"""Words in both texts, as a share of words in either."""

_LOGIC = 2  # raise it when the bands change, so that no stored ones are reused
_BANDS = 10
_HASHES_PER_BAND = 6
# At the threshold a pair differs in about 5 of its hashes' bits, and in more than this once in 100,000.
_MOST_UNLIKE_BITS = 16
_ROWS_AT_ONCE = 2000
_MULTIPLIERS = np.random.default_rng(0).integers(2**63, size=(_BANDS, _HASHES_PER_BAND), dtype=np.uint64) * 2 + 1
_BAND_NAMES = [f"band{number}" for number in range(_BANDS)]
_NO_TWIN = -1

_Pairs = tuple[NDArray[np.int64], NDArray[np.int64]]


def warn_of_near_duplicates(splits: Mapping[str, pa.Table], place: Place, cache: Cache | None = None) -> list[str]:
    """Return a warning for each held-out split with rows that nearly repeat a training row."""
    warnings = []
    held_out = {split: rows for split, rows in splits.items() if split != "train"}
    for split, twins in find_twins(splits["train"], held_out, cache).items():
        rows = np.flatnonzero(twins != _NO_TWIN)
        if len(rows):
            warnings.append(
                f"Found a near-duplicate in train for {counted(len(rows), f'{split} row')} of "
                f"{len(twins):,}, such as {place(split, int(rows[0]))} and {place('train', int(twins[rows[0]]))}."
            )
    return warnings


def find_twins(known: pa.Table, others: Mapping[str, pa.Table], cache: Cache | None = None) -> dict[str, NDArray[Any]]:
    """Return, for each row of each of `others`, the number of a `known` row with nearly the same words, or -1."""
    known_bands = _bands_of(known, cache)
    bands = {name: _bands_of(rows, cache) for name, rows in others.items()}
    twins = {name: np.full(len(rows), _NO_TWIN) for name, rows in others.items()}

    def proposals_in(band: str) -> dict[str, _Pairs]:
        in_order = _in_order(known_bands[band])
        return {name: _proposals(own, band, known_bands, *in_order) for name, own in bands.items()}

    for proposals in spill.in_threads(proposals_in, _BAND_NAMES):
        for name, (rows, proposed) in proposals.items():
            found = twins[name]
            is_open = found[rows] == _NO_TWIN
            rows = rows[is_open]
            proposed = proposed[is_open]
            is_twin = _share_most_words(others[name], rows, known, proposed)
            found[rows[is_twin]] = proposed[is_twin]
    return twins


def _proposals(
    bands: pa.Table, band: str, known_bands: pa.Table, known_hashes: NDArray[Any], known_rows: NDArray[Any]
) -> _Pairs:
    """Return the rows that agree with a known row in one band and in most bits, and that known row for each."""
    hashes, rows = _in_order(bands[band])
    nearest = np.minimum(np.searchsorted(known_hashes, hashes), len(known_hashes) - 1)
    agrees = known_hashes[nearest] == hashes
    rows = rows[agrees].astype(np.int64)
    proposed = known_rows[nearest[agrees]].astype(np.int64)
    is_likely = np.bitwise_count(_bits_of(bands, rows) ^ _bits_of(known_bands, proposed)) <= _MOST_UNLIKE_BITS
    return rows[is_likely], proposed[is_likely]


def _bands_of(rows: pa.Table, cache: Cache | None) -> pa.Table:
    if cache:
        return cache.per_row(["minhash", _LOGIC], _minhash_bands, rows)
    return spill.map_blocks(_minhash_bands, rows)


def _minhash_bands(rows: pa.Table) -> pa.Table:
    """Return a column of hashes for each band, and `bits` with a bit of each hash.

    Texts with nearly the same words probably agree in some band, and in most of the bits.
    """
    texts = whole_texts(rows)
    bands = np.zeros((_BANDS, len(texts)), dtype=np.uint64)
    bits = np.zeros(len(texts), dtype=np.uint64)
    for start in range(0, len(texts), _ROWS_AT_ONCE):
        words = _words(texts.slice(start, _ROWS_AT_ONCE))
        coded = words.flatten().dictionary_encode()
        spelled = coded.dictionary.cast(pa.large_binary()).to_pylist()
        hashes = np.fromiter(map(zlib.crc32, spelled), np.uint64)[coded.indices.to_numpy()]
        text_starts = words.offsets.to_numpy()[:-1]
        some = slice(start, start + _ROWS_AT_ONCE)
        for band, multipliers in zip(bands[:, some], _MULTIPLIERS, strict=True):
            for multiplier in multipliers:
                least = np.minimum.reduceat(hashes * multiplier, text_starts)
                band ^= least
                bits[some] = (bits[some] << 1) | ((least >> 32) & 1)
    # The high bits of a minimum are mostly zero, so the low ones are kept.
    return pa.table([*bands.astype(np.uint32), bits], [*_BAND_NAMES, "bits"])


def _bits_of(bands: pa.Table, rows: NDArray[Any]) -> NDArray[np.uint64]:
    return spill.per_row(np.asarray, spill.take(bands.select(["bits"]), rows)["bits"])


def _in_order(band: pa.ChunkedArray) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return a band's hashes in ascending order, and the row of each.

    A hash and its row are sorted as one number, which is several times as fast as an `argsort`.
    """
    pairs = np.empty(len(band), [("row", "<u4"), ("hash", "<u4")])
    pairs["row"] = np.arange(len(band), dtype=np.uint32)
    pairs["hash"] = spill.per_row(np.asarray, band)
    pairs.view("<u8").sort()
    return pairs["hash"].copy(), pairs["row"]


def _share_most_words(
    ones: pa.Table, one_rows: NDArray[Any], others: pa.Table, other_rows: NDArray[Any]
) -> NDArray[np.bool_]:
    """Return, for each pair of a row of `ones` and a row of `others`, whether they have nearly the same words."""

    def texts_of(rows: pa.Table, numbers: NDArray[Any]) -> pa.ChunkedArray:
        inputs = rows.select([name for name in ("text", "text_pair") if name in rows.column_names])
        return spill.map_blocks(lambda block: pa.table({"text": whole_texts(block)}), spill.take(inputs, numbers))[0]

    def are_alike(block: pa.Table) -> NDArray[np.bool_]:
        pairs = zip(*(_words(column).to_pylist() for column in block.columns), strict=True)
        return np.array(
            [len({*one} & {*other} - {""}) >= SIMILARITY * len({*one, *other}) for one, other in pairs], bool
        )

    return spill.per_row(are_alike, pa.table({"one": texts_of(ones, one_rows), "other": texts_of(others, other_rows)}))


def _words(texts: pa.ChunkedArray) -> pa.Array:
    """Return the lower-case words of each text. Every text has at least one, though it may be empty."""
    plain = pc.replace_substring_regex(pc.utf8_lower(texts), r"[^\pL\pM\pN ]+", " ")
    return pc.ascii_split_whitespace(pc.utf8_trim(plain, " ")).combine_chunks()
