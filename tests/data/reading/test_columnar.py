import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from textmill.data.reading import ReadOptions, read_table
from textmill.runtime.errors import UserError


def test_typed_columns_become_text(tmp_path):
    columns = {
        "text": (["null", ""], ["null", None]),
        "int": ([-1, None], ["-1", None]),
        "float": ([1.0, float("nan")], ["1", None]),
        "bool": ([True, False], ["true", "false"]),
        "category": (pa.array(["a", None]).dictionary_encode(), ["a", None]),
        "bytes": ([b"caf\xc3\xa9", None], ["café", None]),
        "nested": ([{"a": ["é"]}, None], ['{"a": ["é"]}', None]),
        "day": ([datetime.date(2024, 3, 1), None], ["2024-03-01", None]),
        "nothing": ([None, None], [None, None]),
    }
    pq.write_table(pa.table({name: stored for name, (stored, _) in columns.items()}), tmp_path / "part-0")
    table = read_table(str(tmp_path / "part-0"), ReadOptions())
    assert table.cells.to_pydict() == {name: text for name, (_, text) in columns.items()}
    assert set(table.cells.schema.types) == {pa.large_string()}
    assert table.where(1) == "part-0, row 2"


def test_partition_folders_become_a_column(tmp_path, rows):
    pq.write_to_dataset(pa.table({"text": ["x", "y"], "label": ["a b", "c"]}), tmp_path, partition_cols=["label"])
    assert rows(read_table(str(tmp_path), ReadOptions())) == [("x", "a b"), ("y", "c")]


def test_a_cut_off_file(read):
    with pytest.raises(UserError, match=r"a\.parquet cannot be read as Parquet"):
        read("a.parquet", b"PAR1\x15\x04")
