"""Real torchrun and gloo."""

from pathlib import Path

import pytest
from safetensors.torch import load_file

from support.rows import make_rows
from textmill.errors import UserError
from textmill.evaluation.scores import load_arrays
from textmill.records import Trial


def series(trial, name):
    return [point.values[name] for point in trial.curves if name in point.values]


@pytest.mark.dag
def test_two_processes_train_as_one_does(mill, monkeypatch):
    # 49 rows leave a last batch of one, so that one rank idles. The backbone thaws half way.
    mill.write(make_rows(49))
    keys = {
        "data.validation": mill.write(make_rows(21, seed=1), "validation.csv"),
        "data.test": mill.write(make_rows(20, seed=2), "test.csv"),
        "train.epochs": 2,
        "train.learning_rate": 0.001,
        "train.micro_batch_size": 3,
        "train.label_weights": {"positive": 3},
        "model.freeze_backbone": 1,
        "select.metric": "loss",
    }
    monkeypatch.setenv("TEXTMILL_PROCESSES", "2")
    result = mill.run(keys)
    two = mill.job.load(Trial, 0)
    parent, trial = mill.runs()
    assert (parent.info.status, trial.info.status, trial.data.tags["processes"]) == ("FINISHED", "FINISHED", "2")
    assert len(mill.mlflow.get_metric_history(trial.info.run_id, "train/loss")) == 8
    assert len(mill.mlflow.search_model_versions()) == 1
    assert sum(key.endswith("model.safetensors") for key in mill.store.backend.keys("trials")) == 1

    monkeypatch.delenv("TEXTMILL_PROCESSES")
    alone = mill.run(keys, force=True)
    one = mill.job.load(Trial, 0)
    assert one.key != two.key
    for name in ("train/loss", "train/grad_norm", "validation/loss"):
        assert series(two, name) == pytest.approx(series(one, name), rel=1e-4)
    logits = [load_arrays(Path(found.best.uri, Trial.VALIDATION_OUTPUTS))["logits"] for found in (result, alone)]
    assert logits[0].shape == (21, 2)
    assert logits[0] == pytest.approx(logits[1], abs=1e-4)
    heads = [load_file(Path(found.best.uri, "model.safetensors"))["classifier.weight"] for found in (result, alone)]
    assert heads[0].numpy() == pytest.approx(heads[1].numpy(), abs=1e-5)


@pytest.mark.parametrize("gpus", ["1", pytest.param("2", marks=pytest.mark.cluster)])
def test_a_step_that_asked_for_gpus_and_finds_none_fails(mill, monkeypatch, gpus):
    monkeypatch.setenv("TEXTMILL_GPUS", gpus)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    with pytest.raises(UserError, match=f"asked for {gpus} GPU"):
        mill.run()
    assert [run.info.status for run in mill.runs()] == ["FAILED", "FAILED"]
