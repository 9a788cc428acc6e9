"""Row identity, and the splits and samples that follow from it.

Everything here is part of the stored format. A row's hash, and so its split, depends on no seed
and must never change between releases: golden tests pin it.
"""

import hashlib
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from textmill.data import spill, sql

if TYPE_CHECKING:  # it needs pydantic, which a bare PyTorch image lacks
    from textmill.data.cache import Cache

Ids = NDArray[np.uint64]

_TENTH = 2**64 // 10
_ASCII_WORDS = r"^[!-~]+( [!-~]+)*$"


def normalise(text: str) -> str:
    """Return the text in Unicode form NFKC, case-folded, with its white space collapsed."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def text_ids(texts: Iterable[str]) -> Ids:
    """Return a hash of each text, equal for texts that differ only in case, white space or Unicode form."""
    return _ids(normalise(text).encode() for text in texts)


def whole_texts(rows: pa.Table) -> pa.ChunkedArray:
    """Return each row's whole input: its `text`, joined with its `text_pair` if it has one."""
    if "text_pair" not in rows.column_names:
        return rows["text"]
    # The spaces let `normalise` drop white space at the inner ends of both texts.
    return pc.binary_join_element_wise(rows["text"], rows["text_pair"], pa.scalar(" \0 ", rows["text"].type))


def with_ids(rows: pa.Table, cache: "Cache | None" = None) -> pa.Table:
    """Return the rows with two hashes added: `text_id` of the normalised text, and `row_id` of text and answer."""

    def row_ids(block: pa.Table) -> Ids:
        texts = whole_texts(block)
        answers = block["answer"].cast(texts.type)
        return exact_ids(pc.binary_join_element_wise(answers, texts, pa.scalar("\0", texts.type)))

    def text_id_column(some: pa.Table) -> pa.Table:
        ids = spill.per_row(lambda block: _ids(_normalised(whole_texts(block))), some)
        return pa.table({"text_id": spill.on_disk(ids)})

    by_row = pa.table({"row_id": spill.on_disk(spill.per_row(row_ids, rows))})
    if cache:  # normalising is slow, and follows Python's version of Unicode
        by_text = cache.per_row(["text ids", unicodedata.unidata_version], text_id_column, with_columns(rows, by_row))
    else:
        by_text = text_id_column(rows)
    return with_columns(with_columns(rows, by_text), by_row)


def exact_ids(texts: pa.ChunkedArray) -> Ids:
    """Return a hash of each text as it is. XXH3 is much faster than SHA-256, and enough to tell rows apart."""
    from xxhash import xxh3_64_intdigest  # a bare training image lacks it

    return spill.per_row(lambda block: np.fromiter(map(xxh3_64_intdigest, _encoded(block)), np.uint64), texts)


def with_columns(rows: pa.Table, more: pa.Table) -> pa.Table:
    """Return the rows with the columns of `more` at the end, in place of any of the same name."""
    own = {name: rows[name] for name in rows.column_names if name not in more.column_names}
    return pa.table(own | {name: more[name] for name in more.column_names})


def sort_by_content(rows: pa.Table) -> pa.Table:
    """Return the rows, which have their ids, in an order that depends only on their content."""
    extras = [name for name in rows.column_names if name == "group_id" or ":" in name]
    last = [name for name in rows.column_names if name == "source_row"]
    return sql.sort(rows, ["text_id", "answer", "row_id", *extras, *last])


def ids_in(rows: pa.Table, column: str) -> Ids:
    """Return a copy of a column of hashes."""
    return spill.per_row(np.asarray, rows[column])


def fingerprint(rows: pa.Table) -> str:
    """Return a hash of every text and answer of rows that have their ids, whatever their order."""
    ids = ids_in(rows, "row_id")
    ids.sort()
    return hashlib.sha256(ids.astype(">u8").data).hexdigest()


def distinct_ids(parts: Iterable[Ids]) -> Ids:
    """Return the ids of all parts in ascending order, each once. `np.unique` takes a hundred times as long."""
    ids = np.concatenate(list(parts))
    ids.sort()
    is_first = np.ones(len(ids), dtype=bool)
    is_first[1:] = ids[1:] != ids[:-1]
    return ids[is_first]


def is_among(ids: Ids, distinct: Ids) -> NDArray[np.bool_]:
    """Return which ids are among the others, which are in ascending order."""
    found = np.zeros(len(ids), dtype=bool)
    for start in range(0, len(ids) if len(distinct) else 0, spill.BLOCK_ROWS):
        some = ids[start : start + spill.BLOCK_ROWS]
        found[start : start + len(some)] = distinct.take(np.searchsorted(distinct, some), mode="clip") == some
    spill.release()
    return found


def shares(rows: pa.Table, others: pa.Table, column: str) -> NDArray[np.bool_]:
    """Return which rows have a hash in this column that one of the others has too."""
    return is_among(ids_in(rows, column), distinct_ids([ids_in(others, column)]))


def like_the_row_before(rows: pa.Table, column: str) -> NDArray[np.bool_]:
    """Return which rows have the same value in a column as the row before."""
    neighbours = pa.table({"before": rows[column][:-1], "own": rows[column][1:]})
    is_like = np.zeros(len(rows), dtype=bool)
    is_like[1:] = spill.per_row(lambda block: pc.equal(block["before"], block["own"]), neighbours)
    return is_like


def is_duplicate(rows: pa.Table) -> NDArray[np.bool_]:
    """Return which of the ordered rows repeat the text and the answer of the row before."""
    return like_the_row_before(rows, "text_id") & like_the_row_before(rows, "answer")


def split_off(
    rows: pa.Table, ids: Ids, wanted: Collection[str], left_out: NDArray[np.bool_] | None = None
) -> dict[str, pa.Table]:
    """Return train and the `wanted` splits. Test is the lowest tenth of the ids' range, and validation the next."""
    masks = {"validation": (ids >= _TENTH) & (ids < 2 * _TENTH), "test": ids < _TENTH}
    masks = {split: mask for split, mask in masks.items() if split in wanted}
    held_out = np.zeros(len(ids), dtype=bool)
    for mask in masks.values():
        held_out |= mask
    kept = True if left_out is None else ~left_out
    return {split: spill.select(rows, mask & kept) for split, mask in {"train": ~held_out, **masks}.items()}


def sample(rows: pa.Table, size: int | None, strata: str | None) -> pa.Table:
    """Return `size` rows: those with the lowest hashes in each class of the column `strata`, at the classes' shares."""
    if size is None or len(rows) <= size:
        return rows
    classes = np.zeros(len(rows), np.int32)
    if strata:
        names = pa.array(sorted(value_counts(rows[strata])), rows[strata].type)
        classes = spill.per_row(lambda block: pc.index_in(block, names), rows[strata])
    order = np.lexsort((spill.per_row(lambda block: _ids(_salted(block)), rows["text_id"]), classes))
    counts = np.bincount(classes)
    firsts = np.cumsum(counts) - counts
    chosen = [order[first : first + quota] for first, quota in zip(firsts, _quotas(counts, size), strict=True)]
    return spill.take(rows, np.sort(np.concatenate(chosen)))


def iter_values(column: pa.ChunkedArray) -> Iterator[Any]:
    """Yield a column's cells, without a list of them all in memory."""
    for block in spill.blocks(column):
        yield from block.to_pylist()


def value_counts(column: pa.ChunkedArray) -> dict[str, int]:
    """Return how often each value occurs in the column. In a column of lists, the values are their items."""
    counts = Counter[str]()
    for block in spill.blocks(column):
        values = pc.list_flatten(block) if pa.types.is_nested(block.type) else block
        counts.update({found["values"]: found["counts"] for found in pc.value_counts(values).to_pylist()})
    return dict(counts)


def character_lengths(texts: pa.ChunkedArray) -> NDArray[Any]:
    """Return the number of characters of each text."""
    return spill.per_row(pc.utf8_length, texts)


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


def _ids(contents: Iterable[bytes]) -> Ids:
    """Return the first 8 bytes of each content's SHA-256, as a number."""
    sha256 = hashlib.sha256
    digests = b"".join([sha256(content).digest() for content in contents])
    # A digest is four such numbers long.
    return np.frombuffer(digests, ">u8")[::4].astype(np.uint64)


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
