"""A file is parsed once, and a row's values are computed once."""

import gzip
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from textmill.data import cache as cache_module
from textmill.data import sql
from textmill.data.cache import Cache, RowCache
from textmill.data.changing_sources import SourceChangedError
from textmill.data.reading import ReadOptions, blocks, files, formats, read_table
from textmill.runtime.privacy import hiding_cells
from textmill.store.entries import DamagedEntryError, Store

CONTENT = ("text,label\n" + "".join(f'"café {n},\nand more",{n % 2}\n' for n in range(300))).encode("cp1252")


@pytest.fixture
def cache(tmp_path):
    return Cache(Store.open(str(tmp_path / "store")), tmp_path / "scratch")


@pytest.fixture
def parsed(monkeypatch):
    """The name of the file of each block that is parsed."""
    monkeypatch.setattr(files, "LEAST_CACHED_BYTES", 100)
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 1000)
    names, usual = [], formats.with_path_details
    monkeypatch.setattr(formats, "with_path_details", lambda part, file: names.append(file.name) or usual(part, file))
    return names


def described(table):
    return table.cells.to_pydict(), table.formats, table.notes, [table.where(row) for row in range(len(table.cells))]


def test_only_a_new_or_changed_file_is_parsed(tmp_path, cache, parsed):
    (tmp_path / "d" / "week=1").mkdir(parents=True)
    (tmp_path / "d" / "week=1" / "a.csv").write_bytes(CONTENT)

    def newly_parsed(**options):
        expected = described(read_table(str(tmp_path / "d"), ReadOptions(**options)))
        parsed.clear()
        assert described(read_table(str(tmp_path / "d"), ReadOptions(**options, cache=cache))) == expected
        return set(parsed)

    assert [newly_parsed(), newly_parsed()] == [{"week=1/a.csv"}, set()]
    (tmp_path / "d" / "b.csv.gz").write_bytes(gzip.compress(CONTENT))
    assert [newly_parsed(), newly_parsed()] == [{"b.csv.gz"}, set()]
    (tmp_path / "d" / "week=1" / "a.csv").write_bytes(CONTENT.replace(b"299", b"999"))
    assert newly_parsed() == {"week=1/a.csv"}
    assert len(newly_parsed(encoding="cp1251")) == 2
    with hiding_cells(True):
        assert [len(newly_parsed()), len(newly_parsed())] == [2, 2]
    for file in (tmp_path / "store" / "parsed").rglob("000001.arrow"):
        file.write_bytes(b"oops")
    assert [len(newly_parsed()), newly_parsed()] == [2, set()]


def test_a_file_keeps_the_splits_that_it_brings(tmp_path, cache, parsed):
    rows = [{"text": f"row {n}", "label": "a"} for n in range(9)]
    (tmp_path / "a.json").write_text(json.dumps({"train": rows[:6], "test": rows[6:]}))
    for _ in range(2):
        splits = read_table(str(tmp_path / "a.json"), ReadOptions(cache=cache)).by_split()
        assert {split: len(table.cells) for split, table in splits.items()} == {"train": 6, "test": 3}
    assert parsed == ["a.json"]


def test_rows_of_a_file_that_changes_meanwhile_are_not_stored(tmp_path, cache, parsed, monkeypatch):
    file, usual = tmp_path / "a.csv", files._save_block
    file.write_bytes(CONTENT)
    monkeypatch.setattr(files, "_save_block", lambda *given: (usual(*given), file.write_bytes(CONTENT[:-2] + b"0\n")))
    with pytest.raises(SourceChangedError):
        read_table(str(file), ReadOptions(cache=cache))
    assert not list(cache.store.backend.keys("parsed"))


def doubled(cache, keys, determinants="double"):
    """Returns how many of the rows were computed."""
    rows = pa.table({"row_id": np.array(keys, np.uint64)})
    found = RowCache(cache, determinants, lambda block: pa.table({"value": block["row_id"].to_numpy() * 2}))
    assert found.values(rows)["value"].to_pylist() == [key * 2 for key in keys]
    return found.computed


def test_only_new_rows_are_computed_in_any_order(cache, monkeypatch):
    monkeypatch.setattr(cache_module, "PART_BYTES", 200)
    assert doubled(cache, range(100)) == 100
    assert doubled(cache, [150, *range(99, 50, -1), 3, 3, 151]) == 2
    assert doubled(cache, [151, 0]) == 0
    assert doubled(cache, [151, 0], "another function") == 2


@pytest.mark.parametrize("name", ["keys.arrow", "values.arrow"])
def test_the_rows_of_a_damaged_part_are_computed_again(cache, tmp_path, capsys, name):
    doubled(cache, range(10))
    next((tmp_path / "store").rglob(name)).write_bytes(b"oops")
    assert [doubled(cache, range(10)), doubled(cache, range(10))] == [10, 0]
    assert "doesn't match its checksum" in capsys.readouterr().err


def test_a_store_that_damages_every_write_ends_the_step(cache, monkeypatch):
    usual = cache.store.backend.upload
    monkeypatch.setattr(cache.store.backend, "upload", lambda given: usual(dict.fromkeys(given, Path(__file__))))
    with pytest.raises(DamagedEntryError, match="doesn't match its checksum"):
        doubled(cache, range(10))


def test_equal_rows_are_not_paired_each_with_each(cache, monkeypatch):
    keys = [7] * 300 + [8]
    doubled(cache, keys)
    found, usual = [], sql.query
    monkeypatch.setattr(sql, "query", lambda *given, **tables: found.append(usual(*given, **tables)) or found[-1])
    assert doubled(cache, keys) == 0
    assert len(found[0]) == len(keys)


def test_many_small_parts_become_one_and_only_those_in_use_are_named(cache, monkeypatch):
    monkeypatch.setattr(cache_module, "MOST_SMALL_PARTS", 2)
    doubled(cache, [77])
    used = []
    for count in range(1, 7):
        cache.used.clear()
        assert doubled(cache, range(count)) == 1
        used.append(len(cache.used))
    assert used == [1, 2, 3, 4, 1, 2]
