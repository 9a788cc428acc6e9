"""What the store needs from a folder or a bucket."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol


@dataclass(frozen=True)
class Listed:
    """One object in a listing, or one unfinished write."""

    key: str
    size: int
    modified: float
    """Seconds since 1970, by the clock of the disk or service, which may differ from this machine's."""
    tag: str = ""
    """In a bucket, an object's ETag or an unfinished upload's id."""


def checked_key(key: str) -> str:
    """Return `key`, or raise ValueError if it would reach outside the store."""
    if "\\" in key or "\0" in key or any(part in ("", ".", "..") for part in key.split("/")):
        raise ValueError(f"{key!r} would reach outside the store")
    return key


class Backend(Protocol):
    """Objects under `/`-separated keys. A reader sees an object whole or not at all.

    A failure that may pass is raised as a TextmillError. It never reads as a missing object.
    """

    def uri(self, key: str) -> str:
        """Return the path or `s3://` URI of a key, for people and other programs."""

    def read(self, key: str) -> bytes | None:
        """Return an object's content, or None if there is no such object."""

    def write(self, key: str, content: bytes) -> None:
        """Create or replace an object."""

    def create(self, key: str, content: bytes) -> bool:
        """Write an object only if its key is free, and return whether it was.

        Of two writers of different content, one wins.
        """

    def upload(self, files: Mapping[str, Path]) -> None:
        """Copy each file to its key."""

    def download(self, prefix: str, names: list[str], scratch: Path) -> Path:
        """Return a local folder, not to be changed, with these objects under `prefix`.

        It lies in `scratch` if a copy is needed. Raises FileNotFoundError for a missing object.
        """

    def keys(self, prefix: str) -> Iterator[str]:
        """Yield the keys under `prefix/`."""

    def listing(self, prefix: str) -> Iterator[Listed]:
        """Yield the objects under `prefix/`, or all objects if the prefix is empty."""

    def delete(self, key: str) -> None:
        """Remove the object `key` and all under `key/`, if there is any."""

    def unfinished(self) -> Iterator[Listed]:
        """Yield the writes that were begun and never completed. They take room, but show in no listing."""

    def abandon(self, write: Listed) -> None:
        """Free the room that an unfinished write takes."""
