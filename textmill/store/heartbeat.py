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
_PARTING_SECONDS = 8


class Process(BaseModel):
    host: str
    """The same for two processes only if they see the same process ids."""
    pid: int

    @classmethod
    def this(cls) -> Self:
        return cls(host=_host(), pid=os.getpid())

    def is_gone(self) -> bool:
        """True only if that is certain, which it never is from another machine or container."""
        try:
            return self.host == _host() and psutil.Process(self.pid).status() == psutil.STATUS_ZOMBIE
        except psutil.Error as error:
            return isinstance(error, psutil.NoSuchProcess)


@contextlib.contextmanager
def beating(beat: Callable[[], None], part: Callable[[], None]) -> Iterator[None]:
    """Calls `beat` every few seconds, and `part` after the last of them. Neither can fail or hang the caller."""
    over = threading.Event()

    def work() -> None:
        while not over.wait(BEAT_SECONDS):
            with contextlib.suppress(Exception):
                beat()
        with contextlib.suppress(Exception):
            part()

    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join(_PARTING_SECONDS)


def briefly(part: Callable[[], None]) -> None:
    """Calls `part`, which can neither fail nor hang the caller."""
    with beating(lambda: None, part):
        pass


def _host() -> str:
    parts = [socket.gethostname()]
    with contextlib.suppress(OSError):  # containers and cloned machines can share a name
        parts += [
            Path("/proc/sys/kernel/random/boot_id").read_text().strip(),
            str(Path("/proc/self/ns/pid").readlink()),
        ]
    return " ".join(parts)
