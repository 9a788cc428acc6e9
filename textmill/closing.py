"""Ends a job's MLflow run with its true status. A job without a result has failed, whatever KFP says."""

from textmill.progress import warn
from textmill.records import Failure, Result, Start
from textmill.site import Site
from textmill.store.jobs import Job
from textmill.tracking.outages import OutageError, require_mlflow, talking_to
from textmill.webhook import notify

KILLED_SILENTLY = "A step ended without a word. It may have been killed for lack of memory."


def close_job(site: Site, job: Job, *, cancelled: bool) -> str | None:
    """Returns why the job has no result, if it has none. If MLflow is down, the next job closes the run."""
    start, result, failure = job.find(Start) or Start(settings={}), job.find(Result), job.find(Failure)
    reason = None
    if result is None:
        reason = "The run was interrupted." if cancelled else str(failure or KILLED_SILENTLY)
    _tell_webhook(job, result, reason)  # first, since it may be MLflow that has failed
    if start.run_id:
        from textmill.succession import close_abandoned, close_run

        try:
            with talking_to(site):
                require_mlflow(site, was_down=cancelled or bool(failure and failure.outage))
                close_run(site, job, start.run_id, "KILLED" if cancelled else "FAILED", reason)
                if not cancelled:
                    close_abandoned(site, job, start.settings["name"])
        except OutageError:
            if not (failure and failure.outage):
                warn(f"MLflow at {site.shown_tracking_uri} is down, so the next run will close this one there.")
    return reason


def _tell_webhook(job: Job, result: Result | None, reason: str | None) -> None:
    start, news = job.find(Start) or Start(settings={}), reason or "verdict"
    is_news = start.notified != news and (result is None or result.status == "trained")
    if is_news and notify(start.settings.get("name"), job.id, result, reason):
        job.save(start.model_copy(update={"notified": news}))
