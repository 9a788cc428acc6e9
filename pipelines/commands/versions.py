"""A registered model's versions: where each stands, and promoting or rolling back by hand."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from mlflow.entities.model_registry import ModelVersion
from pydantic import BaseModel

from textmill.pipelines.cluster.addresses import environment_of
from textmill.tracking.aliases import AliasManager, age_in_days
from textmill.tracking.events import DECISION, REASON, current_user, events_of
from textmill.tracking.outages import mlflow_timeouts
from textmill.tracking.registry import CHAMPION, Registry, VersionFacts


class VersionStatus(BaseModel):
    """One version of a registered model: its aliases, its verdict and the data that it was trained on."""

    version: int
    aliases: list[str]
    created: datetime
    run_id: str | None
    decision: str | None
    """promoted, rejected, inconclusive, imported, rolled back or restored."""
    reason: str | None
    metric: str | None
    score: float | None
    """On the test rows of its own run."""
    interval: tuple[float, float] | None = None
    """The score's 95% interval."""
    train_rows: int | None
    fingerprint: str | None
    history: list[tuple[datetime, str]]


class Status(BaseModel):
    """A registered model and all its versions, as `textmill status --json` prints it."""

    name: str
    aliases: dict[str, int]
    champion_age_days: float | None
    inconclusive_in_a_row: int
    versions: list[VersionStatus]
    """Oldest first, so the last one names the latest data that was trained on."""


def status(name: str, *, cluster: str | os.PathLike[str] | None = None) -> Status:
    """Return the versions of a registered model, with their aliases, verdicts and data.

    `cluster` is the path of a profile, whose MLflow is then used. So it is in `promote` and `rollback`.
    """
    with _registry(cluster) as registry:
        versions = registry.require_versions(name)
        aliases = registry.aliases(name)
        champion = next((version for version in versions if int(version.version) == aliases.get(CHAMPION)), None)
        inconclusive = AliasManager(registry, name).inconclusive_in_a_row(aliases[CHAMPION]) if champion else 0
    return Status(
        name=name,
        aliases=aliases,
        champion_age_days=age_in_days(champion) if champion else None,
        inconclusive_in_a_row=inconclusive,
        versions=[_version_status(version, aliases) for version in versions],
    )


def promote(
    name: str, version: int, reason: str | None = None, *, cluster: str | os.PathLike[str] | None = None
) -> Status:
    """Make a version the champion, whatever the gate said, and return the new status. The reason is recorded on it."""
    with _registry(cluster) as registry:
        registry.resolve(f"{name}/{version}")  # raises if there is no such version
        with AliasManager(registry, name).exclusive() as manager:
            manager.promote(version, reason or "Promoted by hand.", current_user())
    return status(name, cluster=cluster)


def rollback(name: str, reason: str | None = None, *, cluster: str | os.PathLike[str] | None = None) -> Status:
    """Make the previous champion the champion again, and return the new status. Both versions record the reason."""
    with _registry(cluster) as registry:
        registry.require_versions(name)
        with AliasManager(registry, name).exclusive() as manager:
            manager.roll_back(reason or "Rolled back by hand.", current_user())
    return status(name, cluster=cluster)


@contextmanager
def _registry(cluster: str | os.PathLike[str] | None) -> Iterator[Registry]:
    environment = environment_of(cluster)
    with mlflow_timeouts(environment):
        yield Registry.existing(environment)


def _version_status(version: ModelVersion, aliases: dict[str, int]) -> VersionStatus:
    tags = version.tags
    return VersionStatus.model_validate(
        {
            "version": version.version,
            "aliases": sorted(alias for alias, number in aliases.items() if number == int(version.version)),
            "created": datetime.fromtimestamp(version.creation_timestamp // 1000, UTC),
            "run_id": version.run_id,
            "decision": tags.get(DECISION),
            "reason": tags.get(REASON),
            "history": [(event.at, event.line) for event in events_of([version])],
            **VersionFacts.of(version).model_dump(),
        }
    )
