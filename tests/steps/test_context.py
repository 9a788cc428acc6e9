"""What a step does around its work."""

import os
import subprocess
import sys

import pytest

from textmill.components import finish
from textmill.jobs.records import Failure
from textmill.runtime.errors import HardwareError, TextmillError, UserError
from textmill.steps.context import step_context


def attempts_that_work(error, times=3):
    worked = 0
    for _ in range(times):
        with pytest.raises(type(error), match=str(error)), step_context("train", "job", 2, trial=0):
            worked += 1
            raise error
    return worked


@pytest.mark.parametrize(
    ("error", "worked"),
    [
        (UserError("One class"), 1),
        (HardwareError("No GPU"), 3),
        (TextmillError("S3 is down"), 3),
        (OSError("A bug"), 3),
    ],
)
def test_only_an_error_that_may_heal_is_worked_through_again(mill, error, worked):
    assert attempts_that_work(error) == worked


def test_trials_that_fail_in_turns_are_each_worked_through_once_and_an_eviction_covers_up_neither(mill):
    worked = []
    for trial in [0, 1, 0, 1]:
        with pytest.raises(UserError), step_context("train", "job", 2, trial):
            worked.append(trial)
            raise UserError("No such layer")
    with pytest.raises(TextmillError), step_context("train", "job", 2, trial=2):
        raise TextmillError("Stopped by SIGTERM")
    with step_context("train", "job", 2, trial=2) as step:
        assert (worked, step.job.load(Failure).message) == ([0, 1], "No such layer")


def test_a_person_who_retries_the_whole_run_gets_the_work_done_again(mill):
    attempts_that_work(UserError("No such bucket"))
    with pytest.raises(TextmillError, match="train failed: No such bucket"):
        finish.run("job", cancelled=False, interface=2)
    assert attempts_that_work(UserError("Another mistake")) == 1


def test_a_pods_log_ends_with_the_message_and_has_no_traceback(mill):
    code = "from textmill.components.snapshot import snapshot; snapshot('[]', 'job')"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr == "error: The parameter config should be a mapping, such as {train.epochs: 2}.\n"


def test_it_gets_the_s3_settings_that_were_hidden_from_kfps_launcher(mill, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
    monkeypatch.setenv("TEXTMILL_AWS_ENDPOINT_URL", "http://127.0.0.1:2")
    with step_context("snapshot", "job", 2):
        assert os.environ["AWS_ENDPOINT_URL"] == "http://127.0.0.1:2"
