"""Moves the aliases of a registered model, and records on each version what happened to it and why."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Literal, Self

from mlflow.entities.model_registry import ModelVersion
from pydantic import BaseModel

from textmill.runtime.errors import UserError
from textmill.runtime.text import escape_markdown
from textmill.store.claims import Claim
from textmill.tracking.registry import CHALLENGER, CHAMPION, PREVIOUS, Registry

DECISION, REASON = "textmill.decision", "textmill.reason"
ROLLED_BACK = "rolled back"
_EVENT, _AGAINST, _REPLACED = "textmill.event.", "textmill.against", "textmill.replaced"
_MOVE = "textmill.move"


class _Move(BaseModel):
    """A change of champion. It is noted on the model first, and has happened once `champion` has moved.

    If the process dies after that, whoever changes the model next writes the rest.
    """

    kind: Literal["promotion", "rollback"]
    champion: int
    replaced: int | None
    reason: str


class AliasManager:
    """Anyone may read it. To change it, be inside `exclusive`."""

    def __init__(self, registry: Registry, name: str) -> None:
        self._registry, self._client, self._name = registry, registry.client, name
        self._claim: Claim | None = None
        self._taken_up: _Move | None = None

    @contextmanager
    def exclusive(self) -> Iterator[Self]:
        """No other run or command of textmill's moves an alias meanwhile, and none has left a move half made."""
        with self._registry.claimed(self._name) as self._claim:
            self._taken_up = None
            if (move := self._open_move()) and move.champion == self.champion:
                self._complete(move)
                self._taken_up = move
            elif move:
                self._client.delete_registered_model_tag(self._name, _MOVE)
            yield self
        self._claim = None

    def settle(self) -> None:
        """Complete a move that was cut short, if there is one."""
        if self.champion is not None and self._open_move():
            with self.exclusive():
                pass

    @property
    def champion(self) -> int | None:
        return self._registry.aliases(self._name).get(CHAMPION)

    def promote(self, version: int, reason: str) -> None:
        """`champion` moves in one step, so production always finds a model. Repeating it does no harm."""
        replaced = None if (champion := self.champion) == version else champion
        self._make(_Move(kind="promotion", champion=version, replaced=replaced, reason=reason[:5000]))

    def keep_champion(self, version: int, decision: str, reason: str) -> None:
        champion = self.champion
        if champion != version:
            self._alias(CHALLENGER, version)
        self._tag(version, {_AGAINST: str(champion)})
        self._record(version, decision, reason, standing=not self.was_rolled_back(version))

    def roll_back(self, reason: str) -> None:
        """Each rollback goes one promotion further back, and never returns to the version that it left."""
        if self._taken_up and self._taken_up.kind == "rollback":
            return  # this is the command again, after it was cut short
        aliases = self._registry.aliases(self._name)
        champion, previous = aliases.get(CHAMPION), aliases.get(PREVIOUS)
        if champion is None or previous in (None, champion):
            raise UserError(
                f"{self._name!r} has no previous champion to roll back to. "
                f"`textmill status` lists its versions, and `textmill promote` makes any of them the champion."
            )
        assert previous is not None
        self._make(_Move(kind="rollback", champion=previous, replaced=champion, reason=reason[:5000]))

    def was_rolled_back(self, version: int) -> bool:
        return bool(self._client.get_model_version(self._name, str(version)).tags.get(DECISION) == ROLLED_BACK)

    def inconclusive_in_a_row(self, champion: int) -> int:
        count = 0
        for version in reversed(self._versions()):
            if DECISION in version.tags:
                if (version.tags[DECISION], version.tags.get(_AGAINST)) != ("inconclusive", str(champion)):
                    break
                count += 1
        return count

    def _open_move(self) -> _Move | None:
        noted = self._client.get_registered_model(self._name).tags.get(_MOVE)
        return _Move.model_validate_json(noted) if noted else None

    def _make(self, move: _Move) -> None:
        self._client.set_registered_model_tag(self._name, _MOVE, move.model_dump_json())
        self._alias(CHAMPION, move.champion)
        self._complete(move)

    def _complete(self, move: _Move) -> None:
        versions = {str(version.version): version for version in self._versions()}
        replaced = move.replaced if str(move.replaced) in versions else None  # someone may have deleted it since
        if move.kind == "promotion":
            if replaced:
                self._tag(move.champion, {_REPLACED: str(replaced)})
                self._alias(PREVIOUS, replaced)
            if self._registry.aliases(self._name).get(CHALLENGER) == move.champion:
                self._alias(CHALLENGER, None)
            self._record(move.champion, "promoted", move.reason)
        else:
            if replaced:
                self._record(replaced, ROLLED_BACK, move.reason)
            self._record(move.champion, "restored", f"Version {move.replaced} was rolled back: {move.reason}")
            earlier = versions.get(versions[str(move.champion)].tags.get(_REPLACED, ""))
            is_fit = earlier and not self.was_rolled_back(int(earlier.version))
            self._alias(PREVIOUS, int(earlier.version) if earlier and is_fit else None)
        self._client.delete_registered_model_tag(self._name, _MOVE)

    def _versions(self) -> list[ModelVersion]:
        return self._registry.versions(self._name)

    def _record(self, version: int, decision: str, reason: str, standing: bool = True) -> None:
        """The event joins the version's history, and becomes its standing unless that is to be kept."""
        line = f"{decision}: {reason}"[:5000]
        past = events(self._client.get_model_version(self._name, str(version)))
        if not past or past[-1][1] != line:
            self._tag(version, {_EVENT + datetime.now(UTC).strftime("%Y%m%dT%H%M%S.%fZ"): line})
        if standing:
            self._tag(version, {REASON: reason[:5000], DECISION: decision})
            self._client.update_model_version(
                self._name, str(version), escape_markdown(f"{decision.capitalize()}: {reason[:1000]}")
            )

    def _tag(self, version: int, tags: dict[str, str]) -> None:
        for key, value in tags.items():
            self._client.set_model_version_tag(self._name, str(version), key, value)

    def _alias(self, alias: str, version: int | None) -> None:
        assert self._claim, "aliases move only inside `exclusive`"
        self._claim.confirm()
        if version is None:
            self._client.delete_registered_model_alias(self._name, alias)
        else:
            self._client.set_registered_model_alias(self._name, alias, str(version))


def events(version: ModelVersion) -> list[tuple[datetime, str]]:
    """Every verdict, promotion and rollback of a version, oldest first."""
    found = {key.removeprefix(_EVENT): line for key, line in version.tags.items() if key.startswith(_EVENT)}
    return sorted((datetime.fromisoformat(when), line) for when, line in found.items())


def age_in_days(version: ModelVersion) -> float:
    return round(float(time.time() - version.creation_timestamp / 1000) / 86_400, 2)
