"""Lists runs, reads their logs and stops them. With a profile, it asks KFP as well as the store."""

import contextlib
import os
import re
import time
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from textmill.config.cluster import Cluster, load_cluster
from textmill.jobs.job import JOB_ID, Job
from textmill.jobs.liveness import has_runner, is_live
from textmill.jobs.logs import LogLine, LogReader
from textmill.jobs.records import CancelRequest, Ending, Failure, Start
from textmill.jobs.status import RunStatus, job_status, jobs_in
from textmill.pipelines.cluster.addresses import store_if_reachable
from textmill.pipelines.cluster.cancel import cancel_run
from textmill.pipelines.cluster.connection import NotFoundError
from textmill.pipelines.cluster.kfp_runs import KfpRun, newest_runs
from textmill.pipelines.local.runner import log_file, open_own_store
from textmill.runtime.environment import Environment
from textmill.runtime.errors import TextmillError, UserError
from textmill.runtime.redaction import without_credentials
from textmill.runtime.signals import GRACE_SECONDS
from textmill.runtime.text import listed
from textmill.steps.finish import close_job
from textmill.store.entries import Store

ProfilePath = str | os.PathLike[str] | None

POLL_SECONDS = 2.0
_MOST_SKIPPED_RUNS = 200
STEPS = (
    "snapshot",
    "shard",
    "encode",
    "tokenize",
    "route",
    "train",
    "select",
    "export",
    "evaluate",
    "promote",
    "finish",
)


def runs(name: str | None = None, *, limit: int = 20, cluster: ProfilePath = None) -> list[RunStatus]:
    """List the newest runs, of one model or of all, newest first. `cluster` is a profile's path."""
    if limit < 1:
        raise UserError(f"The limit should be 1 or more, and is {limit}.")
    return list(_Runs(cluster).newest(name, limit))


def logs(
    run: str, *, step: str | None = None, verbose: bool = False, follow: bool = False, cluster: ProfilePath = None
) -> list[LogLine]:
    """Return what a run's steps have said, oldest first. `run` is a run's id, or a model's name for its newest run.

    With `verbose` it is the whole output of their processes instead. With `follow` it waits for the run's end.
    """
    return list(log_lines(run, step, verbose, follow, cluster))


def log_lines(run: str, step: str | None, verbose: bool, follow: bool, cluster: ProfilePath) -> Iterator[LogLine]:
    """Return the lines of `logs` as an iterator, so that those of a followed run can be shown as they come."""
    if step and step not in STEPS:
        raise UserError(f"There is no step {step!r}. The steps are {listed(STEPS)}.")
    if verbose and follow:
        raise UserError("Give either --verbose or --follow: only what the steps themselves say can be followed.")
    known = _Runs(cluster)
    status = known.find(run)
    if verbose:
        return known.whole_output(status, step)
    return (line for line in known.step_lines(status, follow) if step in (None, line.step))


def cancel(run: str, *, cluster: ProfilePath = None) -> RunStatus:
    """Stop a run, wait for its end, and return its status. One that has ended is left as it is.

    `run` is a run's id, or a model's name for its newest run.
    """
    known = _Runs(cluster)
    return known.cancel(known.find(run))


class _Runs:
    """The runs of this machine's store, or of a cluster."""

    def __init__(self, cluster: ProfilePath) -> None:
        self._environment = Environment.from_environment()
        self._cluster: Cluster | None = None if cluster is None else load_cluster(cluster)
        self._store = store_if_reachable(self._cluster) if self._cluster else self._local_store()

    def newest(self, name: str | None, limit: int) -> Iterator[RunStatus]:
        """Yield the status of at most `limit` runs, of one model or of all, newest first."""
        started: dict[str, datetime] = {}
        if self._store:
            for job_id, (first_write, _) in jobs_in(self._store).items():
                if len(started) < limit and name in (None, self._name_of(job_id)):
                    started[job_id] = first_write
        if self._cluster:  # the store has nothing of a run whose first pod hasn't started
            started = newest_runs(self._cluster, name, limit) | started
        newest_first = sorted(started, key=lambda run_id: started[run_id], reverse=True)
        for run_id in newest_first[:limit]:
            status = self._status(run_id)
            if status and name in (None, status.name):
                yield status

    def find(self, run: str) -> RunStatus:
        """Return the run with this id, or else the newest run of the model with this name that was not skipped."""
        if JOB_ID.fullmatch(run) and (status := self._status(run)):
            return status
        for limit in (1, _MOST_SKIPPED_RUNS):  # the newest is usually the one, and a long list is slow
            for status in self.newest(run, limit):
                if status.state != "skipped":
                    return status
        where = self._cluster.host if self._cluster else self._environment.store
        cure = "`textmill runs` lists them." if self._cluster else "For a run on a cluster, add --cluster."
        raise UserError(f"There is no run {run!r} in {where}, and no model of that name has one. {cure}")

    def step_lines(self, status: RunStatus, follow: bool) -> Iterator[LogLine]:
        """Yield the lines that the steps have logged. The last one says why the run has failed or is stuck."""
        reader = LogReader(Job(self._store, status.id)) if self._store else None
        last_text = None
        was_stuck = False
        while True:
            if reader:
                for line in reader.new_lines():
                    last_text = line.text
                    yield line
            has_changed = status.has_ended or (status.state == "stuck" and not was_stuck)
            is_logged = bool(last_text and status.message and status.message.endswith(last_text))
            if has_changed and status.message and not is_logged:
                at = status.ended.timestamp() if status.ended else time.time()
                yield LogLine(at=at, step=status.step or "finish", kind="error", text=status.message)
            if status.has_ended or not follow:
                return
            was_stuck = status.state == "stuck"
            time.sleep(POLL_SECONDS)
            status = self.find(status.id)

    def whole_output(self, status: RunStatus, step: str | None) -> Iterator[LogLine]:
        """Yield all that the run's processes have printed: its pods' logs, or the log file of a local run."""
        if self._cluster and status.kfp_url:
            yield from _pod_output(KfpRun.read(self._cluster, status.id), step)
            return
        file = log_file(self._environment, status.id)
        if step:
            raise UserError("The whole output of `textmill run` is one file for all steps. Leave out --step.")
        if not file.is_file():
            raise UserError(f"There is no {file}. Ask where the run was started, or leave out --verbose.")
        yield from _as_lines(file.read_text(errors="replace"), "all", status.started)

    def cancel(self, status: RunStatus) -> RunStatus:
        """Stop a run unless it has ended, wait for its end, and return its new status."""
        if status.has_ended:
            return status
        job = Job(self._store, status.id) if self._store else None
        if self._cluster and status.kfp_url:
            cancel_run(self._cluster, self._store, status.id)
        elif job and has_runner(job):
            self._cancel_runner(job)
        else:
            raise UserError(f"The run {status.id} is KFP's. Name the profile of its cluster with --cluster.")
        return self.find(status.id)

    def _cancel_runner(self, job: Job) -> None:
        """Ask a `textmill run` to stop, and wait until it has.

        Unlike a signal, a request in the store reaches any machine, and doesn't end a program that has called `run`.
        """
        job.save(CancelRequest())
        deadline = time.monotonic() + GRACE_SECONDS + 60
        while is_live(job):
            if time.monotonic() > deadline:
                raise TextmillError(f"The run {job.id} is asked to stop, but has not ended yet.")
            time.sleep(POLL_SECONDS / 4)
        if job.find(Ending) is None and not job.find(Failure):  # its runner is dead
            close_job(None if self._cluster else self._environment, job, cancelled=True)

    def _status(self, run_id: str) -> RunStatus | None:
        """Return a run's status from KFP if the run is KFP's, else from the store, or None if neither knows it."""
        job = Job(self._store, run_id) if self._store else None
        if self._cluster and not (job and has_runner(job)):
            with contextlib.suppress(NotFoundError):  # deleted in KFP, or of another cluster that shares the store
                return KfpRun.read(self._cluster, run_id).status(self._store)
        return job_status(job) if job else None

    def _name_of(self, job_id: str) -> str | None:
        assert self._store
        start = Job(self._store, job_id).find(Start)
        return start.settings.get("name") if start else None

    def _local_store(self) -> Store | None:
        """Open this machine's store, or return None if there is none: a command in the wrong folder creates nothing."""
        exists = self._environment.store.startswith("s3://") or Path(self._environment.store).is_dir()
        return open_own_store(self._environment, create=False) if exists else None


def _pod_output(run: KfpRun, step: str | None) -> Iterator[LogLine]:
    """Yield the logs of a run's pods, or of one step's. A driver's is left out unless it has failed."""
    if run.workflow is None:
        return
    for pod in run.workflow.pods:
        if step in (None, pod.step) and (pod.has_failed or not pod.is_driver):
            log = run.pod_log(pod.name) or "Its log is gone or can't be read."
            yield from _as_lines(f"Pod {pod.name}: {pod.phase} {pod.message}\n{log}", pod.step, pod.started)


def _as_lines(output: str, step: str, started: datetime) -> Iterator[LogLine]:
    """Split a process's output into log lines, without colours and credentials."""
    uncoloured = re.sub(r"\x1b\[[\d;]*m", "", without_credentials(output))
    return (LogLine(at=started.timestamp(), step=step, kind="line", text=text) for text in uncoloured.splitlines())
