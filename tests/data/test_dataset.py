import json

import pytest

from support.rows import make_rows, write_csv
from textmill.data import dataset
from textmill.data.spec import Targets
from textmill.evaluation.settings import check_settings
from textmill.runtime.errors import UserError
from textmill.tasks import get_task
from textmill.tasks.loading import load_config


@pytest.fixture
def prepare(tmp_path):
    def prepare(rows, known=None, header=("text", "label"), **keys):
        for split in ("validation", "test"):
            if isinstance(keys.get(split), list):
                keys[split] = write_csv(tmp_path / f"{split}.csv", keys[split], header)
        overrides = {key if "." in key else f"data.{key}": value for key, value in keys.items()}
        config = load_config(write_csv(tmp_path / "rows.csv", rows, header), overrides)
        task, known = get_task("classify"), known or Targets()
        reading = dataset.read(config, task, known, tmp_path)
        data = dataset.prepare(config, reading, known)
        metrics = get_task("classify", data.targets.options).metrics(data.targets)
        of_settings = check_settings(config, metrics, data.splits)
        return data, " ".join(reading.warnings + data.warnings + of_settings + data.findings(reading))

    return prepare


def relabelled(spellings, count=300):
    return [(f"text number {number}", spellings[number % len(spellings)]) for number in range(count)]


def test_spellings_of_a_label_are_one_class_with_a_note(prepare):
    data, warnings = prepare(relabelled(["Spam", "spam ", "SPAM", "Spam", "ham"]))
    assert data.targets.labels == ["ham", "Spam"]
    assert "SPAM" in warnings


def test_numbers_merge_but_leading_zeros_make_another_class(prepare):
    assert sorted(prepare(relabelled(["1", "1.0", "007", "7"]))[0].targets.labels) == ["007", "1", "7"]


def test_json_numbers_and_strings_are_one_class(tmp_path):
    lines = [json.dumps({"text": text, "label": label}) for text, label in relabelled([1, 1.0, "1", 0])]
    (tmp_path / "a.jsonl").write_text("\n".join(lines))
    reading = dataset.read(load_config(tmp_path / "a.jsonl"), get_task("classify"), Targets(), tmp_path)
    assert set(reading.parsed.rows["train"]["label"].to_pylist()) == {"0", "1"}


def test_cells_are_text_as_written(prepare):
    data, _ = prepare([*relabelled(["null", "NA"]), ("NA", "null"), ("007", "NA"), ("null", "NA")])
    assert set(data.targets.labels) == {"null", "NA"}
    assert {"NA", "007", "null"} <= {text for rows in data.splits.values() for text in rows["text"].to_pylist()}


def test_row_order_changes_neither_class_ids_nor_splits(prepare):
    rows = make_rows(300, ["positive", "neutral", "negative"])
    (forward, _), (backward, _) = prepare(rows), prepare(rows[::-1])
    assert forward.targets == backward.targets == Targets(["negative", "neutral", "positive"])
    assert forward.digest == backward.digest


def test_sorted_files_are_sampled_from_both_classes(prepare):
    by_label = [sorted(make_rows(1000, seed=seed), key=lambda row: row[1]) for seed in (0, 1)]
    data, _ = prepare(by_label[0], test=by_label[1], max_train_rows=40, max_eval_rows=20)
    assert data.sizes == {"train": 40, "validation": 20, "test": 20}
    for rows in data.splits.values():
        assert rows["label"].to_pylist().count("positive") == pytest.approx(len(rows) / 2, abs=2)


def test_rows_without_text_or_label_are_dropped_with_their_lines(prepare):
    data, warnings = prepare([("  ", "positive"), ("lonely", ""), *make_rows(200)])
    assert sum(data.sizes.values()) == 200
    assert "1 row with no text: rows.csv:2." in warnings
    assert "1 row with no label: rows.csv:3." in warnings


def test_too_many_dropped_rows_stop_the_run(prepare):
    rows = make_rows(200) + [(f"lonely {number}", "") for number in range(50)]
    with pytest.raises(UserError, match=r"(?s)50 of the 250 rows .*data.max_dropped"):
        prepare(rows)
    assert sum(prepare(rows, max_dropped=0.5)[0].sizes.values()) == 200


def test_held_out_texts_never_train_and_test_stays_whole(prepare):
    rows = make_rows(200)
    test = [(text.upper(), label) for text, label in rows[:30]] * 2
    data, warnings = prepare(rows, validation=rows[20:50], test=test)
    assert data.sizes == {"train": 150, "validation": 20, "test": 60}
    assert "30 train rows whose text is also in test" in warnings
    assert "20 train rows whose text is also in validation" in warnings
    assert "10 validation rows whose text is also in test" in warnings


@pytest.mark.parametrize(
    ("rows", "keys", "words"),
    [
        (make_rows(100, ["positive"]), {"label": "label"}, "only one class, 'positive'"),
        (make_rows(100), {"text": "review"}, "Its columns are: text, label"),
        (make_rows(100), {"test": make_rows(9, ["positive"], 1)}, "The test split has no row of 'negative'"),
        (make_rows(100), {"validation": make_rows(9, ["negative"], 1)}, "validation split has no row of 'positive'"),
        (make_rows(100), {"test": relabelled(["0", "1"], 20)}, "Spell the labels alike"),
        (make_rows(100), {"test": "missing.csv"}, "missing.csv"),
        (make_rows(100), {"gate.margin": 2}, "gate.margin is too large for f1"),
        (make_rows(100), {"gate.floors": {"accuracy": 90}}, "Write one point as 0.01"),
        (make_rows(100), {"gate.metric": "micro_f1"}, "Choose one of 'accuracy'"),
        (make_rows(100), {"train.label_weights": {"negative": 0, "positive": 0}}, "0 for every label"),
        (make_rows(100), {"positive": "great"}, "Choose one of 'negative', 'positive'"),
        (make_rows(100), {"text": "label", "label": "text"}, "too many to be classes"),
    ],
)
def test_data_that_cannot_be_trained_on_is_refused(prepare, rows, keys, words):
    with pytest.raises(UserError, match=words):
        prepare(rows, **keys)


def test_a_rare_class_missing_from_a_split_only_warns(prepare):
    data, warnings = prepare([*make_rows(200), ("one of a kind", "neutral")])
    assert data.targets.labels == ["negative", "neutral", "positive"]
    assert warnings.count("has no row of 'neutral'") == 2


def test_a_class_that_only_test_has_is_not_a_class_of_the_model(prepare):
    data, warnings = prepare(make_rows(200), test=[*make_rows(20, seed=1), ("odd", "neutral")])
    assert data.targets == Targets(["negative", "positive"], "positive", ["neutral"])
    assert "count as mistakes" in warnings


def test_unknown_label_weights_are_named(prepare):
    _, warnings = prepare(make_rows(200), **{"train.label_weights": {"POSITIVE": 2, "postive": 3}})
    assert "train.label_weights names 'postive', which" in warnings


def test_names_and_positive_class_follow_the_model_in_production(prepare):
    rows = relabelled(["SPAM", "SPAM", "ham"])
    assert prepare(rows)[0].targets == Targets(["ham", "SPAM"], "ham")
    assert prepare(rows, Targets(["ham", "spam"], "spam"))[0].targets == Targets(["ham", "spam"], "spam")


def test_a_mistyped_label_leaves_a_binary_job_binary_and_a_real_class_does_not(prepare):
    known = Targets(["negative", "positive"], "positive")
    data, _ = prepare([*make_rows(300), ("typo", "postive")], known, **{"select.threshold": "best_f1"})
    assert get_task("classify").metrics(data.targets).select == "f1"
    assert prepare(make_rows(300, ["negative", "neutral", "positive"]), known)[0].targets.positive is None


def test_a_test_split_too_small_for_the_gate_is_said_so_before_training(prepare):
    assert "has 9 rows, and the gate needs 10" in prepare(make_rows(200), test=make_rows(9, seed=1))[1]


def test_one_file_for_validation_and_test_only_tests(prepare):
    held_out = make_rows(40, seed=1)
    data, warnings = prepare(make_rows(300), validation=held_out, test=held_out)
    assert (data.sizes["test"], data.sizes["train"] + data.sizes["validation"]) == (40, 300)
    assert "A tenth of train validates" in warnings
    with pytest.raises(UserError, match="every train row is also in test"):
        prepare(held_out, test=held_out)


def test_conflicts_and_near_duplicates_are_reported_by_line_and_kept(prepare):
    sentence = "the parcel came two weeks late and the box was wet all through"
    rows = [("Same text", "positive"), ("same  text", "negative"), (sentence, "negative"), *make_rows(200)]
    test = [*make_rows(20, seed=1), (f"{sentence}, sadly!", "negative"), ("the parcel came early", "positive")]
    data, warnings = prepare(rows, test=test, validation=make_rows(20, seed=2))
    assert "Found 1 conflict of labels for one text, such as rows.csv:3 and rows.csv:2." in warnings
    assert "near-duplicate in train for 1 test row of 22, such as test.csv:22 and rows.csv:4." in warnings
    assert data.sizes == {"train": 203, "validation": 20, "test": 22}


class TestGroups:
    HEADER = ("text", "label", "customer")
    ROWS = [(*row, f"c{number // 4}") for number, row in enumerate(make_rows(400))]

    def splits_of_customers(self, data):
        split_of = {text: split for split, rows in data.splits.items() for text in rows["text"].to_pylist()}
        found = {}
        for text, _, customer in self.ROWS:
            found.setdefault(customer, set()).update([split_of[text]] if text in split_of else [])
        return found

    def test_a_group_stays_in_one_split(self, prepare):
        loose, _ = prepare(self.ROWS, header=self.HEADER, label="label")
        assert max(map(len, self.splits_of_customers(loose).values())) > 1
        grouped, _ = prepare(self.ROWS, header=self.HEADER, group="customer")
        assert set(map(len, self.splits_of_customers(grouped).values())) == {1}

    def test_training_loses_the_groups_of_a_given_test_file(self, prepare):
        test = [(*row, "c0") for row in make_rows(10, seed=1)]
        data, warnings = prepare(self.ROWS, header=self.HEADER, group="customer", test=test)
        assert self.splits_of_customers(data)["c0"] == set()
        assert "rows whose group is also in test" in warnings

    @pytest.mark.parametrize("keys", [{"group": "client"}, {"slices": ["client"]}])
    def test_a_missing_column_is_refused(self, prepare, keys):
        with pytest.raises(UserError, match="Its columns are: text, label, customer"):
            prepare(self.ROWS, header=self.HEADER, label="label", **keys)


@pytest.mark.parametrize(
    ("names", "warns"),
    [
        (("train.csv", "sms_test-01.csv"), True),
        (("train-1.csv", "train-2.csv"), False),
        (("train.csv", "latest.csv"), False),
    ],
)
def test_a_folder_that_holds_several_splits_warns(tmp_path, names, warns):
    for seed, name in enumerate(names):
        write_csv(tmp_path / name, make_rows(20, seed=seed))
    reading = dataset.read(load_config(tmp_path), get_task("classify"), Targets(), tmp_path)
    assert ["read as one table" in warning for warning in reading.warnings] == [True] * warns
