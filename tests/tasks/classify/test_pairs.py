import hashlib

import pyarrow as pa
import pytest

from support.rows import write_csv
from textmill.data.splits import with_ids
from textmill.pipelines.commands.check import check
from textmill.runtime.errors import UserError

HEADER = ("premise", "hypothesis", "label")
ROWS = [(f"the premise number {row % 2}", f"a guess g{row} h{row}", "yes" if row % 3 else "no") for row in range(200)]
PAIR = {"data.text_pair": "hypothesis"}


def test_a_pairs_identity_follows_both_texts_and_never_changes():
    pairs = [("a b", "c"), ("A  b ", " C"), ("a", "b c"), ("c", "a b"), ("a b", "d")]
    table = pa.Table.from_pylist([{"text": text, "text_pair": pair, "answer": "x"} for text, pair in pairs])
    rows = with_ids(table)
    ids = rows["text_id"].to_pylist()
    assert ids[0] == ids[1] == int.from_bytes(hashlib.sha256(b"a b \0 c").digest()[:8])
    assert (len(set(ids)), len(set(rows["row_id"].to_pylist()))) == (4, 5)


def test_rows_that_share_one_text_are_neither_duplicates_nor_conflicts(tmp_path):
    rows = [*ROWS, ROWS[0], ("the premise number 0", "", "no")]
    found = check(write_csv(tmp_path / "rows.csv", rows, HEADER), PAIR)
    assert found.columns == {"text": "premise", "text_pair": "hypothesis", "label": "label"}
    assert (found.rows, sum(found.splits.values()), found.dropped) == (201, 200, {"no_text_pair": 1})
    assert found.warnings == ["Dropped 1 row with no text pair: rows.csv:203."]


def test_a_test_file_takes_only_its_own_pairs_out_of_train(tmp_path):
    test = write_csv(tmp_path / "test.csv", [row[::-1] for row in ROWS[:30]], HEADER[::-1])
    found = check(write_csv(tmp_path / "rows.csv", ROWS, HEADER), {**PAIR, "data.test": test})
    assert (found.splits["test"], sum(found.splits.values())) == (30, 200)


def test_a_wrong_pair_column_is_refused(tmp_path):
    file = write_csv(tmp_path / "rows.csv", ROWS, HEADER)
    with pytest.raises(UserError, match="are both the column 'hypothesis'"):
        check(file, {**PAIR, "data.text": 1})
    test = write_csv(tmp_path / "test.csv", [row[::2] for row in ROWS], HEADER[::2])
    with pytest.raises(UserError, match=r"text_pair is 'hypothesis', but .*test\.csv has no such column"):
        check(file, {**PAIR, "data.test": test})
