"""Moves the aliases of a registered model, and records on each version what happened to it and why."""

import time
from datetime import UTC, datetime

from mlflow.entities.model_registry import ModelVersion

from textmill.errors import UserError
from textmill.review.description import escaped
from textmill.tracking.registry import CHALLENGER, CHAMPION, PREVIOUS, Registry

DECISION, REASON = "textmill.decision", "textmill.reason"
ROLLED_BACK = "rolled back"
_EVENT, _AGAINST, _REPLACED = "textmill.event.", "textmill.against", "textmill.replaced"


class Ledger:
    def __init__(self, registry: Registry, name: str) -> None:
        self._registry, self._client, self._name = registry, registry.client, name

    def promote(self, version: int, reason: str) -> None:
        """`champion` moves in one step, so production always finds a model. Repeating it does no harm."""
        aliases = self._registry.aliases(self._name)
        if aliases.get(CHAMPION, version) != version:
            self._tag(version, {_REPLACED: str(aliases[CHAMPION])})
            self._alias(PREVIOUS, aliases[CHAMPION])
        self._alias(CHAMPION, version)
        if aliases.get(CHALLENGER) == version:
            self._client.delete_registered_model_alias(self._name, CHALLENGER)
        self._record(version, "promoted", reason)

    def keep_champion(self, version: int, decision: str, reason: str) -> None:
        champion = self._registry.aliases(self._name).get(CHAMPION)
        if champion != version:
            self._alias(CHALLENGER, version)
        self._tag(version, {_AGAINST: str(champion)})
        self._record(version, decision, reason, standing=not self.was_rolled_back(version))

    def roll_back(self, reason: str) -> None:
        """Each rollback goes one promotion further back, and never returns to the version that it left."""
        aliases = self._registry.aliases(self._name)
        champion, previous = aliases.get(CHAMPION), aliases.get(PREVIOUS)
        if champion is None or previous in (None, champion):
            raise UserError(
                f"{self._name!r} has no previous champion to roll back to. "
                f"`textmill status` lists its versions, and `textmill promote` makes any of them the champion."
            )
        assert previous is not None
        self._record(champion, ROLLED_BACK, reason)  # first, so that an interrupted rollback can be repeated
        self._alias(CHAMPION, previous)
        self._record(previous, "restored", f"Version {champion} was rolled back: {reason}")
        versions = {str(version.version): version for version in self._versions()}
        earlier = versions.get(versions[str(previous)].tags.get(_REPLACED, ""))
        if earlier and earlier.tags.get(DECISION) != ROLLED_BACK:
            self._alias(PREVIOUS, int(earlier.version))
        else:
            self._client.delete_registered_model_alias(self._name, PREVIOUS)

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
                self._name, str(version), escaped(f"{decision.capitalize()}: {reason[:1000]}")
            )

    def _tag(self, version: int, tags: dict[str, str]) -> None:
        for key, value in tags.items():
            self._client.set_model_version_tag(self._name, str(version), key, value)

    def _alias(self, alias: str, version: int) -> None:
        self._client.set_registered_model_alias(self._name, alias, str(version))


def events(version: ModelVersion) -> list[tuple[datetime, str]]:
    """Every verdict, promotion and rollback of a version, oldest first."""
    found = {key.removeprefix(_EVENT): line for key, line in version.tags.items() if key.startswith(_EVENT)}
    return sorted((datetime.fromisoformat(when), line) for when, line in found.items())


def age_in_days(version: ModelVersion) -> float:
    return round(float(time.time() - version.creation_timestamp / 1000) / 86_400, 2)
