"""Frees what the store no longer needs."""

import contextlib
import os

from pydantic import BaseModel

from textmill.config.cluster import load_cluster
from textmill.gc.collector import Garbage, delete_garbage, find_garbage
from textmill.pipelines.cluster.addresses import environment_of, open_store
from textmill.pipelines.local.runner import open_own_store
from textmill.runtime.environment import Environment
from textmill.runtime.errors import TextmillError, UserError
from textmill.runtime.redaction import without_credentials
from textmill.runtime.text import one_line
from textmill.store.claims import gc_claimed
from textmill.store.entries import Store
from textmill.tracking.health import require_mlflow
from textmill.tracking.outages import OutageError, mlflow_timeouts
from textmill.tracking.registry import Registry


class Freed(BaseModel):
    """One item that was freed, or in a dry run would be."""

    key: str
    kind: str
    """The folder of the store, such as `trials`, or `orphans`, or `unfinished` for a write that never ended."""
    bytes: int


class Collection(BaseModel):
    """What was freed and kept, as `textmill gc --json` prints it."""

    store: str
    dry_run: bool
    freed: list[Freed]
    freed_bytes: int
    kept_bytes: int
    warnings: list[str]


def gc(
    *,
    older_than_days: float = 7,
    dry_run: bool = False,
    store: str | None = None,
    cluster: str | os.PathLike[str] | None = None,
) -> Collection:
    """Free what was last used more than `older_than_days` ago, and no alias, latest run or live run needs.

    `cluster` is the path of a profile, whose store and MLflow are then used. With `dry_run`, nothing is changed.
    """
    if not older_than_days >= 0:  # NaN too
        raise UserError(f"The age should be 0 days or more, and is {older_than_days}.")
    environment, opened = _open_store(store, cluster)
    with contextlib.ExitStack() as held:
        claim = None if dry_run else held.enter_context(gc_claimed(opened))
        garbage = _find_garbage(environment, opened, older_than_days)
        if claim:
            delete_garbage(opened, garbage, claim.confirm)
    freed = [
        *(Freed(key=group.key, kind=group.kind, bytes=group.size) for group in garbage.unused),
        *(Freed(key=group.key, kind="orphans", bytes=group.size) for group in garbage.orphans),
        *(Freed(key=write.key, kind="unfinished", bytes=write.size) for write in garbage.unfinished),
    ]
    return Collection(
        store=environment.store,
        dry_run=dry_run,
        freed=freed,
        freed_bytes=sum(item.bytes for item in freed),
        kept_bytes=garbage.kept_bytes,
        warnings=garbage.notes,
    )


def _open_store(store: str | None, cluster: str | os.PathLike[str] | None) -> tuple[Environment, Store]:
    """Return the environment and the store of the profile, or without one those of this machine."""
    environment = Environment.from_environment(store)
    if cluster is None:
        return environment, open_own_store(environment, create=False)
    if store:
        raise UserError("A profile names its own store. Leave out --store or --cluster.")
    profile = load_cluster(cluster)
    return environment_of(profile), open_store(profile, create=False)


def _find_garbage(environment: Environment, store: Store, days: float) -> Garbage:
    """Return what can be freed. Refuse if MLflow can't be read, since its aliases decide what must stay."""
    refusal = "Nothing was freed, since only the registry knows what the aliases need."
    if not environment.mlflow_exists:
        raise UserError(
            f"There is no MLflow in {environment.home}. {refusal}\nSet MLFLOW_TRACKING_URI or TEXTMILL_HOME."
        )
    with mlflow_timeouts(environment):
        try:
            require_mlflow(environment)
            registry = Registry(environment)
            registry.client.search_registered_models(max_results=1)
        except Exception as error:  # each kind of database and server fails in its own way
            cause = error.detail if isinstance(error, OutageError) else without_credentials(str(error))
            raise TextmillError(
                f"MLflow at {environment.shown_tracking_uri} can't be read: {one_line(cause, 200)}\n{refusal}"
            ) from error
        return find_garbage(store, registry, days)
