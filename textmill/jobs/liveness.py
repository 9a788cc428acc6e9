"""Whether a job is still under way.

A local job lives as long as its runner does. On a cluster no process of a job runs between its steps, or while a pod
waits for a node. There it lives until its exit handler has run, or nothing was heard of it for days.
"""

import contextlib
import time
from collections.abc import Iterator
from typing import Literal

from textmill.jobs.job import Job
from textmill.jobs.records import Ending, Record
from textmill.store import heartbeat
from textmill.store.heartbeat import Process

_QUIET_SECONDS = 2 * 86_400

State = Literal["working", "waiting", "ended"]


class StepPulse(Record):
    """The latest heartbeat of any of a job's steps."""

    file_stem = "pulse"
    state: State
    process: Process
    at: float


class RunnerPulse(StepPulse):
    """The latest heartbeat of the `textmill run` that drives a job."""

    file_stem = "runner"


def runner_heartbeat(job: Job) -> contextlib.AbstractContextManager[None]:
    """Keep a heartbeat for the `with` block, in a process that drives the job from its first step to its last."""
    return _pulsing(job, RunnerPulse, "ended")


def step_heartbeat(job: Job, *, is_last_step: bool) -> contextlib.AbstractContextManager[None]:
    """Keep a step's heartbeat for the `with` block. Afterwards the job counts as waiting, or as ended."""
    return _pulsing(job, StepPulse, "ended" if is_last_step else "waiting")


def has_runner(job: Job) -> bool:
    """Return whether `textmill run` drives the job, and not KFP."""
    return job.find(RunnerPulse) is not None


def is_live(job: Job, *, watch: bool = True) -> bool:
    """Return whether the job is still under way. In doubt, it is.

    With `watch`, a runner on another machine is watched until its next beat, for under a minute.
    """
    if job.find(Ending):
        return False
    runner = job.find(RunnerPulse)
    step = job.find(StepPulse)
    pulse = runner or step
    if pulse is None or time.time() - pulse.at > _QUIET_SECONDS:
        return False
    if pulse.state == "ended" or (step and step.state == "ended"):
        return False
    if pulse.state == "working" and pulse.process.is_gone():
        return False
    if not watch or runner is None or runner.process.host == Process.this().host:
        return True
    deadline = time.monotonic() + heartbeat.SILENCE_SECONDS
    while (now := job.find(RunnerPulse)) == runner and time.monotonic() < deadline:
        time.sleep(heartbeat.BEAT_SECONDS / 5)
    return now is not None and now != runner and now.state != "ended"


@contextlib.contextmanager
def _pulsing(job: Job, kind: type[StepPulse], afterwards: State) -> Iterator[None]:
    def save(state: State) -> None:
        job.save(kind(state=state, process=Process.this(), at=time.time()))

    save("working")
    with heartbeat.beating(lambda: save("working"), lambda: save(afterwards)):
        yield
