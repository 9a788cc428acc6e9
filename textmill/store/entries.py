"""Immutable folders of files, keyed by a hash of all that determines them.

An entry's files go under a name that only their writer uses, and the manifest that points to them
is created last. So an entry is whole or absent, and two writers can't mix their files.
"""

import contextlib
import hashlib
import json
import re
import tempfile
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ValidationError

from textmill.runtime.environment import is_remote
from textmill.runtime.errors import TextmillError, UserError
from textmill.runtime.progress import warn
from textmill.runtime.redaction import without_credentials
from textmill.store.backend import Backend, checked_key
from textmill.store.folder import FolderBackend

if TYPE_CHECKING:
    from textmill.store.s3 import S3Access

FORMAT = 1


class DamagedEntryError(TextmillError):
    """An entry's files are not what its manifest says."""

    @property
    def finding(self) -> str:
        """The message without its advice, for a step that builds the entry again by itself."""
        return re.sub(r"[.;] [Rr]un again to rebuild it\.$", ".", str(self))


Key = Annotated[str, AfterValidator(checked_key)]


class Entry(BaseModel):
    """An entry's manifest."""

    format: int = FORMAT
    key: Key
    writer: Key
    files: dict[Key, str]
    """Each file's SHA-256."""
    facts: dict[str, Any] = {}

    @property
    def prefix(self) -> str:
        """The key under which the entry's files lie."""
        return f"{self.key}/{self.writer}"


def content_key(kind: str, *determinants: Any) -> str:
    """Return the key `kind/HASH`, where the hash covers all the determinants as JSON."""
    text = json.dumps(determinants, sort_keys=True, separators=(",", ":"))
    return f"{kind}/{hashlib.sha256(text.encode()).hexdigest()[:32]}"


def file_hashes(folder: Path) -> dict[str, str]:
    """Return the SHA-256 of every file under `folder`, by its relative path."""
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): file_hash(path) for path in files}


def file_hash(path: Path) -> str:
    """Return a file's SHA-256 in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class Store:
    """Adds, finds, verifies and removes entries in a backend."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend

    @classmethod
    def open(cls, location: str, access: "S3Access | None" = None, *, create: bool = True) -> Self:
        """Return the store in a folder or under an `s3://` prefix. A new one is created, unless `create` is false."""
        backend: Backend
        if location.startswith("s3://"):
            from textmill.store.s3 import S3Backend  # it loads boto3

            backend = S3Backend(location, access)
        elif is_remote(location):
            raise UserError(f"The store {without_credentials(location)} should be a folder or an s3:// prefix.")
        else:
            backend = FolderBackend(Path(location))
        marker = backend.read("store.json")
        if marker is None and not create:
            raise UserError(f"There is no store in {location}. Check --store, TEXTMILL_STORE and TEXTMILL_HOME.")
        if marker is None:
            backend.create("store.json", json.dumps({"format": FORMAT}).encode())
        else:
            require_known_format(marker, location)
        return cls(backend)

    def find(self, key: str) -> Entry | None:
        """Return an entry's manifest, or None if there is none. A damaged manifest is removed."""
        location = f"{key}/manifest.json"
        earlier = None
        while (manifest := self.backend.read(location)) is not None:
            require_known_format(manifest, self.backend.uri(key))
            with contextlib.suppress(ValidationError):
                if (entry := Entry.model_validate_json(manifest)).key == key:
                    return entry
            if manifest == earlier:  # twice the same, so it was not garbled on its way here
                warn(f"{self.backend.uri(location)} is damaged, so that entry was removed.")
                self.backend.delete(location)
                break
            earlier = manifest
        return None

    def require(self, key: str) -> Entry:
        """Return an entry's manifest, or raise DamagedEntryError if there is none."""
        entry = self.find(key)
        if entry is None:
            raise DamagedEntryError(f"{self.backend.uri(key)} is gone from the store. Run again to rebuild it.")
        return entry

    def add(self, key: str, folder: Path, facts: dict[str, Any] | None = None) -> Entry:
        """Store `folder` under `key`, and return the entry. If another writer was first, that is its entry."""
        entry = Entry(key=key, writer=uuid.uuid4().hex[:12], files=file_hashes(folder), facts=facts or {})
        self.backend.upload({f"{entry.prefix}/{name}": folder / name for name in entry.files})
        while not self.backend.create(f"{key}/manifest.json", entry.model_dump_json(indent=1).encode()):
            if first := self.find(key):
                if first.writer != entry.writer:
                    self.backend.delete(entry.prefix)
                return first
        return entry

    def fetch(self, key: str, scratch: Path, only: list[str] | None = None) -> Path:
        """Return a local folder, not to be changed, with the entry's verified files, or `only` those named.

        A damaged entry is removed, so that the next step that needs it builds it again, and raises DamagedEntryError.
        """
        entry = self.require(key)
        copy = scratch / entry.prefix
        for _ in range(2):  # damage that shows only once was the fault of the network, or of an earlier copy
            found = self._download_and_verify(entry, copy, only)
            if isinstance(found, Path):
                return found
        current = self.find(key)
        if current and current.writer != entry.writer:  # someone else has built it again
            return self.fetch(key, scratch, only)
        if current:
            self.backend.delete(f"{key}/manifest.json")
        self.backend.delete(entry.prefix)  # not all under the key, where another writer may be at work
        raise DamagedEntryError(
            f"{self.uri(entry)}/{found} is missing or doesn't match its checksum. "
            "The entry was removed; run again to rebuild it."
        )

    def _download_and_verify(self, entry: Entry, copy: Path, only: list[str] | None) -> Path | str:
        """Return the folder with the entry's files, or else the name of a missing or damaged file."""
        names = list(entry.files) if only is None else only
        try:
            folder = self.backend.download(entry.prefix, names, copy)
            damaged = [name for name in names if file_hash(folder / name) != entry.files.get(name)]
        except FileNotFoundError as error:
            return Path(error.filename).name
        if folder == copy:
            for name in damaged:
                (copy / name).unlink()
        return damaged[0] if damaged else folder

    def find_intact(self, key: str, scratch: Path) -> Entry | None:
        """Return an entry's manifest if every file matches its checksum, and None otherwise."""
        if self.find(key) is None:
            return None
        try:
            self.fetch(key, scratch)
        except DamagedEntryError as error:
            warn(error.finding)
            return None
        return self.find(key)

    def ensure(self, key: str, scratch: Path, build: Callable[[Path], dict[str, Any] | None]) -> tuple[Entry, bool]:
        """Return the intact entry, and whether it was there already.

        If it was not, `build` fills an empty folder with its files, and returns any facts for its manifest.
        """
        if entry := self.find_intact(key, scratch):
            return entry, True
        scratch.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="built-", dir=scratch) as name:
            folder = Path(name)
            return self.add(key, folder, build(folder)), False

    def remove(self, key: str) -> None:
        """Delete an entry. Its manifest goes first, so that it never looks whole with files missing."""
        self.backend.delete(f"{key}/manifest.json")
        self.backend.delete(key)

    def uri(self, entry: Entry) -> str:
        """Return the path or `s3://` URI of the folder with an entry's files."""
        return self.backend.uri(entry.prefix)


def require_known_format(document: bytes, location: str) -> None:
    """Raise UserError if the JSON document at `location` was written in a newer format than this textmill reads."""
    try:
        found = json.loads(document)["format"]
    except (ValueError, KeyError, TypeError):
        return
    if isinstance(found, int) and found > FORMAT:
        raise UserError(
            f"{location} has format {found}, and this textmill reads up to format {FORMAT}. Upgrade textmill."
        )
