"""Ends a job's MLflow run with its true status. A job without a result has failed, whatever KFP says."""

from textmill.records import Failure, Result, Start
from textmill.site import Site
from textmill.store.jobs import Job

KILLED_SILENTLY = "A step ended without a word. It may have been killed for lack of memory."


def close_job(site: Site, job: Job, *, cancelled: bool) -> str | None:
    """Returns why the job has no result, if it has none."""
    start, reason = job.find(Start), None
    if job.find(Result) is None:
        failure = job.find(Failure)
        reason = f"{failure.step} failed: {failure.message}" if failure else KILLED_SILENTLY
        reason = "The run was interrupted." if cancelled else reason
    if start and start.run_id:
        from textmill.tracking.runs import Run

        run = Run.attach(site, start.run_id)
        if reason:
            run.set_tags({"failure": reason})
        run.close("FINISHED" if reason is None else "KILLED" if cancelled else "FAILED")
    return reason
