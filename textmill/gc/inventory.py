"""Sorts the store's objects into groups that are kept or freed whole. Any other object is not textmill's."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from pydantic import ValidationError

from textmill.store.backend import Listed
from textmill.store.entries import Entry, Store, require_known_format

_GROUP = re.compile(
    r"trials/[0-9a-f]{32}/resume(?=/)"  # apart from its trial, so that no alias keeps an optimizer's state
    r"|(?:bases|exports|lineages|outputs|parsed|snapshots|tokens|trials|uploads)/[0-9a-f]{32}(?=/|\.used$)"
    r"|parts/[0-9a-f]{32}/[0-9a-f]{32}(?=/)"
    r"|jobs/\w[\w.-]{0,127}(?=/)"
)
_JOB_RECORD = re.compile(r"jobs/[^/]+/(start|pulse|runner|failure|ending)\.json")
_WRITER_FOLDER = re.compile(
    r"(?:(?:bases|exports|lineages|outputs|parsed|parts/\w+|snapshots|tokens)/\w+"
    r"|trials/\w+/(?:resume/)?\w+/step-\d+|jobs/[^/]+/contest-\w+)"
    r"/[0-9a-f]{12}(?=/)"
)
"""An entry's key, and one writer's name."""


@dataclass(frozen=True)
class ObjectGroup:
    """The objects of one job, one trial, one trial's resume states or one other entry."""

    key: str
    objects: list[Listed]

    @property
    def kind(self) -> str:
        """Its top folder in the store, such as `trials`."""
        return self.key.partition("/")[0]

    @property
    def size(self) -> int:
        """The bytes of all its objects."""
        return sum(found.size for found in self.objects)

    @property
    def modified(self) -> float:
        """When its newest object was written."""
        return max(found.modified for found in self.objects)


def object_groups(store: Store) -> list[ObjectGroup]:
    """Return all groups in the store. A folder under `jobs/` counts only if it has one of a job's records."""
    groups = _grouped(list(store.backend.listing("")), _GROUP)
    return [group for group in groups if group.kind != "jobs" or _has_job_record(group)]


def is_ours(key: str) -> bool:
    """Return whether an unfinished write is textmill's. The store may share its prefix with others' files."""
    return key.endswith(".draft") or (bool(_GROUP.match(key)) and not key.startswith("jobs/"))


def orphans(store: Store, group: ObjectGroup) -> Iterator[ObjectGroup]:
    """Yield the group's files to which no manifest points. Their writer died, lost a race, or is still at work."""
    writers = _grouped(group.objects, _WRITER_FOLDER)
    entries = [writer.key.rpartition("/")[0] for writer in writers]
    keys = {found.key for found in group.objects}
    for writer, entry in zip(writers, entries, strict=True):
        has_manifest = f"{entry}/manifest.json" in keys
        has_other_writers = entries.count(entry) > 1
        if not has_manifest or (has_other_writers and _manifest_names_another(store, entry, writer)):
            yield writer


def _has_job_record(group: ObjectGroup) -> bool:
    return any(_JOB_RECORD.fullmatch(found.key) for found in group.objects)


def _manifest_names_another(store: Store, entry: str, writer: ObjectGroup) -> bool:
    manifest = store.backend.read(f"{entry}/manifest.json") or b""
    require_known_format(manifest, store.backend.uri(entry))
    try:
        return Entry.model_validate_json(manifest).prefix != writer.key
    except ValidationError:
        return False


def _grouped(objects: list[Listed], by: re.Pattern[str]) -> list[ObjectGroup]:
    """Group the objects by the start of their key that the pattern matches, and leave out the others."""
    groups: dict[str, list[Listed]] = defaultdict(list)
    for found in objects:
        if match := by.match(found.key):
            groups[match[0]].append(found)
    return [ObjectGroup(key, members) for key, members in groups.items()]
