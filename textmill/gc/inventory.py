"""The store's objects, grouped into the things that are kept or freed whole. All else in it is not textmill's."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from pydantic import ValidationError

from textmill.store.backend import Listed
from textmill.store.entries import Entry, Store, require_known_format

_THING = re.compile(
    r"trials/[0-9a-f]{32}/resume(?=/)"  # apart from its trial, so that no alias keeps an optimizer's state
    r"|(?:bases|lineages|outputs|snapshots|tokens|trials|uploads)/[0-9a-f]{32}(?=/|\.used$)"
    r"|jobs/\w[\w.-]{0,127}(?=/)"
)
_OF_A_JOB = re.compile(r"jobs/[^/]+/(start|pulse|runner|failure|ending)\.json")
_WRITTEN = re.compile(
    r"(?:(?:bases|lineages|outputs|snapshots|tokens)/\w+|trials/\w+/(?:resume/)?\w+/step-\d+|jobs/[^/]+/contest-\w+)"
    r"/[0-9a-f]{12}(?=/)"
)
"""An entry's key, and one writer's name."""


@dataclass(frozen=True)
class ObjectGroup:
    key: str
    objects: list[Listed]

    @property
    def kind(self) -> str:
        return self.key.partition("/")[0]

    @property
    def size(self) -> int:
        return sum(found.size for found in self.objects)

    @property
    def modified(self) -> float:
        return max(found.modified for found in self.objects)


def things(store: Store) -> list[ObjectGroup]:
    found = _grouped(list(store.backend.listing("")), _THING)
    return [
        thing for thing in found if thing.kind != "jobs" or any(_OF_A_JOB.fullmatch(part.key) for part in thing.objects)
    ]


def is_ours(key: str) -> bool:
    """For an unfinished write. The store may share its prefix with others' files."""
    return key.endswith(".draft") or (bool(_THING.match(key)) and not key.startswith("jobs/"))


def orphans(store: Store, thing: ObjectGroup) -> Iterator[ObjectGroup]:
    """Files in it to which no manifest points. Their writer died, lost a race, or is still at work."""
    writers = _grouped(thing.objects, _WRITTEN)
    entries = [writer.key.rpartition("/")[0] for writer in writers]
    keys = {found.key for found in thing.objects}
    for writer, entry in zip(writers, entries, strict=True):
        if f"{entry}/manifest.json" not in keys or (entries.count(entry) > 1 and _names_another(store, entry, writer)):
            yield writer


def _names_another(store: Store, entry: str, writer: ObjectGroup) -> bool:
    manifest = store.backend.read(f"{entry}/manifest.json") or b""
    require_known_format(manifest, store.backend.uri(entry))
    try:
        return Entry.model_validate_json(manifest).prefix != writer.key
    except ValidationError:
        return False


def _grouped(objects: list[Listed], by: re.Pattern[str]) -> list[ObjectGroup]:
    groups: dict[str, list[Listed]] = defaultdict(list)
    for found in objects:
        if match := by.match(found.key):
            groups[match[0]].append(found)
    return [ObjectGroup(key, members) for key, members in groups.items()]
