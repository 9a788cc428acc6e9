import gzip
import json

import pytest

from textmill.data.reading import limits
from textmill.runtime.errors import UserError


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
