"""Weeks in which a plain comparison of averages would promote the wrong model."""

import csv
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

from support.mill import QUICK
from support.rows import CUES, make_rows
from textmill import pipelines
from textmill.jobs.records import Evaluation
from textmill.runtime.errors import UserError
from textmill.tasks.card import ModelCard
from textmill.tasks.classify import abstention
from textmill.tasks.classify.config import Abstain

LONGER = {"train.max_steps": 120}


def renamed(rows, **names):
    return [(text, names.get(label, label)) for text, label in rows]


def artifact(mill, result, name):
    folder = Path(mill.mlflow.get_run(result.run_id).info.artifact_uri.removeprefix("file://"))
    with (folder / name).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_renamed_and_merged_labels_are_no_gain_and_a_new_class_is(mill):
    rows = make_rows(900, list(CUES))
    mill.write([row for row in rows if row[1] != "neutral"])
    mill.run(LONGER)

    mill.write(rows)
    grown = mill.run(LONGER)
    labels = grown.champion.labels
    assert (grown.decision, labels.new, labels.looks_renamed, labels.on_new["champion"]) == (
        "promoted",
        ["neutral"],
        {},
        0,
    )
    assert f"rows with labels that both know, and +1.0000 on {labels.new_rows} rows with new ones" in grown.reason

    mill.write(renamed(rows, negative="bad", neutral="positive"))
    merged = mill.run(LONGER)
    assert (merged.decision, merged.comparison.other > 0.95) == ("inconclusive", True)
    assert merged.champion.labels.looks_renamed == {"negative": "bad", "neutral": "positive"}
    _, option = shlex.split(merged.concerns[0].partition("run with ")[2])

    mapped = mill.run([option, "train.max_steps=120", "drift.vanished_labels=stop"])
    assert (mapped.model, mapped.comparison, mapped.champion.labels) == (merged.model, merged.comparison, None)
    assert mill.aliases()["champion"] == 2


def test_a_model_that_has_lost_a_class_is_rejected_despite_its_better_average(mill):
    rows = make_rows(900, ["negative", "positive"] * 4 + ["neutral"])
    keys = LONGER | {
        "gate.metric": "accuracy",
        "data.test": mill.write(make_rows(450, ["negative", "positive"] * 4 + ["neutral"], seed=1), "test.csv"),
    }
    # The champion has two of the eight words wrong, and the challenger no row of the small class.
    mill.write([(text, "negative" if {"solid", "lovely"} & set(text.split()) else label) for text, label in rows])
    mill.run(keys)
    mill.write([row for row in rows if row[1] != "neutral"])
    lost = mill.run(keys)
    assert (lost.decision, lost.comparison.lower > 0) == ("rejected", True)
    assert re.search(r"the class 'neutral' from (1.00|0.9\d) to 0.00 \(50 rows\)", lost.reason)

    unguarded = keys | {"gate.max_class_drop": None}
    assert "right answers" in mill.run(unguarded | {"gate.max_broken": 0.1}).reason
    assert mill.run(unguarded).decision == "promoted"


def test_rows_that_must_pass_stay_out_of_training_and_decide(mill):
    rows = make_rows(900)
    mill.write(rows)
    golden = mill.write([*rows[:30], ("w1 bad w2", "positive")], "golden.csv")
    keys = LONGER | {"gate.must_pass": golden, "data.min_new_rows": 50}
    failed = mill.run(keys)
    assert (failed.decision, failed.reason) == (
        "rejected",
        "It gets 1 of the 31 rows of gate.must_pass wrong: golden.csv:32.",
    )
    assert 20 < len(rows) - sum(failed.rows.values()) <= 30
    assert mill.snapshot(keys) == "unchanged"

    mill.write([*rows[:30], ("w1 bad w2", "negative")], "golden.csv")
    passed = mill.run(keys)
    assert (passed.decision, passed.model) == ("promoted", failed.model)


@pytest.mark.parametrize(
    ("golden", "keys", "message"),
    [
        ([("fine", "neutral")], {}, "gate.must_pass has the labels 'neutral', which no training row has"),
        (make_rows(400), {}, "Every train row is also in gate.must_pass"),
        ([("good", "positive"), ("good", "negative")], {}, "has a text twice with different answers"),
        ([("good", "")], {}, "gate.must_pass has no usable rows"),
        ([("good", "positive")], {"task": "masked-lm"}, "gate.must_pass needs rows that are right or wrong"),
    ],
)
def test_rows_that_no_model_could_pass_are_refused_before_training(mill, golden, keys, message):
    with pytest.raises(UserError, match=message):
        mill.snapshot(keys | {"gate.must_pass": mill.write(golden, "golden.csv")})


def test_a_model_that_passes_by_the_margin_leaves_the_anchor_where_it_was(mill):
    keys = {"gate.margin": 0.2}
    mill.run(keys)
    assert mill.run(keys | {"train.seed": 1}).decision == "promoted"
    assert mill.job.load(Evaluation).anchor_version is None
    assert mill.run(keys | {"train.seed": 2}).decision == "promoted"
    assert mill.job.load(Evaluation).anchor_version == 1
    assert mill.mlflow.get_model_version("reviews", "3").tags["textmill.anchor"] == "1"
    assert "anchor (v1)" in mill.report_file.read_text()

    mill.mlflow.delete_model_version("reviews", "1")
    assert mill.run(keys | {"train.seed": 3}).decision == "promoted"
    assert mill.mlflow.get_model_version("reviews", "4").tags["textmill.anchor"] == "3"


def test_a_run_lists_its_doubtful_labels_and_its_test_predictions(mill):
    rows = make_rows(600)
    rows[10] = ("=HYPERLINK(1) awful", "positive")
    rows[21] = (rows[21][0], "negative")
    mill.write(rows)
    result = mill.run(QUICK)
    doubtful = {int(row["row"]): row for row in artifact(mill, result, "doubtful_labels.csv")}
    assert (sorted(doubtful), result.doubtful_labels) == ([12, 23], 2)
    expected = {"file": "rows.csv", "label": "positive", "suggested": "negative", "text": f"'{rows[10][0]}"}
    assert expected.items() <= doubtful[12].items()

    predictions = artifact(mill, result, "test_predictions.csv")
    assert [(row["text"].lstrip("'"), row["expected"]) for row in predictions] == [
        rows[int(row["row"]) - 2] for row in predictions
    ]
    assert sum(row["correct"] == "true" for row in predictions) / result.rows["test"] == result.metrics["accuracy"]

    hidden = mill.run(QUICK | {"report.examples": False})
    assert list(artifact(mill, hidden, "doubtful_labels.csv")[0]) == ["file", "row", "split", "doubt"]
    assert list(artifact(mill, hidden, "test_predictions.csv")[0]) == ["file", "row", "correct", "confidence"]


def test_a_model_abstains_where_it_is_unsure_and_serves_its_likeliest_labels(mill):
    def with_coin_flips(rows):
        return [
            (text if number % 4 else " ".join(word for word in text.split() if word[0] == "w"), label)
            for number, (text, label) in enumerate(rows)
        ]

    mill.write(with_coin_flips(make_rows(1500, list(CUES))))
    mill.run(LONGER)
    keys = {"select.abstain": {"accuracy": 0.97}, "gate.floors": {"coverage": 0.5}, "gate.metric": "answered_accuracy"}
    result = mill.run(LONGER | keys)
    assert result.comparison.other == result.metrics["accuracy"]  # the champion answers every row
    scores = pipelines.evaluate("reviews/2", mill.data_file, against="reviews/1")
    assert (scores.comparison.metric, scores.decision) == ("answered_accuracy", "promoted")
    assert result.metrics["accuracy"] < 0.9 < result.metrics["answered_accuracy"]
    assert (result.decision, 0.6 < result.metrics["coverage"] < 0.9) == ("promoted", True)
    assert 'alt="accuracy coverage"' in mill.report_file.read_text()

    evaluated = artifact(mill, result, "test_predictions.csv")
    served = pipelines.predict("reviews", [row["text"] for row in evaluated], {"top_k": 2})
    assert [row["abstained"] for row in served] == [row["abstained"] == "true" for row in evaluated]
    assert all(next(iter(row["probabilities"])) == row["label"] and len(row["probabilities"]) == 2 for row in served)
    pipelines.predict_file("reviews", mill.write(make_rows(3), "new.csv"), mill.folder / "out.csv")
    assert "predicted_abstained" in (mill.folder / "out.csv").read_text()
    with pytest.raises(UserError, match="coverage, which needs select"):
        mill.snapshot({"gate.floors": {"coverage": 0.5}})


def test_an_accuracy_that_a_few_rows_reach_by_luck_gets_a_warning():
    statistics = {"confidence": np.linspace(0.9, 0.5, 2000), "correct": np.arange(1, 2001) % 10 > 0}
    card = ModelCard("classify", 8)
    _, warnings = abstention.fit(card, statistics, lambda found: found["correct"], Abstain(accuracy=0.99))
    assert "answers 9 of the 2,000 validation rows, too few" in warnings[0]
