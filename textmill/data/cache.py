"""Keeps what was computed of files and rows in the store, so that a run pays only for the new ones.

Nothing depends on these entries: one from an earlier run that is gone or damaged is computed again.
"""

import contextlib
import hashlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from textmill.data import spill, sql
from textmill.runtime.progress import warn
from textmill.store.entries import DamagedEntryError, Entry, Store, content_key

PART_BYTES = 256 * 2**20
"""Of raw rows. A step that is killed keeps the parts that it has finished."""
MOST_SMALL_PARTS = 64
"""Rows that lie in more parts are stored once more, together."""

_LOGIC = 1  # raise it when a part's files change, so that no stored ones are reused
_KEYS_FILE = "keys.arrow"
_VALUES_FILE = "values.arrow"
_UNSEEN = np.iinfo(np.int64).max  # which gives way to any number that is found
_FIND = "SELECT wanted.number AS row, seen.number FROM wanted JOIN seen USING (key)"

Compute = Callable[[pa.Table], pa.Table]
"""Returns one row of values for each row that it is given."""


@dataclass(frozen=True)
class Cache:
    """One step's access to the shared entries."""

    store: Store
    scratch: Path
    used: set[str] = field(default_factory=set)
    """The keys of the entries that it has read or written, by which gc knows that they are needed."""

    def parsed(self, determinants: Any, build: Callable[[Path], None]) -> Path:
        """Return the folder with a file's parsed rows. Unless the store has it, `build` fills an empty one."""
        key = content_key("parsed", determinants)
        self.used.add(key)
        with _forgetting_damage():
            if self.store.find(key):
                return self.store.fetch(key, self.scratch)
        self.store.ensure(key, self.scratch, build)
        return self.store.fetch(key, self.scratch)

    def per_row(self, determinants: Any, compute: Compute, rows: pa.Table) -> pa.Table:
        """Return the values of rows that have a `row_id`. Those of few rows are computed faster than looked up."""
        if rows.nbytes <= spill.BLOCK_BYTES:
            return compute(rows)
        return RowCache(self, determinants, compute).values(rows)


class RowCache:
    """The values that one function gives for single rows, which are told apart by a column of 64-bit hashes.

    They lie in parts, each of rows that were new at one time. Every job with the same `determinants` shares them.
    """

    def __init__(self, cache: Cache, determinants: Any, compute: Compute, key_column: str = "row_id") -> None:
        self._cache = cache
        self._prefix = content_key("parts", _LOGIC, determinants)
        self._compute = compute
        self._key_column = key_column
        self.computed = 0
        """How many rows it did not find."""

    def values(self, rows: pa.Table) -> pa.Table:
        """Return the values of all rows, in their order. Those of new rows are computed and stored."""
        while True:
            parts, numbers = self._find(rows)
            is_new = numbers == _UNSEEN
            numbers[is_new] = sum(map(_size, parts)) + np.arange(np.count_nonzero(is_new))
            new_parts = self.add(spill.select(rows, is_new))
            try:
                return self._gather(rows, parts + new_parts, numbers)
            except DamagedEntryError as error:
                if not all(self._cache.store.find(part.key) for part in new_parts):
                    raise  # a store that has damaged what was just written would do so again
                warn(error.finding)

    def is_new(self, rows: pa.Table) -> NDArray[np.bool_]:
        """Return which rows no part has."""
        return np.asarray(self._find(rows)[1] == _UNSEEN)

    def add(self, rows: pa.Table) -> list[Entry]:
        """Compute and store the values of these rows, and return their parts."""
        self.computed += len(rows)
        return [
            self._store(rows[part], lambda part=part: spill.map_blocks(self._compute, rows[part]))  # type: ignore[misc]
            for part in _part_slices(rows)
        ]

    def _find(self, rows: pa.Table) -> tuple[list[Entry], NDArray[np.int64]]:
        """Return the parts, the largest first, and each row's number among all of theirs."""
        parts: list[Entry] = []

        def seen() -> Iterator[pa.Table]:
            yield _numbered(rows[self._key_column][:0], 0)
            for part in self._stored_parts():
                with _forgetting_damage():
                    yield from spill.blocks(_numbered(self._load(part, _KEYS_FILE)["key"], sum(map(_size, parts))))
                    parts.append(part)

        all_seen = spill.collect(seen())
        if not parts:
            return parts, np.full(len(rows), _UNSEEN)
        found = sql.query(_FIND, seen=all_seen, wanted=_numbered(rows[self._key_column], 0))
        numbers = np.full(len(rows), _UNSEEN)
        for block in spill.blocks(found):  # of several parts with a row, the first counts
            np.minimum.at(numbers, block["row"].to_numpy(), block["number"].to_numpy())
        return parts, numbers

    def _gather(self, rows: pa.Table, parts: list[Entry], numbers: NDArray[np.int64]) -> pa.Table:
        """Return the values of these numbers, reading only the parts that have some."""
        sizes = np.array([_size(part) for part in parts])
        part_numbers = np.searchsorted(np.cumsum(sizes), numbers, side="right")
        is_used = np.bincount(part_numbers, minlength=len(parts)) > 0
        numbers -= np.cumsum(np.where(is_used, 0, sizes))[part_numbers]
        del part_numbers
        used = [parts[number] for number in np.flatnonzero(is_used)]
        values = spill.take(pa.concat_tables(self._load(part, _VALUES_FILE) for part in used), numbers)
        if len(used) > MOST_SMALL_PARTS + 2 * len(_part_slices(rows)):
            used = [self._store(rows[part], lambda part=part: values[part]) for part in _part_slices(rows)]  # type: ignore[misc]
        self._cache.used.update(part.key for part in used)
        return values

    def _stored_parts(self) -> list[Entry]:
        store = self._cache.store
        names = [name for name in store.backend.keys(self._prefix) if name.endswith("/manifest.json")]
        with ThreadPoolExecutor(16) as pool:
            found = pool.map(store.find, [name.removesuffix("/manifest.json") for name in names])
            return sorted(filter(None, found), key=lambda part: (-_size(part), part.key))

    def _store(self, rows: pa.Table, values: Callable[[], pa.Table]) -> Entry:
        """Return the part of exactly these rows. `values` is called unless the store has it."""
        keys = spill.per_row(np.asarray, rows[self._key_column])

        def build(folder: Path) -> dict[str, int]:
            spill.save_rows(folder / _KEYS_FILE, pa.table({"key": _without_repeats(keys)}))
            spill.save_rows(folder / _VALUES_FILE, values())
            return {"rows": len(keys)}

        name = hashlib.sha256(keys.data).hexdigest()[:32]
        return self._cache.store.ensure(f"{self._prefix}/{name}", self._cache.scratch, build)[0]

    def _load(self, part: Entry, name: str) -> pa.Table:
        return spill.load_rows(self._cache.store.fetch(part.key, self._cache.scratch, [name]) / name)


def _size(part: Entry) -> int:
    return int(part.facts["rows"])


def _part_slices(rows: pa.Table) -> list[slice]:
    size = PART_BYTES * len(rows) // max(rows.nbytes, 1) + 1
    return [slice(start, start + size) for start in range(0, len(rows), size)]


def _without_repeats(keys: NDArray[np.uint64]) -> pa.Array:
    """Return the keys with null for all but the first of equal ones, which a join would pair each with each."""
    is_repeat = np.ones(len(keys), dtype=bool)
    is_repeat[np.unique(keys, return_index=True)[1]] = False
    return pa.array(keys, mask=is_repeat)


def _numbered(keys: pa.ChunkedArray, first: int) -> pa.Table:
    """Return each `key` with its `number`, counted from `first`."""
    return pa.table({"key": keys, "number": spill.on_disk(np.arange(first, first + len(keys)))})


@contextlib.contextmanager
def _forgetting_damage() -> Iterator[None]:
    """End the block with a warning if an entry is damaged. The store has then removed it."""
    try:
        yield
    except DamagedEntryError as error:
        warn(error.finding)
