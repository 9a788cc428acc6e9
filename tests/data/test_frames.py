import datasets
import numpy as np
import pandas as pd
import pytest

from support.rows import make_rows, write_csv
from textmill import pipelines
from textmill.runtime.errors import UserError

ROWS = make_rows(100)
FRAME = pd.DataFrame(ROWS, columns=["text", "label"])


def test_rows_in_memory_are_the_rows_of_the_file(tmp_path):
    expected = pipelines.check(write_csv(tmp_path / "a.csv", ROWS))
    encoded = datasets.Dataset.from_pandas(FRAME).class_encode_column("label").shuffle(0)
    for rows in (FRAME, FRAME.astype({"label": "category"}).set_axis(range(5, 105)), pd.DataFrame(ROWS), encoded):
        found = pipelines.check(rows)
        assert (found.fingerprint, found.labels) == (expected.fingerprint, expected.labels)


def test_splits_come_from_a_dataset_dict_or_from_overrides():
    parts = {"train": FRAME[:70], "validation": FRAME[70:80], "test": FRAME[80:]}
    sizes = {split: len(rows) for split, rows in parts.items()}
    together = datasets.DatasetDict({split: datasets.Dataset.from_pandas(rows) for split, rows in parts.items()})
    assert pipelines.check(together).splits == sizes
    overrides = {"data.validation": together["validation"], "data.test": parts["test"]}
    assert pipelines.check(parts["train"], overrides).splits == sizes


def test_cells_of_mixed_types_and_arrays_of_labels():
    mixed = pipelines.check(FRAME.assign(label=[1, "1", 2.0, "two", np.nan] * 20))
    assert (mixed.labels, mixed.dropped) == ({"1": 40, "2": 20, "two": 20}, {"no_label": 20})
    several = pipelines.check(FRAME.assign(label=[np.array(["a", "b"]), ["b"]] * 50))
    assert several.labels == {"a": 50, "b": 100}


def test_anything_else_is_refused():
    with pytest.raises(UserError, match="Pass a path, a pandas frame"):
        pipelines.check(ROWS)


def test_unusual_columns_do_no_harm():
    frame = FRAME.assign(
        bins=pd.cut(range(100), 3),
        sparse=pd.arrays.SparseArray([0, 1] * 50),
        kinds=pd.Categorical([1, "a"] * 50),
        day=pd.Timestamp("2024-01-01"),
    )
    assert pipelines.check(frame).fingerprint == pipelines.check(FRAME).fingerprint
