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
_HEADS = ("/manifest.json", "/trial.json")
"""They make a thing count, so they go first: a gc that is killed leaves nothing that looks whole."""


@dataclass(frozen=True)
class Garbage:
    things: list[ObjectGroup]
    orphans: list[ObjectGroup]
    unfinished: list[Listed]
    kept_bytes: int
    notes: list[str]


def find_garbage(store: Store, registry: Registry, days: float) -> Garbage:
    """Reads only. What nothing needs is garbage after `days` without use, and half-written files after one at most."""
    things = inventory.things(store)
    needs = find_references(store, [thing for thing in things if thing.kind == "jobs"], registry)

    def is_older(key: str, modified: float, days: float) -> bool:
        if key.startswith("uploads/"):  # its run may wait in KFP's queue, with no trace in the store
            days = max(days, 1)
        return modified < needs.work_since and (days == 0 or modified < time.time() - days * _DAY)

    old, orphans = [], []
    for thing in things:
        if not _is_needed(thing, needs) and is_older(
            thing.key, max(thing.modified, needs.used.get(thing.key, 0)), days
        ):
            _require_known_formats(store, thing)
            old.append(thing)
        elif thing.key not in needs.in_work:
            orphans += [
                found for found in inventory.orphans(store, thing) if is_older(found.key, found.modified, min(days, 1))
            ]
    unfinished = [
        write
        for write in store.backend.unfinished()
        if inventory.is_ours(write.key) and is_older(write.key, write.modified, min(days, 1))
    ]
    kept = sum(thing.size for thing in things) - sum(thing.size for thing in [*old, *orphans])
    return Garbage(old, orphans, unfinished, kept, needs.notes)


def free(store: Store, garbage: Garbage, confirm: Callable[[], None]) -> None:
    """`confirm` raises if the right to delete has been lost."""
    for write in garbage.unfinished:
        confirm()
        store.backend.abandon(write)
    for thing in [*garbage.orphans, *garbage.things]:
        keys = [found.key for found in thing.objects]
        beside = [key for key in keys if not key.startswith(f"{thing.key}/")]
        for key in [*(key for key in keys if key.endswith(_HEADS)), thing.key, *beside]:
            confirm()
            store.backend.delete(key)


def _is_needed(thing: ObjectGroup, needs: References) -> bool:
    # No record names the outputs that a job will look for. They are small.
    return thing.key in needs.keys or (thing.kind == "outputs" and needs.work_since < math.inf)


def _require_known_formats(store: Store, thing: ObjectGroup) -> None:
    """A newer textmill may keep things for reasons that this one doesn't know."""
    for found in thing.objects:
        if thing.kind != "uploads" and found.key.endswith(_HEADS):
            require_known_format(store.backend.read(found.key) or b"", store.backend.uri(found.key))
