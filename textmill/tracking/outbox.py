"""The events that a model's webhook has not taken yet. They wait in the registered model's tags.

That is beside the aliases, so an event outlasts whatever its move outlasts, and any machine can deliver it.
"""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from textmill.jobs.records import Result
from textmill.runtime.progress import warn
from textmill.tracking.client import TAG_CHARACTERS
from textmill.tracking.registry import Registry
from textmill.tracking.webhook import RefusedError, Webhook, WebhookEvent

HAS_WEBHOOK = "textmill.webhook"
"""Marks a model whose events are kept for its webhook by commands that don't know that."""
_WAITING = "textmill.outbox."
_KEPT_DAYS = 30


class Outbox:
    """One model's waiting events, in the order in which they happened."""

    def __init__(self, registry: Registry, name: str) -> None:
        self._registry = registry
        self._client = registry.client
        self._name = name

    def add(self, event: WebhookEvent) -> None:
        """Put an event last, unless it is there already. Its reason is shortened to fit into a tag."""
        waiting = self.waiting()
        if any(other.id == event.id for other in waiting.values()):
            return
        while len(event.model_dump_json()) > TAG_CHARACTERS and len(event.reason) > 100:
            event = event.model_copy(update={"reason": event.reason[:-50] + "…"})
        last = max((int(key.split(".")[-2]) for key in waiting), default=0)
        self._client.set_registered_model_tag(
            self._name, f"{_WAITING}{last + 1:06}.{event.id}", event.model_dump_json()
        )

    def waiting(self) -> dict[str, WebhookEvent]:
        """Return the events by the keys of their tags, oldest first."""
        tags = self._registry.model_tags(self._name)
        return {key: WebhookEvent.model_validate_json(tags[key]) for key in sorted(tags) if key.startswith(_WAITING)}

    @property
    def has_webhook(self) -> bool:
        """Whether `expect_webhook` has been called for this model."""
        return HAS_WEBHOOK in self._registry.model_tags(self._name)

    def expect_webhook(self) -> None:
        """Note on the model that it has a webhook."""
        if not self.has_webhook:
            self._client.set_registered_model_tag(self._name, HAS_WEBHOOK, "true")

    def deliver(self, webhook: Webhook, result_of: Callable[[WebhookEvent], Result | None]) -> None:
        """Post the waiting events in order, and remove each that is taken. Raise DeliveryError if any is left.

        An event that the webhook refuses doesn't hold up later ones. It is given up once one of those is taken, since
        it would then arrive out of order.
        """
        if not self.waiting():
            return
        with self._registry.claimed_for_events(self._name) as claim:
            refusals: dict[str, RefusedError] = {}
            waiting = self.waiting()
            for key, event in waiting.items():
                if datetime.now(UTC) - event.at > timedelta(days=_KEPT_DAYS):
                    self._give_up(key, event, f"it is over {_KEPT_DAYS} days old")
                    continue
                claim.confirm()
                try:
                    webhook.post(event, result_of(event))
                except RefusedError as error:
                    refusals[key] = error
                    continue
                for refused, refusal in refusals.items():
                    self._give_up(refused, waiting[refused], f"{refusal}, and has taken a later one")
                refusals.clear()
                self._client.delete_registered_model_tag(self._name, key)
            if refusals:
                raise refusals.popitem()[1]

    def clear(self) -> None:
        """Remove all waiting events."""
        for key in self.waiting():
            self._client.delete_registered_model_tag(self._name, key)

    def _give_up(self, key: str, event: WebhookEvent, why: str) -> None:
        warn(f"The webhook will not get the event {event.event} of {event.at:%Y-%m-%d at %H:%M} UTC: {why}.")
        self._client.delete_registered_model_tag(self._name, key)
