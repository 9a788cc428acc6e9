"""Says which folder's disk is full. Each library reports that in its own way, and few name the file."""

import contextlib
import errno
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from textmill.runtime.environment import home_folder
from textmill.runtime.errors import TextmillError

STORE_CURE = "free some with `textmill gc`"
_DISK_FULL = re.compile(r"No space left on device|Disk quota exceeded|database or disk is full|Not enough disk space")
# torch.save hides the cause of a failed write. After one of its messages, only a look at the disks can tell.
_MAYBE_DISK_FULL = re.compile(r"PytorchStreamWriter failed|unexpected pos \d+")
_MIN_FREE_BYTES = 2**20


class FullDiskError(TextmillError):
    """The disk that holds `folder` is full. `cure` says what the user can do other than make room."""

    def __init__(self, folder: Path, cure: str) -> None:
        super().__init__(f"The disk that holds {folder} is full. Make room, or {cure}, and run again.")


def is_full_disk(error: BaseException) -> bool:
    """Return whether a library's error says that a disk is full or a quota is used up."""
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return True
    return not isinstance(error, TextmillError) and _DISK_FULL.search(str(error)) is not None


@contextlib.contextmanager
def explaining_full_disk() -> Iterator[None]:
    """Turn any error that a full disk causes inside the block into a FullDiskError."""
    try:
        yield
    except Exception as error:
        causes = list(_causes(error))
        for cause in causes:
            if isinstance(cause, FullDiskError):
                raise cause from None
        for cause in causes:
            if is_full_disk(cause):
                raise _full_disk_error(cause) from error
        if _MAYBE_DISK_FULL.search(str(error)) and (found := find_full_disk()):
            raise found from error
        raise


def find_full_disk(store: str = "") -> FullDiskError | None:
    """Return the error for the first of the store and the working folders whose disk is full, or None.

    It explains a failure of unknown cause: a step on a full disk can't even record why it failed.
    """
    folders = _working_folders()
    if Path(store).is_absolute():
        folders = {Path(store): STORE_CURE} | folders
    for folder, cure in folders.items():
        if _free_bytes(folder) < _MIN_FREE_BYTES:
            return FullDiskError(folder, cure)
    return None


def _full_disk_error(cause: BaseException) -> FullDiskError:
    """Return the error for the innermost working folder that holds the file `cause` names, or else the fullest."""
    folders = _working_folders()
    file = getattr(cause, "filename2", None) or getattr(cause, "filename", None)
    holders = [folder for folder in folders if file and Path(str(file)).is_relative_to(folder)]
    fullest = min(folders, key=_free_bytes)
    folder = max(holders, key=lambda folder: len(folder.parts), default=fullest)
    return FullDiskError(folder, folders[folder])


def _working_folders() -> dict[Path, str]:
    """Return the folders that textmill and its libraries write to, apart from the store, and how to move each."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "huggingface")
    hub = os.environ.get("HF_HUB_CACHE") or os.environ.get("HF_HOME") or cache
    scratch = Path(tempfile.tempdir or os.environ.get("TMPDIR") or "/tmp")
    # `textmill run` gives its steps a folder inside the user's, which is gone when the message is read.
    if scratch.name.startswith("textmill-"):
        scratch = scratch.parent
    return {
        scratch: "set TMPDIR to another folder",
        Path(hub).expanduser(): "set HF_HOME to another folder",
        home_folder(): "set TEXTMILL_HOME to another folder",
    }


def _free_bytes(folder: Path) -> float:
    """Return the free space on the disk of `folder`, which need not exist yet."""
    for place in (folder, *folder.parents):
        with contextlib.suppress(OSError):
            return shutil.disk_usage(place).free
    return float("inf")


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield an error, and then each error that led to it."""
    seen: set[int] = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__
