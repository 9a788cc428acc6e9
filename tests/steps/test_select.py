import math
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import torch
from sklearn.metrics import log_loss
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from support.mill import QUICK
from support.rows import make_rows
from textmill.jobs.records import Plan, Selection, Trial
from textmill.runtime.errors import UserError
from textmill.steps import snapshot


def select(mill, overrides):
    mill.select(overrides)
    return mill.job.load(Selection), mill.job.load(Trial, 0)


def misleading_validation(mill):
    """Its labels are flipped, so the more the model learns, the worse it scores."""
    flipped = {"positive": "negative", "negative": "positive"}
    return mill.write([(text, flipped[label]) for text, label in make_rows(40, seed=1)], "validation.csv")


def test_an_early_best_survives_and_its_weights_reproduce_its_score(mill):
    keys = {"data.validation": misleading_validation(mill), "select.metric": "loss", "train.eval_steps": 10}
    selection, trial = select(mill, keys)
    losses = {point.step: point.values["loss"] for point in trial.evaluations}
    assert selection.step == min(losses, key=losses.get) < max(losses)
    assert sum(key.endswith("model.safetensors") for key in mill.store.backend.keys("trials")) == 1

    rows = pq.read_table(mill.store.fetch(mill.job.load(Plan).snapshot.entry, mill.folder) / "validation.parquet")
    inputs = AutoTokenizer.from_pretrained(selection.uri)(rows["text"].to_pylist(), padding=True, return_tensors="pt")
    with torch.no_grad():
        logits = AutoModelForSequenceClassification.from_pretrained(selection.uri)(**inputs).logits
    assert log_loss(rows["label"].to_pylist(), logits.double().softmax(-1)) == pytest.approx(
        losses[selection.step], abs=1e-5
    )


def test_a_tie_goes_to_the_earlier_step_and_patience_stops_early(mill):
    selection, trial = select(mill, {"train.epochs": 20, "train.patience": 2})
    perfect = [point.step for point in trial.evaluations if point.values["f1"] == 1]
    assert len(perfect) > 1
    assert selection.step == perfect[0] == trial.evaluations[-3].step
    assert len(trial.evaluations) < 20


def test_a_run_shorter_than_eval_steps_has_a_checkpoint(mill):
    selection, _ = select(mill, QUICK | {"train.eval_steps": 1000})
    assert selection.step == 2
    assert Path(selection.uri, "model.safetensors").is_file()


def test_test_rows_change_no_choice(mill):
    def weights(seed):
        selection, _ = select(mill, QUICK | {"data.test": mill.write(make_rows(30, seed=seed), "test.csv")})
        return Path(selection.uri, "model.safetensors").read_bytes()

    assert weights(1) == weights(2)


def test_a_diverged_run_has_no_model_and_says_what_to_change(mill):
    with pytest.raises(UserError, match=r"(?s)diverged.*Lower train.learning_rate"):
        mill.run({"train.learning_rate": 1e30, "train.max_steps": 5})
    assert [run.info.status for run in mill.runs()] == ["FAILED", "FAILED"]
    attempts = set()
    for _ in range(2):
        with pytest.raises(UserError, match="diverged"):
            mill.select({"train.learning_rate": 1e30, "train.max_steps": 5}, force=True)
        attempts.add(mill.job.load(Trial, 0).key)
    assert len(attempts) == 2


def test_a_trial_that_diverges_at_an_evaluation_fails_and_the_sweep_goes_on(mill):
    keys = {"train.max_steps": 3, "train.eval_steps": 1, "train.warmup": 0, "sweep.train.learning_rate": [1e30, 0.01]}
    mill.select(keys)
    diverged = mill.job.load(Trial, 0)
    assert diverged.failure and math.isnan(diverged.evaluations[0].values["loss"])
    assert mill.job.load(Selection).trial == 1


@pytest.fixture
def without_positives(mill):
    """Overrides whose validation rows lack the positive class."""
    mill.write(make_rows(300, ["negative", "neutral", "positive"]))
    validation = mill.write(make_rows(40, ["negative", "neutral"], seed=1), "validation.csv")
    return QUICK | {"data.validation": validation, "data.positive": "positive"}


@pytest.mark.parametrize("metric", ["roc_auc", "pr_auc"])
def test_a_selecting_metric_that_validation_cannot_give_is_refused_before_training(mill, without_positives, metric):
    with pytest.raises(UserError, match=rf"{metric} is undefined on the \d+ validation rows.\n.*select.metric"):
        mill.snapshot(without_positives | {"select.metric": metric})


def test_one_that_its_task_did_not_foresee_ends_the_first_evaluation(mill, without_positives, monkeypatch):
    monkeypatch.setattr(snapshot, "check_settings", lambda *_: [])
    with pytest.raises(UserError, match="roc_auc is undefined"):
        mill.select(without_positives | {"select.metric": "roc_auc"})


def test_another_undefined_metric_does_no_harm(mill, without_positives):
    mill.run(without_positives | {"select.metric": "loss"})
    validation = mill.job.load(Selection).validation
    assert "loss" in validation and "roc_auc" not in validation


def test_an_unknown_metric_is_refused_before_training(mill):
    with pytest.raises(UserError, match=r"select.metric is 'f2'.*'macro_f1'"):
        mill.snapshot({"select.metric": "f2"})
