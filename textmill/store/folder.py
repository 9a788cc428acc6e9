"""A store in a local folder. What a call has written survives a power cut."""

import errno
import functools
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from textmill.runtime.disk import STORE_CURE, FullDiskError, is_full_disk
from textmill.runtime.errors import TextmillError
from textmill.store.backend import Listed, checked_key

_DRAFT = re.compile(r"[0-9a-f]{32}\.draft")


class FolderBackend:
    """A `Backend` whose objects are files. Each is written as a draft, synced, and then moved into place."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def uri(self, key: str) -> str:
        return str(self._root / key)

    def read(self, key: str) -> bytes | None:
        with self._explaining_errors("read"), suppress(FileNotFoundError, NotADirectoryError):
            return self._path(key).read_bytes()
        return None

    def write(self, key: str, content: bytes) -> None:
        self._put(key, lambda draft: draft.write_bytes(content))

    def create(self, key: str, content: bytes) -> bool:
        return self._put(key, lambda draft: draft.write_bytes(content), replace=False)

    def upload(self, files: Mapping[str, Path]) -> None:
        for key, path in files.items():
            self._put(key, functools.partial(shutil.copyfile, path))

    def download(self, prefix: str, names: list[str], scratch: Path) -> Path:
        for name in names:
            with self._explaining_errors("read"):
                is_there = self._path(f"{prefix}/{name}").is_file()
            if not is_there:
                raise FileNotFoundError(errno.ENOENT, "No such object", self.uri(f"{prefix}/{name}"))
        return self._path(prefix)

    def keys(self, prefix: str) -> Iterator[str]:
        return (found.key for found in self.listing(prefix))

    def listing(self, prefix: str) -> Iterator[Listed]:
        return self._files(self._path(prefix) if prefix else self._root, drafts=False)

    def delete(self, key: str) -> None:
        path = self._path(key)
        with self._explaining_errors("delete from"), suppress(FileNotFoundError, NotADirectoryError):
            if path.is_dir() and not path.is_symlink():
                for found in [*self._files(path, drafts=False), *self._files(path, drafts=True)]:
                    (self._root / found.key).unlink(missing_ok=True)
                shutil.rmtree(path, ignore_errors=True)  # another writer may have begun there again
            else:
                path.unlink()
            _sync(path.parent)

    def unfinished(self) -> Iterator[Listed]:
        return self._files(self._root, drafts=True)

    def abandon(self, write: Listed) -> None:
        self.delete(write.key)

    def _path(self, key: str) -> Path:
        return self._root / checked_key(key)

    def _files(self, top: Path, *, drafts: bool) -> Iterator[Listed]:
        """Yield the drafts under `top`, or else all other files, sorted by path."""

        def raise_unless_deleted(error: OSError) -> None:
            if not isinstance(error, FileNotFoundError | NotADirectoryError):
                raise error

        with self._explaining_errors("read"):
            paths = [
                Path(folder, name) for folder, _, names in os.walk(top, onerror=raise_unless_deleted) for name in names
            ]
            for path in sorted(path for path in paths if bool(_DRAFT.fullmatch(path.name)) == drafts):
                with suppress(FileNotFoundError):
                    status = path.lstat()
                    yield Listed(path.relative_to(self._root).as_posix(), status.st_size, status.st_mtime)

    def _put(self, key: str, fill: Callable[[Path], object], *, replace: bool = True) -> bool:
        """Have `fill` write a draft, and move that to `key`. Without `replace`, return False if the key is taken."""
        path = self._path(key)
        draft = path.with_name(f"{uuid.uuid4().hex}.draft")
        with self._explaining_errors("write to"):
            for attempts_left in (2, 1, 0):
                try:
                    _make_folder(path.parent)
                    fill(draft)
                    _sync(draft)
                    try:
                        if replace:
                            draft.replace(path)
                        else:
                            os.link(draft, path)
                    except FileExistsError:
                        return False
                    _sync(path.parent)
                    break
                except FileNotFoundError:  # someone deleted the folder meanwhile
                    if not attempts_left:
                        raise
                finally:
                    with suppress(OSError):
                        draft.unlink()
        return True

    @contextmanager
    def _explaining_errors(self, verb: str) -> Iterator[None]:
        """Raise an OSError as a TextmillError that says what to do."""
        try:
            yield
        except OSError as error:
            if is_full_disk(error):
                raise FullDiskError(self._root, STORE_CURE) from error
            raise TextmillError(
                f"Can't {verb} the store in {self._root}: {error.strerror}. "
                "Check the folder and its permissions, or choose another with --store."
            ) from error


def _make_folder(folder: Path) -> None:
    """Create a folder and its parents, and sync each new one to disk."""
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        _sync(folder.parent)


def _sync(path: Path) -> None:
    """Flush a file or a folder to disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some network file systems can't sync a folder
            raise
    finally:
        os.close(descriptor)
