"""Copies users' data and models from S3, so that they can be read as local files."""

import glob
import re
from fnmatch import fnmatchcase
from pathlib import Path

from textmill.runtime.errors import TextmillError, UserError
from textmill.store.backend import Listed
from textmill.store.s3 import INTERACTIVE_PATIENCE_SECONDS, S3Access, S3Backend


class S3Input:
    """An object, a prefix or a glob of objects."""

    def __init__(self, uri: str) -> None:
        self._uri = uri
        bucket, _, self._pattern = uri.removeprefix("s3://").partition("/")
        self._backend = S3Backend(f"s3://{bucket}", S3Access(patience=INTERACTIVE_PATIENCE_SECONDS))

    def objects(self) -> list[Listed]:
        """Return the object of this very name, or else those in the folder of this name, or else the glob's matches."""
        before_wildcards = re.split(r"[*?[]", self._pattern)[0]
        files = [found for found in self._backend.starting_with(before_wildcards) if not found.key.endswith("/")]
        if exact := [found for found in files if found.key == self._pattern]:
            return exact
        if in_folder := [found for found in files if found.key.startswith(self._folder)]:
            return in_folder
        # This matches across slashes, so it may fetch too much. The reader applies the glob exactly.
        loose = self._pattern.replace("**/", "*").rstrip("/")
        return [found for found in files if fnmatchcase(found.key, loose) or fnmatchcase(found.key, f"{loose}/*")]

    def download(self, scratch: Path) -> str:
        """Copy the objects into `scratch`, and return the local file, folder or glob that stands for the URI."""
        if not (keys := [found.key for found in self.objects()]):
            raise UserError(
                f"There is nothing at {self._uri}. Check the name: it can be an object, a prefix or a glob."
            )
        for key in [*keys, self._pattern]:
            if key.startswith("/") or "\0" in key or ".." in key.split("/"):
                raise UserError(f"{self._backend.uri(key)} can't be saved as a file. Rename that object.")
        # Some tools mark a folder by an empty object of its name.
        folders = {str(parent) for key in keys for parent in Path(key).parents}
        try:
            self._backend.download_to({key: scratch / key for key in keys if key not in folders})
        except FileNotFoundError as error:
            raise TextmillError(f"{error.filename} vanished while {self._uri} was read. Run again.") from None
        is_glob = keys != [self._pattern] and not keys[0].startswith(self._folder)
        return str(Path(glob.escape(str(scratch)) if is_glob else scratch, self._pattern))

    @property
    def _folder(self) -> str:
        return f"{self._pattern.rstrip('/')}/".lstrip("/")
