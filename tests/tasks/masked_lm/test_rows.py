import pytest

from textmill.pipelines import check
from textmill.runtime.errors import UserError
from textmill.tasks.loading import example_config

LINES = [f"{number}, said the clerk,\tand left" for number in range(200)]


def test_plain_text_is_one_row_a_line_whatever_commas_it_has(tmp_path):
    (tmp_path / "notes.raw").write_text("\n \n".join(LINES))
    (tmp_path / "notes.csv").write_text("id,body\n0,\n" + "".join(f'{n},"{line}"\n' for n, line in enumerate(LINES)))
    plain, table = (check(tmp_path / name, {"task": "masked-lm"}) for name in ("notes.raw", "notes.csv"))
    assert (plain.rows, plain.examples[0]["text"], plain.dropped) == (200, LINES[0], {})
    assert (table.fingerprint, table.text, table.dropped) == (plain.fingerprint, "body", {"no_text": 1})


def test_a_column_that_is_not_there_is_refused(tmp_path):
    (tmp_path / "notes.csv").write_text("id,body\n1,some words\n")
    with pytest.raises(UserError, match="no such column"):
        check(tmp_path / "notes.csv", {"task": "masked-lm", "data.text": "note"})


def test_the_bundled_example_has_enough_test_rows_to_be_judged():
    assert check(example_config("domain")).splits["test"] >= 20
