import csv

import pytest

from textmill.data.columns import choose_columns, choose_text
from textmill.data.reading import ReadOptions, read_table
from textmill.runtime.errors import UserError

COUNT = 40
PROSE = [f"the parcel number {n} came late" for n in range(COUNT)]
MORE_PROSE = [f"a summary of case {n}" for n in range(COUNT)]
BITS = [n % 2 for n in range(COUNT)]
WORDS = [("good", "bad", "so-so")[n % 3] for n in range(COUNT)]
SERIAL = list(range(COUNT))
DATES = [f"2024-03-0{n % 3 + 1}" for n in range(COUNT)]
HASHES = [f"ed{chr(97 + n % 26)}{chr(97 + n // 26)}xyz" for n in range(COUNT)]


@pytest.fixture
def table(tmp_path):
    def build(**columns):
        path = tmp_path / "rows.csv"
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
        return read_table(str(path), ReadOptions(header=True))

    return build


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"Durum": BITS, "Metin": PROSE}, ("Metin", "Durum")),
        ({"n": SERIAL, "day": DATES, "ref": HASHES, "a": PROSE, "b": WORDS}, ("a", "b")),
        ({"userId": BITS, "shop_id": BITS, "a": PROSE, "b": WORDS}, ("a", "b")),
        ({"title": MORE_PROSE, "Text": PROSE, "Label": BITS, "label_text": WORDS}, ("Text", "Label")),
        ({"review": PROSE, "country": WORDS, "sentiment": BITS}, ("review", "sentiment")),
        ({"a": PROSE, "b": ["same"] * COUNT}, ("a", "b")),
        ({"a": PROSE, "b": [f"it is rather {word}" for word in WORDS]}, ("a", "b")),
        ({"a": PROSE, "b": BITS, "remark": ["x", "y"] + [""] * (COUNT - 2)}, ("a", "b")),
        ({"a": [f"包裹第{n}次来晚了" for n in range(COUNT)], "b": WORDS}, ("a", "b")),
    ],
)
def test_one_clear_answer_is_taken(table, columns, expected):
    assert choose_columns(table(**columns), None, None) == expected


def test_several_texts_are_listed(table):
    with pytest.raises(UserError, match=r"(?s)review: 'the parcel.*summary: .*--set data\.text=review"):
        choose_columns(table(review=PROSE, summary=MORE_PROSE, label=BITS), None, None)


@pytest.mark.parametrize("names", [("category", "liked"), ("sentiment", "rating")])
def test_several_labels_are_listed(table, names):
    with pytest.raises(UserError, match=rf"(?s){names[0]}.*{names[1]}.*--set data\.label="):
        choose_columns(table(text=PROSE, **dict(zip(names, (WORDS, BITS), strict=True))), None, None)


@pytest.mark.parametrize("column", [{"id": BITS}, {"n": SERIAL}, {"ref": HASHES}])
def test_an_id_is_never_the_label_or_the_text(table, column):
    with pytest.raises(UserError, match="looks like the label"):
        choose_columns(table(text=PROSE, **column), None, None)
    with pytest.raises(UserError, match="looks like the text"):
        choose_columns(table(label=WORDS, **column), None, None)


def test_named_and_excluded_columns_leave_the_running(table):
    rows = table(review=PROSE, summary=MORE_PROSE, fold=BITS, mood=WORDS)
    assert choose_columns(rows, " REVIEW", None, exclude=["fold"]) == ("review", "mood")
    assert choose_columns(rows, 1, "2") == ("summary", "fold")
    assert choose_text(rows, None, exclude=["review"]) == "summary"
    assert choose_text(rows, 3) == "mood"


def test_text_and_label_must_differ(table):
    with pytest.raises(UserError, match="both the column 'text'"):
        choose_columns(table(text=PROSE, label=BITS), "text", 0)


@pytest.mark.parametrize("ref", ["lable", 2, -1])
def test_a_missing_column_lists_the_others(table, ref):
    with pytest.raises(UserError, match=r"(?s)data\.label is .*Its columns are: text, label\."):
        choose_columns(table(text=PROSE, label=BITS), None, ref)
