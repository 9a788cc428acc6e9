"""Tells a model's webhook what it has not heard yet. It is called by the exit handler, and by commands."""

from functools import partial

from textmill.jobs.job import Job
from textmill.jobs.records import Result, Start
from textmill.runtime.environment import Environment
from textmill.runtime.errors import TextmillError
from textmill.runtime.progress import warn
from textmill.runtime.text import counted, first_few
from textmill.store.entries import Store
from textmill.tracking.aliases import AliasManager
from textmill.tracking.health import require_mlflow
from textmill.tracking.outages import mlflow_timeouts, short_cause
from textmill.tracking.outbox import HAS_WEBHOOK, Outbox
from textmill.tracking.registry import Registry
from textmill.tracking.webhook import VARIABLE, DeliveryError, Webhook, WebhookEvent


def deliver_waiting(registry: Registry, name: str, webhook: Webhook | None, store: Store | None) -> None:
    """Post the model's waiting events, with their jobs' results from `store`. A webhook that fails only warns.

    Without a webhook, the events are dropped, unless the model is known to have one.
    """
    outbox = Outbox(registry, name)
    if webhook:
        outbox.expect_webhook()
        try:
            outbox.deliver(webhook, partial(_result_of, store))
        except DeliveryError as error:
            tags = list(outbox.waiting())
            warn(
                f"The webhook in {VARIABLE} was not told: {error}. The next command will post "
                f"{counted(len(tags), 'event')}. To drop one, delete its tag on the model: {first_few(tags, 1)}."
            )
    elif not outbox.has_webhook:
        outbox.clear()
    elif count := len(outbox.waiting()):
        warn(
            f"{name} has a webhook, which was not told of {counted(count, 'event')}, since {VARIABLE} is not set "
            f"here. Set it and run `textmill status`, or wait for the next run. If there is no webhook any more, "
            f"delete the model's tag {HAS_WEBHOOK} in MLflow."
        )


def tell_of_job(
    environment: Environment | None, job: Job, webhook: Webhook | None, event: WebhookEvent | None, *, was_down: bool
) -> bool:
    """Post the model's waiting events, and then the job's own if it has one. It never raises.

    Return whether the job's event was taken or waits in the outbox. While the model has no outbox, because it has no
    version yet or MLflow is down, the event is posted by itself.
    """
    name = (job.find(Start) or Start(settings={})).settings.get("name")
    is_queued = False
    try:
        if environment and environment.mlflow_exists and name:
            with mlflow_timeouts(environment):
                require_mlflow(environment, was_down=was_down)
                registry = Registry(environment)
                if registry.has_model(name):
                    AliasManager(registry, name).complete_unfinished_move()
                    if event and (webhook or Outbox(registry, name).has_webhook):
                        Outbox(registry, name).add(event)
                        is_queued = True
                    deliver_waiting(registry, name, webhook, job.store)
    except Exception as error:  # MLflow or its database may be the very cause of the failure that has to be told
        if webhook:
            warn(f"Any events that wait in MLflow are left for the next command: {short_cause(error)}")
    if is_queued or not (webhook and event):
        return is_queued
    try:
        webhook.post(event, _result_of(job.store, event))
    except DeliveryError as error:
        warn(f"The webhook in {VARIABLE} was not told: {error}.")
        return False
    return True


def _result_of(store: Store | None, event: WebhookEvent) -> Result | None:
    """Return the result of the job whose verdict the event is, or None if it has none or the store can't be read."""
    if not (store and event.job):
        return None
    try:
        result = Job(store, event.job).find(Result)
    except TextmillError:
        return None
    return result if result and result.decision == event.event else None
