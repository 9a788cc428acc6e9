"""Row identity, and the splits and samples that follow from it.

Everything here is part of the stored format. A row's hash, and so its split, depends on no seed
and must never change between releases: golden tests pin it.
"""

import hashlib
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Ids = NDArray[np.uint64]

_TENTH = 2**64 // 10
_ROWS_AT_ONCE = 20_000
_ASCII_WORDS = r"^[!-~]+( [!-~]+)*$"


def normalise(text: str) -> str:
    """Return the text in Unicode form NFKC, case-folded, with its white space collapsed."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def text_ids(texts: Iterable[str]) -> Ids:
    """Return a hash of each text, equal for texts that differ only in case, white space or Unicode form."""
    return _ids([(normalise(text).encode() for text in texts)])


def whole_texts(rows: pa.Table) -> pa.ChunkedArray:
    """Return each row's whole input: its `text`, joined with its `text_pair` if it has one."""
    if "text_pair" not in rows.column_names:
        return rows["text"]
    # The spaces let `normalise` drop white space at the inner ends of both texts.
    return pc.binary_join_element_wise(rows["text"], rows["text_pair"], pa.scalar(" \0 ", rows["text"].type))


def with_ids(rows: pa.Table) -> pa.Table:
    """Return the rows with two hashes added: `text_id` of the normalised text, and `row_id` of text and answer."""
    from xxhash import xxh3_64_intdigest  # a bare training image lacks it

    texts = whole_texts(rows)
    pairs = (
        pc.binary_join_element_wise(answers.cast(some.type), some, pa.scalar("\0", some.type))
        for answers, some in zip(_slices(rows["answer"]), _slices(texts), strict=True)
    )
    rows = rows.append_column("text_id", pa.array(_ids(map(_normalised, _slices(texts)))))
    # Much faster than SHA-256, and these ids only have to tell rows apart.
    row_ids = np.fromiter(map(xxh3_64_intdigest, chain.from_iterable(map(_encoded, pairs))), np.uint64, len(rows))
    return rows.append_column("row_id", pa.array(row_ids))


def sort_by_content(rows: pa.Table) -> pa.Table:
    """Return the rows, which have their ids, in an order that depends only on their content."""
    extras = [name for name in rows.column_names if name == "group_id" or ":" in name]
    # Arrow takes rows from one chunk much faster than from many.
    return rows.combine_chunks().sort_by([(name, "ascending") for name in ("text_id", "answer", "row_id", *extras)])


def fingerprint(rows: pa.Table) -> str:
    """Return a hash of every text and answer of rows that have their ids, whatever their order."""
    return hashlib.sha256(np.sort(rows["row_id"].to_numpy()).astype(">u8").tobytes()).hexdigest()


def without_duplicates(rows: pa.Table) -> pa.Table:
    """Return ordered rows without those that repeat the text and the answer of the row before."""
    other_text = pc.not_equal(rows["text_id"][1:], rows["text_id"][:-1]).to_numpy()
    other_answer = pc.not_equal(rows["answer"][1:], rows["answer"][:-1]).to_numpy()
    keep = np.ones(len(rows), dtype=bool)
    keep[1:] = np.logical_or(other_text, other_answer)
    return rows.filter(keep)


def split_off(rows: pa.Table, ids: Ids, wanted: Collection[str]) -> dict[str, pa.Table]:
    """Return train and the `wanted` splits. Test is the lowest tenth of the ids' range, and validation the next."""
    masks = {"validation": (ids >= _TENTH) & (ids < 2 * _TENTH), "test": ids < _TENTH}
    masks = {split: mask for split, mask in masks.items() if split in wanted}
    held_out = np.zeros(len(ids), dtype=bool)
    for mask in masks.values():
        held_out |= mask
    return {split: rows.filter(mask) for split, mask in {"train": ~held_out, **masks}.items()}


def sample(rows: pa.Table, size: int | None, strata: str | None) -> pa.Table:
    """Return `size` rows: those with the lowest hashes in each class of the column `strata`, at the classes' shares."""
    if size is None or len(rows) <= size:
        return rows
    ranks = _ids(map(_salted, _slices(rows["text_id"])))
    classes = pc.rank(rows[strata], tiebreaker="dense").to_numpy() - 1 if strata else np.zeros(len(rows))
    classes = classes.astype(np.int64)
    counts = np.bincount(classes)
    order = np.lexsort((ranks, classes))
    place_in_class = np.arange(len(rows)) - np.repeat(np.cumsum(counts) - counts, counts)
    quota_of_class = np.repeat(_quotas(counts, size), counts)
    return rows.take(np.sort(order[place_in_class < quota_of_class]))


def iter_values(column: pa.ChunkedArray) -> Iterator[Any]:
    """Yield a column's cells, without a list of them all in memory."""
    for some in _slices(column):
        yield from some.to_pylist()


def value_counts(column: pa.ChunkedArray) -> dict[str, int]:
    """Return how often each value occurs in the column."""
    return {found["values"]: found["counts"] for found in pc.value_counts(column).to_pylist()}


def _slices(column: pa.ChunkedArray) -> Iterator[pa.ChunkedArray]:
    return (column.slice(start, _ROWS_AT_ONCE) for start in range(0, len(column), _ROWS_AT_ONCE))


def _encoded(texts: pa.ChunkedArray) -> list[bytes]:
    return list(texts.cast(pa.large_binary()).to_pylist())


def _normalised(texts: pa.ChunkedArray) -> list[bytes]:
    """Return `normalise` of each text, encoded. Arrow does it for those that only need lower case."""
    found = _encoded(pc.ascii_lower(texts))
    others = np.flatnonzero(~pc.match_substring_regex(texts, _ASCII_WORDS).to_numpy())
    for row, text in zip(others.tolist(), texts.take(others).to_pylist(), strict=True):
        found[row] = normalise(text).encode()
    return found


def _salted(ids: pa.ChunkedArray) -> list[bytes]:
    """Return what to hash for a sample, so that its choice is independent of the split's."""
    return [b"sample\0" + text_id.to_bytes(8) for text_id in ids.to_pylist()]


def _ids(batches: Iterable[Iterable[bytes]]) -> Ids:
    """Return the first 8 bytes of each content's SHA-256, as a number."""
    sha256 = hashlib.sha256
    ids = [np.zeros(0, np.uint64)]
    for batch in batches:
        digests = b"".join([sha256(content).digest() for content in batch])
        # A digest is four such numbers long.
        ids.append(np.frombuffer(digests, ">u8")[::4].astype(np.uint64))
    return np.concatenate(ids)


def _quotas(counts: NDArray[Any], size: int) -> NDArray[Any]:
    """Return each class's share of `size` by largest remainder, with a row for every class if there is room."""
    exact = counts * size / counts.sum()
    least = 1 if size >= len(counts) else 0
    quotas = np.maximum(np.floor(exact).astype(int), least)
    while quotas.sum() < size:
        quotas[np.argmax(exact - quotas)] += 1
    while quotas.sum() > size:
        quotas[np.argmax(np.where(quotas > 1, quotas - exact, -np.inf))] -= 1
    return quotas  # type: ignore[no-any-return]
