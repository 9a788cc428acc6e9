"""train.time_limit, on a clock that each step moves on by a second."""

import types

import pytest

from support.attempts import Attempts
from support.tiny import make_trainer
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


def test_a_warm_up_in_steps_and_a_frozen_stage_shrink_with_the_schedule(tiny_model):
    trainer = make_trainer(tiny_model, freeze_backbone=500, max_steps=1000, warmup=200)
    trainer.total_steps = 10
    pooler = trainer.model.bert.pooler.dense.weight
    before = pooler.detach().clone()
    trainer.train()
    assert trainer.schedule.get_last_lr()[0] == 0
    assert not pooler.equal(before)


def test_one_slow_step_does_not_end_the_trial(clock):
    limit = time_limit.TimeLimit(10)
    ends = []
    for step in range(1, 1000):
        clock.now += 2 if step == 2 else 0.05
        ends.append(limit.last_step(step, 100_000, validation_steps=500))
    assert min(filter(None, ends)) > 10_000


def test_time_is_left_for_an_evaluation_as_slow_as_the_last(clock):
    limit = time_limit.TimeLimit(10)
    step, end = 0, 100_000
    while step < end:
        step += 1
        clock.now += 1
        end = end if step == end else limit.last_step(step, 100_000, validation_steps=1) or end
        if step in (100, end):
            clock.now += 90
            limit.note_evaluation()
    assert 580 < limit.spent <= 600
