"""Where a job stands and how it ended, by its records in the store."""

from collections import defaultdict
from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel

from textmill.jobs.job import JOB_ID, Job
from textmill.jobs.liveness import is_live
from textmill.jobs.logs import LogReader, explain_silent_end
from textmill.jobs.records import Ending, Failure, Result, Start
from textmill.runtime.disk import find_full_disk
from textmill.runtime.errors import TextmillError, UserError
from textmill.store.entries import Store


class RunStatus(BaseModel):
    """Where one job stands, as `textmill runs --json` prints it."""

    id: str
    """The job id. On a cluster it is also KFP's run id."""
    name: str | None = None
    state: Literal["running", "stuck", "finished", "failed", "cancelled", "skipped"] = "running"
    """`stuck`: a pod doesn't start. `skipped`: the schedule's run before it was still going."""
    step: str | None = None
    """The step that it is in, while it has not ended."""
    started: datetime
    ended: datetime | None = None
    decision: str | None = None
    """The gate's, or `unchanged` if there was nothing to train."""
    version: int | None = None
    message: str | None = None
    """Why it failed or is stuck, or what it is doing."""
    run_id: str | None = None
    """MLflow's."""
    kfp_url: str | None = None

    @property
    def has_ended(self) -> bool:
        """Whether the job is over, however it ended."""
        return self.state not in ("running", "stuck")


def jobs_in(store: Store, prefix: str = "jobs") -> dict[str, tuple[datetime, datetime]]:
    """Return each job's id with the times of its first and last write, newest first."""
    times: dict[str, list[datetime]] = defaultdict(list)
    for listed in store.backend.listing(prefix):
        _, job_id, *inside = listed.key.split("/")
        if inside and JOB_ID.fullmatch(job_id):
            times[job_id].append(datetime.fromtimestamp(int(listed.modified), UTC))
    spans = {job_id: (min(written), max(written)) for job_id, written in times.items()}
    return dict(sorted(spans.items(), key=lambda item: (item[1], item[0]), reverse=True))


def job_status(job: Job) -> RunStatus | None:
    """Return where the job stands, or None if the store knows nothing of it."""
    span = jobs_in(job.store, f"jobs/{job.id}").get(job.id)
    if span is None:
        return None
    first_write, last_write = span
    start = job.find(Start) or Start(settings={})
    result = job.find(Result)
    ending = job.find(Ending)
    status = RunStatus(id=job.id, name=start.settings.get("name"), started=first_write, run_id=start.run_id)
    if result:
        status.decision = "unchanged" if result.status == "unchanged" else result.decision
        status.version = result.model.version
    if ending is None and is_live(job, watch=False):
        return _with_activity(status, job)

    status.ended = last_write
    if failure := job.find(Failure):
        status.state = "failed"
        status.message = str(failure)
    elif result:
        status.state = "finished"
    else:
        status.state = "failed"
        status.message = "The run was killed."
    if ending and not result:
        status.state = ending.state
        status.message = ending.reason
    return status


def _with_activity(status: RunStatus, job: Job) -> RunStatus:
    """Add the step that a running job is in, and what it is doing."""
    reader = LogReader(job)
    if logs := reader.read():
        status.step = logs[-1].step
        status.message = "; ".join(str(log.doing) for log in reader.running_logs() if log.doing) or None
    return status


def result_or_raise(job: Job, where_to_look: str) -> Result:
    """Return the job's result, or raise the error that it ended with. `where_to_look` is added to the message."""
    result = job.find(Result)
    failure = job.find(Failure)
    ending = job.find(Ending)
    if result and failure:
        what = f"Version {result.model.version} was {result.decision}, but then the {failure.step} step failed."
        raise TextmillError(f"{what} {failure.message}\n{where_to_look}")
    if result:
        return result
    if ending and ending.state in ("cancelled", "skipped"):
        raise TextmillError(ending.reason)
    if failure and failure.users_mistake:
        raise UserError(failure.message)
    if failure:
        raise TextmillError(f"The {failure.step} step failed. {failure.message}\n{where_to_look}")
    if full := find_full_disk(job.store.backend.uri("")):
        raise TextmillError(f"A step ended without a word. {full}\n{where_to_look}")
    raise TextmillError(f"{ending.reason if ending else explain_silent_end(job)}\n{where_to_look}")
