"""How a process shows others that it is alive, and how they tell that it is not."""

import contextlib
import os
import socket
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Self

import psutil
from pydantic import BaseModel

BEAT_SECONDS = 5.0
SILENCE_SECONDS = 45.0
"""A process whose beat was watched for this long, and did not change, counts as dead."""
_ON_EXIT_SECONDS = 8


class Process(BaseModel):
    """Identifies a process, on this machine or another."""

    host: str
    """The same for two processes only if they see the same process ids."""
    pid: int

    @classmethod
    def this(cls) -> Self:
        """Return the calling process."""
        return cls(host=_host(), pid=os.getpid())

    def is_gone(self) -> bool:
        """Return whether the process has certainly ended. That is never certain from another machine or container."""
        try:
            return self.host == _host() and psutil.Process(self.pid).status() == psutil.STATUS_ZOMBIE
        except psutil.Error as error:
            return isinstance(error, psutil.NoSuchProcess)


@contextlib.contextmanager
def beating(beat: Callable[[], None], on_exit: Callable[[], None]) -> Iterator[None]:
    """Call `beat` every few seconds while the `with` block runs, and `on_exit` after it.

    Both run in a thread, so neither can fail or hang the caller.
    """
    stopped = threading.Event()

    def work() -> None:
        while not stopped.wait(BEAT_SECONDS):
            with contextlib.suppress(Exception):
                beat()
        with contextlib.suppress(Exception):
            on_exit()

    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join(_ON_EXIT_SECONDS)


def call_best_effort(function: Callable[[], None]) -> None:
    """Call `function`, ignore its errors, and wait for it a few seconds at most."""
    with beating(lambda: None, function):
        pass


def _host() -> str:
    """Return a name for this machine's, or this container's, set of process ids."""
    parts = [socket.gethostname()]
    with contextlib.suppress(OSError):  # containers and cloned machines can share a name
        parts += [
            Path("/proc/sys/kernel/random/boot_id").read_text().strip(),
            str(Path("/proc/self/ns/pid").readlink()),
        ]
    return " ".join(parts)
