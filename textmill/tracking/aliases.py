"""Moves the aliases of a registered model, and records on each version what happened to it and why."""

import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, Self

from mlflow.entities.model_registry import ModelVersion
from pydantic import BaseModel, Field

from textmill.runtime.errors import UserError
from textmill.runtime.progress import warn
from textmill.store.claims import Claim
from textmill.tracking.events import (
    DECISION,
    PENDING,
    PROMOTED,
    RESTORED,
    ROLLED_BACK,
    THE_GATE,
    events_of,
    record_event,
)
from textmill.tracking.links import ui_address, version_link
from textmill.tracking.outbox import Outbox
from textmill.tracking.registry import CHALLENGER, CHAMPION, PREVIOUS, Registry
from textmill.tracking.standing import show_standing
from textmill.tracking.webhook import WebhookEvent

_REASON_CHARACTERS = 4000  # with the rest of a move, it has to fit into a tag
_AGAINST = "textmill.against"
_REPLACED = "textmill.replaced"
_ANCHOR = "textmill.anchor"
_MOVE = "textmill.move"
_ROLLING_BACK_TO = "textmill.rolling_back_to"


class _Move(BaseModel):
    """A change of champion. It is noted on the model first, and has happened once `champion` has moved.

    If the process dies after that, whoever changes the model next writes the rest.
    """

    kind: Literal["promotion", "rollback"]
    champion: int
    replaced: int | None
    reason: str
    by: str | None = None
    job: str | None = None
    """The job whose verdict it is."""
    event_id: str | None = Field(default_factory=lambda: uuid.uuid4().hex)
    """None if the version was the champion already."""


class AliasManager:
    """Reads and moves one model's aliases. Anyone may read; a change must be made inside `exclusive`."""

    def __init__(self, registry: Registry, name: str) -> None:
        self._registry = registry
        self._client = registry.client
        self._name = name
        self._claim: Claim | None = None

    @contextmanager
    def exclusive(self) -> Iterator[Self]:
        """Keep every other textmill process from moving an alias during the `with` block.

        A move that was cut short is first completed, or dropped if `champion` had not moved yet.
        """
        with self._registry.claimed(self._name) as self._claim:
            if (move := self._unfinished_move()) and move.champion == self.champion:
                self._complete_move(move)
            elif move:
                self._client.delete_registered_model_tag(self._name, _MOVE)
            yield self
        self._claim = None

    def complete_unfinished_move(self) -> None:
        """Complete a move that was cut short, if there is one."""
        if self.champion is not None and self._unfinished_move():
            with self.exclusive():
                pass

    @property
    def champion(self) -> int | None:
        """The version that the alias `champion` points at, or None."""
        return self._registry.aliases(self._name).get(CHAMPION)

    def promote(self, version: int, reason: str, by: str = THE_GATE, job: str | None = None) -> None:
        """Make this version the champion. Repeating that does no harm.

        The alias moves in one step, so production always finds a model.
        """
        champion = self.champion
        move = _Move(
            kind="promotion", champion=version, replaced=champion, reason=reason[:_REASON_CHARACTERS], by=by, job=job
        )
        if champion == version:
            move.replaced = move.event_id = None
        self._make_move(move)

    def keep_champion(self, version: int, decision: str, reason: str) -> None:
        """Record that this version was rejected, inconclusive or is pending, and make it the challenger."""
        champion = self.champion
        if champion != version:
            self._set_alias(CHALLENGER, version)
        self._set_tags(version, {_AGAINST: str(champion)})
        sets_decision = not self.was_rolled_back(version)
        record_event(self._registry, self._name, version, decision, reason, None, sets_decision=sets_decision)
        show_standing(self._registry, self._name, {version})

    def roll_back(self, reason: str, by: str) -> None:
        """Make the previous champion the champion again, or raise UserError if there is none.

        Each rollback goes one promotion further back, and never returns to the version that it left.
        Until `end_rollback`, another is taken for the same command again, and moves nothing.
        """
        if self._registry.model_tags(self._name).get(_ROLLING_BACK_TO) == str(self.champion):
            warn(
                f"The rollback to version {self.champion} had not finished, so this one only completes it. To go "
                "further back, roll back again after that, or name a version with `textmill promote`."
            )
            return
        aliases = self._registry.aliases(self._name)
        champion = aliases.get(CHAMPION)
        previous = aliases.get(PREVIOUS)
        if champion is None or previous is None or previous == champion:
            raise UserError(
                f"{self._name!r} has no previous champion to roll back to. "
                f"`textmill status` lists its versions, and `textmill promote` makes any of them the champion."
            )
        self._make_move(
            _Move(kind="rollback", champion=previous, replaced=champion, reason=reason[:_REASON_CHARACTERS], by=by)
        )

    def end_rollback(self) -> None:
        """Note that production has followed the last rollback, if there was one."""
        if _ROLLING_BACK_TO in self._registry.model_tags(self._name):
            self._client.delete_registered_model_tag(self._name, _ROLLING_BACK_TO)

    def anchor_of(self, version: int) -> int:
        """Return the version that gate.margin is counted from while this one is the champion. That may be itself."""
        return int(self._client.get_model_version(self._name, str(version)).tags.get(_ANCHOR, version))

    def set_anchor(self, version: int, anchor: int) -> None:
        """Record what `anchor_of` is to return."""
        self._set_tags(version, {_ANCHOR: str(anchor)})

    def was_rolled_back(self, version: int) -> bool:
        """Return whether this version was rolled back, and has not been promoted since."""
        return self._decision_on(version) == ROLLED_BACK

    def is_pending(self, version: int) -> bool:
        """Return whether this version has won its verdict, and nobody has approved it yet."""
        return self._decision_on(version) == PENDING

    def is_champion_on_record(self, version: int) -> bool:
        """Return whether this version is the champion, and its tags say how it became that."""
        return self.champion == version and self._decision_on(version) in (PROMOTED, RESTORED)

    def judged_against(self, version: int) -> int | None:
        """Return the champion at the time of the last verdict that didn't promote this version, if there was one."""
        against = self._client.get_model_version(self._name, str(version)).tags.get(_AGAINST, "")
        return int(against) if against.isdigit() else None

    def inconclusive_in_a_row(self, champion: int) -> int:
        """Return how many of the latest verdicts in a row were inconclusive against this champion."""
        count = 0
        for version in reversed(self._versions()):
            if DECISION in version.tags:
                if (version.tags[DECISION], version.tags.get(_AGAINST)) != ("inconclusive", str(champion)):
                    break
                count += 1
        return count

    def _decision_on(self, version: int) -> str | None:
        decision: str | None = self._client.get_model_version(self._name, str(version)).tags.get(DECISION)
        return decision

    def _unfinished_move(self) -> _Move | None:
        noted = self._registry.model_tags(self._name).get(_MOVE)
        return _Move.model_validate_json(noted) if noted else None

    def _make_move(self, move: _Move) -> None:
        self._client.set_registered_model_tag(self._name, _MOVE, move.model_dump_json())
        self._set_alias(CHAMPION, move.champion)
        self._complete_move(move)

    def _complete_move(self, move: _Move) -> None:
        """Write all that follows once `champion` has moved: the other aliases, the tags, the events and the pages."""
        self._queue_event(move)
        versions = {str(version.version): version for version in self._versions()}
        replaced = move.replaced if str(move.replaced) in versions else None  # someone may have deleted it since
        if move.kind == "promotion":
            self.end_rollback()
            if replaced:
                self._set_tags(move.champion, {_REPLACED: str(replaced)})
                self._set_alias(PREVIOUS, replaced)
            if self._registry.aliases(self._name).get(CHALLENGER) == move.champion:
                self._set_alias(CHALLENGER, None)
            self._record_move(move.champion, PROMOTED, move.reason, move.by)
        else:
            self._client.set_registered_model_tag(self._name, _ROLLING_BACK_TO, str(move.champion))
            if replaced:
                self._record_move(replaced, ROLLED_BACK, move.reason, move.by)
            self._record_move(
                move.champion, RESTORED, f"Version {move.replaced} was rolled back: {move.reason}", move.by
            )
            earlier = versions[str(move.champion)].tags.get(_REPLACED, "")
            can_be_restored = earlier in versions and not self.was_rolled_back(int(earlier))
            self._set_alias(PREVIOUS, int(earlier) if can_be_restored else None)
        # The last champion on record is not the replaced one if someone has moved the alias in MLflow's UI.
        champions = [event.version for event in events_of(self._versions()) if event.makes_champion]
        show_standing(self._registry, self._name, {replaced or move.champion, *champions[-2:]})
        self._client.delete_registered_model_tag(self._name, _MOVE)

    def _queue_event(self, move: _Move) -> None:
        if move.event_id is None:
            return
        is_rollback = move.kind == "rollback"
        event = WebhookEvent(
            id=move.event_id,
            event="rolled_back" if is_rollback else "promoted",
            name=self._name,
            version=move.replaced if is_rollback else move.champion,
            old_version=move.replaced,
            new_version=move.champion,
            reason=move.reason,
            by=move.by,
            job=move.job,
            url=version_link(ui_address(self._registry.environment.shown_tracking_uri), self._name, move.champion),
        )
        Outbox(self._registry, self._name).add(event)

    def _versions(self) -> list[ModelVersion]:
        return self._registry.versions(self._name)

    def _record_move(self, version: int, decision: str, reason: str, by: str | None) -> None:
        record_event(self._registry, self._name, version, decision, reason, by, sets_decision=True)

    def _set_tags(self, version: int, tags: dict[str, str]) -> None:
        for key, value in tags.items():
            self._client.set_model_version_tag(self._name, str(version), key, value)

    def _set_alias(self, alias: str, version: int | None) -> None:
        """Point an alias at a version, or with None delete it."""
        assert self._claim, "aliases move only inside `exclusive`"
        self._claim.confirm()
        if version is None:
            self._client.delete_registered_model_alias(self._name, alias)
        else:
            self._client.set_registered_model_alias(self._name, alias, str(version))


def age_in_days(version: ModelVersion) -> float:
    """Return how many days ago the version was registered, to two decimals."""
    return round(float(time.time() - version.creation_timestamp / 1000) / 86_400, 2)
