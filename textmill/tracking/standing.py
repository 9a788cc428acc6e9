"""Shows in MLflow's UI where a model stands now: its history on its page, and each version's standing on its runs."""

import re

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from textmill.runtime.progress import warn
from textmill.runtime.text import escape_markdown, one_line
from textmill.tracking.client import TAG_CHARACTERS
from textmill.tracking.events import ROLLED_BACK, THE_GATE, Event, events_of
from textmill.tracking.outages import is_outage, short_cause
from textmill.tracking.registry import Registry
from textmill.tracking.runs import RUN_DECISION, Run, runs_of

_HISTORY_HEADING = "**History**, newest first:"
_HISTORY_LINE = re.compile(
    r"^(\*\*History\*\*, newest first|- \*\*Version \d+ [a-z ]+\*\* on \d|textmill status .* lists the \d).*\n*",
    re.MULTILINE,
)
_REASON_CHARACTERS = 200


def show_standing(registry: Registry, name: str, numbers: set[int]) -> None:
    """Bring the model's description, and the runs of the versions with these numbers, up to date.

    An account that may move aliases need not have the right to edit runs, so a refusal only warns.
    """
    versions = registry.versions(name)
    events = events_of(versions)
    try:
        _describe_model(registry.client, name, events)
        for version in versions:
            if int(version.version) in numbers:
                for run in runs_of(registry.client, version):
                    mark_run(run, int(version.version), events)
    except MlflowException as error:
        if is_outage(error):
            raise
        warn(f"The change is made, but MLflow's pages of {name} don't show it: {short_cause(error)}.")


def mark_run(run: Run, version: int, events: list[Event]) -> None:
    """Name a run after its version's standing, and open its description with that unless it is the run's verdict."""
    if not (event := _deciding_event(version, events)):
        return
    standing = event.decision if event.version == version else "replaced"
    is_own_verdict = standing == run.tags.get(RUN_DECISION) and event.by in (None, THE_GATE)
    run.set_lead(None if is_own_verdict else ("Now", _standing_in_words(version, event)))
    run.name_after(version, standing)


def _deciding_event(version: int, events: list[Event]) -> Event | None:
    """Return the event that a version owes its standing to: one of its own, or the promotion that replaced it.

    For version 1, it is the one in brackets:

        1 promoted, [2 promoted], 3 promoted
        [1 promoted], 2 rejected, 1 rejected       a verdict moves no champion
        1 promoted, [1 rolled back], 1 rejected    nor does it undo a rollback
    """
    deciding = None
    for event in events:
        is_champion = deciding is not None and deciding.version == version and deciding.makes_champion
        was_rolled_back = deciding is not None and deciding.decision == ROLLED_BACK
        if event.version != version:
            if is_champion and event.makes_champion:
                deciding = event
        elif event.moves_champion or not (is_champion or was_rolled_back):
            deciding = event
    return deciding


def _standing_in_words(version: int, event: Event) -> str:
    when = _when_and_who(event)
    if event.version != version:
        return f"No longer the champion. Version {event.version} was {event.decision} {when}."
    standing = "The champion." if event.makes_champion else "Not the champion."
    return f"{standing} It was {event.decision} {when}: {one_line(event.reason, _REASON_CHARACTERS)}"


def _describe_model(client: MlflowClient, name: str, events: list[Event]) -> None:
    """End the model's description with a list of its latest promotions and rollbacks, as many as fit."""
    notes = _HISTORY_LINE.sub("", client.get_registered_model(name).description or "").rstrip()
    items = [_list_item(event) for event in reversed(events) if event.moves_champion]
    for shown in range(len(items), 0, -1):
        parts = [notes, _HISTORY_HEADING, "\n".join(items[:shown])]
        if shown < len(items):
            parts.append(escape_markdown(f"textmill status {name} --json lists the {len(items) - shown:,} before."))
        description = "\n\n".join(parts).lstrip()
        if len(description) <= TAG_CHARACTERS:
            client.update_registered_model(name, description)
            return
    if items:
        warn(f"The description of {name} in MLflow has no room for its history. Shorten the notes in it.")


def _list_item(event: Event) -> str:
    account = f"{_when_and_who(event)}: {one_line(event.reason, _REASON_CHARACTERS)}"
    return f"- **Version {event.version} {event.decision}** {escape_markdown(account)}"


def _when_and_who(event: Event) -> str:
    return f"on {event.at:%Y-%m-%d} at {event.at:%H:%M} UTC" + (f" by {event.by}" if event.by else "")
