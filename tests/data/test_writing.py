import csv
import datetime
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from textmill.data.reading import ReadOptions
from textmill.data.reading.blocks import read_blocks
from textmill.data.reading.spool import Block, Spool
from textmill.data.writing import check_output, write_blocks
from textmill.runtime.errors import UserError


def convert(source, output):
    write_blocks(output, Spool("rows", read_blocks(str(source), ReadOptions()), io.BytesIO()).blocks(2))
    return output


def test_no_text_becomes_a_formula_and_numbers_stay_numbers(tmp_path):
    formulas = ["=1+1", "+1+1", "-1+1", "@SUM(A1)", "\t=1", "\r=1", "  =1", "\n=1", "＝1", "-1\n=1"]
    harmless = ["-1", "+1", "-0.5", "-1e-3", "-1,5", "007", 'a "b", c', "a;=1+1", "x=1"]
    cells = pa.table({"=name": formulas + harmless})
    write_blocks(tmp_path / "a.csv", [Block(cells[:3], cells[:3]), Block(cells[3:], cells[3:])])
    with (tmp_path / "a.csv").open(newline="", encoding="utf-8") as file:
        assert list(csv.reader(file)) == [[f"'{cell}"] for cell in ["=name", *formulas]] + [[c] for c in harmless]
    assert b"\n-1\n" in (tmp_path / "a.csv").read_bytes()
    assert b'\n"a;=1+1"\n' in (tmp_path / "a.csv").read_bytes()


def test_columns_keep_their_types(tmp_path):
    columns = {
        "text": pa.array(["=one", None, "007"], pa.large_string()),
        "id": [2**60, None, -1],
        "share": [0.1, float("inf"), 2.5],
        "tags": [["a"], [], None],
        "day": [datetime.date(2024, 3, day) for day in (1, 2, 3)],
    }
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    assert pq.read_table(convert(tmp_path / "a.parquet", tmp_path / "b.parquet")) == pa.table(columns)
    lines = convert(tmp_path / "a.parquet", tmp_path / "b.jsonl").read_text()
    assert [json.loads(line) for line in lines.splitlines()] == [
        {"text": "=one", "id": 2**60, "share": 0.1, "tags": ["a"], "day": "2024-03-01"},
        {"text": None, "id": None, "share": None, "tags": [], "day": "2024-03-02"},
        {"text": "007", "id": -1, "share": 2.5, "tags": None, "day": "2024-03-03"},
    ]
    assert convert(tmp_path / "b.jsonl", tmp_path / "c.jsonl").read_text() == lines
    assert len(pq.read_table(convert(tmp_path / "b.jsonl", tmp_path / "c.parquet"))) == 3


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.parquet"])
def test_a_failure_leaves_the_old_file_and_nothing_else(tmp_path, name):
    def failing():
        yield Block(pa.table({"text": ["x"]}), pa.table({"text": ["x"]}))
        raise KeyboardInterrupt

    (tmp_path / name).write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_blocks(tmp_path / name, failing())
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "old")]


@pytest.mark.parametrize(("name", "words"), [("a.xlsx", r"\.jsonl, \.parquet, \.csv"), ("no/a.csv", "no folder")])
def test_an_output_that_cannot_be_written_is_refused(tmp_path, name, words):
    with pytest.raises(UserError, match=words):
        check_output(tmp_path / name)
