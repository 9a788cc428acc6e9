import json

import pytest

from textmill.data.reading import ReadOptions, read_table
from textmill.runtime.errors import UserError

RECORDS = [{"text": "good one", "label": 1}, {"text": "bad one", "label": 0}]


@pytest.mark.parametrize("name", ["a.json", "a.dat"])
@pytest.mark.parametrize(
    "content",
    [
        json.dumps(RECORDS),
        json.dumps(RECORDS, indent=2),
        "[\n" + ",\n".join(map(json.dumps, RECORDS)) + "\n]",
        "[" + ",\n".join(map(json.dumps, RECORDS)) + "]",
        "\n".join(map(json.dumps, RECORDS)),
        "\n".join(json.dumps(record, indent=2) for record in RECORDS),
        json.dumps({"version": 1, "data": RECORDS}),
        json.dumps({"text": ["good one", "bad one"], "label": [1, 0]}),
        json.dumps({"text": {"0": "good one", "1": "bad one"}, "label": {"0": 1, "1": 0}}),
        json.dumps({"a": RECORDS[0], "b": RECORDS[1]}),
        json.dumps({"columns": ["text", "label"], "data": [["good one", 1], ["bad one", 0]]}),
        json.dumps([["text", "label"], ["good one", 1], ["bad one", 0]]),
        '{"text": "good one", "label": 1}\n{"Label": 0, "TEXT ": "bad one"}',
    ],
)
def test_shapes(read, name, content):
    assert read(name, content).cells.to_pydict() == {"text": ["good one", "bad one"], "label": ["1", "0"]}


def test_values_become_text(read):
    values = ["1.10", "-1", '"007"', "true", "null", "NaN", '""', '"None"', '{"a": [1.5, "é"]}', '"\\ud83d"']
    table = read("a.jsonl", "".join(f'{{"v": {value}}}\n' for value in values))
    expected = ["1.10", "-1", "007", "true", None, None, None, "None", '{"a": [1.5, "é"]}', "\ufffd"]
    assert table.cells["v"].to_pylist() == expected


def test_keys_may_come_and_go(read, rows):
    table = read("a.jsonl", '{"a": "x\u2028y"}\n\n{"b": 2, "B": 3}\n{"a": 4}\n')
    assert rows(table) == [("x\u2028y", None, None), (None, "2", "3"), ("4", None, None)]
    assert table.where(1) == "a.jsonl:3"


def test_a_few_broken_lines_are_emptied_and_many_refused(read, rows):
    good = '{"text": "fine", "label": "a"}\n'
    table = read("a.jsonl", good * 30 + '{"text": "cut sh')
    assert (rows(table)[-1], table.where(30)) == ((None, None), "a.jsonl:31")
    assert "a.jsonl:31: not valid JSON" in table.notes[0]
    with pytest.raises(UserError, match=r"a\.jsonl:2: not valid JSON"):
        read("a.jsonl", good + "{'text': 'python'}\n" + good)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[\n{"a": 1},\n{"a" 2}\n]', r"a\.json:3 is not valid JSON"),
        (json.dumps({"old": RECORDS, "new": RECORDS}), "several lists of rows: old, new"),
        (json.dumps({"greet": ["hi there"], "leave": ["bye now"]}), "not clearly its columns"),
        ('[{"a": 1}, 2]', r"a\.json, row 2 is not a JSON object"),
        ("3", "single JSON value"),
    ],
)
def test_refusals(read, content, message):
    with pytest.raises(UserError, match=message):
        read("a.json", content)


def test_text_that_starts_with_a_bracket_is_not_json(read, rows):
    assert rows(read("a.txt", "[1] see above\t0\n[sic] he said\t1\n"))[0] == ("[1] see above", "0")


@pytest.mark.parametrize(("form", "place"), [("{}\n{}\n", "a.json:2"), ("[{}, {}]", "a.json")])
def test_a_key_that_stands_twice_is_warned_of(read, rows, form, place):
    table = read("a.json", form.format('{"text": "a", "label": 1}', '{"label": 1, "text": "b", "label": 0}'))
    assert rows(table) == [("a", "1"), ("b", "0")]
    assert table.notes == [f"{place}: an object has a key twice, such as 'label', and only its last value was read."]


def test_columns_stay_columns_though_one_is_called_tokens(tmp_path):
    (tmp_path / "a.json").write_text('{"text": ["a b", "c"], "tokens": ["a b", "c"], "label": ["x", "y"]}')
    assert read_table(str(tmp_path / "a.json"), ReadOptions()).cells["label"].to_pylist() == ["x", "y"]
