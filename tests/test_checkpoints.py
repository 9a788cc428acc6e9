"""Trials that are stopped and taken up again, in this process."""

import json
import os
import resource
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
import torch
import yaml
from transformers import T5Config, T5ForConditionalGeneration, T5Tokenizer

from support.rows import make_rows
from support.servers import wait_until
from support.tiny import save_tiny_model
from textmill import trial_runner
from textmill.components import train
from textmill.errors import TextmillError
from textmill.records import Trial
from textmill.store.folder import FolderBackend
from textmill.training import trainer
from textmill.training.resume import State
from textmill.trial_runner import TrialRunner
from textmill.trials import TrialPlan

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "textmill" / "examples"
KEYS = {"train.max_steps": 9, "train.eval_steps": 3, "train.batch_size": 16, "select.metric": "loss"}


class Killed(BaseException):
    pass


def kill():
    raise Killed


def sigterm():
    os.kill(os.getpid(), signal.SIGTERM)


class Attempts:
    """Trains one trial again and again."""

    def __init__(self, mill, keys):
        self.mill, (self.reference,) = mill, mill.tokenize(keys)
        self.plan, self.store = TrialPlan.of(mill.job, 0), mill.store

    def train(self, at=None, act=None, when="stepped"):
        """`act` is called once, before the runner's method `when` hears of the step `at`."""
        real, acts = getattr(TrialRunner, when), {at: act}

        def heard(runner, step, *more):
            acts.pop(step, lambda: None)()
            return real(runner, step, *more)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(TrialRunner, when, heard)
            train.train(self.reference)
        return self.plan.find()

    def killed(self, at):
        with pytest.raises(Killed):
            self.train(at, kill)

    def stopped(self, at, act=sigterm, when="stepped"):
        with pytest.raises(TextmillError, match="stopped by SIGTERM"):
            self.train(at, act, when)

    def outcome(self):
        """All that has to be the same, however often the trial was stopped."""
        trial = self.plan.find()
        best = Trial.checkpoint_key(trial.key, trial.best_step)
        assert self.entries() == [best]
        assert not list(self.store.backend.keys(self.plan.resume_key))
        files = self.store.find_intact(best, self.mill.folder / "fetched").files
        curves = [
            (point.step, {name: value for name, value in point.values.items() if "second" not in name})
            for point in trial.curves
        ]
        weights = {name: digest for name, digest in files.items() if name.endswith(".safetensors")}
        return weights, trial.best_step, trial.evaluations, curves

    def unbroken(self):
        assert self.train().resumed_from_step is None
        outcome = self.outcome()
        self.forget()
        return outcome

    def forget(self):
        self.store.backend.delete(self.plan.key)

    def entries(self):
        keys = self.store.backend.keys(self.plan.key)
        return [key.removesuffix("/manifest.json") for key in keys if key.endswith("/manifest.json")]

    def damage(self, step, name):
        (key,) = (key for key in self.store.backend.keys(self.plan.key) if f"/step-{step}/" in key and name in key)
        self.store.backend.write(key, self.store.backend.read(key)[:-1])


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

    def test_after_a_kill_at_any_write_it_ends_the_same(self, attempts, tmp_path):
        place, moments = Path(attempts.store.backend.uri(attempts.plan.key)), []

        def noting(real):
            def change(backend, key, *more):
                result = real(backend, key, *more)
                names = " ".join(key) if isinstance(key, dict) else key
                is_mid_upload = real.__name__ == "upload" and "step-6" in names
                if attempts.plan.key in names and (
                    is_mid_upload or (real.__name__ != "upload" and key.endswith(".json"))
                ):
                    moments.append(shutil.copytree(place, tmp_path / str(len(moments))))
                return result

            return change

        with pytest.MonkeyPatch.context() as patch:
            for name in ("upload", "create", "delete"):
                patch.setattr(FolderBackend, name, noting(getattr(FolderBackend, name)))
            attempts.train()
        resumed = []
        for moment in moments:
            attempts.forget()
            shutil.copytree(moment, place)
            resumed.append(attempts.train().resumed_from_step)
            assert attempts.outcome() == attempts.expected, moment.name
        assert list(dict.fromkeys(resumed)) == [3, 6, 9, None]  # the last ones were finished, and only tidied

    def test_sigterm_saves_the_step_and_an_evaluation_is_not_waited_for(self, attempts, monkeypatch):
        before = signal.getsignal(signal.SIGTERM)
        attempts.stopped(5)
        assert signal.getsignal(signal.SIGTERM) is before
        with monkeypatch.context() as patch:
            patch.setattr(trial_runner, "score", lambda *_: sigterm() or pytest.fail("it went on evaluating"))
            attempts.stopped(None)
        assert attempts.train().resumed_from_step == 6
        assert attempts.outcome() == attempts.expected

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

        with monkeypatch.context() as patch:
            patch.setattr(TrialRunner, "logged", hook)
            attempts.stopped(None)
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
                trial_runner.run_trial(steps[0], attempts.plan, writes=True)
                overtaking.append(attempts.plan.find())
            real(backend, files)

        steps, start = [], TrialRunner.__init__
        monkeypatch.setattr(TrialRunner, "__init__", lambda *given: steps.append(given[3]) or start(*given))
        monkeypatch.setattr(FolderBackend, "upload", upload)
        assert attempts.train() == overtaking[1]
        assert overtaking[1].resumed_from_step == 3
        assert attempts.outcome() == attempts.expected

    def test_an_attempt_that_falls_behind_leaves_the_others_best_model_alone(self, attempts):
        def rival():
            attempts.stopped(8)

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
    monkeypatch.setenv("TEXTMILL_STORE", f"s3://{bucket}/store")
    keys = KEYS | {"train.max_steps": 6, "train.eval_steps": 6}
    attempts = Attempts(mill, keys | {"train.checkpoint_minutes": 1e-9})
    attempts.killed(5)
    assert [key.rpartition("/")[2] for key in attempts.entries()] == ["step-3", "step-4"]
    assert mill.run(keys).resumed_from_step == 4
    assert mill.run(keys | {"train.checkpoint_minutes": 3}).status == "unchanged"


def test_a_forced_run_resumes_and_stops_early_as_it_would_have(mill):
    keys = KEYS | {"train.max_steps": 40, "train.eval_steps": 2, "train.learning_rate": 1e-30, "train.patience": 3}
    mill.write(make_rows(70))
    attempts = Attempts(mill, keys)
    (attempts.reference,) = mill.tokenize(keys, force=True)
    attempts.killed(7)
    assert mill.run(keys, force=True).resumed_from_step == 6
    trial = mill.job.load(Trial, 0)
    assert ([point.step for point in trial.evaluations], trial.best_step) == ([2, 4, 6, 8], 2)


def _t5(folder):
    words = dict.fromkeys((EXAMPLES / "correction.csv").read_text().split()[:300])
    vocab = [(token, -1.0) for token in ["<pad>", "</s>", "<unk>", "▁", *(f"▁{word}" for word in words)]]
    T5Tokenizer(vocab=vocab, extra_ids=0).save_pretrained(folder)
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}
    T5ForConditionalGeneration(T5Config(len(vocab), decoder_start_token_id=0, **sizes)).save_pretrained(folder)
    return folder


@pytest.mark.parametrize("example", ["assistant", "characters", "correction", "domain", "topics"])
def test_every_task_resumes_to_the_same_weights_and_curves(mill, noisy_model, example):
    config = yaml.safe_load((EXAMPLES / f"{example}.yaml").read_text())
    config["data"]["train"] = str(EXAMPLES / config["data"]["train"])
    if example == "characters":
        config["model"]["scratch"] |= {"n_layer": 1, "n_embd": 16, "dropout": 0.1}
    else:
        model = _t5(mill.folder / "t5") if example == "correction" else noisy_model
        config["model"]["name"] = str(model)
    mill.config_file.write_text(json.dumps(config))
    attempts = Attempts(mill, KEYS | {"train.max_steps": 6, "train.learning_rate": 0.003, "train.warmup": 0})
    expected = attempts.unbroken()
    attempts.stopped(4)
    assert attempts.train().resumed_from_step == 4
    assert attempts.outcome() == expected
    assert expected[1] == 6
