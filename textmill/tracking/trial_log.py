"""Gets a trial's curves into its MLflow run, without ever holding training up.

The store has every point, in the checkpoints and in the trial's record. So what can't be sent now is delivered by a
later step, or by a later run.
"""

import math
import time
from collections.abc import Callable
from concurrent import futures

from textmill.jobs.job import Job
from textmill.jobs.records import Plan, Point, Tokens, Trial
from textmill.jobs.spec import JobSpec
from textmill.jobs.trials import TrialSpec
from textmill.runtime.environment import Environment
from textmill.runtime.progress import say, warn
from textmill.tracking.client import connect
from textmill.tracking.health import require_mlflow
from textmill.tracking.outages import OutageError, in_background, short_cause
from textmill.tracking.runs import FAILURE, Run

SEND_SECONDS = 5.0
STALL_SECONDS = 2.0


class TrialLog:
    """Sends one trial's curves to MLflow from a thread, one request at a time. No method raises because of MLflow."""

    def __init__(self, environment: Environment, trial: TrialSpec) -> None:
        self._environment = environment
        self._trial = trial
        if environment.mlflow_is_server or environment.tracking_uri.startswith("sqlite:"):
            connect(environment)  # it needs no network then, and its imports are safer in this thread
        self._run: Run | None = None
        self._points: list[Point] = []
        self._sent = 0
        self._is_down = False
        self._sending: futures.Future[None] | None = None
        self._started = -math.inf

    def log(self, point: Point) -> None:
        """Queue a point, and send the queue if it is time.

        A point whose step the run has already is skipped, so a resumed trial can log all of its curves again.
        """
        self._points.append(point)
        if time.monotonic() - self._started >= SEND_SECONDS:
            self._start_unless_busy(self._send)

    def flush(self) -> None:
        """Send the queue, and wait for that. It takes seconds to find the server down, and no time if that is known."""
        self._wait()
        self._start_unless_busy(self._send)
        self._wait()

    def finish(self, result: Trial) -> None:
        """Send all of a finished trial and close its run. It waits as `flush` does."""
        self._start_unless_busy(lambda: _deliver(self._parent(), self._trial, result))
        self._wait()

    def _parent(self) -> Run:
        return Run.attach(self._environment, self._trial.spec.plan.run_id)

    def _send(self) -> None:
        if self._run is None:
            self._run = _open_trial_run(self._parent(), self._trial)
        points = self._points[self._sent :]
        self._run.log_curves(points)
        self._sent += len(points)

    def _start_unless_busy(self, work: Callable[[], None]) -> None:
        if self._sending is None or self._sending.done():
            self._started = time.monotonic()
            self._sending = in_background(lambda: self._attempt(work))

    def _attempt(self, work: Callable[[], None]) -> None:
        """Run `work`, and note whether MLflow is down or up again."""
        attempt = in_background(work)
        while not futures.wait([attempt], STALL_SECONDS).done:  # there may just be much to send
            try:
                require_mlflow(self._environment, was_down=True)
            except OutageError as outage:
                if not attempt.done():
                    self._mark_down(outage.detail)
        if error := attempt.exception():
            self._mark_down(short_cause(error))
        elif self._is_down:
            self._is_down = False
            say("MLflow answers again, and gets the metrics that it missed.")

    def _mark_down(self, detail: str) -> None:
        if not self._is_down:
            warn(
                f"MLflow at {self._environment.shown_tracking_uri} takes no metrics: {detail}. "
                "The run goes on, and keeps them in the store until it does."
            )
        self._is_down = True

    def _wait(self) -> None:
        while self._sending and not self._sending.done() and not self._is_down:
            futures.wait([self._sending], 0.1)


def record_trial(environment: Environment, trial: TrialSpec, result: Trial) -> None:
    """Add a finished trial to its job's records and to MLflow, whichever job has trained it."""
    if result.failure:
        warn(f"{trial.title} diverged: {result.failure}.")
    trial.job.save(result, trial.number)
    TrialLog(environment, trial).finish(result)


def deliver_trials(parent: Run, job: Job) -> None:
    """Send to MLflow whatever the job's finished trials could not send."""
    plan = job.find(Plan)
    tokens = job.find(Tokens)
    if plan and tokens:
        for number in JobSpec.of(plan).trial_numbers:
            if result := job.find(Trial, number):
                _deliver(parent, TrialSpec.of(job, number), result)


def _deliver(parent: Run, trial: TrialSpec, result: Trial) -> None:
    """Send all of a finished trial, and close its run. Closing comes last, so a run that was closed here is whole."""
    if found := parent.find_trial(trial.number):
        closed_as_diverged = found.info.status == "FAILED" and FAILURE in found.data.tags
        if found.info.status == "FINISHED" or closed_as_diverged:
            return
    run = _open_trial_run(parent, trial)
    run.log_curves(result.curves)
    run.set_tags(result.hardware)
    if result.failure:
        run.record_failure(result.failure, "FAILED")
    run.close("FAILED" if result.failure else "FINISHED")


def _open_trial_run(parent: Run, trial: TrialSpec) -> Run:
    run = parent.open_trial(trial.number, trial.run_name)
    run.log_params(trial.settings)
    return run
