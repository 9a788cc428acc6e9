"""Real torchrun and gloo."""

import re
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from safetensors.torch import load_file

from support.attempts import Attempts
from support.rows import make_rows
from support.servers import wait_until
from support.tiny import save_tiny_model
from textmill.evaluation.metrics import load_arrays
from textmill.jobs.records import Trial
from textmill.runtime.errors import UserError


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


@pytest.mark.cluster
def test_two_processes_save_when_stopped_and_resume_to_the_same_weights(mill, monkeypatch):
    (mill.folder / "notes.txt").write_text("\n".join(text for text, _ in make_rows(200)))
    keys = {
        "task": "masked-lm",
        "data.train": mill.folder / "notes.txt",
        "model.name": save_tiny_model(mill.folder / "noisy", hidden_dropout_prob=0.1),
        "train.max_steps": 450,
        "train.eval_steps": 110,
        "train.batch_size": 7,
        "train.learning_rate": 0.001,
    }
    monkeypatch.setenv("TEXTMILL_PROCESSES", "2")
    attempts = Attempts(mill, keys)
    expected = attempts.unbroken()

    def stopped(after, stop):
        code = "import sys; from textmill.components.train import train; train(sys.argv[1])"
        with subprocess.Popen(
            [sys.executable, "-c", code, attempts.reference], stderr=subprocess.PIPE, text=True
        ) as step:
            next(line for line in step.stderr if f"step {after}  validation" in line)
            children = psutil.Process(step.pid).children(recursive=True)
            stop(step, [child for child in children if child.environ().get("RANK") == "1"])
            said = step.stderr.read()
        assert step.returncode
        wait_until(lambda: not any(child.is_running() for child in children), "the ranks to end", 30)
        return int(re.search(r"step (\d+) is saved", said)[1]), said

    assert "stopped by SIGTERM" in stopped(110, lambda step, _: step.terminate())[1]
    stopped(220, lambda step, _: step.kill())
    saved, _ = stopped(330, lambda _, second_rank: second_rank[0].terminate())
    kept = {key: attempts.store.backend.read(key) for key in attempts.store.backend.keys(attempts.plan.key)}
    assert attempts.train().resumed_from_step == saved
    assert attempts.outcome() == expected
    two = attempts.plan.find()

    attempts.forget()
    for key, content in kept.items():
        attempts.store.backend.write(key, content)
    monkeypatch.delenv("TEXTMILL_PROCESSES")
    one = attempts.train()
    assert (one.resumed_from_step, one.hardware["processes"]) == (saved, "1")
    for name in ("train/perplexity", "validation/loss"):  # dropout differs from here on
        assert series(one, name) == pytest.approx(series(two, name), rel=0.02)
