import gzip
import io
import json
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather

from textmill.data.reading import ReadOptions, blocks, documents, limits, read_table, spreadsheet
from textmill.data.reading.columnar import parquet_blocks
from textmill.runtime.errors import UserError
from textmill.tasks.loading import load_config


def test_cell_size(read, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CELL_BYTES", 100)
    assert read("a.csv", f"text,label\nshort,a\n{'x' * 100},b\n").cells.num_rows == 2
    with pytest.raises(UserError, match=r"a\.csv:3 has a cell of 101 bytes"):
        read("a.csv", f"text,label\nshort,a\n{'x' * 101},b\n")


def test_columns(read):
    names = [f"c{n}" for n in range(limits.MAX_COLUMNS + 1)]
    for name, content in [
        ("a.csv", (",".join(names) + "\n") * 2),
        ("a.json", json.dumps([dict.fromkeys(names)])),
    ]:
        with pytest.raises(UserError, match="2,001 columns; the limit is 2,000"):
            read(name, content)


def test_json_depth(read):
    def nested(depth):
        return '{"text": ' + "[" * depth + "]" * depth + "}\n"

    assert read("a.jsonl", nested(limits.MAX_JSON_DEPTH) * 2).cells.num_rows == 2
    for depth in (limits.MAX_JSON_DEPTH + 1, 100_000):
        with pytest.raises(UserError, match="deeper than the limit"):
            read("a.jsonl", nested(depth) * 2)


def test_unpacked_size(read, zipped, monkeypatch):
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 1000)
    assert (
        read("a.csv", gzip.compress(b"a,1\n" * 300)).cells.num_rows == 300
    )  # streamed, and not a hundred times its size
    monkeypatch.setattr(limits, "MAX_UNPACKED_TIMES", 10)
    half = gzip.compress(b"a,1\n" * 150)
    for packed in (
        gzip.compress(b"a,1\n" * 300),
        zipped({"a": "a,1\n" * 300}),
        zipped({"a": half, "b": half}),
    ):
        with pytest.raises(UserError, match="unpacks to more than the limit"):
            read("a.csv", packed)


def test_archive_depth(read):
    packed = b"text,label\ngood,a\n"
    for _ in range(limits.MAX_ARCHIVE_DEPTH):
        packed = gzip.compress(packed)
    assert read("a.gz", packed).cells.num_rows == 1
    with pytest.raises(UserError, match="times over"):
        read("a.gz", gzip.compress(packed))


def test_a_large_compressed_file_is_measured_before_it_is_kept(read, monkeypatch):
    monkeypatch.setattr(documents, "_UNMEASURED_BYTES", 100)
    assert read("a.csv.gz", gzip.compress(b"text,label\n" + b"a fine day,good\n" * 500)).cells.num_rows == 500


REPEATED = ["word " * 200] * 100
ENCODINGS = {
    "dictionary": (REPEATED, {}),
    "lists": ([[text] for text in REPEATED], {}),
    "objects": ([{"body": text} for text in REPEATED], {}),
    "different texts": ([f"{n:03}{text[3:]}" for n, text in enumerate(REPEATED)], {}),
    "maps": (pa.array([[("k", text)] for text in REPEATED], pa.map_(pa.string(), pa.string())), {}),
    "fixed sizes": (pa.array([text.encode() for text in REPEATED], pa.binary(1000)), {}),
    "shared beginnings": (REPEATED, {"use_dictionary": False, "column_encoding": {"text": "DELTA_BYTE_ARRAY"}}),
    "row groups": (REPEATED, {"row_group_size": 20}),
    "runs of numbers": ([7] * 12_500, {}),
}


@pytest.mark.parametrize(("values", "options"), ENCODINGS.values(), ids=ENCODINGS)
def test_parquet_counts_as_large_as_it_is_spelled_out(tmp_path, monkeypatch, values, options):
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"text": values}), path, store_schema=False, write_statistics=False, **options)
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 120_000)
    assert read_table(str(path), ReadOptions()).cells.num_rows == len(values)
    assert max(part.cells.num_rows for part in parquet_blocks(path, "a", 10_000)) <= len(values) // 10 + 1
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 90_000)
    monkeypatch.setattr(limits, "MAX_UNPACKED_TIMES", 2)
    monkeypatch.setattr(blocks, "parquet_blocks", None)
    with pytest.raises(UserError, match="unpacks to more than the limit"):
        read_table(str(path), ReadOptions())


@pytest.mark.parametrize("compressed", [True, False])
def test_so_does_arrow(tmp_path, monkeypatch, compressed):
    column = pa.array(REPEATED) if compressed else pa.array(REPEATED).dictionary_encode()
    feather.write_feather(pa.table({"text": column}), tmp_path / "a.arrow", "zstd" if compressed else "uncompressed")
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 90_000)
    with pytest.raises(UserError, match="unpacks to more than the limit"):
        read_table(str(tmp_path / "a.arrow"), ReadOptions())


def test_a_workbook_is_measured_before_its_cells_are_loaded(read, workbook, zipped, monkeypatch):
    def changed(row, **more):
        with zipfile.ZipFile(io.BytesIO(workbook(Rows=[["text", "label"], ["fine", "a"]], Far=[["x"]]))) as book:
            files = {name: book.read(name).decode() for name in book.namelist()}
        sheet = "xl/worksheets/2.xml"
        return zipped(files | more | {sheet: files[sheet].replace("</sheetData>", f"{row}</sheetData>")})

    far = changed('<row r="900000"><c r="CA900000"><v>1</v></c></row>')
    assert read("a.xlsx", far, sheet="Rows").cells.num_rows == 1
    only_formatted = changed('<row r="900000"><c r="CA900000" s="1"/><c r="CB900000" s="1"></c></row>')
    assert read("a.xlsx", only_formatted).cells.num_rows == 1

    monkeypatch.setattr(spreadsheet, "_read_sheet", None)
    with pytest.raises(UserError, match="spans 71,100,000 cells"):
        read("a.xlsx", far)
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 90_000)
    rows = "".join(f'<row r="{n}"><c r="A{n}" t="s"><v>1</v></c></row>' for n in range(2, 102))
    strings = f"<sst><si><t>short</t></si><si><t>{REPEATED[0]}</t></si></sst>"
    with pytest.raises(UserError, match="unpacks to more than the limit"):
        read("a.xlsx", changed(rows, **{"xl/sharedStrings.xml": strings}), sheet="Far")


def test_yaml_aliases_have_a_limit_and_a_message_stays_short(save):
    def nested(levels):
        lines = [f"  - &l{n} [{', '.join([f'*l{n - 1}' if n else 'x'] * 10)}]\n" for n in range(levels)]
        return save("a.yaml", "data: {train: a.csv}\ntrain:\n epochs:\n" + "".join(lines))

    for levels, words in ((12, "aliases expand to more than the limit"), (4, r"train\.epochs should be")):
        with pytest.raises(UserError, match=words) as raised:
            load_config(nested(levels))
        assert len(str(raised.value)) < 500
    with pytest.raises(UserError, match="not valid YAML"):
        load_config(save("a.yaml", "data: &self {train: *self}\n"))
    assert load_config(save("a.yaml", "data: {train: &rows /a.csv, test: *rows}\n")).data.test == "/a.csv"
