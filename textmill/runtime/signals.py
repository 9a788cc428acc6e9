"""How a process is stopped: by SIGTERM, which waits while there is unsaved work, or by the kernel."""

import contextlib
import os
import re
import signal
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

GRACE_SECONDS = 120
"""How long a stopped trial gets to save, wherever textmill has the say."""


class Terminated(SystemExit):
    """No `except Exception` on its way can swallow it, and a process that it ends has the usual status."""

    def __init__(self) -> None:
        super().__init__(128 + signal.SIGTERM)


class Termination:
    """Raises Terminated as soon as SIGTERM has come and it is not told to wait."""

    def __init__(self) -> None:
        self.requested, self._waits = False, False

    def request(self) -> None:
        self.requested = True
        if not self._waits:
            self.allow()

    def postpone(self) -> None:
        self._waits = True

    def allow(self) -> None:
        # Once it is raised, another SIGTERM must not cut the tidying up short.
        self._waits = self.requested
        if self.requested:
            raise Terminated


@contextlib.contextmanager
def on_sigterm(act: Callable[[], None]) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():  # only that one may handle signals
        yield
        return
    before = signal.signal(signal.SIGTERM, lambda *_: act())
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def when_input_closes(act: Callable[[], None]) -> None:
    """A pipe from the parent closes when the parent dies, even by SIGKILL."""

    def watch() -> None:
        while os.read(0, 1):
            pass
        act()

    threading.Thread(target=watch, daemon=True).start()


def out_of_memory_kills() -> int:
    """Count the processes that Linux has killed for lack of memory, in this container or else on this machine."""
    for counters in ("/sys/fs/cgroup/memory.events", "/proc/vmstat"):
        with contextlib.suppress(OSError):
            if found := re.search(r"^oom_kill (\d+)", Path(counters).read_text(), re.MULTILINE):
                return int(found[1])
    return 0
