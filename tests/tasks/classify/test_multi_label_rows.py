import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.rows import write_csv
from textmill.data import dataset
from textmill.data.spec import Targets
from textmill.pipelines.commands.check import check
from textmill.runtime.errors import UserError
from textmill.tasks import get_task
from textmill.tasks.loading import example_config, load_config

LISTS = [["tea", "milk"], ["tea"], ["milk", "Sugar", "sugar"], ["sugar"]]
ROWS = [(f"cup number {number}", LISTS[number % 4]) for number in range(200)]
COUNTS = {"milk": 100, "sugar": 100, "tea": 100}
COMMAS = {"data.label_separator": ","}


def write_jsonl(path, rows, label="labels"):
    path.write_text("".join(json.dumps({"text": text, label: labels}) + "\n" for text, labels in rows))
    return path


def write_cells(folder, cells):
    return write_csv(folder / "rows.csv", [(f"cup number {row}", cells[row % len(cells)]) for row in range(120)])


def prepared(file, overrides=()):
    config, task = load_config(file, overrides), get_task("classify")
    return dataset.prepare(config, dataset.read(config, task, Targets(), file.parent), Targets())


def test_every_way_to_write_several_labels_gives_the_same_rows(tmp_path):
    fasttext = tmp_path / "rows.train"
    fasttext.write_text("".join(f"{''.join(f'__label__{tag} ' for tag in tags)}{text}\n" for text, tags in ROWS))
    pq.write_table(pa.Table.from_pylist([{"text": t, "labels": tags} for t, tags in ROWS]), tmp_path / "rows.parquet")
    found = [
        check(write_jsonl(tmp_path / "rows.jsonl", ROWS)),
        check(write_jsonl(tmp_path / "mixed.jsonl", [(t, tags if tags[1:] else tags[0]) for t, tags in ROWS])),
        check(fasttext),
        check(tmp_path / "rows.parquet"),
        check(write_csv(tmp_path / "pandas.csv", ROWS)),
        check(write_csv(tmp_path / "joined.csv", [(t, " , ".join(tags[::-1]) + ",") for t, tags in ROWS]), COMMAS),
    ]
    assert [seen.labels for seen in found] == [COUNTS] * 6
    assert len({seen.fingerprint for seen in found}) == 1
    assert all(seen.splits and seen.positive is None for seen in found)


def test_the_stored_answer_and_options_never_change(tmp_path):
    data = prepared(write_jsonl(tmp_path / "rows.jsonl", ROWS))
    assert data.targets == Targets(["milk", "sugar", "tea"], options={"multi_label": True})
    answers = {'["milk", "tea"]', '["tea"]', '["milk", "sugar"]', '["sugar"]'}
    assert set(data.splits["train"]["answer"].to_pylist()) == answers


@pytest.mark.parametrize(
    ("cells", "overrides"),
    [
        (["Food, drink", "Toys"], {}),
        (["[other]", "[spam]"], {}),
        (["[0, 10]", "(10, 20]"], {}),
        (["[0, 10]", "[11, 20]"], {"data.label_separator": False}),
    ],
)
def test_commas_and_brackets_alone_make_no_list(tmp_path, cells, overrides):
    found = check(write_cells(tmp_path, cells), overrides)
    assert found.labels == dict.fromkeys(cells, 60)
    assert not any("separator" in warning for warning in found.warnings)


def test_lists_of_numbers_are_labels_and_joined_ones_get_a_hint(tmp_path):
    assert check(write_cells(tmp_path, ["[4, 27]", "4", "[2]"])).labels == {"2": 40, "4": 80, "27": 40}
    joined = check(write_cells(tmp_path, ["4,27", "4", "27"]))
    assert len(joined.labels) == 3 and "4,27" in joined.labels
    assert any('data.label_separator=","' in warning for warning in joined.warnings)


def test_a_column_of_long_lists_is_guessed_as_the_label(tmp_path):
    rows = [(f"cup number {row}", [f"t{row % 7}", f"u{row % 11}", f"v{row % 13}"]) for row in range(200)]
    assert check(write_jsonl(tmp_path / "rows.jsonl", rows, "tags")).label == "tags"


def test_an_empty_list_is_a_row_and_a_missing_one_is_dropped(tmp_path):
    found = check(write_jsonl(tmp_path / "rows.jsonl", [*ROWS, ("plain water", []), ("not looked at", None)]))
    assert (found.rows, found.dropped) == (201, {"no_label": 1})
    joined = check(write_cells(tmp_path, ["a,b", "a", ""]), COMMAS)
    assert (joined.rows, joined.dropped) == (120, {})
    assert any("no label applies: data.train has 40 rows" in warning for warning in joined.warnings)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (['["a"]', '["a", "b"'], "rows.csv:3: .* is not a list of names"),
        (['["a"]', '["a", null]'], "rows.csv:3: .* is not a list of names"),
        (['["a"]', '[{"name": "a"}]'], "rows.csv:3: .* is not a list of names"),
        (["['a']", "['a' 'b', 'c']"], "rows.csv:3: .* is not a list of names"),
        (["[0, 1, 0]", "[1, 1, 0]"], "rows.csv:2: .* a flag for each label"),
    ],
)
def test_lists_that_would_be_misread_are_refused_by_line(tmp_path, cells, message):
    with pytest.raises(UserError, match=message):
        check(write_cells(tmp_path, cells))


@pytest.mark.parametrize(
    ("rows", "overrides", "message"),
    [
        (ROWS, {"data.positive": "tea"}, "Leave data.positive out"),
        ([(text, []) for text, _ in ROWS], {}, "holds no label"),
        ([(text, [text]) for text, _ in ROWS], {}, "occurs twice"),
    ],
)
def test_labels_that_cannot_be_learnt_are_refused(tmp_path, rows, overrides, message):
    with pytest.raises(UserError, match=message):
        prepared(write_jsonl(tmp_path / "rows.jsonl", rows), overrides)


def test_a_label_that_only_test_has_is_unseen(tmp_path):
    test = write_jsonl(tmp_path / "test.jsonl", [("one", ["TEA", "lemon"]), ("two", ["milk"])])
    data = prepared(write_jsonl(tmp_path / "rows.jsonl", ROWS), {"data.test": str(test)})
    assert data.targets.unseen == ["lemon"]
    assert sorted(data.splits["test"]["label"].to_pylist()) == [["lemon", "tea"], ["milk"]]


def test_rare_combinations_do_not_crowd_a_sample(tmp_path):
    rare = [[f"t{bit}" for bit in range(6) if number >> bit & 1] for number in range(1, 64)]
    rows = [(f"cup number {number}", labels) for number, labels in enumerate([["plain"]] * 600 + rare)]
    train = prepared(write_jsonl(tmp_path / "rows.jsonl", rows), {"data.max_train_rows": 80}).splits["train"]
    assert len(train) == 80
    assert get_task("classify", {"multi_label": True}).label_counts(train)["plain"] >= 66


def test_the_bundled_example_can_be_trained_on():
    found = check(example_config("topics"))
    assert found.splits and list(found.labels) == ["account", "billing", "defect", "delivery", "returns"]
