import json
import random
import re

import mlflow
import pyarrow.parquet as pq
import pytest

from support.exports import answer_by_readme
from support.mill import QUICK
from support.rows import FILLERS, make_rows
from textmill import pipelines
from textmill.jobs.records import Plan
from textmill.pipelines.commands.predict import Predictor
from textmill.runtime.errors import UserError
from textmill.tasks import get_task

CUES = {"praise": "good", "fault": "broken", "boredom": "dull"}


def stored_test_rows(mill):
    folder = mill.store.fetch(mill.job.load(Plan).snapshot.entry, mill.folder / "snapshot")
    return pq.read_table(folder / "test.parquet").to_pylist()


def assert_self_contained(mill):
    files = list(mill.folder.rglob("serving.py"))
    assert files and not any(re.search(r"(from|import) textmill", file.read_text()) for file in files)


def test_multi_label_data_from_a_first_version_to_a_judged_second(mill):
    draw, rows = random.Random(0), []
    for _ in range(500):
        labels = draw.sample(sorted(CUES), draw.randint(0, 2))
        words = [*draw.choices(FILLERS, k=4), *map(CUES.get, labels)]
        rows.append((" ".join(draw.sample(words, len(words))), json.dumps(labels)))
    mill.write(rows)
    first = mill.run({"select.threshold": "best_f1", "train.learning_rate": 0.005, "train.epochs": 6})
    assert first.decision == "promoted" and first.metrics["micro_f1"] > 0.9
    assert (mill.job.load(Plan).metric, first.comparison.metric) == ("pr_auc", "micro_f1")
    assert_self_contained(mill)

    test = stored_test_rows(mill)
    predictions = pipelines.predict("reviews", [row["text"] for row in test])
    assert [] in [found["labels"] for found in predictions]
    exact, errors = [], []
    for row, found in zip(test, predictions, strict=True):
        assert list(found) == ["labels", "probabilities"]
        exact.append(sorted(found["labels"]) == row["label"])
        errors += [(share - (label in row["label"])) ** 2 for label, share in found["probabilities"].items()]
    assert sum(exact) / len(exact) == pytest.approx(first.metrics["accuracy"])
    assert sum(errors) / len(errors) == pytest.approx(first.metrics["brier"], rel=1e-3)

    mill.write([(text, labels.replace("boredom", "tedium")) for text, labels in rows])
    pipelines.export("reviews", mill.folder / "plain")
    model = mlflow.pyfunc.load_model("models:/reviews/1")
    expected = model.predict(model.input_example)["probabilities"][0]
    assert answer_by_readme(mill.folder / "plain") == pytest.approx(expected, abs=1e-5)

    second = mill.run(QUICK)
    assert (second.decision, second.comparison.against) == ("rejected", "champion")
    report = mill.report_file.read_text()
    assert all(part in report for part in ("tedium", "frequency baseline", "Rows that the new model broke"))


def test_a_pair_model_learns_from_the_second_text_and_refuses_input_without_it(mill):
    rows = [(f"w{number % 3}", text, label) for number, (text, label) in enumerate(make_rows(400))]
    mill.write(rows, header=("first", "second", "label"))
    result = mill.run({"data.text": "first", "data.text_pair": "second"})
    assert result.decision == "promoted" and result.metrics["accuracy"] > 0.9
    assert_self_contained(mill)

    test, predictor = stored_test_rows(mill), Predictor("reviews", None)
    predictions = list(predictor.predict_texts([{key: row[key] for key in ("text", "text_pair")} for row in test]))
    errors = [(1 - found["probabilities"][row["label"]]) ** 2 for row, found in zip(test, predictions, strict=True)]
    assert sum(errors) / len(errors) == pytest.approx(result.metrics["brier"], rel=1e-3)
    pairs = [(row["text_pair"], row["text"]) for row in test] + [("", "w1")]
    predictor.write(str(mill.write(pairs, "new.csv", header=("second", "first"))), (), mill.folder / "new.parquet")
    *scores, alone = pq.read_table(mill.folder / "new.parquet")["predicted_score"].to_pylist()
    assert scores == pytest.approx([found["score"] for found in predictions]) and alone is None
    for inputs in ([{"text": "w1"}], [{"text": "w1", "text_pair": "good"}, {"text": "w2"}]):
        with pytest.raises(UserError, match="reads pairs of texts"):
            list(predictor.predict_texts(inputs))


def test_predictions_are_shown_on_one_line():
    show, shares = get_task("classify", {"multi_label": True}).show, {"a": 0.9, "b": 0.6}
    assert show("Some\ntext", {"labels": ["a", "b"], "probabilities": shares}) == "a 0.900, b 0.600  Some text"
    assert show("Text", {"labels": [], "probabilities": shares}) == "(none)  Text"
