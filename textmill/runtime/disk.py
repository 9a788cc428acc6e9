"""Says which folder's disk is full. Each library reports that in its own way, and few name the file."""

import contextlib
import errno
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from textmill.runtime.errors import TextmillError

STORE_CURE = "free some with `textmill gc`"
_NO_ROOM = re.compile(r"No space left on device|Disk quota exceeded|database or disk is full|Not enough disk space")
# torch.save hides the cause, so with these words the disks have to show it.
_MAYBE_NO_ROOM = re.compile(r"PytorchStreamWriter failed|unexpected pos \d+")
_NEXT_TO_NOTHING = 2**20


class FullDiskError(TextmillError):
    def __init__(self, folder: Path, cure: str) -> None:
        super().__init__(f"The disk that holds {folder} is full. Make room, or {cure}, and run again.")


def is_full_disk(error: BaseException) -> bool:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return True
    return not isinstance(error, TextmillError) and _NO_ROOM.search(str(error)) is not None


@contextlib.contextmanager
def explaining_full_disk() -> Iterator[None]:
    """Whatever a full disk causes inside becomes a FullDiskError."""
    try:
        yield
    except Exception as error:
        causes = list(_causes(error))
        if named := next((cause for cause in causes if isinstance(cause, FullDiskError)), None):
            raise named from None
        if (cause := next(filter(is_full_disk, causes), None)) is None:
            if _MAYBE_NO_ROOM.search(str(error)) and (found := full_disk()):
                raise found from error
            raise
        folders = _working_folders()
        fullest = min(folders, key=_free_bytes)
        files = [Path(str(name)) for key in ("filename2", "filename") if (name := getattr(cause, key, None))]
        inside = [folder for folder in folders if files and files[0].is_relative_to(folder)]
        folder = max(inside, key=lambda folder: len(folder.parts), default=fullest)
        raise FullDiskError(folder, folders[folder]) from error


def full_disk(store: str = "") -> FullDiskError | None:
    """For a failure of unknown cause. A step on a full disk can't even record why it failed."""
    folders = ({Path(store): STORE_CURE} if Path(store).is_absolute() else {}) | _working_folders()
    full = [folder for folder in folders if _free_bytes(folder) < _NEXT_TO_NOTHING]
    return FullDiskError(full[0], folders[full[0]]) if full else None


def _working_folders() -> dict[Path, str]:
    """Where textmill and its libraries write, apart from the store, and how each is moved."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "huggingface")
    hub = os.environ.get("HF_HUB_CACHE") or os.environ.get("HF_HOME") or cache
    # `textmill run` gives its steps a folder inside the user's, which is gone when the message is read.
    scratch = Path(tempfile.tempdir or os.environ.get("TMPDIR") or "/tmp")
    return {
        scratch.parent if scratch.name.startswith("textmill-") else scratch: "set TMPDIR to another folder",
        Path(hub).expanduser(): "set HF_HOME to another folder",
        Path(os.environ.get("TEXTMILL_HOME") or ".textmill")
        .expanduser()
        .absolute(): "set TEXTMILL_HOME to another folder",
    }


def _free_bytes(folder: Path) -> float:
    for place in (folder, *folder.parents):
        with contextlib.suppress(OSError):
            return shutil.disk_usage(place).free
    return float("inf")


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen: set[int] = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__
