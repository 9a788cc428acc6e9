"""A file for one task, given to another."""

import pytest

from support.rows import chat, make_rows, make_tagged, write_conll, write_csv, write_jsonl
from textmill import pipelines
from textmill.runtime.errors import UserError

TEXTS = [text for text, _ in make_rows(300)]


@pytest.mark.parametrize("task", ["classify", "causal-lm", "masked-lm", "seq2seq", "intent-slot", "ner", "regress"])
@pytest.mark.parametrize("has_prompt", [False, True])
def test_chats_are_sent_to_instruct(tmp_path, task, has_prompt):
    records = [{"messages": chat(text, "Sorry")} | ({"prompt": text} if has_prompt else {}) for text in TEXTS]
    with pytest.raises(UserError, match=r"'messages' holds chats.*--set task=instruct"):
        pipelines.check(write_jsonl(tmp_path / "a.jsonl", records), {"task": task})


def test_chats_can_still_be_classified_and_a_named_column_be_learnt(tmp_path):
    records = [{"text": text, "messages": chat(text, "Sorry"), "label": label} for text, label in make_rows(300)]
    for keys in ({}, {"task": "masked-lm", "data.text": "text"}):
        found = pipelines.check(write_jsonl(tmp_path / "a.jsonl", records), keys)
        assert found.splits
        assert "task=instruct" in found.warnings[0]


@pytest.mark.parametrize("task", ["classify", "masked-lm", "causal-lm", "seq2seq"])
def test_a_column_that_the_task_does_not_read_stops_nothing(tmp_path, task):
    for other in ({"messages": chat("Hi", "Hello")}, {"ner_tags": ["O", "B-city"]}):
        own = "target" if task == "seq2seq" else "label"
        records = [{"text": text, own: label} | other for text, label in make_rows(300)]
        assert pipelines.check(write_jsonl(tmp_path / "a.jsonl", records), {"task": task}).text == "text"


def test_a_mistyped_column_is_not_blamed_on_another_of_numbers(tmp_path):
    file = write_csv(
        tmp_path / "a.csv", [(*row, n / 7) for n, row in enumerate(make_rows(50))], ("text", "label", "price")
    )
    with pytest.raises(UserError, match="Did you mean") as error:
        pipelines.check(file, {"data.label": "lable"})
    assert "regress" not in str(error.value)


@pytest.mark.parametrize("task", ["classify", "instruct", "regress"])
def test_tags_are_sent_to_ner(tmp_path, task):
    rows = make_tagged(50)
    lists = write_jsonl(tmp_path / "a.jsonl", [{"tokens": tokens, "ner_tags": tags} for tokens, tags in rows])
    for file in (lists, write_conll(tmp_path / "a.tsv", rows)):
        with pytest.raises(UserError, match="--set task=ner"):
            pipelines.check(file, {"task": task})


@pytest.mark.parametrize(
    ("label", "is_quantity"),
    [
        (lambda row: row % 26 / 5, True),
        (lambda row: 18 + row % 60, True),
        (lambda row: row * 1.37, True),
        (lambda row: 1 + row % 5, False),
        (lambda row: (1 + row % 10) / 2, False),
        (lambda row: row % 77, False),
        (lambda row: ["O", "A", "B-cell"][row % 3], False),
    ],
    ids=["similarities", "ages", "prices", "stars", "half stars", "class ids", "classes like tags"],
)
def test_many_numbers_are_sent_to_regress_and_a_rating_stays_classes(tmp_path, label, is_quantity):
    found = pipelines.check(write_csv(tmp_path / "a.csv", [(text, label(row)) for row, text in enumerate(TEXTS)]))
    assert any("--set task=" in warning for warning in found.warnings) == is_quantity
    assert found.splits or "--set task=regress" in found.warnings[-1]
