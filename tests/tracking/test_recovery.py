"""What a run makes of the runs before it and beside it."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from mlflow import MlflowClient

from support.attempts import Killed
from support.kills import kill_after
from support.mill import QUICK
from textmill import pipelines
from textmill.components import train
from textmill.jobs.job import Job
from textmill.jobs.liveness import runner_heartbeat
from textmill.jobs.records import Evaluation, Plan
from textmill.jobs.trials import TrialSpec
from textmill.steps.train import step as train_step
from textmill.store import claims
from textmill.tracking.runs import Run


def killed(mill, job_id, overrides, *where):
    with runner_heartbeat(Job(mill.store, job_id)), kill_after(*where), pytest.raises(Killed):
        mill.run(overrides, job_id=job_id)


def test_the_same_command_completes_a_run_that_was_killed_again_and_again(mill, monkeypatch):
    mill.run(QUICK | {"gate.enabled": False})
    foreign = mill.mlflow.create_run(mill.runs()[0].info.experiment_id).info.run_id
    monkeypatch.setenv("MLFLOW_RUN_ID", foreign)
    killed(mill, "training", (), TrialSpec, ["conclude"])
    killed(mill, "uploading", (), MlflowClient, ["log_model_artifacts"])
    killed(mill, "moving", (), MlflowClient, ["set_registered_model_alias"])
    assert mill.aliases() == {"champion": 2}

    result = mill.run()
    assert (result.decision, result.comparison.against, result.champion.version) == ("promoted", "champion", 1)
    assert mill.aliases() == {"champion": 2, "previous": 1}
    assert [len(version.history) for version in pipelines.status("reviews").versions] == [1, 1]
    assert len(mill.mlflow.search_logged_models([result.experiment_id])) == 2
    *_, untouched, parent, trial = runs = mill.runs()
    assert (len(runs), untouched.info.status, untouched.data.metrics) == (5, "RUNNING", {})
    assert (parent.info.run_id, parent.info.status, trial.info.status) == (result.run_id, "FINISHED", "FINISHED")
    assert "failure" not in parent.data.tags
    for run in (parent, trial):
        for key in run.data.metrics:
            steps = [point.step for point in mill.mlflow.get_metric_history(run.info.run_id, key)]
            assert len(steps) == len(set(steps)) and (run is trial or len(steps) == 1)


def test_a_successor_closes_a_dead_run_and_leaves_a_live_one_alone(mill):
    mill.snapshot(job_id="waiting-for-a-node")
    with runner_heartbeat(Job(mill.store, "dead")):
        mill.snapshot({"train.seed": 1}, job_id="dead")
        Run.attach(mill.environment, mill.job.load(Plan).run_id).open_trial(0, "trial 0")
    mill.snapshot()
    assert [run.info.status for run in mill.runs()] == ["RUNNING", "KILLED", "KILLED", "RUNNING"]


def test_two_runs_at_once_train_a_trial_once(mill, monkeypatch):
    trials, launched, other_waits = [*mill.tokenize(QUICK), *mill.tokenize(QUICK)], [], threading.Event()
    launch = train_step.launch
    monkeypatch.setattr(claims, "announce", lambda _: other_waits.set())
    with ThreadPoolExecutor(1) as pool, contextlib.ExitStack() as stack:

        def launch_beside_the_other(*arguments):
            launched.append(arguments)
            if len(launched) == 1:
                stack.callback(pool.submit(train.train, trials[1]).result)
                assert other_waits.wait(60)
            launch(*arguments)

        monkeypatch.setattr(train_step, "launch", launch_beside_the_other)
        train.train(trials[0])
    first, second = (run for run in mill.runs() if "textmill.trial" in run.data.tags)
    assert (len(launched), first.info.status, second.info.status) == (1, "FINISHED", "FINISHED")
    assert first.data.metrics == second.data.metrics != {}


def test_damage_that_a_later_step_meets_is_mended(mill):
    def damage(key):
        entry = mill.store.require(key)
        mill.store.backend.write(f"{entry.prefix}/{next(iter(entry.files))}", b"damaged")

    assert mill.run(QUICK, before_promote=lambda: damage(mill.job.load(Evaluation).entry)).status == "trained"
    damage(mill.job.load(Plan).snapshot.lineage)
    assert mill.snapshot(QUICK) == "unchanged"
    mill.store.backend.write("models/reviews/latest.json", b"{")
    assert mill.snapshot(QUICK) == mill.job.id
