"""All steps in a row, in this process: what they leave in MLflow and hand to KFP."""

import json
import sys
import urllib.request
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import yaml

from support.mill import QUICK
from support.rows import make_rows
from support.servers import free_port, serving
from textmill import pipelines
from textmill.components import finish, snapshot
from textmill.evaluation.paired import PairedResults
from textmill.jobs.records import Evaluation, Failure, Plan
from textmill.jobs.status import result_or_raise
from textmill.runtime.errors import TextmillError, UserError


@pytest.mark.xdist_group("first run")
class TestFirstRun:
    @pytest.fixture(scope="class")
    @classmethod
    def mill(cls, new_mill):
        with pytest.MonkeyPatch.context() as patch:
            mill = new_mill(patch)
            mill.copy_files = True
            mill.result = mill.run({"model.max_length": 10, "select.threshold": 0.8})
            yield mill

    def test_the_model_learns_and_becomes_champion(self, mill):
        result = mill.result
        assert (result.status, result.decision, result.positive) == ("trained", "promoted", "positive")
        assert result.metrics["accuracy"] > 0.8
        assert sum(result.rows.values()) == 400
        assert mill.aliases() == {"champion": 1}

    def test_mlflow_has_one_run_with_a_trial_in_it(self, mill):
        parent, trial = mill.runs()
        assert (parent.info.run_id, parent.info.status, trial.info.status) == (mill.result.run_id, *["FINISHED"] * 2)
        assert trial.data.tags["mlflow.parentRunId"] == parent.info.run_id
        assert {
            "model.max_length": "10",
            "select.metric": "f1",
            "train.seed": "42",
        }.items() <= parent.data.params.items()
        assert parent.data.tags["version.mlflow"] == mlflow.__version__
        assert parent.data.metrics["test/f1"] == mill.result.metrics["f1"]
        assert pipelines.check(mill.config_file).fingerprint.startswith(parent.inputs.dataset_inputs[0].dataset.digest)
        points = {key: len(mill.mlflow.get_metric_history(trial.info.run_id, key)) for key in trial.data.metrics}
        assert points["validation/f1"] == 3
        assert points["train/loss"] == points["train/tokens_per_second"] > 50
        plots = {Path(file.path).stem for file in mill.mlflow.list_artifacts(parent.info.run_id, "plots")}
        assert {"confusion_matrix", "roc", "precision_recall"} <= plots

    def test_kfp_gets_metrics_and_plots(self, mill):
        assert mill.kfp_metrics.metadata["accuracy"] == mill.result.metrics["accuracy"]
        rows = mill.kfp_plots.metadata["confusionMatrix"]["rows"]
        assert sum(sum(row["row"]) for row in rows) == mill.result.rows["test"]
        assert mill.kfp_plots.metadata["confidenceMetrics"][-1]["recall"] == 1

    def test_kfp_gets_the_dataset_and_the_model_as_artifacts(self, mill):
        dataset, model = mill.kfp_dataset, mill.kfp_model
        rows = pd.read_parquet(f"{dataset.path}/test.parquet")
        answers = mlflow.pyfunc.load_model(model.path).predict(rows[["text"]])
        assert (answers["label"] == rows["label"]).mean() == mill.result.metrics["accuracy"]
        assert (model.metadata["uri"], model.metadata["decision"]) == ("models:/reviews/1", "promoted")
        assert dataset.metadata["fingerprint"] == mill.job.load(Plan).snapshot.fingerprint

    def test_the_registered_model_gives_evaluations_probabilities(self, mill):
        plan = mill.job.load(Plan)
        rows = pq.read_table(mill.store.fetch(plan.snapshot.entry, mill.folder) / "test.parquet")
        expected = PairedResults.load(mill.store.fetch(mill.job.load(Evaluation).entry, mill.folder)).statistics[
            "challenger"
        ]
        found = pd.DataFrame(pipelines.predict("reviews", rows["text"].to_pylist()))
        np.testing.assert_allclose(pd.DataFrame(list(found.probabilities)), expected["probabilities"], atol=1e-5)
        assert mill.result.temperature != 1
        assert list(found.label == "positive") == [row["positive"] >= 0.8 for row in found.probabilities]
        assert (found.label == rows["label"].to_pylist()).mean() == mill.result.metrics["accuracy"]

    def test_it_takes_lists_and_frames_and_text_of_any_length(self, mill):
        model, texts = mlflow.pyfunc.load_model("models:/reviews@champion"), ["good " * 5000, "w1 bad w2 w3", ""]
        from_list = model.predict(texts)
        assert list(from_list.columns) == ["label", "score", "probabilities"]
        assert list(from_list.label[:2]) == ["positive", "negative"]
        from_frame = model.predict(pd.DataFrame({"title": list("abc"), "text": texts}, index=[7, 8, 9]))
        pd.testing.assert_frame_equal(from_frame, from_list.set_axis([7, 8, 9]))
        with pytest.raises(mlflow.MlflowException, match="a frame with a `text` column"):
            model.predict(pd.DataFrame({"review": texts}))
        assert model.metadata.signature.outputs.input_names() == list(from_list.columns)
        assert list(model.input_example) == ["text"]

    def test_it_serves_where_textmill_cannot_be_imported(self, mill, tmp_path, monkeypatch):
        folder = Path(mlflow.artifacts.download_artifacts("models:/reviews/1", dst_path=str(tmp_path / "model")))
        assert "textmill" not in (folder / "requirements.txt").read_text()
        assert "textmill" not in str(yaml.safe_load((folder / "conda.yaml").read_text()))
        (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['textmill'] = None")
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))
        monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
        port = free_port()
        command = ["mlflow", "models", "serve", "-m", folder, "--env-manager", "local", "-h", "127.0.0.1", "-p", port]
        with serving(command, port, cwd=tmp_path) as url:
            for body in ({"inputs": ["w1 good w2 w3"]}, {"dataframe_records": [{"text": "w1 good w2 w3"}]}):
                headers = {"Content-Type": "application/json"}
                with urllib.request.urlopen(
                    urllib.request.Request(f"{url}/invocations", json.dumps(body).encode(), headers)
                ) as answer:
                    assert json.load(answer)["predictions"][0]["label"] == "positive"

    @pytest.mark.parametrize(
        ("reference", "words"),
        [("review", "The models are 'reviews'"), ("reviews/9", "no version 9"), ("reviews@x", "no alias 'x'")],
    )
    def test_an_unknown_model_lists_what_there_is(self, mill, reference, words):
        with pytest.raises(UserError, match=words):
            pipelines.predict(reference, "text")


def test_three_classes_get_macro_and_per_class_figures(mill):
    mill.write(make_rows(600, ["negative", "neutral", "positive"]))
    result = mill.run({"train.epochs": 5})
    assert (mill.job.load(Plan).metric, result.positive) == ("macro_f1", None)
    assert result.metrics["f1"] == result.metrics["macro_f1"] > 0.8
    details = mlflow.artifacts.load_dict(f"runs:/{result.run_id}/evaluation.json")
    assert list(details["per_class"]) == details["confusion"]["labels"] == ["negative", "neutral", "positive"]


def test_a_second_model_is_the_challenger_and_can_start_from_the_first(mill):
    mill.run()
    result = mill.run(QUICK | {"model.name": "models:/reviews@champion", "train.learning_rate": 1e-6})
    assert result.metrics["accuracy"] > 0.8
    assert (result.decision, mill.aliases()) == ("inconclusive", {"champion": 1, "challenger": 2})


def test_starting_from_the_champion_works_week_after_week(mill, capsys):
    weekly = QUICK | {"model.name": "models:/reviews@champion", "train.learning_rate": 1e-6, "gate.enabled": False}
    with pytest.raises(UserError, match=r"(?s)has no champion yet.*--set model.name="):
        mill.snapshot(weekly)
    mill.run()
    mill.write(make_rows(400) + make_rows(30, ["neutral"], seed=1))
    second = mill.run(weekly)
    assert "knows 2 of the 3 labels by name" in capsys.readouterr().err
    assert (second.metrics["accuracy"] > 0.7, mill.aliases()["champion"]) == (True, 2)
    assert mill.snapshot(weekly) == "unchanged"
    judged_again = mill.run(weekly | {"gate.margin": 0.01})
    assert (judged_again.best, judged_again.model) == (second.best, second.model)
    weekly["gate.margin"] = 0.01
    pipelines.rollback("reviews")
    assert mill.snapshot(weekly) == "unchanged"

    mill.write(make_rows(450))
    mill.snapshot(weekly)
    assert (mill.job.load(Plan).changes.rows_added, mill.job.load(Plan).changes.revision) == (50, None)


def test_another_models_champion_that_has_moved_is_a_reason_to_train(mill):
    keys = QUICK | {"gate.enabled": False}
    downstream = keys | {"name": "downstream", "model.name": "models:/reviews@champion"}
    mill.run(keys)
    mill.run(downstream)
    mill.run(keys | {"train.seed": 1})
    assert mill.snapshot(downstream) != "unchanged"
    assert mill.job.load(Plan).changes.revision


def test_repeating_every_step_makes_no_second_run_point_or_version(mill):
    def state():
        runs = mill.runs()
        history = mill.mlflow.get_metric_history
        points = [len(history(run.info.run_id, key)) for run in runs for key in sorted(run.data.metrics)]
        return [run.info.status for run in runs], points, pipelines.status("reviews").versions

    first, before = mill.run(job_id="same"), state()
    assert mill.run(job_id="same").model == first.model
    assert state() == before


def test_a_failed_step_closes_its_runs_as_failed(mill, monkeypatch):
    monkeypatch.setattr("textmill.steps.train.runner.TrialRunner.train", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        mill.run()
    parent, trial = mill.runs()
    assert (parent.info.status, trial.info.status) == ("FAILED", "FAILED")
    assert parent.data.tags["failure"] == "train failed: ZeroDivisionError: division by zero"
    assert "Traceback" in mill.job.load(Failure).traceback


def test_a_retried_job_forgets_its_failure_and_a_failed_report_hides_no_promotion(mill, monkeypatch):
    for broken in ("textmill.steps.train.runner.TrialRunner.train", "textmill.steps.promote.publish"):
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(broken, lambda *_: 1 / 0)
            mill.run(job_id="retried")
    with pytest.raises(TextmillError, match="Version 1 was promoted, but then the promote step failed"):
        result_or_raise(mill.job, "")
    assert mill.run(job_id="retried") == result_or_raise(mill.job, "")
    assert (mill.runs()[0].info.status, mill.runs()[0].data.tags.get("failure")) == ("FINISHED", None)


def test_a_job_without_a_result_has_failed_even_if_no_step_said_so(mill):
    mill.snapshot()
    with pytest.raises(TextmillError, match="ended without a word"):
        finish.run(mill.job.id, cancelled=False, interface=1)
    assert mill.runs()[0].info.status == "FAILED"


def test_a_step_refuses_a_pipeline_that_it_cannot_read(mill):
    with pytest.raises(UserError, match=r"interface 99.*Use images of the textmill version that compiled"):
        snapshot.run("{}", "job", interface=99)
