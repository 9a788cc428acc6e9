"""Ends a job with its true status and cause. A job without a result has failed, whatever KFP says."""

from textmill.jobs.logs import explain_silent_end
from textmill.progress import warn
from textmill.records import Ending, Failure, Result, Start
from textmill.site import Site
from textmill.store.jobs import Job
from textmill.tracking.outages import OutageError, require_mlflow, talking_to
from textmill.webhook import notify

CANCELLED = "The run was cancelled."


def close_job(site: Site | None, job: Job, *, cancelled: bool, cause: str | None = None) -> Ending:
    """Record how the job ended, tell the webhook, and close the MLflow run.

    `cause` is what the platform knows of a step that recorded no failure. If MLflow is down, or there is no `site`
    to reach it by, the next job closes the run.
    """
    start, result, failure = job.find(Start) or Start(settings={}), job.find(Result), job.find(Failure)
    ending = job.find(Ending)
    if ending and ending.state == "skipped":
        return ending
    if result:
        ending = Ending(state="finished")
    elif cancelled:
        ending = Ending(state="cancelled", reason=CANCELLED)
    else:
        ending = Ending(state="failed", reason=str(failure or cause or explain_silent_end(job)))
    job.save(ending)
    _tell_webhook(job, result, ending.reason)  # first, since it may be MLflow that has failed
    if site and start.run_id:
        from textmill.succession import close_abandoned, close_run

        try:
            with talking_to(site):
                require_mlflow(site, was_down=cancelled or bool(failure and failure.outage))
                close_run(site, job, start.run_id, "KILLED" if cancelled else "FAILED", ending.reason)
                if not cancelled:
                    close_abandoned(site, job, start.settings["name"])
        except OutageError:
            if not (failure and failure.outage):
                warn(f"MLflow at {site.shown_tracking_uri} is down, so the next run will close this one there.")
    return ending


def _tell_webhook(job: Job, result: Result | None, reason: str | None) -> None:
    start, news = job.find(Start) or Start(settings={}), reason or "verdict"
    is_news = start.notified != news and (result is None or result.status == "trained")
    if is_news and notify(start.settings.get("name"), job.id, result, reason):
        job.save(start.model_copy(update={"notified": news}))
