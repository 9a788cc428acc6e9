"""How a process is stopped: by SIGTERM, which waits while there is unsaved work, or by the kernel."""

import contextlib
import os
import re
import signal
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

GRACE_SECONDS = 120
"""How long a stopped trial gets to save, wherever textmill itself sets the limit."""


class Terminated(SystemExit):
    """The process got SIGTERM.

    It is a SystemExit, so that no `except Exception` swallows it and the process ends with SIGTERM's usual status.
    """

    def __init__(self) -> None:
        super().__init__(128 + signal.SIGTERM)


class Termination:
    """Turns SIGTERM into Terminated: at once, or after `postpone` at the next call of `allow`."""

    def __init__(self) -> None:
        self.requested = False
        self._is_postponed = False

    def request(self) -> None:
        """Note that SIGTERM has come, and raise Terminated unless that is postponed."""
        self.requested = True
        if not self._is_postponed:
            self.allow()

    def postpone(self) -> None:
        """Hold Terminated back until `allow` is called, as while there is unsaved work."""
        self._is_postponed = True

    def allow(self) -> None:
        """Raise Terminated if SIGTERM has come. Otherwise let the next SIGTERM raise it at once."""
        # Once it is raised, another SIGTERM must not cut the tidying up short.
        self._is_postponed = self.requested
        if self.requested:
            raise Terminated


@contextlib.contextmanager
def on_sigterm(callback: Callable[[], None]) -> Iterator[None]:
    """Call `callback` for each SIGTERM inside the block. Outside the main thread, do nothing."""
    if threading.current_thread() is not threading.main_thread():  # only that one may handle signals
        yield
        return
    before = signal.signal(signal.SIGTERM, lambda *_: callback())
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def when_input_closes(callback: Callable[[], None]) -> None:
    """Call `callback` from a thread when standard input closes.

    A pipe from the parent closes when the parent dies, even by SIGKILL.
    """

    def watch() -> None:
        while os.read(0, 1):
            pass
        callback()

    threading.Thread(target=watch, daemon=True).start()


def out_of_memory_kills() -> int:
    """Count the processes that Linux has killed for lack of memory, in this container or else on this machine."""
    for counters in ("/sys/fs/cgroup/memory.events", "/proc/vmstat"):
        with contextlib.suppress(OSError):
            if found := re.search(r"^oom_kill (\d+)", Path(counters).read_text(), re.MULTILINE):
                return int(found[1])
    return 0


@contextlib.contextmanager
def pid_file_in_pod() -> Iterator[None]:
    """In a pod, keep this process's id in a file for the `with` block.

    KFP's launcher dies of SIGTERM and takes the container with it, so k8s/argo's hook signals this process first.
    The hook waits for as long as the file is there, so the block has to cover the step's last writes.
    """
    if "KUBERNETES_SERVICE_HOST" not in os.environ:
        yield
        return
    file = Path(tempfile.gettempdir(), "textmill.pid")
    file.write_text(str(os.getpid()))
    try:
        yield
    finally:
        file.unlink(missing_ok=True)
