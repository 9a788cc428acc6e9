"""Chats in each layout, which all have to give the same rows."""

import json

import datasets
import pandas as pd
import pytest

from support.rows import chat, write_csv, write_jsonl
from textmill import pipelines
from textmill.data import dataset
from textmill.data.spec import Targets
from textmill.pipelines.commands.predict import file_inputs
from textmill.runtime.errors import UserError
from textmill.tasks import get_task
from textmill.tasks.loading import load_config

TASK = {"task": "instruct"}
PAIRS = [(f'Translate "it\'s"\n\nday {number}', f"Tag {number}") for number in range(5)]
LAYOUTS = {
    "messages beside their prompt": lambda ask, answer: {"prompt": ask, "messages": chat(ask, answer)},
    "messages beside their answer": lambda ask, answer: {"answer": "?", "prompt": chat(ask), "chat": chat(ask, answer)},
    "ShareGPT": lambda ask, answer: {
        "conversations": [{"from": "human", "value": ask}, {"from": "gpt", "value": answer}]
    },
    "parts": lambda ask, answer: {"messages": chat([{"type": "text", "text": ask}], answer)},
    "an open question": lambda ask, answer: {"messages": chat(ask, answer, "Thanks")},
    "completion": lambda ask, answer: {"prompt": f"{ask}\n", "completion": f" {answer}"},
    "both as messages": lambda ask, answer: {"prompt": chat(ask), "completion": chat(ask, answer)[1:]},
    "Alpaca": lambda ask, answer: dict(zip(("instruction", "input"), ask.split("\n\n"), strict=True), output=answer),
    "Alpaca without input": lambda ask, answer: {"instruction": ask, "input": "", "output": answer, "text": "…"},
    "input and output": lambda ask, answer: {"id": 3, "input": ask, "output": answer},
}


def checked(tmp_path, records, keys=None):
    return pipelines.check(write_jsonl(tmp_path / "a.jsonl", records), TASK | (keys or {}))


@pytest.fixture
def clean(tmp_path):
    found = checked(tmp_path, [{"messages": chat(*pair)} for pair in PAIRS])
    assert found.examples[0] == {"text": PAIRS[0][0], "answer": "Tag 0"}
    return found.fingerprint


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(tmp_path, clean, layout):
    assert checked(tmp_path, [LAYOUTS[layout](*pair) for pair in PAIRS]).fingerprint == clean


def test_a_file_of_one_chat_has_one_row(tmp_path):
    assert checked(tmp_path, [{"messages": chat("Hi", "Hello")}]).examples == [{"text": "Hi", "answer": "Hello"}]


def test_chats_as_pandas_and_datasets_save_them(tmp_path, clean):
    columns = {"messages": [chat(*pair) for pair in PAIRS]}
    pd.DataFrame(columns).to_csv(tmp_path / "pandas.csv", index=False)
    datasets.Dataset.from_dict(columns).to_csv(tmp_path / "datasets.csv")
    datasets.Dataset.from_dict(columns).to_parquet(tmp_path / "a.parquet")
    for name in ("pandas.csv", "datasets.csv", "a.parquet"):
        assert pipelines.check(tmp_path / name, TASK).fingerprint == clean, name


def test_two_columns_have_to_be_named_unless_it_is_clear_which_is_which(tmp_path, clean):
    file = write_csv(tmp_path / "a.csv", [pair[::-1] for pair in PAIRS], ("german", "english"))
    with pytest.raises(UserError, match=r"data\.text=COLUMN --set data\.target=COLUMN"):
        pipelines.check(file, TASK | {"data.header": True})
    assert pipelines.check(file, TASK | {"data.text": "english"}).fingerprint == clean


def test_a_system_prompt_and_a_history_may_have_columns_of_their_own(tmp_path):
    whole = checked(tmp_path, [{"messages": chat("Hi", "Hello", *pair, system="Be brief.")} for pair in PAIRS])
    apart = [
        {"system": "Be brief.", "history": [["Hi", "Hello"]], "query": ask, "response": said} for ask, said in PAIRS
    ]
    assert checked(tmp_path, apart).fingerprint == whole.fingerprint


@pytest.mark.parametrize(
    "answer",
    [[{"name": "Ann", "role": "developer"}], [{"type": "PER", "text": "Ann"}], "    x = 1\n    return x"],
    ids=["like messages", "like parts", "indented"],
)
def test_an_answer_stays_as_it_is(tmp_path, answer):
    expected = answer if isinstance(answer, str) else json.dumps(answer)
    for record in ({"prompt": "Go", "completion": answer}, {"messages": chat("Go", answer)}):
        assert checked(tmp_path, [record] * 2).examples[0]["answer"] == expected


def test_other_columns_are_left_alone_or_can_be_turned_off(tmp_path, clean):
    records = [
        {"user": "ann", "source": "web", "text": ask, "response": said, "history": "long"} for ask, said in PAIRS
    ]
    assert checked(tmp_path, records, {"data.history": False}).fingerprint == clean


@pytest.mark.parametrize(
    ("record", "trained", "expected"),
    [
        ({"instruction": "a", "context": "b", "system_prompt": "c"}, {}, ["instruction", "context", "system_prompt"]),
        ({"input": "a", "output": "b"}, {}, ["input"]),
        ({"prompt": "a", "messages": chat("a")}, {}, ["messages"]),
        ({"q": "a", "context": "b"}, {"text": "q", "input": "false"}, ["q"]),
    ],
)
def test_a_file_to_predict_has_its_inputs_where_training_had_them(tmp_path, record, trained, expected):
    names = dict.fromkeys(["text", "input", "system", "history"]) | trained
    with file_inputs(write_jsonl(tmp_path / "a.jsonl", [record] * 2), "instruct", (), names) as inputs:
        assert list(inputs.columns.values()) == expected


def test_a_chat_that_cannot_be_learnt_is_dropped_with_its_reason(tmp_path):
    odd = [
        chat("Hi"),
        chat("Hi", " "),
        chat("", "Hello"),
        [*chat("Hi"), {"role": "assistant", "content": "Hello", "weight": 0}],
        [*chat("Hi"), {"role": "assistant", "tool_calls": [{"id": "1"}]}],
        chat([{"type": "image_url", "image_url": "cat.png"}], "A cat"),
        [*chat("Hi"), {"role": "narrator", "content": "Later"}],
    ]
    found = checked(tmp_path, [{"messages": messages} for messages in [*(chat(*pair) for pair in PAIRS * 2), *odd]])
    assert found.dropped == {
        "no_answer": 3,
        "no_prompt": 1,
        "tool_calls": 1,
        "images_or_other_parts_that_are_no_text": 1,
        "a_role_other_than_system,_user_or_assistant": 1,
    }


@pytest.mark.parametrize(
    ("answer", "gate", "is_json"),
    [
        ("billing", "exact_match", False),
        ("inform(name[Dirt: Showdown], esrb[E 10+ (for Everyone 10 and Older)], genres[sport])", "exact_match", False),
        ('{"city": "New York", "nights": 2}', "exact_match", True),
        ('{"reply": "We will send you a new one today."}', "bits_per_byte", True),
        ("I am sorry, we will correct it.", "bits_per_byte", False),
        ("ご不便をおかけして大変申し訳ございません", "bits_per_byte", False),
        ("x = 1\n" * 50, "bits_per_byte", False),
    ],
)
def test_the_answers_choose_the_metrics(tmp_path, answer, gate, is_json):
    records = [{"messages": chat(f"Case {number}", answer, system="Be brief.")} for number in range(60)]
    config, task = load_config(write_jsonl(tmp_path / "a.jsonl", records), TASK), get_task("instruct")
    targets = dataset.prepare(config, dataset.read(config, task, Targets(), tmp_path), Targets()).targets
    metrics = task.metrics(targets)
    assert (metrics.gate, metrics.baseline_metric, "valid_json" in metrics.headline) == (gate, gate, is_json)
    assert targets.options["system_prompt"] == "Be brief."
    assert targets.options["max_new_tokens"] > len(answer.strip().encode())
