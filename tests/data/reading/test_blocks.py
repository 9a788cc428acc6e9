"""A file that is read in many small blocks gives what it gives when read whole."""

import csv
import gzip
import io
import json
import random
import tracemalloc

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from textmill.data.reading import ReadOptions, blocks, limits, read_table
from textmill.data.reading.documents import open_documents
from textmill.data.reading.encoding import decode
from textmill.data.reading.formats import read_document
from textmill.data.reading.joining import join_parts
from textmill.data.reading.spool import Spool
from textmill.runtime.errors import UserError
from textmill.tasks.intent_slot import files

PLAIN = ["good", "bad", "the", "parcel", "café", "it’s", "well,", "so;"]
AWKWARD = [*PLAIN, '"so"', '5"', "\n", "\r\n", '",', "a,1\nb"]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 1000)


def make(words, count=300, seed=0):
    draw = random.Random(seed)
    return [(f"item {n} " + " ".join(draw.choices(words, k=6)) + " end", str(n % 2)) for n in range(count)]


def as_csv(rows, **dialect):
    out = io.StringIO()
    csv.writer(out, **dialect).writerows(rows)
    return out.getvalue()


def as_parquet(rows):
    out = io.BytesIO()
    pq.write_table(pa.table(list(zip(*rows, strict=True)), ["text", "label"]), out, row_group_size=200)
    return out.getvalue()


def spooled(path, parts):
    spool = Spool(path, parts, io.BytesIO())
    return pa.concat_tables(block.cells for block in spool.blocks(7))


HEADER = [("text", "label")]
FORMS = {
    "quoted.csv": as_csv(HEADER + make(AWKWARD)),
    "no-header.csv": as_csv(make(AWKWARD, seed=1), delimiter=";"),
    "titled.csv": "sep=;\r\nExport of March\r\n\r\n" + as_csv(HEADER + make(AWKWARD, seed=2), delimiter=";"),
    "marked.csv": as_csv(HEADER + make(AWKWARD, seed=3), quoting=csv.QUOTE_ALL).encode("utf-8-sig"),
    "wide.csv": as_csv(HEADER + make(AWKWARD, seed=4)).encode("utf-16"),
    "unmarked.csv": as_csv(HEADER + make(AWKWARD, seed=4)).encode("utf-16-be"),
    "legacy.csv": as_csv(HEADER + make(PLAIN), lineterminator="\r").encode("cp1252"),
    "hive.txt": as_csv([("label", "text"), *((n, f"{text}\n" * 3) for text, n in make(["ok"]))], delimiter="\x01"),
    "spark.csv": "text,label\n" + "".join('"{}",{}\n'.format(t.replace('"', '\\"'), n) for t, n in make(AWKWARD)),
    # Its later blocks would pass for CSV quoting on their own.
    "literal.tsv": "".join(f"{text}\t{label}\n" for text, label in make(AWKWARD[:10]) + [('"Fine"', "1")] * 400),
    # Its first blocks would.
    "late.tsv": "".join(
        f"{text}\t{label}\n" for text, label in [('"Fine"', "1")] * 200 + [('"Go" he said', "0")] * 500
    ),
    "respelled.jsonl": "".join(
        json.dumps({"text" if n < 150 else "Text": t}) + "\n" for n, (t, _) in enumerate(make(PLAIN))
    ),
    "packed.csv.gz": gzip.compress(as_csv(HEADER + make(AWKWARD)).encode()),
    "one-column.csv": as_csv([("text",), *((text,) for text, _ in make(AWKWARD))]),
    "rows.jsonl": "".join(json.dumps({"text": t, "label": n}) + "\n" for t, n in make(AWKWARD)) + '{"late": "x"}\n',
    "fast.txt": "".join(f"__label__{label} {text}\n" for text, label in make(PLAIN)),
    "stsa.dev": "".join(f"{label} {text}\r\n" for text, label in make(PLAIN)),
    "rows.parquet": as_parquet(make(AWKWARD)),
}


@pytest.mark.parametrize("name", FORMS)
def test_blocks_give_the_rows_and_lines_of_the_whole(save, name):
    path = save(name, FORMS[name])
    (document,) = open_documents(path)
    whole = join_parts(path, [read_document(document, ReadOptions())])
    parts = list(blocks.read_blocks(path, ReadOptions()))
    joined = read_table(path, ReadOptions())
    assert joined.cells == whole.cells and joined.where(299) == whole.where(299)
    assert (joined.formats, joined.notes) == (whole.formats, whole.notes)
    assert len(parts) > 5
    assert len(whole.cells) in (300, 301, 700)
    assert spooled(path, parts).to_pydict() == whole.cells.to_pydict()
    if name != "rows.parquet":
        assert [line for part in parts for line in part.origins[0].lines] == whole.origins[0].lines.tolist()


@pytest.mark.parametrize("name", ["wide.csv", "unmarked.csv"])
def test_plain_blocks_name_the_encoding_of_the_whole(save, name):
    (document,) = open_documents(save(name, FORMS[name]))
    whole = decode(FORMS[name], document.name, None)
    texts = list(blocks.plain_blocks(document, None))
    assert b"".join(text.data for text in texts) == whole.data and len(texts) > 5
    assert {(text.encoding, text.notes) for text in texts} == {(whole.encoding, whole.notes)}


def test_a_task_reads_its_own_format_in_blocks(save, monkeypatch):
    path = save("a.tsv", "".join(f'order\t0:4:thing\t"{text}\n' for text, _ in make(PLAIN)))
    parts = list(files.read_source_inputs(path, ReadOptions()))
    assert len(parts) > 5
    monkeypatch.undo()
    assert spooled(path, parts) == files.read_source(path, ReadOptions(), "train").cells


def test_one_json_value_is_read_whole(save):
    path = save("a.json", json.dumps([{"text": text} for text, _ in make(AWKWARD)], indent=1))
    assert [len(part.cells) for part in blocks.read_blocks(path, ReadOptions())] == [300]


def test_a_stray_quote_neither_swallows_rows_nor_holds_up_the_blocks(save, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CELL_BYTES", 2000)
    rows = make(["fine"])
    rows[50] = ('"so it starts', "1")
    path = save("a.csv", "".join(f"{text},{label}\n" for text, label in HEADER + rows))
    parts = list(blocks.read_blocks(path, ReadOptions()))
    assert len(parts) > 5
    assert spooled(path, parts)["text"].to_pylist() == [text for text, _ in rows]


@pytest.mark.parametrize("legacy_rows", [40, 300])
def test_utf8_that_follows_a_guessed_code_page_is_refused_at_its_line(save, legacy_rows):
    content = as_csv(HEADER + make(["café"], legacy_rows)).encode("cp1252") + as_csv(make(["café"])).encode()
    with pytest.raises(UserError, match=rf"a\.csv:{legacy_rows + 2} is UTF-8, unlike earlier lines"):
        list(blocks.read_blocks(save("a.csv", content), ReadOptions()))


def test_an_empty_parquet_column_keeps_its_type(tmp_path):
    path = str(tmp_path / "a.parquet")
    pq.write_table(pa.table({"text": ["one two"], "stars": pa.nulls(1, pa.int8())}), path)
    (block,) = Spool(path, blocks.read_blocks(path, ReadOptions()), io.BytesIO()).blocks(10)
    assert block.typed["stars"].type == pa.int8()


def test_a_fault_far_down_is_named_by_its_line(save):
    path = save("a.csv", as_csv(HEADER + make(["fine"])).encode() + b"caf\xe9,1\n")
    with pytest.raises(UserError, match=r"a\.csv:302 is not valid utf-8"):
        list(blocks.read_blocks(path, ReadOptions(encoding="utf-8")))


def test_files_with_other_orders_spellings_and_types_share_their_columns(save, tmp_path):
    save("d/a.jsonl", '{"id": 1, "n": 1, "text": "one two"}\n{"id": 2, "n": 2, "text": "three four"}\n')
    save("d/b.csv", "Text,N,extra\nfive six,x,y\n")
    spool = Spool("d", blocks.read_blocks(str(tmp_path / "d"), ReadOptions()), io.BytesIO())
    typed = pa.concat_tables(block.typed for block in spool.blocks(10))
    assert typed.to_pylist()[1:] == [
        {"id": "2", "n": "2", "text": "three four", "extra": None},
        {"id": None, "n": "x", "text": "five six", "extra": "y"},
    ]
    assert [isinstance(kind, pa.JsonType) for kind in typed.schema.types] == [True, False, False, False]


def test_memory_follows_the_block_and_not_the_file(save, tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 2**17)
    content = ("text,label\n" + f"{'many words ' * 10},1\n{'more words ' * 10},0\n" * 40_000).encode()
    path, arrow_before, arrow_peak = save("a.csv", content), pa.total_allocated_bytes(), 0
    tracemalloc.start()
    with (tmp_path / "spool").open("w+b") as file:
        spool = Spool(path, blocks.read_blocks(path, ReadOptions()), file)
        for _ in spool.blocks(2048):
            arrow_peak = max(arrow_peak, pa.total_allocated_bytes() - arrow_before)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert spool.rows == 80_000
    assert peak + arrow_peak < len(content) / 2


def test_a_code_page_is_guessed_from_the_first_block_that_is_not_ascii(save):
    rows = make(["plain"]) + make(["café", "crème", "naïve"])
    table = read_table(save("a.csv", as_csv(HEADER + rows).encode("cp1252")), ReadOptions())
    assert table.cells["text"].to_pylist() == [text for text, _ in rows]
    assert len(table.notes) == 1


def test_a_code_page_that_follows_utf8_is_refused_at_its_line(save):
    content = as_csv(HEADER + make(["café"], 40) + make(["plain"])).encode() + as_csv(make(["café"])).encode("cp1252")
    with pytest.raises(UserError, match=r"a\.csv:342 is not valid utf-8"):
        read_table(save("a.csv", content), ReadOptions())


@pytest.mark.parametrize(
    ("name", "good", "bad"), [("a.jsonl", '{"text": "a fine day"}', "{oops"), ("a.csv", "fine,1", "x,y,z,7")]
)
def test_broken_rows_count_against_the_whole_file(save, name, good, bad):
    def content(count):
        return "\n".join(["text,label" if name == "a.csv" else good, *[good] * 500, *[bad] * count, *[good] * 500])

    (note,) = read_table(save(name, content(40)), ReadOptions()).notes
    assert f"{name}:502, 503, 504 and 37 more" in note
    with pytest.raises(UserError, match=r"502, 503, 504 and 57 more: .*\(60 of 1,06\d rows\)"):
        read_table(save(name, content(60)), ReadOptions())
