"""Finds what the store no longer needs, and frees it."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from textmill.gc import inventory
from textmill.gc.inventory import ObjectGroup
from textmill.gc.references import References, find_references
from textmill.store.backend import Listed
from textmill.store.entries import Store, require_known_format
from textmill.tracking.registry import Registry

_DAY = 86_400
_MANIFESTS = ("/manifest.json", "/trial.json")
"""A group counts only with these, so they go first: a gc that is killed leaves nothing that looks whole."""


@dataclass(frozen=True)
class Garbage:
    """What gc may free."""

    unused: list[ObjectGroup]
    """The groups that nothing needs."""
    orphans: list[ObjectGroup]
    """Files in the other groups to which no manifest points."""
    unfinished: list[Listed]
    kept_bytes: int
    notes: list[str]
    """Why more was kept than one might expect."""


def find_garbage(store: Store, registry: Registry, days: float) -> Garbage:
    """Return what may be freed, and change nothing.

    What nothing needs is garbage after `days` without use, and half-written files after one day at most.
    """
    groups = inventory.object_groups(store)
    references = find_references(store, [group for group in groups if group.kind == "jobs"], registry)
    half_written_days = min(days, 1)

    def is_older(key: str, modified: float, days: float) -> bool:
        if key.startswith("uploads/"):  # its run may wait in KFP's queue, with no trace in the store
            days = max(days, 1)
        return modified < references.work_since and (days == 0 or modified < time.time() - days * _DAY)

    unused = []
    orphans = []
    for group in groups:
        last_used = max(group.modified, references.used.get(group.key, 0))
        if not _is_needed(group, references) and is_older(group.key, last_used, days):
            _require_known_formats(store, group)
            unused.append(group)
        elif group.key not in references.in_work:
            for orphan in inventory.orphans(store, group):
                if is_older(orphan.key, orphan.modified, half_written_days):
                    orphans.append(orphan)
    unfinished = [
        write
        for write in store.backend.unfinished()
        if inventory.is_ours(write.key) and is_older(write.key, write.modified, half_written_days)
    ]
    kept_bytes = sum(group.size for group in groups) - sum(group.size for group in [*unused, *orphans])
    return Garbage(unused, orphans, unfinished, kept_bytes, references.notes)


def delete_garbage(store: Store, garbage: Garbage, confirm: Callable[[], None]) -> None:
    """Delete the garbage. `confirm` is called before each deletion, and raises if gc has lost its claim."""
    for write in garbage.unfinished:
        confirm()
        store.backend.abandon(write)
    for group in [*garbage.orphans, *garbage.unused]:
        keys = [found.key for found in group.objects]
        beside = [key for key in keys if not key.startswith(f"{group.key}/")]
        manifests = [key for key in keys if key.endswith(_MANIFESTS)]
        for key in [*manifests, group.key, *beside]:
            confirm()
            store.backend.delete(key)


def _is_needed(group: ObjectGroup, references: References) -> bool:
    # No record names the outputs that a job will look for. They are small.
    return group.key in references.keys or (group.kind == "outputs" and references.work_since < math.inf)


def _require_known_formats(store: Store, group: ObjectGroup) -> None:
    """Raise if a newer textmill wrote the group: it may keep it for reasons that this one doesn't know."""
    for found in group.objects:
        if group.kind != "uploads" and found.key.endswith(_MANIFESTS):
            require_known_format(store.backend.read(found.key) or b"", store.backend.uri(found.key))
