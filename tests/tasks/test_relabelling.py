"""A model's answers under data.label_map, and under the guesses for what that lacks."""

import json
import shlex

import numpy as np
import pyarrow as pa
import pytest

from support.rows import make_rows, write_csv
from textmill import pipelines
from textmill.data.spec import Targets
from textmill.evaluation.metrics import score
from textmill.runtime.errors import UserError
from textmill.tasks import get_task
from textmill.tasks.card import ModelCard
from textmill.tasks.loading import load_config
from textmill.tasks.relabelling import Rename, align, label_map_option, relabelled, renaming_advice

CLASSIFY = get_task("classify")


def aligned(model_labels, answers, truth, labels=None, label_map=()):
    card = relabelled(CLASSIFY, ModelCard("classify", 8, model_labels), dict(label_map))
    logits = 5 * np.eye(len(model_labels))[[model_labels.index(answer) for answer in answers]]
    logits[:, 4:] = -np.inf
    targets = Targets(labels or sorted(set(truth)))
    found = align(CLASSIFY, {"logits": logits}, pa.table({"answer": truth}), card, targets)
    return found, score(CLASSIFY.metrics(targets).all, found.statistics)


@pytest.mark.parametrize("others", [0, 300], ids=["in full", "shortlisted"])
def test_merged_labels_add_up_their_probabilities(others):
    more = [f"other {number}" for number in range(others)]
    found, scores = aligned(["a", "b", "c", *more], "abc" * 5, list("aac" * 5), ["a", "c", *more], {"B": "a"})
    assert (found.renames, found.new_labels, scores["accuracy"], scores["roc_auc"]) == ([], [], 1, 1)
    whole = np.exp(5) + 2 + bool(others)
    assert scores["loss"] == pytest.approx(-(2 * np.log((np.exp(5) + 1) / whole) + np.log(np.exp(5) / whole)) / 3)


def test_a_rename_and_a_merge_are_guessed_and_cost_the_model_nothing():
    found, scores = aligned(list("abcd"), "abcd" * 10, list("axcc" * 10))
    assert found.renames == [Rename("b", "x", True), Rename("d", "c", True)]
    assert (found.new_labels, found.unrelated, scores["accuracy"]) == ([], None, 1)


def test_a_rename_is_seen_though_a_few_rows_keep_the_old_name():
    found, _ = aligned(list("abc"), "abc" * 20, list("abc" + "axc" * 19))
    assert found.renames == [Rename("b", "x", True)]


def test_a_new_class_and_a_dropped_one_are_no_renames():
    found, scores = aligned(list("abc"), "ab" * 10 + "a" * 10 + "cc", list("ab" * 10 + "x" * 10 + "ab"))
    assert (found.new_labels, [rename.is_convincing for rename in found.renames]) == (["x"], [False])
    assert scores["accuracy"] == 21 / 32


def test_labels_that_are_all_renamed_are_related_only_if_the_answers_show_it():
    assert aligned(list("ab"), "ab" * 10, list("xy" * 10))[0].unrelated is None
    assert "its labels are 'a', 'b'" in aligned(list("ab"), "aabb" * 5, list("xy" * 10))[0].unrelated


def test_classes_that_were_numbered_anew_cost_the_model_nothing_and_get_no_map():
    found, scores = aligned(list("0123"), "0123" * 10, list("0012" * 10))
    guesses = {rename.old: rename.new for rename in found.renames if rename.is_convincing}
    assert (guesses, scores["accuracy"]) == ({"1": "0", "2": "1", "3": "2"}, 1)
    assert "data.label_map can't say" in renaming_advice({}, guesses)


def test_a_typo_takes_no_class_from_a_model_that_raises_many_false_alarms():
    found, _ = aligned(["ok", "fraud"], ["fraud"] * 100 + ["ok"] * 900, ["fraud"] * 8 + ["frad"] + ["ok"] * 991)
    assert (found.renames, found.new_labels) == ([], ["frad"])


def test_a_label_or_a_slot_that_the_data_has_dropped_costs_the_model_nothing():
    task = get_task("classify", {"multi_label": True})
    card = ModelCard("classify", 8, ["a", "b", "urgent"], threshold=0.5, options={"multi_label": True})
    logits = np.array([[5, -5, 5], [-5, 5, 5], [5, -5, 5], [5, -5, -5]] * 5)
    rows = pa.table({"answer": list(map(json.dumps, [["a"], ["b"], ["a", "b"], ["a"]] * 5))})
    targets = Targets(["a", "b"], options=card.options)
    found = align(task, {"logits": logits}, rows, card, targets)
    assert (found.renames, found.dropped_labels) == ([], ["urgent"])
    assert score(task.metrics(targets).all, found.statistics)["micro_precision"] == 1

    rows = pa.table({"label": ["go"] * 8, "slots": ['[[3, 7, "city"]]'] * 8})
    spans = np.array([[[3, 7, 0], [8, 9, 1]]] * 8)
    outputs = {"intent": np.zeros(8, int), "spans": spans, "confidence": np.ones(8), "loss": np.ones(8)}
    card = ModelCard("intent-slot", 8, ["go"], options={"slots": ["city", "date"]})
    found = align(get_task("intent-slot"), outputs, rows, card, Targets(["go"], options={"slots": ["city"]}))
    assert (found.dropped_labels, found.statistics["right_frame"].all()) == (["date"], True)


def test_of_several_labels_per_row_merged_ones_count_once():
    task = get_task("classify", {"multi_label": True})
    card = ModelCard("classify", 8, list("abc"), threshold=0.5, options={"multi_label": True})
    logits = np.array([[5, 5, -5], [-5, 5, 5], [-5, -5, 5]] * 4)
    rows = pa.table({"answer": list(map(json.dumps, [["a"], ["a", "x"], ["x"]] * 4))})
    targets = Targets(["a", "x"], options=card.options)
    found = align(task, {"logits": logits}, rows, relabelled(task, card, {"b": "a"}), targets)
    assert found.renames == [Rename("c", "x", True)]
    assert score(task.metrics(targets).all, found.statistics)["micro_f1"] == 1


def test_intents_and_slots_are_renamed_in_the_rows_and_guessed_for_the_model(tmp_path):
    row = {"text": "to oslo", "intent": "go", "slots": [{"start": 3, "end": 7, "label": "town"}]}
    (tmp_path / "a.jsonl").write_text("".join(json.dumps(row | {"text": f"to oslo {n}"}) + "\n" for n in range(60)))
    found = pipelines.check(
        tmp_path / "a.jsonl", {"task": "intent-slot", "data.label_map": {"go": "travel", "town": "city"}}
    )
    (tmp_path / "b.jsonl").write_text(
        (tmp_path / "a.jsonl").read_text().replace('"go"', '"travel"').replace("town", "city")
    )
    assert found.fingerprint == pipelines.check(tmp_path / "b.jsonl", {"task": "intent-slot"}).fingerprint

    task = get_task("intent-slot")
    rows = pa.table({"label": ["travel"] * 8, "slots": ['[[3, 7, "city"]]', '[[3, 7, "band"]]'] * 4})
    outputs = {
        "intent": np.zeros(8, int),
        "spans": np.array([[[3, 7, 0]], [[3, 7, 1]]] * 4),
        "confidence": np.ones(8),
        "loss": np.ones(8),
    }
    card = ModelCard("intent-slot", 8, ["travel"], options={"slots": ["town", "band"]})
    found = align(task, outputs, rows, card, Targets(["travel"], options={"slots": ["band", "city"]}))
    assert (found.renames, found.statistics["right_frame"].all()) == ([Rename("town", "city", True)], True)


def test_a_map_gives_the_rows_of_a_file_that_was_renamed_by_hand(tmp_path):
    rows = make_rows(90, ["negative", "neutral", "positive"])
    names = {"negative": "0", "neutral": "0", "positive": "1"}
    by_hand = pipelines.check(write_csv(tmp_path / "a.csv", [(text, names[label]) for text, label in rows]))
    mapped = pipelines.check(
        write_csv(tmp_path / "b.csv", rows), ["data.label_map={Negative: 0, neutral: 0, positive: 1}"]
    )
    assert (mapped.fingerprint, mapped.labels, mapped.positive) == (by_hand.fingerprint, {"0": 60, "1": 30}, "1")


@pytest.mark.parametrize(
    ("label_map", "message"),
    [
        ({"a": "b", "b": "c"}, "its final name"),
        ({"a": "b", "b": "a"}, "its final name"),
        ({"a": "b", "A": "c"}, "two names"),
        ({"a": " "}, "empty name"),
    ],
)
def test_a_map_that_is_unclear_is_refused(label_map, message):
    with pytest.raises(UserError, match=message):
        load_config("a.csv", {"data.label_map": label_map})


def test_the_printed_option_sets_the_whole_map_whatever_its_labels_hold():
    _, option = shlex.split(label_map_option({"old": "it's: $HOME"}, {"it's: $HOME": "né, {x}"}))
    assert load_config("a.csv", [option]).data.label_map == {"old": "né, {x}", "it's: $HOME": "né, {x}"}
