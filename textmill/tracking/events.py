"""What has happened to a model's versions, when, by whom and why. It is kept in their tags."""

import getpass
import os
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

from mlflow.entities.model_registry import ModelVersion

from textmill.runtime.text import escape_markdown
from textmill.tracking.client import TAG_CHARACTERS
from textmill.tracking.registry import Registry

DECISION = "textmill.decision"
REASON = "textmill.reason"
_EVENT = "textmill.event."
_BY = "textmill.by."

PENDING = "pending"
PROMOTED = "promoted"
ROLLED_BACK = "rolled back"
RESTORED = "restored"
THE_GATE = "the gate"
_MAKE_CHAMPION = (PROMOTED, RESTORED)


@dataclass(frozen=True)
class Event:
    """A verdict on a version, its import, its promotion, its rollback, or its return after another's rollback."""

    at: datetime
    version: int
    decision: str
    reason: str
    by: str | None
    """Who changed the champion. None for other events, and where that was not recorded."""

    @property
    def line(self) -> str:
        """The event as its tag holds it."""
        return f"{self.decision}: {self.reason}"

    @property
    def makes_champion(self) -> bool:
        """Whether the version became the champion by it."""
        return self.decision in _MAKE_CHAMPION

    @property
    def moves_champion(self) -> bool:
        """Whether the version became the champion by it, or was rolled back."""
        return self.makes_champion or self.decision == ROLLED_BACK


def events_of(versions: Iterable[ModelVersion]) -> list[Event]:
    """Return the events of these versions, oldest first."""
    events = []
    for version in versions:
        for key, line in version.tags.items():
            if key.startswith(_EVENT):
                stamp = key.removeprefix(_EVENT)
                decision, _, reason = line.partition(": ")
                by = version.tags.get(_BY + stamp)
                events.append(Event(datetime.fromisoformat(stamp), int(version.version), decision, reason, by))
    return sorted(events, key=lambda event: (event.at, event.version))


def record_event(
    registry: Registry, name: str, version: int, decision: str, reason: str, by: str | None, *, sets_decision: bool
) -> None:
    """Add an event to a version, unless it only repeats the last one.

    With `sets_decision`, it also becomes the version's decision and description.
    """
    tags = {}
    line = f"{decision}: {reason}"[:TAG_CHARACTERS]
    past = events_of(registry.versions(name))
    # To become the champion again after another version is news, even in the same words.
    takes_over = decision in _MAKE_CHAMPION
    past = [event for event in past if event.version == version or (takes_over and event.makes_champion)]
    if not past or (past[-1].version, past[-1].line) != (version, line):
        stamp = datetime.now(UTC).strftime("%Y%m%dT%H%M%S.%fZ")
        if by:
            tags[_BY + stamp] = by
        tags[_EVENT + stamp] = line
    if sets_decision:
        tags |= {REASON: reason[:TAG_CHARACTERS], DECISION: decision}
    for key, value in tags.items():
        registry.client.set_model_version_tag(name, str(version), key, value)
    if sets_decision:
        description = escape_markdown(f"{decision.capitalize()}: {reason[:1000]}")
        registry.client.update_model_version(name, str(version), description)


def current_user() -> str:
    """Return the name of the MLflow account that this process uses, or else its login name."""
    try:
        return os.environ.get("MLFLOW_TRACKING_USERNAME") or getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return f"user {os.getuid()}"
