"""train.time_limit, on a clock that each step moves on by a second."""

import types

import pytest

from support.attempts import Attempts
from textmill.training import time_limit
from textmill.training.trainer import Trainer

KEYS = {"train.max_steps": 100_000, "train.eval_steps": 10, "train.time_limit": 0.75}


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    clock = types.SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    compute_gradients = Trainer.compute_gradients

    def take_a_second(*arguments):
        clock.now += 1
        return compute_gradients(*arguments)

    monkeypatch.setattr(time_limit, "time", clock)
    monkeypatch.setattr(Trainer, "compute_gradients", take_a_second)
    return clock


def rates(trial):
    return [point.values["train/learning_rate"] for point in trial.curves if "train/learning_rate" in point.values]


def test_the_whole_schedule_fits_into_the_time_also_across_a_resume(mill, clock):
    attempts = Attempts(mill, KEYS)
    whole = attempts.train()
    assert [point.step for point in whole.evaluations] == [10, 20, 30, 40, 44]
    assert (whole.seconds, whole.out_of_time) == (44, True)
    assert max(rates(whole)) == 0.01
    assert rates(whole)[-1] < 0.0005
    expected = attempts.outcome()

    attempts.forget()
    attempts.stopped(25)
    clock.now += 3600
    resumed = attempts.train()
    assert (resumed.resumed_from_step, resumed.seconds) == (25, 44)
    assert attempts.outcome() == expected


def test_a_trial_that_is_stopped_at_its_last_step_only_evaluates(mill):
    attempts = Attempts(mill, KEYS)
    attempts.stopped(44)
    assert attempts.train().evaluations[-1].step == 44


def test_ample_time_changes_nothing(mill):
    short = {"train.max_steps": 12}
    unlimited = Attempts(mill, short).unbroken()
    limited = Attempts(mill, short | {"train.time_limit": 1})
    assert not limited.train().out_of_time
    assert limited.outcome() == unlimited


def test_a_limit_that_is_over_at_once_still_gives_a_model_and_says_so(mill):
    result = mill.run(KEYS | {"train.time_limit": 0.001})
    assert result.best.step == 2
    assert result.concerns[-1].startswith("Time ran out at step 2")
    assert all("train.time_limit" in concern for concern in result.concerns)
