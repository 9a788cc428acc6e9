"""Follows a run on the cluster: relays what its steps say, and tells why a pod doesn't start."""

import math
import time
from collections.abc import Callable

from textmill.config.cluster import Cluster
from textmill.jobs.job import Job
from textmill.jobs.logs import LogReader
from textmill.jobs.records import Failure, Result, Start
from textmill.jobs.status import result_or_raise
from textmill.pipelines.cluster.addresses import mlflow_link
from textmill.pipelines.cluster.kfp_runs import KfpRun
from textmill.runtime.errors import TextmillError, UnavailableError, UserError
from textmill.runtime.progress import Event
from textmill.runtime.workflow import STUCK_AFTER_SECONDS
from textmill.steps.finish import CANCELLED
from textmill.steps.train.train_job import waiting_train_job

POLL_SECONDS = 5.0
_MOST_FAILED_POLLS = 60


class StuckError(UserError):
    """A pod of the run doesn't start. The run itself goes on waiting."""


class Follower:
    """Polls one KFP run until it ends, and passes what happens to `show`.

    `command(verb)` returns a command line on this run, for messages. A pod may wait `scheduling_seconds` for a node.
    """

    def __init__(
        self,
        cluster: Cluster,
        job: Job,
        show: Callable[[Event], None],
        command: Callable[[str], str],
        scheduling_seconds: float = math.inf,
    ) -> None:
        self._cluster = cluster
        self._job = job
        self._show = show
        self._command = command
        self._scheduling_seconds = scheduling_seconds
        self._logs = LogReader(job)
        self._waiting_since: dict[tuple[str, bool], float] = {}
        """When each pod was first seen waiting, by its name and whether its obstacle needs mending."""
        self._has_shown_link = False
        self._is_store_down = False

    def result(self) -> Result:
        """Wait for the run's end. Return its result, or raise what `textmill run` would raise."""
        while not (run := self._read_run()).has_ended:
            self._watch_store()
            self._show_activity(run)
            self._watch_pods(run)
            time.sleep(POLL_SECONDS)
        self._relay_logs()
        job = self._job
        where_to_look = f"See `{self._command('logs')}`, or {run.url}"
        run.close(job)
        if not any(job.find(kind) for kind in (Start, Failure, Result)):
            if run.is_cancelled:
                raise TextmillError(CANCELLED)
            cause = run.explain_failure() or f"The run ended before any step wrote to {self._cluster.store}."
            raise TextmillError(f"{cause}\nRun `textmill doctor`. {where_to_look}")
        return result_or_raise(job, where_to_look).model_copy(update={"tracking_uri": mlflow_link(self._cluster)})

    def _read_run(self) -> KfpRun:
        """Read the run from KFP, and keep trying for a while if KFP doesn't answer."""
        failed_polls = 0
        while True:
            try:
                return KfpRun.read(self._cluster, self._job.id)
            except TextmillError as error:
                failed_polls += 1
                if failed_polls > _MOST_FAILED_POLLS or not isinstance(error, UnavailableError):
                    again = f"The run was not stopped. Follow it with: {self._command('logs')} --follow"
                    raise type(error)(f"{error}\n{again}") from None
                if failed_polls == 1:
                    self._show(Event("warning", f"{str(error).splitlines()[0]} Trying again."))
            time.sleep(POLL_SECONDS)

    def _watch_store(self) -> None:
        """Relay the steps' logs, and raise StuckError if a TrainJob has waited too long. An outage only warns."""
        try:
            self._relay_logs()
            waiting = waiting_train_job(self._job) if self._cluster.spans_nodes else None
        except TextmillError as error:
            if not self._is_store_down:
                self._show(Event("warning", f"{str(error).splitlines()[0]} The run goes on. Trying again."))
            self._is_store_down = True
            return
        self._is_store_down = False
        if waiting and time.time() - waiting.obstacle_since >= self._scheduling_seconds:
            raise StuckError(waiting.obstacle)

    def _relay_logs(self) -> None:
        """Show the steps' new lines, and once the link to the MLflow run."""
        for line in self._logs.new_lines():
            if line.kind != "error":  # a retry may mend it, and if none does, it ends the output
                self._show(Event(line.kind, line.text))
        if self._has_shown_link:
            return
        start = self._job.find(Start)
        if start and start.run_id:
            self._has_shown_link = True
            self._show(Event("line", f"MLflow run: {mlflow_link(self._cluster)}/#/runs/{start.run_id}"))

    def _show_activity(self, run: KfpRun) -> None:
        """Show what a step is doing now, or else what the run waits for."""
        events = [log.doing for log in self._logs.running_logs() if log.doing]
        if events:  # the trials of a sweep take turns
            turn = int(time.monotonic() / POLL_SECONDS)
            self._show(events[turn % len(events)])
        else:
            doing = "Cancelling" if run.is_cancelled else "Waiting for the next step's pod"
            self._show(Event("activity", f"{doing}. Ctrl-C leaves the run going"))

    def _watch_pods(self, run: KfpRun) -> None:
        """Warn once of each pod that doesn't start, and raise StuckError when one has waited too long."""
        before = self._waiting_since
        self._waiting_since = {}
        for pod in run.waiting_pods:
            assert pod.obstacle
            key = (pod.name, pod.obstacle.needs_user_action)
            message = f"{pod.title} doesn't start: {pod.obstacle}"
            if key not in before:
                self._show(Event("warning", message))
            self._waiting_since[key] = before.get(key, time.monotonic())
            limit = STUCK_AFTER_SECONDS if pod.obstacle.needs_user_action else self._scheduling_seconds
            if time.monotonic() - self._waiting_since[key] >= limit:
                raise StuckError(message)
