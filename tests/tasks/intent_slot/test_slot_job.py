import json
import re
from pathlib import Path

import mlflow
import pyarrow.parquet as pq
import pytest
import yaml
from transformers import AutoModel

from textmill.pipelines.commands.evaluate import evaluate
from textmill.pipelines.commands.predict import predict, predict_file
from textmill.runtime.errors import UserError
from textmill.tasks import get_task

TASK = get_task("intent-slot")


def test_the_whole_job_with_a_gazetteer_that_ships_with_the_model(mill, bench):
    rows, gazetteer = bench.names(200)
    test = [*rows[140:], bench.row("travel", "please " * 20 + "find [city bbb]")]
    keys = {
        "task": "intent-slot",
        "data": {
            "train": bench.write("a.jsonl", rows[:140]),
            "test": bench.write("b.jsonl", test),
            "gazetteer": "g.csv",
        },
        "model": {"name": str(bench.model), "max_length": 16},
        "train": {"max_steps": 40, "eval_steps": 40, "batch_size": 16, "learning_rate": 0.005, "precision": "fp32"},
    }
    mill.config_file.write_text(yaml.safe_dump(keys))
    (mill.folder / "g.csv").write_text(gazetteer)
    first = mill.run()
    assert (first.decision, first.metrics["frame_accuracy"]) == ("promoted", 60 / 61)
    _, loaded = AutoModel.from_pretrained(first.best.uri, use_safetensors=True, output_loading_info=True)
    assert not loaded["missing_keys"]

    # The champion is scored with its own gazetteer, though the challenger has none.
    second = mill.run({"data.gazetteer": None})
    assert (second.decision, second.champion.version) == ("rejected", 1)
    assert mill.aliases() == {"champion": 1, "challenger": 2}
    report = mill.report_file.read_text()
    assert "lookup baseline" in report and "slot city" in report and "[band: " in report

    # One step that changes nothing leaves a model that starts from the champion as good as that.
    still = {"model.name": "models:/reviews@champion", "train.max_steps": 1, "train.learning_rate": 1e-9}
    assert mill.run(still).metrics["frame_accuracy"] == 60 / 61

    renamed = bench.write("c.jsonl", Path(keys["data"]["test"]).read_text().replace('"city"', '"town"'))
    assert """'data.label_map={"city": "town"}'""" in evaluate("reviews", renamed).warnings[-1]
    with pytest.raises(UserError, match="must_pass has the labels 'town'"):
        mill.snapshot({"gate.must_pass": renamed})

    (mill.folder / "g.csv").unlink()
    texts = [row["text"] for row in test]
    *predictions, empty = predict("reviews", [*texts, ""])
    right = [
        (found["intent"], [{key: slot[key] for key in ("start", "end", "label")} for slot in found["slots"]])
        == (row["intent"], row["slots"])
        for found, row in zip(predictions, test, strict=True)
    ]
    assert right == [True] * 60 + [False]
    assert [found["characters_cut"] for found in predictions] == [0] * 60 + [len(" please" * 6 + " find bbb")]
    assert "51 characters not read" in TASK.show(texts[-1], predictions[-1])
    assert empty["slots"] == []
    (mill.folder / "new.tsv").write_text(f"unknown\t\t{texts[0]}\n")
    predict_file("reviews", mill.folder / "new.tsv", mill.folder / "new.parquet")
    (written,) = pq.read_table(mill.folder / "new.parquet").to_pylist()
    assert written["predicted_slots"] == predict("reviews", texts[0])[0]["slots"] != []
    (mill.folder / "turns.json").write_text(json.dumps([{"text": ["find", texts[0]]}]))
    predict_file("reviews", mill.folder / "turns.json", mill.folder / "new.parquet")
    (written,) = pq.read_table(mill.folder / "new.parquet").to_pylist()
    (expected,) = predict("reviews", [{"text": texts[0], "context": "find"}])
    assert (written["predicted_score"], written["predicted_slots"]) == (expected["score"], expected["slots"])

    own = '[{"tokenIdx": 1, "features": {"is_%s": 1}}]'
    city, band = predict("reviews", [{"text": "find éé?", "features": own % kind} for kind in ("city", "band")])
    assert [(slot["label"], slot["text"]) for slot in city["slots"] + band["slots"]] == [("city", "éé"), ("band", "éé")]
    with pytest.raises(UserError, match="Row 1: a tokenIdx is past the last token"):
        predict("reviews", [{"text": "find", "features": own % "city"}])

    code = (Path(mlflow.artifacts.download_artifacts("models:/reviews/1")) / "serving.py").read_text()
    assert "class JointModel" in code and not re.search(r"^\s*(from|import) textmill", code, re.MULTILINE)
