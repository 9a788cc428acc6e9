"""A registered model's versions: where each stands, and promoting or rolling back by hand."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException
from pydantic import BaseModel

from textmill.config.cluster import load_cluster
from textmill.jobs.records import Rollout
from textmill.pipelines.cluster.addresses import environment_of
from textmill.pipelines.commands.production import Production
from textmill.runtime.progress import warn
from textmill.tracking.aliases import AliasManager, age_in_days
from textmill.tracking.events import DECISION, PENDING, REASON, current_user, events_of
from textmill.tracking.outages import is_outage, mlflow_timeouts, short_cause
from textmill.tracking.outbox import Outbox
from textmill.tracking.registry import CHAMPION, Registry, VersionFacts
from textmill.tracking.webhook import Webhook


class VersionStatus(BaseModel):
    """One version of a registered model: its aliases, its verdict and the data that it was trained on."""

    version: int
    aliases: list[str]
    created: datetime
    run_id: str | None
    decision: str | None
    """promoted, rejected, inconclusive, pending, imported, rolled back or restored."""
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
    pending: list[int] = []
    """The versions that have beaten the present champion, and wait for approval."""
    deployment: Rollout | None = None
    """Set if the profile says what serves the model."""
    warnings: list[str] = []
    """About the promotion that was just made."""


def status(name: str, *, cluster: str | os.PathLike[str] | None = None) -> Status:
    """Return the versions of a registered model, with their aliases, verdicts and data.

    `cluster` is the path of a profile, whose MLflow is then used. So it is in `promote` and `rollback`.
    Events that wait for the webhook are posted.
    """
    with _opened(name, cluster) as (registry, production):
        registry.require_versions(name)
        try:
            if Outbox(registry, name).has_webhook or Webhook.named_by(os.environ):
                production.post_events()
        except MlflowException as error:  # an account that may only read still gets its status
            if is_outage(error):
                raise
            warn(f"The webhook's events are left for the next command: {short_cause(error)}.")
        return _status(registry, name, production.rollout())


def promote(
    name: str, version: int, reason: str | None = None, *, cluster: str | os.PathLike[str] | None = None
) -> Status:
    """Make a version the champion, whatever the gate said, and return the new status. The reason is recorded on it.

    This is how a pending version is approved. With a profile that deploys the model, it waits for the rollout.
    """
    with _opened(name, cluster) as (registry, production):
        registry.resolve(f"{name}/{version}")  # raises if there is no such version
        with AliasManager(registry, name).exclusive() as manager:
            is_pending = manager.is_pending(version)
            warnings = _approval_warnings(manager, version) if is_pending else []
            if reason or not manager.is_champion_on_record(version):  # or else it is only deployed again
                manager.promote(version, reason or ("Approved." if is_pending else "Promoted by hand."), current_user())
        for warning in warnings:
            warn(warning)
        return _status(registry, name, production.follow_champion()).model_copy(update={"warnings": warnings})


def rollback(name: str, reason: str | None = None, *, cluster: str | os.PathLike[str] | None = None) -> Status:
    """Make the previous champion the champion again, and return the new status. Both versions record the reason.

    With a profile that deploys the model, it waits for the rollout.
    """
    with _opened(name, cluster) as (registry, production):
        registry.require_versions(name)
        with AliasManager(registry, name).exclusive() as manager:
            manager.roll_back(reason or "Rolled back by hand.", current_user())
        return _status(registry, name, production.follow_champion())


@contextmanager
def _opened(name: str, cluster: str | os.PathLike[str] | None) -> Iterator[tuple[Registry, Production]]:
    profile = None if cluster is None else load_cluster(cluster)
    environment = environment_of(profile)
    with mlflow_timeouts(environment):
        registry = Registry.existing(environment)
        yield registry, Production(registry, name, profile)


def _approval_warnings(manager: AliasManager, version: int) -> list[str]:
    """Return a warning if the champion is no longer the one that a pending version has beaten."""
    beaten = manager.judged_against(version)
    replaced = manager.champion
    if replaced in (beaten, version, None):
        return []
    verdict = f"against version {beaten}" if beaten else "when there was no champion"
    return [
        f"The champion has changed since the verdict. Version {version} won {verdict}, and was never compared with "
        f"version {replaced}, which it now replaces. `textmill rollback` undoes this, and "
        "`textmill evaluate --against` compares the two."
    ]


def _status(registry: Registry, name: str, rollout: Rollout | None) -> Status:
    versions = registry.versions(name)
    aliases = registry.aliases(name)
    manager = AliasManager(registry, name)
    champion = next((version for version in versions if int(version.version) == aliases.get(CHAMPION)), None)
    pending = [int(version.version) for version in versions if version.tags.get(DECISION) == PENDING]
    return Status(
        name=name,
        aliases=aliases,
        champion_age_days=age_in_days(champion) if champion else None,
        inconclusive_in_a_row=manager.inconclusive_in_a_row(aliases[CHAMPION]) if champion else 0,
        versions=[_version_status(version, aliases) for version in versions],
        pending=[number for number in pending if manager.judged_against(number) == aliases.get(CHAMPION)],
        deployment=rollout,
    )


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
