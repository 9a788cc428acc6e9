"""Reads and writes the records of one job, which lie under `jobs/ID/` in the store."""

import re
from typing import TypeVar

from pydantic import ValidationError

from textmill import __version__
from textmill.jobs.records import Record
from textmill.runtime.errors import TextmillError, UserError
from textmill.runtime.progress import warn
from textmill.runtime.text import listed
from textmill.store.entries import Store, require_known_format

R = TypeVar("R", bound=Record)
JOB_ID = re.compile(r"\w[\w.-]{0,127}")


def read_record(store: Store, key: str, kind: type[R]) -> R | None:
    """Return the record at `key`, or None if it is missing.

    A damaged record counts as missing, so that the step that writes it does its work again.
    """
    document = store.backend.read(key)
    if document is None:
        return None
    record = parse_record(document, kind, store.backend.uri(key))
    if record is None:
        warn(f"{store.backend.uri(key)} is damaged, and is ignored.")
    return record


def parse_record(document: bytes, kind: type[R], location: str) -> R | None:
    """Return the record in a document, or None if it is damaged. Raise UserError if a newer textmill wrote it."""
    require_known_format(document, location)
    try:
        return kind.model_validate_json(document)
    except ValidationError as error:
        # Damage breaks the JSON or loses a field. Only a newer release writes a choice that this one doesn't know.
        if all(problem["type"] == "literal_error" for problem in error.errors()):
            raise newer_release_error(location, error) from None
        return None


def newer_release_error(what: str, error: ValidationError) -> UserError:
    """Return the request to upgrade, for something stored that has keys or values unknown to this release."""
    keys = listed(dict.fromkeys(".".join(map(str, problem["loc"])) for problem in error.errors()))
    return UserError(f"{what} was written by a newer textmill: {__version__} can't read its {keys}. Upgrade textmill.")


def write_record(store: Store, key: str, record: Record) -> None:
    """Create or replace the record at `key`."""
    store.backend.write(key, record.model_dump_json(indent=1).encode())


class Job:
    """One run of the pipeline in the store. It holds one record of each kind, or one per trial."""

    def __init__(self, store: Store, job_id: str) -> None:
        if not JOB_ID.fullmatch(job_id):
            raise UserError(
                f"The job id {job_id!r} should be letters, digits and dashes. "
                "Pass dsl.PIPELINE_JOB_ID_PLACEHOLDER, and nothing else, as job_id."
            )
        self.store = store
        self.id = job_id

    def save(self, record: Record, trial: int | None = None) -> None:
        """Create or replace the job's record of this kind, or that of one trial."""
        write_record(self.store, self._key(type(record), trial), record)

    def find(self, kind: type[R], trial: int | None = None) -> R | None:
        """Return the record of this kind, or None if there is none."""
        return read_record(self.store, self._key(kind, trial), kind)

    def load(self, kind: type[R], trial: int | None = None) -> R:
        """Return the record of this kind, or raise TextmillError if there is none."""
        record = self.find(kind, trial)
        if record is None:
            raise TextmillError(
                f"{self.store.backend.uri(self._key(kind, trial))} is missing. "
                "Every step needs the same TEXTMILL_STORE, and the output of the step before it."
            )
        return record

    def trials_with(self, kind: type[Record]) -> list[int]:
        """Return the trials that have a record of this kind."""
        keys = self.store.backend.keys(f"jobs/{self.id}")
        found = (re.fullmatch(rf"jobs/[^/]+/{kind.file_stem}-(\d+)\.json", key) for key in keys)
        return sorted(int(match[1]) for match in found if match)

    def forget(self, kind: type[Record], trial: int | None = None) -> None:
        """Delete the record of this kind, if there is one."""
        self.store.backend.delete(self._key(kind, trial))

    def _key(self, kind: type[Record], trial: int | None) -> str:
        suffix = "" if trial is None else f"-{trial}"
        return f"jobs/{self.id}/{kind.file_stem}{suffix}.json"
