"""Ends a job's MLflow run with its true status. A job without a result has failed, whatever KFP says."""

from textmill.records import Failure, Result, Start
from textmill.site import Site
from textmill.store.jobs import Job
from textmill.webhook import notify

KILLED_SILENTLY = "A step ended without a word. It may have been killed for lack of memory."


def close_job(site: Site, job: Job, *, cancelled: bool) -> str | None:
    """Returns why the job has no result, if it has none."""
    start, result, reason = job.find(Start) or Start(settings={}), job.find(Result), None
    if result is None:
        failure = job.find(Failure)
        reason = f"{failure.step} failed: {failure.message}" if failure else KILLED_SILENTLY
        reason = "The run was interrupted." if cancelled else reason
    # First, since it may be MLflow that has failed.
    news = reason or "verdict"
    is_news = start.notified != news and (result is None or result.status == "trained")
    if is_news and notify(start.settings.get("name"), job.id, result, reason):
        job.save(start.model_copy(update={"notified": news}))
    if start.run_id:
        from textmill.tracking.runs import Run

        run = Run.attach(site, start.run_id)
        if reason:
            run.set_tags({"failure": reason})
        elif "failure" in run.client.get_run(run.id).data.tags:
            run.client.delete_tag(run.id, "failure")
        run.close("FINISHED" if reason is None else "KILLED" if cancelled else "FAILED")
    return reason
