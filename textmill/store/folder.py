"""A store in a local folder."""

import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from textmill.errors import TextmillError
from textmill.store.backend import Listed


class FolderBackend:
    def __init__(self, root: Path) -> None:
        self._root = root

    def uri(self, key: str) -> str:
        return str(self._root / key)

    def read(self, key: str) -> bytes | None:
        try:
            return (self._root / key).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def write(self, key: str, content: bytes) -> None:
        with self._draft(key) as draft:
            _write_durably(draft, content)
            draft.replace(self._root / key)

    def create(self, key: str, content: bytes) -> bool:
        with self._draft(key) as draft:
            _write_durably(draft, content)
            try:
                os.link(draft, self._root / key)
            except FileExistsError:
                return False
        return True

    def upload(self, files: Mapping[str, Path]) -> None:
        for key, path in files.items():
            with self._draft(key) as draft:
                shutil.copyfile(path, draft)
                draft.replace(self._root / key)

    def download(self, prefix: str, names: list[str], scratch: Path) -> Path:
        for name in names:
            (self._root / prefix / name).stat()
        return self._root / prefix

    def keys(self, prefix: str) -> Iterator[str]:
        return (found.key for found in self.listing(prefix))

    def listing(self, prefix: str) -> Iterator[Listed]:
        # Others may delete meanwhile, which os.walk passes over.
        paths = [Path(folder, name) for folder, _, names in os.walk(self._root / prefix) for name in names]
        for path in sorted(path for path in paths if path.suffix != ".draft"):
            with suppress(FileNotFoundError):
                status = path.stat()
                yield Listed(path.relative_to(self._root).as_posix(), status.st_size, status.st_mtime)

    def delete(self, key: str) -> None:
        path = self._root / key
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)

    @contextmanager
    def _draft(self, key: str) -> Iterator[Path]:
        draft = (self._root / key).with_name(f"{uuid.uuid4().hex}.draft")
        try:
            draft.parent.mkdir(parents=True, exist_ok=True)
            try:
                yield draft
            finally:
                draft.unlink(missing_ok=True)
        except OSError as error:
            raise TextmillError(
                f"Can't write to the store in {self._root}: {error.strerror}. "
                "Make room or mend its permissions, or choose another folder with --store."
            ) from error


def _write_durably(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
