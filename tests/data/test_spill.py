"""Tables on disk give what tables in memory give, and so does all that is built on them."""

import gc
import tracemalloc
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.rows import make_rows, write_csv, write_jsonl
from textmill.data import dataset, spill, splits, sql
from textmill.data.cache import Cache
from textmill.data.profile import Lineage
from textmill.data.reading import arrays, blocks
from textmill.data.spec import Targets
from textmill.store.entries import Store
from textmill.tasks import get_task
from textmill.tasks.loading import load_config

EXAMPLES = sorted((Path(__file__).parents[2] / "textmill" / "examples").glob("*.yaml"))
ROWS = pa.table(
    {"n": range(500), "text": [f"row {n} " * (n % 9) for n in range(500)], "list": [[n] for n in range(500)]}
)


def shrink_blocks(monkeypatch, size):
    monkeypatch.setattr(spill, "BLOCK_BYTES", size)
    monkeypatch.setattr(blocks, "BLOCK_BYTES", size)


def prepared(source, overrides, scratch, cache=None):
    config = load_config(source, overrides)
    reading = dataset.read(config, get_task(config.task), Targets(), scratch, cache)
    return reading, dataset.prepare(config, reading, Targets())


def all_that_follows(source, overrides, scratch, cache=None):
    reading, data = prepared(source, overrides, scratch, cache)
    places = {split: list(map(reading.origins["train"].where, range(0, 200, 7))) for split in reading.origins}
    return {
        "rows": {split: rows.to_pydict() for split, rows in data.splits.items()},
        "hashes": (
            reading.fingerprints,
            data.digest,
            data.extras_digest,
            Lineage.of(reading, data, None).seen.tolist(),
        ),
        "said": (
            reading.warnings,
            data.warnings,
            data.findings(reading, cache),
            reading.origins["train"].formats,
            places,
        ),
        "targets": data.targets,
    }


def test_a_large_table_takes_no_memory_and_has_the_same_rows(monkeypatch):
    shrink_blocks(monkeypatch, 1000)
    before = pa.total_allocated_bytes()
    kept = spill.collect(ROWS.slice(start, 7) for start in range(0, len(ROWS), 7))
    assert pa.total_allocated_bytes() - before < ROWS.nbytes / 5
    assert kept == ROWS and kept["n"].num_chunks > 10

    draw = np.random.default_rng(0)
    for numbers in (draw.integers(500, size=900), np.arange(3, 400, 2), np.zeros(0, int)):
        assert spill.take(kept, numbers) == ROWS.take(numbers)
        assert spill.take(kept, numbers[:5]) == ROWS.take(numbers[:5])
    for flags in (draw.random(500) < 0.3, np.zeros(500, bool)):
        assert spill.select(kept, flags) == ROWS.filter(flags)
    assert spill.per_row(lambda block: block["n"].to_numpy() * 2, kept).tolist() == list(range(0, 1000, 2))


@pytest.mark.parametrize("rows", [ROWS, ROWS[:0]], ids=["filled", "empty"])
def test_files_give_back_what_was_saved(tmp_path, monkeypatch, rows):
    shrink_blocks(monkeypatch, 1000)
    spill.save_rows(tmp_path / "a.arrow", rows)
    spill.save_parquet(tmp_path / "a.parquet", rows, repetitive=["n"])
    assert spill.load_rows(tmp_path / "a.arrow") == rows
    assert spill.load_parquet(tmp_path / "a.parquet").to_pydict() == rows.to_pydict()


def test_threads_keep_the_order_and_work_only_a_little_ahead():
    asked = []
    made = spill.in_threads(lambda number: 12 // number, (asked.append(n) or n for n in [1, 2, 3, 4, 6, 0, 12]))
    assert next(made) == 12 and len(asked) <= 3
    assert [next(made) for _ in range(4)] == [6, 4, 3, 2]
    with pytest.raises(ZeroDivisionError):
        next(made)


def test_texts_are_sorted_by_their_bytes_whatever_the_columns_are_called():
    texts = ["b", "B", "é", "a\0b", "a", "\U0001f600", "\uffff", ""]
    rows = pa.table({'slice:"x"': texts, 'slice:"X"': texts[::-1], "id": np.full(8, 2**64 - 1, np.uint64)})
    assert sql.sort(rows, ["id", 'slice:"X"']) == rows.sort_by('slice:"X"')


def test_very_long_cells_are_not_carried_through_the_sort(monkeypatch):
    monkeypatch.setattr(sql, "_SORT_BYTES", 48 * 2**20)
    texts = ["short"] * 30_000 + ["long " * 20_000] * 400
    rows = pa.table(
        {"id": np.random.default_rng(0).permutation(len(texts)), "text": pa.array(texts, pa.large_string())}
    )
    given, usual = [], sql._Stream
    monkeypatch.setattr(sql, "_Stream", lambda table: given.append(table) or usual(table))
    assert sql.sort(rows, ["id"]) == rows.sort_by("id")
    assert given[0].nbytes < 2**20


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_every_task_makes_the_same_of_small_blocks(example, tmp_path, monkeypatch):
    whole = all_that_follows(example, {}, tmp_path)
    shrink_blocks(monkeypatch, 4000)
    assert all_that_follows(example, {}, tmp_path) == whole


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.parquet"])
def test_so_do_groups_slices_samples_and_faulty_rows(tmp_path, monkeypatch, name):
    rows = [(text, label, f"c{n % 90}", "ab"[n % 2]) for n, (text, label) in enumerate(make_rows(900))]
    rows += [*rows[:40], (rows[5][0], "typo", "c5", "a"), ("NULL", "negative", "", ""), ("", "negative", "c1", "a")]
    header = ("text", "label", "customer", "channel")
    records = [dict(zip(header, row, strict=True)) for row in rows]
    write_csv(tmp_path / "a.csv", rows, header)
    write_jsonl(tmp_path / "a.jsonl", records)
    pq.write_table(pa.Table.from_pylist(records), tmp_path / "a.parquet")
    keys = {"data.group": "customer", "data.slices": ["channel"], "data.max_train_rows": 500}
    whole = all_that_follows(tmp_path / name, keys, tmp_path)
    assert all(whole["said"][:3])
    shrink_blocks(monkeypatch, 2000)
    assert all_that_follows(tmp_path / name, keys, tmp_path) == whole


def test_and_so_does_a_run_that_finds_most_rows_hashes_in_the_store(tmp_path, monkeypatch):
    rows = [(f"{text} É{n}", label) for n, (text, label) in enumerate(make_rows(700))]
    file = write_csv(tmp_path / "a.csv", rows)
    whole = all_that_follows(file, {}, tmp_path)
    shrink_blocks(monkeypatch, 2000)
    cache = Cache(Store.open(str(tmp_path / "store")), tmp_path)
    all_that_follows(write_csv(tmp_path / "earlier.csv", rows[:50:-1]), {}, tmp_path, cache)
    normalised, usual = [], splits.normalise
    monkeypatch.setattr(splits, "normalise", lambda text: normalised.append(text) or usual(text))
    assert all_that_follows(file, {}, tmp_path, cache) == whole
    assert len(normalised) == 51


@pytest.mark.parametrize("ending", ["", "\n", "\n\n  \n"])
def test_a_running_text_is_cut_into_the_same_pieces(tmp_path, monkeypatch, ending):
    draw = np.random.default_rng(0)
    lines = [" ".join(["naïve", "word"] * size) for size in draw.choice([0, 1, 3, 12, 400], 300)]
    (tmp_path / "a.txt").write_bytes(("title\r\n" + "\r\n".join(lines) + "end" + ending).encode())
    keys = {"task": "causal-lm", "data.skip_rows": 1}
    whole = all_that_follows(tmp_path / "a.txt", keys, tmp_path)
    shrink_blocks(monkeypatch, 1500)
    assert all_that_follows(tmp_path / "a.txt", keys, tmp_path) == whole


@pytest.mark.parametrize(("name", "task"), [("a.csv", "classify"), ("a.txt", "masked-lm"), ("a.txt", "causal-lm")])
def test_memory_holds_a_block_and_not_the_text(tmp_path, monkeypatch, name, task):
    shrink_blocks(monkeypatch, 2**15)
    monkeypatch.setattr(arrays, "_MOST_SAMPLE_BYTES", 2**17)
    rows = [(f"{n} {text * 100}", label) for n, (text, label) in enumerate(make_rows(2000))]
    write_csv(tmp_path / name, rows)
    keys = {"task": task, "model.name": "unused"} | (
        {"data.text": "text", "data.label": "label"} if "csv" in name else {}
    )
    prepared(write_csv(tmp_path / f"small-{name}", rows[:100]), keys, tmp_path)  # for its imports
    gc.collect()
    before = pa.total_allocated_bytes()
    in_arrow = []
    release = spill.release
    monkeypatch.setattr(spill, "release", lambda: (in_arrow.append(pa.total_allocated_bytes() - before), release()))
    tracemalloc.start()
    prepared(tmp_path / name, keys, tmp_path)[1].save(tmp_path / "saved")
    in_python = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert in_python + max(in_arrow) < (tmp_path / name).stat().st_size / 2
