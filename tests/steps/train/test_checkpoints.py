"""Trials that are stopped and taken up again, in this process."""

import json
import re
import resource
import shutil
import signal
import subprocess
import tempfile
import threading
from pathlib import Path

import pytest
import torch
import yaml
from transformers import T5Config, T5ForConditionalGeneration, T5Tokenizer

from support.attempts import Attempts, Killed, kill, sigterm
from support.rows import make_rows
from support.servers import wait_until
from support.tiny import save_tiny_model
from textmill.jobs.logs import LogWriter
from textmill.jobs.records import Selection, Trial
from textmill.jobs.trials import TrialSpec
from textmill.runtime.errors import TextmillError
from textmill.steps.train import runner
from textmill.steps.train.runner import TrialRunner
from textmill.store.folder import FolderBackend
from textmill.training import trainer
from textmill.training.state import State

ROOT = Path(__file__).parents[3]
EXAMPLES = ROOT / "textmill" / "examples"
KEYS = {"train.max_steps": 9, "train.eval_steps": 3, "train.batch_size": 16, "select.metric": "loss"}


@pytest.fixture(scope="module")
def noisy_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("noisy")
    return save_tiny_model(folder, hidden_dropout_prob=0.1, attention_probs_dropout_prob=0.1)


@pytest.fixture(scope="module")
def shared(new_mill, noisy_model):
    """Three epochs of four steps, the first frozen. Points of the curve span two steps."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trainer, "_CURVE_POINTS", 5)
        mill = new_mill(patch)
        mill.write(make_rows(70))
        attempts = Attempts(mill, KEYS | {"model.name": noisy_model, "model.freeze_backbone": 1})
        attempts.expected = attempts.unbroken()
        yield attempts


@pytest.mark.xdist_group("one trial")
class TestOneTrial:
    @pytest.fixture
    def attempts(self, shared):
        shared.forget()
        return shared

    @pytest.mark.parametrize("upload_fails", [False, True])
    def test_on_a_gpu_training_goes_on_while_a_checkpoint_uploads(self, attempts, monkeypatch, upload_fails):
        monkeypatch.setattr(runner, "_leaves_cpu_idle", lambda: True)
        reached, upload = threading.Event(), FolderBackend.upload

        def held_back(backend, files):
            assert reached.wait(60), "training waited for the upload"
            if upload_fails and "/step-3/" in next(iter(files)):
                raise TextmillError("the bucket is gone")
            upload(backend, files)

        monkeypatch.setattr(FolderBackend, "upload", held_back)
        if upload_fails:
            with pytest.raises(TextmillError, match="the bucket is gone"):
                attempts.train(5, reached.set)
            assert attempts.plan.find() is None
            return
        attempts.stopped(5, lambda: (reached.set(), sigterm()))
        assert attempts.train().resumed_from_step == 5
        assert attempts.outcome() == attempts.expected

    def test_after_a_kill_at_any_write_it_ends_the_same(self, attempts, tmp_path):
        place, moments = Path(attempts.store.backend.uri(attempts.plan.key)), []

        def noting(real, matters):
            def change(backend, what, *more):
                result = real(backend, what, *more)
                if attempts.plan.key in str(what) and matters in str(what):
                    moments.append(shutil.copytree(place, tmp_path / str(len(moments))))
                return result

            return change

        with pytest.MonkeyPatch.context() as patch:
            for name, matters in {"upload": "step-6", "create": ".json", "delete": ".json"}.items():
                patch.setattr(FolderBackend, name, noting(getattr(FolderBackend, name), matters))
            attempts.train()
        resumed = []
        for moment in moments:
            attempts.forget()
            shutil.copytree(moment, place)
            resumed.append(attempts.train().resumed_from_step)
            assert attempts.outcome() == attempts.expected, moment.name
        assert list(dict.fromkeys(resumed)) == [3, 6, 9, None]  # the last ones were finished, and only tidied

    def test_sigterm_saves_the_step_and_an_evaluation_is_not_waited_for(self, attempts, monkeypatch, capsys):
        before = signal.getsignal(signal.SIGTERM)
        attempts.stopped(5)
        assert signal.getsignal(signal.SIGTERM) is before
        with monkeypatch.context() as patch:
            patch.setattr(runner, "score", lambda *_: sigterm() or pytest.fail("it went on evaluating"))
            attempts.stopped(None)
        assert re.findall(r"step (\d+) is saved", capsys.readouterr().err) == ["5", "6"]
        assert attempts.train().resumed_from_step == 6
        assert attempts.outcome() == attempts.expected

    def test_sigterm_while_the_ranks_meet_after_an_evaluation_saves_the_next_step(self, attempts, monkeypatch):
        with monkeypatch.context() as patch:
            patch.setattr(runner.Ranks, "barrier", lambda _: sigterm())
            attempts.stopped(None)
        assert attempts.train().resumed_from_step == 4

    def test_sigterm_lets_a_save_finish(self, attempts, monkeypatch):
        with monkeypatch.context() as patch:
            patch.setattr(State, "save", lambda *given, real=State.save: sigterm() or real(*given))
            attempts.stopped(None)
        assert attempts.train().resumed_from_step == 3

    def test_the_pre_stop_hook_stops_it(self, attempts, monkeypatch):
        defaults = yaml.safe_load((ROOT / "k8s/argo/workflow-defaults.yaml").read_text())
        (container,) = yaml.safe_load(defaults["spec"]["podSpecPatch"])["containers"]
        command, hooks = container["lifecycle"]["preStop"]["exec"]["command"], []
        monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        monkeypatch.setenv("TMPDIR", str(attempts.mill.folder))
        monkeypatch.setattr(tempfile, "tempdir", str(attempts.mill.folder))

        def hook(runner, step, *_):
            if step == 2:
                hooks.append(subprocess.Popen(command))
                wait_until(lambda: runner._termination.requested, "the hook's signal", 30)
                assert hooks[0].poll() is None

        def end_log(writer, real=LogWriter._end):
            real(writer)
            waits.append((attempts.mill.folder / "textmill.pid").exists())

        waits = []
        with monkeypatch.context() as patch:
            patch.setattr(TrialRunner, "on_log", hook)
            patch.setattr(LogWriter, "_end", end_log)
            attempts.stopped(None)
        assert waits == [True], "the hook has to wait for the log, which is written last"
        assert hooks[0].wait(30) == subprocess.run(command).returncode == 0
        assert attempts.train().resumed_from_step == 2

    @pytest.mark.parametrize(
        ("damaged", "resumed"),
        [
            ([(6, "state.safetensors")], 3),
            ([(3, "model.safetensors")], 3),
            ([(6, "so-far.json"), (3, "state.json")], None),
        ],
        ids=["the newest", "its best model", "both"],
    )
    def test_a_damaged_checkpoint_is_skipped(self, attempts, capfd, damaged, resumed):
        attempts.killed(8)
        for step, name in damaged:
            attempts.damage(step, name)
        assert attempts.train().resumed_from_step == resumed
        assert "warning: Skipped the checkpoint of step 6: " in capfd.readouterr().err
        assert attempts.outcome() == attempts.expected

    def test_a_checkpoint_of_other_weights_is_skipped(self, attempts, monkeypatch, capfd):
        with monkeypatch.context() as patch:
            patch.setattr(State, "of", lambda values, real=State.of: real(values | {"weights": {"w": torch.ones(1)}}))
            attempts.killed(4)
        assert attempts.train().resumed_from_step is None
        assert "its weights don't fit the model" in capfd.readouterr().err

    @pytest.mark.parametrize("name", ["model.safetensors", "trial.json"])
    def test_a_finished_trial_that_was_damaged_is_trained_again(self, attempts, name):
        for _ in range(2):
            first = attempts.train()
            if name == "trial.json":
                attempts.store.backend.write(f"{attempts.plan.key}/{name}", b"")
                attempts.store.remove(Trial.checkpoint_key(first.key, first.best_step))
            else:
                attempts.damage(first.best_step, name)
        assert attempts.train().key != first.key
        assert attempts.outcome() == attempts.expected

    def test_an_attempt_that_is_overtaken_takes_the_others_result(self, attempts, monkeypatch):
        real, overtaking = FolderBackend.upload, []

        def upload(backend, files):
            if not overtaking and "/resume/" in min(files) and "step-6" in min(files):
                overtaking.append(None)
                attempts.rival()
                overtaking.append(attempts.plan.find())
                raise TextmillError("Can't write to the store: the other has deleted the folder")
            real(backend, files)

        monkeypatch.setattr(FolderBackend, "upload", upload)
        assert attempts.train() == overtaking[1]
        assert overtaking[1].resumed_from_step == 3
        assert attempts.outcome() == attempts.expected

    def test_a_later_attempt_leaves_the_best_model_of_a_running_one_alone(self, attempts):
        def rival():
            (best,) = (key for key in attempts.entries() if "/resume/" not in key)
            with pytest.MonkeyPatch.context() as patch, pytest.raises(Killed):
                patch.setattr(TrialSpec, "conclude", lambda *_: kill())
                attempts.rival()
            assert attempts.store.find(best)

        assert attempts.train(5, rival).resumed_from_step is None
        assert attempts.outcome() == attempts.expected

    def test_a_full_disk_names_the_folder(self, attempts, monkeypatch):
        def save(state, folder, real=State.save):
            limits = resource.getrlimit(resource.RLIMIT_FSIZE)
            resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
            try:
                real(state, folder)
            finally:
                resource.setrlimit(resource.RLIMIT_FSIZE, limits)

        monkeypatch.setattr(State, "save", save)
        with pytest.raises(TextmillError, match=rf"(?s)checkpoint to {tempfile.gettempdir()}/.*os error.*TMPDIR"):
            attempts.train()
        assert attempts.entries() == []


def test_it_saves_by_the_clock_and_a_new_job_resumes_from_a_bucket(mill, bucket, monkeypatch):
    mill.write(make_rows(70))
    monkeypatch.setenv("TEXTMILL_STORE", f"s3://{bucket}/store")
    keys = KEYS | {"train.max_steps": 6, "train.eval_steps": 6}
    attempts = Attempts(mill, keys | {"train.checkpoint_minutes": 1e-9})
    attempts.killed(5)
    assert [key.rpartition("/")[2] for key in attempts.entries()] == ["step-3", "step-4"]
    for resumed in (4, None):  # the second job finds the trial finished
        mill.select(keys)
        assert mill.job.load(Selection).resumed_from_step == resumed


def test_sigterm_within_the_step_after_a_save_by_the_clock_saves_that_step_too(mill, monkeypatch):
    mill.write(make_rows(70))
    attempts = Attempts(mill, KEYS | {"train.checkpoint_minutes": 1e-9})

    def interrupted(self, *given, real=trainer.Trainer.compute_gradients):
        if self.step == 1:
            sigterm()
        return real(self, *given)

    with monkeypatch.context() as patch:
        patch.setattr(trainer.Trainer, "compute_gradients", interrupted)
        attempts.stopped(None)
    assert attempts.train().resumed_from_step == 2


def test_a_forced_run_resumes_and_stops_early_as_it_would_have(mill):
    keys = KEYS | {"train.max_steps": 40, "train.eval_steps": 2, "train.learning_rate": 1e-30, "train.patience": 3}
    mill.write(make_rows(70))
    Attempts(mill, keys, force=True).killed(7)
    assert mill.run(keys, force=True).resumed_from_step == 6
    trial = mill.job.load(Trial, 0)
    assert ([point.step for point in trial.evaluations], trial.best_step) == ([2, 4, 6, 8], 2)
    assert mill.snapshot(keys | {"train.checkpoint_minutes": 3}) == "unchanged"


def _t5(folder):
    words = dict.fromkeys((EXAMPLES / "correction.csv").read_text().split()[:300])
    vocab = [(token, -1.0) for token in ["<pad>", "</s>", "<unk>", "▁", *(f"▁{word}" for word in words)]]
    T5Tokenizer(vocab=vocab, extra_ids=0).save_pretrained(folder)
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}
    T5ForConditionalGeneration(T5Config(vocab_size=len(vocab), decoder_start_token_id=0, **sizes)).save_pretrained(
        folder
    )
    return folder


@pytest.mark.parametrize("example", ["assistant", "characters", "correction", "domain"])
def test_every_task_resumes_to_the_same_weights_and_curves(mill, noisy_model, example):
    config = yaml.safe_load((EXAMPLES / f"{example}.yaml").read_text())
    config["data"]["train"], every = str(EXAMPLES / config["data"]["train"]), 3
    if example == "characters":
        config["model"]["scratch"] |= {"n_layer": 1, "n_embd": 16, "dropout": 0.1}
    else:
        model = _t5(mill.folder / "t5") if example == "correction" else noisy_model
        config["model"]["name"] = str(model)
    if example == "domain":
        config["data"]["train"], every = "notes.txt", 6
        (mill.folder / "notes.txt").write_text("\n".join(text for text, _ in make_rows(100)))
    mill.config_file.write_text(json.dumps(config))
    keys = {"train.max_steps": 6, "train.eval_steps": every, "train.learning_rate": 0.003, "train.warmup": 0}
    attempts = Attempts(mill, KEYS | keys)
    expected = attempts.unbroken()
    attempts.stopped(4)
    assert attempts.train().resumed_from_step == 4
    assert attempts.outcome() == expected
    assert attempts.plan.find().best_step == 6, "the weights must be from after the stop"
