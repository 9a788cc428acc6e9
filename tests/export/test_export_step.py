import json
import random
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
from transformers import AutoModelForSequenceClassification, DistilBertConfig, DistilBertModel

from support.exports import answer_by_readme, predict_without_torch
from support.mill import QUICK
from support.rows import CUES, WORDS, make_rows, make_tagged, write_conll, write_jsonl
from support.tiny import save_tiny_model, save_tiny_t5
from textmill import pipelines
from textmill.components import export, select, tokenize, train
from textmill.jobs.records import Evaluation, Selection
from textmill.runtime.errors import UserError
from textmill.tasks import get_task
from textmill.tasks.onnx_network import OnnxNetwork

ONNX = {"export.format": "onnx"}
INT8 = ONNX | {"export.int8": True}


def noisy_rows(count, seed):
    """A fifth of the labels is wrong, so that the temperature is not 1 and no score is perfect."""
    draw = random.Random(seed)
    return [
        (text, draw.choice(list(CUES)) if draw.random() < 0.2 else label)
        for text, label in make_rows(count, list(CUES), seed)
    ]


def loss_of(predictions, rows):
    return -np.mean(
        [np.log(found["probabilities"][label]) for found, (_, label) in zip(predictions, rows, strict=True)]
    )


@pytest.mark.xdist_group("exported")
class TestAClassifier:
    """Version 1 runs on torch, 2 on int8 and 3 on fp32, all from one checkpoint. Each is promoted in turn."""

    @pytest.fixture(scope="class")
    @classmethod
    def mill(cls, new_mill):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("textmill.evaluation.bootstrap._INTERVAL_RESAMPLES", 100)
            mill = new_mill(patch)
            mill.write(noisy_rows(500, 0))
            mill.rows = [("w1 " * 40 + "good", "positive"), *noisy_rows(79, 1)]
            mill.texts = [text for text, _ in mill.rows]
            mill.keys = {"data.test": mill.write(mill.rows, "test.csv"), "gate.enabled": False}
            mill.torch = mill.run(mill.keys)
            mill.int8 = mill.run(mill.keys | INT8)
            mill.int8_report = mill.report_file.read_text()
            mill.fp32 = mill.run(mill.keys | ONNX | {"export.int8": False})
            yield mill

    def test_an_export_is_a_new_version_of_the_same_checkpoint(self, mill):
        results = [mill.torch, mill.int8, mill.fp32]
        assert [result.model.version for result in results] == [1, 2, 3]
        assert len({result.best.uri for result in results}) == 1
        assert [result.export and result.export.precision for result in results] == [None, "int8", "fp32"]
        assert mill.fp32.metrics["loss"] == pytest.approx(mill.torch.metrics["loss"], abs=1e-5)
        assert mill.int8.metrics["loss"] != pytest.approx(mill.torch.metrics["loss"], abs=1e-5)
        assert mill.int8.temperature != mill.fp32.temperature == mill.torch.temperature != 1

    def test_the_reported_score_is_that_of_the_model_served_without_torch(self, mill):
        int8, fp32 = predict_without_torch(("models:/reviews/2", mill.texts), ("models:/reviews/3", mill.texts))
        assert loss_of(int8, mill.rows) == pytest.approx(mill.int8.metrics["loss"], abs=1e-6)
        assert loss_of(fp32, mill.rows) == pytest.approx(mill.fp32.metrics["loss"], abs=1e-6)
        required = Path(mlflow.pyfunc.get_model_dependencies("models:/reviews/2")).read_text().split()
        assert {line.split("==")[0] for line in required} == {"mlflow", "onnxruntime", "tokenizers", "numpy", "pandas"}

    def test_a_champion_is_scored_as_it_is_served(self, mill):
        as_champion = mill.job.load(Evaluation).scoreboard["champion"]
        assert as_champion == pytest.approx({name: mill.int8.metrics[name] for name in as_champion})
        scores = pipelines.evaluate("reviews/2", mill.keys["data.test"])
        assert scores.metrics["loss"] == pytest.approx(mill.int8.metrics["loss"], abs=1e-9)

    def test_a_quantized_answer_is_the_same_beside_any_rows(self, mill):
        model = mlflow.pyfunc.load_model("models:/reviews/2")
        together = model.predict(mill.texts)["probabilities"].tolist()
        assert [model.predict([text])["probabilities"][0] for text in mill.texts[:10]] == together[:10]
        two_rows = dict.fromkeys(["input_ids", "attention_mask", "token_type_ids"], np.ones((2, 3), np.int64))
        with pytest.raises(InvalidArgument):
            model.unwrap_python_model().network(two_rows)

    def test_a_deployed_model_says_which_version_it_is(self, mill, monkeypatch):
        model = mlflow.pyfunc.load_model("models:/reviews/3")
        assert "model_uri" not in model.predict(["good"])
        monkeypatch.setenv("TEXTMILL_MODEL_URI", "models:/reviews/3")
        predictions = model.predict(pd.DataFrame({"text": ["good", "bad"]}, index=[7, 7]))
        assert predictions["model_uri"].tolist() == ["models:/reviews/3"] * 2
        assert set(map(str, predictions.dtypes)) == {"object", "float64"}, "MLServer sends no other"

    def test_the_review_gives_size_and_latency(self, mill):
        exported = mill.int8.export
        assert exported.megabytes < mill.fp32.export.megabytes and exported.milliseconds > 0
        assert f"Served from ONNX in int8: {exported.megabytes:.1f} MB and" in mill.int8_report
        assert mill.mlflow.get_run(mill.int8.run_id).data.metrics["export/milliseconds"] == exported.milliseconds

    def test_the_graph_names_no_path_of_the_machine_that_made_it(self, mill, tmp_path):
        graph = (mill.store.fetch(mill.fp32.export.entry, tmp_path) / "onnx/model.onnx").read_bytes()
        assert b"site-packages" not in graph

    @pytest.mark.parametrize(("version", "format"), [(1, "hf"), (1, "onnx"), (2, "onnx"), (3, "hf")])
    def test_a_plain_folder_gives_the_registered_probabilities(self, mill, tmp_path, version, format):
        written = pipelines.export(f"reviews/{version}", tmp_path / "new" / "plain", format)
        folder = Path(written.folder)
        assert (written.precision, written.warnings) == ("int8" if version == 2 else "fp32", [])
        model = mlflow.pyfunc.load_model(f"models:/reviews/{version}")
        (expected,) = model.predict(model.input_example)["probabilities"][:1]
        assert answer_by_readme(folder) == pytest.approx(expected, abs=1e-5)
        assert json.loads((folder / "textmill.json").read_text())["temperature"] == 1
        weights = {"hf": ["model.safetensors", "tokenizer_config.json"], "onnx": ["model.onnx"]}[format]
        files = {"README.md", "config.json", "textmill.json", "tokenizer.json", *weights}
        assert {path.name for path in folder.iterdir()} == files
        assert list(folder.parent.iterdir()) == [folder]

    def test_the_model_card_has_data_scores_and_limits(self, mill, tmp_path):
        before = tmp_path.stat().st_ino
        (warning,) = pipelines.export("reviews/2", tmp_path).warnings
        assert tmp_path.stat().st_ino == before and len({path.stat().st_mode for path in tmp_path.iterdir()}) == 1
        assert "served in int8" in warning
        readme = (tmp_path / "README.md").read_text()
        assert "rows.csv, had 500 rows" in readme
        assert f"| accuracy | {mill.int8.metrics['accuracy']:.4f} |" in readme
        assert "at most 16 tokens" in readme and "are not quantized" in readme
        assert AutoModelForSequenceClassification.from_pretrained(tmp_path).config.id2label[0] == "negative"

    def test_a_folder_in_use_is_left_alone(self, mill, tmp_path):
        (tmp_path / "notes.txt").write_text("mine")
        for target in (tmp_path, tmp_path / "notes.txt"):
            with pytest.raises(UserError, match="is not an empty folder"):
                pipelines.export("reviews", target)
        with pytest.raises(UserError, match="Can't write"):
            pipelines.export("reviews", tmp_path / "notes.txt" / "inside")
        with pytest.raises(UserError, match="no format 'gguf'"):
            pipelines.export("reviews", tmp_path / "new", "gguf")
        assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]

    def test_an_import_keeps_the_graph_and_a_training_starts_from_the_weights(self, mill):
        pipelines.import_model("copy", "models:/reviews/2")
        assert pipelines.predict("copy", mill.texts) == pipelines.predict("reviews/2", mill.texts)
        still = {"name": "next", "model.name": "models:/reviews/2", "train.max_steps": 1, "train.learning_rate": 1e-9}
        result = mill.run(mill.keys | still)
        assert (result.export, result.metrics["accuracy"]) == (None, mill.torch.metrics["accuracy"])


def test_a_dag_without_the_step_exports_all_the_same_and_gc_frees_the_graph(mill, tmp_path):
    # Its tokenizer gives token_type_ids, which DistilBERT doesn't take.
    start = save_tiny_model(tmp_path / "distilbert")
    sizes = {"dim": 32, "hidden_dim": 32, "n_layers": 1, "n_heads": 2}
    DistilBertModel(DistilBertConfig(vocab_size=len(WORDS) + 5, **sizes)).save_pretrained(start)
    keys = QUICK | ONNX | {"model.name": str(start)}
    job = mill.snapshot(keys)
    select.select([train.train(trial) for trial in tokenize.tokenize(job)])
    mill.evaluate(job)
    selection = mill.job.load(Selection)
    assert "In int8, validation" in selection.export.reason
    assert export.export(job) == job and mill.job.load(Selection) == selection
    assert mill.promote(job)["export"]["digest"] == selection.export.digest
    mill.run(keys, job_id=job)

    assert "exports" in {freed.kind for freed in pipelines.gc(older_than_days=0).freed}
    assert mill.store.find(selection.export.entry) is None
    assert pipelines.predict("reviews/1", "good")[0]["label"] in CUES


def test_a_number_for_a_pair(mill, tmp_path):
    prices = {"negative": 120_000, "positive": 510_000}
    rows = [(f"w{number % 60}", text, prices[label]) for number, (text, label) in enumerate(make_rows(300))]
    header = ("text", "text_pair", "price")
    mill.write(rows[40:], header=header)
    keys = {"task": "regress", "data.text": "text", "data.text_pair": "text_pair"}
    result = mill.run(INT8 | keys | {"data.test": mill.write(rows[:40], "test.csv", header=header)})
    served = pipelines.predict("reviews/1", [dict(zip(header[:2], row, strict=False)) for row in rows[:40]])
    errors = [abs(found["value"] - row[2]) for found, row in zip(served, rows[:40], strict=True)]
    assert np.mean(errors) == pytest.approx(result.metrics["mae"], rel=1e-5)

    model = mlflow.pyfunc.load_model("models:/reviews/1")
    expected = model.predict(model.input_example)["value"][0]
    for format, tolerance in {"onnx": 1e-5, "hf": 0.05}.items():
        pipelines.export("reviews/1", tmp_path / format, format)
        assert answer_by_readme(tmp_path / format) == pytest.approx(expected, rel=tolerance)


def test_entities_in_a_text_of_any_length(mill, tmp_path):
    rows = make_tagged(400)
    test = [tuple([item for row in rows[:20] for item in row[part]] for part in (0, 1)), *rows[20:40]]
    files = {
        "data.train": write_conll(tmp_path / "a.conll", rows[40:]),
        "data.test": write_conll(tmp_path / "b.conll", test),
    }
    result = mill.run(ONNX | files | {"task": "ner", "train.epochs": 6, "train.learning_rate": 0.005})
    assert (result.metrics["f1"], result.export.precision) == (1, "int8")
    (served,) = predict_without_torch(("models:/reviews/1", [*(" ".join(tokens) for tokens, _ in test), ""]))
    expected = [[tag[2:] for tag in tags if tag.startswith("B-")] for _, tags in test]
    assert [[entity["label"] for entity in row["entities"]] for row in served] == [*expected, []]
    pipelines.export("reviews/1", tmp_path / "plain", "onnx")
    assert "O" in answer_by_readme(tmp_path / "plain")


def test_intents_and_slots_with_a_gazetteer_and_earlier_turns(mill, tmp_path):
    rows = [
        {
            "text": " ".join(tokens),
            "intent": "mixed" if len(set(tags)) > 2 else "plain",
            "context": "w1\n" * (number % 20),
        }
        | {"slots": [{"start": 0, "end": len(tokens[0]), "label": "first"}]}
        for number, (tokens, tags) in enumerate(make_tagged(200))
    ]
    (tmp_path / "words.csv").write_text("phrase,feature\ngood,kind\ngood,short\nbad,short\n")
    keys = {"task": "intent-slot", "data.train": write_jsonl(tmp_path / "a.jsonl", rows), "train.max_steps": 20}
    keys["data.gazetteer"] = str(tmp_path / "words.csv")
    mill.run(keys)
    mill.run(keys | ONNX | {"export.int8": False})
    inputs = [{"text": row["text"], "context": row["context"]} for row in rows[:40]] + [{"text": "", "context": ""}]
    for on_torch, on_onnx in zip(*(pipelines.predict(f"reviews/{version}", inputs) for version in (1, 2)), strict=True):
        assert on_onnx["score"] == pytest.approx(on_torch["score"], abs=1e-5)
        assert [slot["text"] for slot in on_onnx["slots"]] == [slot["text"] for slot in on_torch["slots"]]
        assert on_onnx["characters_cut"] == on_torch["characters_cut"]
    assert len(predict_without_torch(("models:/reviews/2", ["good w1"]))[0]) == 1

    model = mlflow.pyfunc.load_model("models:/reviews/1")
    expected = model.predict(model.input_example["text"][:1].tolist()).iloc[0]
    for format in ("hf", "onnx"):
        pipelines.export("reviews/1", tmp_path / format, format)
        assert answer_by_readme(tmp_path / format)[expected["intent"]] == pytest.approx(expected["score"], abs=1e-5)


def test_a_graph_that_answers_differently_is_not_kept(mill, monkeypatch):
    run = OnnxNetwork.__call__
    monkeypatch.setattr(OnnxNetwork, "__call__", lambda *arguments: {"logits": run(*arguments)["logits"] + 0.01})
    with pytest.raises(UserError, match=r"logits are off by 1\.0e-02"):
        mill.run(QUICK | ONNX)
    assert not list(mill.store.backend.listing("exports"))


def test_a_model_that_cannot_be_traced_is_refused_with_the_cure(mill, tmp_path):
    keys = QUICK | {"model.name": str(save_tiny_t5(tmp_path / "t5", WORDS))}
    with pytest.raises(UserError, match=r"can't be exported to ONNX: .*\nServe it on torch"):
        mill.run(keys | ONNX)


def test_a_task_that_generates_is_refused_before_it_trains(mill):
    assert not get_task("seq2seq").is_exportable
    with pytest.raises(UserError, match=r"Leave out export\.format"):
        pipelines.check(mill.data_file, ONNX | {"task": "seq2seq"})
