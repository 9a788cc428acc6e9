"""The finish step: ends a job with its true status and cause. A job without a result has failed, whatever KFP says."""

import contextlib
import hashlib
import os

from textmill.jobs.job import Job
from textmill.jobs.logs import explain_silent_end
from textmill.jobs.records import Ending, Evaluation, Failure, Result, Start
from textmill.runtime.environment import Environment
from textmill.runtime.pod import own_namespace
from textmill.runtime.progress import warn
from textmill.steps.context import StepContext
from textmill.tracking.links import run_link, ui_address
from textmill.tracking.outages import OutageError, mlflow_timeouts
from textmill.tracking.verdict import review_link
from textmill.tracking.webhook import Webhook, WebhookEvent

CANCELLED = "The run was cancelled."


def finish(context: StepContext, *, cancelled: bool) -> Ending:
    """Delete what the job has left running on the cluster, close it, and return how it ended."""
    cause = None
    if namespace := own_namespace():
        from textmill.steps.train.train_job import discard_train_jobs  # it loads Kubernetes' client

        discard_train_jobs(namespace, context.job)
        # KFP tells its exit handler neither of a cancel, nor what has failed.
        if workflow := namespace.own_workflow():
            cancelled = cancelled or workflow.is_cancelled
            cause = workflow.explain_failure(namespace.log)
    return close_job(context.environment, context.job, cancelled=cancelled, cause=cause)


def close_job(environment: Environment | None, job: Job, *, cancelled: bool, cause: str | None = None) -> Ending:
    """Record how the job ended, tell the webhook, and close the MLflow run.

    `cause` is what the platform knows of a step that recorded no failure. If MLflow is down, or with no `environment`
    to reach it by, the next job closes the run.
    """
    start = job.find(Start) or Start(settings={})
    result = job.find(Result)
    failure = job.find(Failure)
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
    if environment and ending.state == "failed" and not start.run_id and not (failure and failure.outage):
        _open_run_to_fail(environment, job)
        start = job.find(Start) or start
    was_down = cancelled or bool(failure and failure.outage)
    webhook = Webhook.named_by(os.environ)
    if webhook or (start.run_id and not was_down):  # before the run is closed, which may fail with MLflow
        _tell_webhook(environment, job, webhook, ending, was_down or webhook is None)
    if environment and start.run_id:
        # These load MLflow, which a job without a run doesn't need.
        from textmill.tracking.health import require_mlflow
        from textmill.tracking.recovery import close_abandoned, close_run

        try:
            with mlflow_timeouts(environment):
                require_mlflow(environment, was_down=was_down)
                close_run(environment, job, start.run_id, "KILLED" if cancelled else "FAILED", ending.reason)
                if not cancelled:
                    close_abandoned(environment, job, start.settings["name"])
        except OutageError:
            if not (failure and failure.outage):
                warn(f"MLflow at {environment.shown_tracking_uri} is down, so the next run will close this one there.")
    return ending


def _open_run_to_fail(environment: Environment, job: Job) -> None:
    """Give a job that failed before it had an MLflow run one, so that a reviewer finds the cause there too.

    It does nothing if the model's name is not known, or if MLflow or its database fails: that may be the very cause.
    """
    from textmill.tracking.health import require_mlflow
    from textmill.tracking.recovery import open_failed_run

    start = job.find(Start)
    if start and "name" in start.settings:
        with contextlib.suppress(Exception), mlflow_timeouts(environment):
            require_mlflow(environment, was_down=True)
            start.run_id = open_failed_run(environment, job, start.settings["name"]).id
            job.save(start)


def _tell_webhook(
    environment: Environment | None, job: Job, webhook: Webhook | None, ending: Ending, was_down: bool
) -> None:
    """Post what waits in the model's outbox, and the job's verdict or failure unless that has been told already."""
    from textmill.steps.notify import tell_of_job

    start = job.find(Start) or Start(settings={})
    news = ending.reason or "verdict"
    event = None
    if start.notified != news:
        event_id = hashlib.sha256(f"{job.id} {news}".encode()).hexdigest()[:32]
        if result := job.find(Result):
            event = _verdict_event(event_id, job, result)
        else:
            event = WebhookEvent(id=event_id, event="failed", name=start.settings.get("name"), reason=news, job=job.id)
            if environment and start.run_id:
                event.url = run_link(ui_address(environment.shown_tracking_uri), None, start.run_id)
    if tell_of_job(environment, job, webhook, event, was_down=was_down):
        job.save(start.model_copy(update={"notified": news}))


def _verdict_event(event_id: str, job: Job, result: Result) -> WebhookEvent | None:
    """Return the event of a verdict, or None if nothing was trained, or the champion has moved, which has its own."""
    if result.status == "unchanged":
        return None
    version = result.model.version
    if result.decision == "promoted" and job.load(Evaluation).champion_version != version:
        return None
    return WebhookEvent(
        id=event_id,
        event=result.decision,
        name=result.model.name,
        version=version,
        reason=result.reason,
        job=job.id,
        url=review_link(result),
    )
