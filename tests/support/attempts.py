"""Stops a trial and takes it up again, in this process."""

import os
import signal
import tempfile
from pathlib import Path

import pytest

from textmill.components import train
from textmill.jobs.records import Trial
from textmill.jobs.trials import TrialSpec
from textmill.runtime.errors import TextmillError
from textmill.steps.context import StepContext
from textmill.steps.train.launch import launch
from textmill.steps.train.runner import TrialRunner


class Killed(BaseException):
    pass


def kill():
    raise Killed


def sigterm():
    os.kill(os.getpid(), signal.SIGTERM)


class Attempts:
    """Trains one trial again and again."""

    def __init__(self, mill, keys, force=False):
        self.mill, (self.reference,) = mill, mill.tokenize(keys, force=force)
        self.plan, self.store = TrialSpec.of(mill.job, 0), mill.store

    def train(self, at=None, act=None, when="on_step"):
        """`act` is called once, before the runner's method `when` hears of the step `at`."""
        real, acts = getattr(TrialRunner, when), {at: act}

        def heard(runner, step, *more):
            acts.pop(step, lambda: None)()
            return real(runner, step, *more)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(TrialRunner, when, heard)
            train.train(self.reference)
        return self.plan.find()

    def rival(self):
        """Another attempt, on a disk of its own, that no claim holds back."""
        with tempfile.TemporaryDirectory() as scratch:
            launch(StepContext(self.mill.environment, self.plan.job, Path(scratch)), self.plan)

    def killed(self, at):
        with pytest.raises(Killed):
            self.train(at, kill)

    def stopped(self, at, act=sigterm, when="on_step"):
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
