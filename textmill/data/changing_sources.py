"""Notices that a source changed while it was read, so that it is never taken half old and half new."""

import contextlib
import shutil
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from textmill.runtime.errors import TextmillError, UserError
from textmill.runtime.progress import warn

T = TypeVar("T")

PAUSES = (1.0, 3.0, 10.0)
"""Seconds to wait for the writer before each further attempt."""
_TICK_NANOSECONDS = 20_000_000


class SourceChangedError(TextmillError):
    """A source was written to while it was read."""

    def __init__(self, source: str) -> None:
        super().__init__(f"{source} changed while it was read. Run again when its writer has finished.")
        self.source = source


@contextlib.contextmanager
def require_unchanged(source: str, state: Callable[[], object]) -> Iterator[None]:
    """Raise SourceChangedError if `state()` differs after the block from what it was before.

    That also replaces any other error of the block, which the half-written source has probably caused.
    """
    before = state()
    try:
        yield
    except SourceChangedError:
        raise
    except Exception as error:
        if _is_same(state, before):
            raise
        raise SourceChangedError(source) from error
    if not _is_same(state, before):
        raise SourceChangedError(source)


def retry_if_changed(read: Callable[[Path], T], scratch: Path) -> T:
    """Return the result of `read`, calling it again with a new empty folder while its source is changing."""
    for attempt, pause in enumerate(PAUSES):
        try:
            return read(scratch / str(attempt))
        except SourceChangedError as error:
            warn(f"{error.source} changed while it was read, so it is read again.")
            shutil.rmtree(scratch / str(attempt), ignore_errors=True)
            time.sleep(pause)
    return read(scratch / "last")


def file_states(files: Iterable[Path]) -> dict[Path, tuple[int, int, int] | None]:
    """Return each file's change time, size and inode, or None where it is no regular file.

    The time is that of the inode, which a copy that keeps modification times can't set.
    """
    states: dict[Path, tuple[int, int, int] | None] = dict.fromkeys(files)
    for path in states:
        with contextlib.suppress(OSError):  # the reader explains it
            status = path.stat()
            if stat.S_ISREG(status.st_mode):
                states[path] = status.st_ctime_ns, status.st_size, status.st_ino
    # File times advance in ticks, and a second write within one would not show.
    if any(state and abs(time.time_ns() - state[0]) < _TICK_NANOSECONDS for state in states.values()):
        time.sleep(_TICK_NANOSECONDS / 1e9)
    return states


def _is_same(state: Callable[[], object], before: object) -> bool:
    try:
        return state() == before
    except UserError:  # it was there before
        return False
