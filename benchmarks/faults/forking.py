"""Real processes that start in milliseconds: each is forked from this one, which has imported everything."""

import contextlib
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

PATIENCE_SECONDS = 600


class Violation(Exception):
    """textmill broke a promise, or the campaign could not put it to the test."""


def require(condition: object, otherwise: str) -> None:
    """Raise Violation with the message `otherwise` unless the condition holds."""
    if not condition:
        raise Violation(otherwise)


@dataclass(frozen=True)
class Event:
    """Something that a child told the campaign, and when."""

    kind: str
    value: Any
    at: float


class Line:
    """A child's end of the pipe to the campaign."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self._lock = threading.RLock()

    def tell(self, kind: str, value: Any = None) -> None:
        """Send an event to the campaign."""
        with self._lock:
            self._connection.send(Event(kind, value, time.monotonic()))

    def wait(self) -> None:
        """Block until the campaign calls `Child.go_on`."""
        self._connection.recv()


class Child:
    """Runs `work(line)` on an empty scratch disk of its own in `folder`, where its output goes too."""

    def __init__(self, folder: Path, work: Callable[[Line], Any]) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix=f"{len(list(folder.iterdir())):02}-", dir=folder))
        self.log = self.folder / "log"
        self.events = []
        self.status = None
        self.log.touch()
        self._connection, theirs = multiprocessing.Pipe()
        sys.stdout.flush()
        self.pid = os.fork()
        if self.pid == 0:
            self._connection.close()
            self._live(work, Line(theirs))
        theirs.close()

    def _live(self, work: Callable[[Line], Any], line: Line) -> None:
        status = 1
        try:
            output = os.open(self.log, os.O_WRONLY | os.O_APPEND)
            os.dup2(output, 1)
            os.dup2(output, 2)
            scratch = self.folder / "scratch"
            scratch.mkdir()
            os.environ["TMPDIR"] = tempfile.tempdir = str(scratch)
            os.chdir(scratch)
            _forget_random_state()
            line.tell("returned", work(line))
            status = 0
        except BaseException as error:
            traceback.print_exc()
            line.tell("raised", f"{type(error).__name__}: {error}")
        finally:
            os._exit(status)

    def follow(self) -> Iterator[Event]:
        """Yield the child's events from now on, until it ends."""
        with contextlib.suppress(EOFError, ConnectionResetError):
            while self.status is None:
                require(self._connection.poll(PATIENCE_SECONDS), "a run hangs")
                self.events.append(event := self._connection.recv())
                yield event

    def until(self, kind: str, value: Any) -> Event:
        """Wait for this event, and return it."""
        event = next((event for event in self.follow() if (event.kind, event.value) == (kind, value)), None)
        require(event, f"the run ended before {kind} {value}: {self.told('raised')}")
        return event

    def until_it_prints(self, text: str) -> None:
        """Wait until the child's output holds this text."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while text not in (printed := self.log.read_text()):
            is_alive = psutil.Process(self.pid).status() != psutil.STATUS_ZOMBIE
            require(is_alive and time.monotonic() < deadline, f"the run never printed {text!r}: {printed[-300:]}")
            time.sleep(0.02)

    def go_on(self) -> None:
        """Release a child that is in `Line.wait`."""
        self._connection.send(None)

    def told(self, kind: str) -> list[Any]:
        """Return the values of the events of this kind so far."""
        return [event.value for event in self.events if event.kind == kind]

    def signal(self, number: int) -> list[psutil.Process]:
        """Send a signal, and return the child's descendants. SIGKILL goes to them too, as when a machine is lost."""
        descendants = psutil.Process(self.pid).children(recursive=True)
        for pid in [self.pid, *(process.pid for process in descendants if number == signal.SIGKILL)]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)
        return descendants

    def join(self) -> int:
        """Wait for the child to end, and return its exit status."""
        if self.status is None:
            list(self.follow())
            deadline = time.monotonic() + PATIENCE_SECONDS  # one that runs another program has closed its pipe
            while not (ended := os.waitpid(self.pid, os.WNOHANG))[0]:
                require(time.monotonic() < deadline, "a run hangs")
                time.sleep(0.01)
            self.status = os.waitstatus_to_exitcode(ended[1])
        return self.status

    def result(self) -> Any:
        """Wait for the child, and return what its work returned. Raise Violation if it failed."""
        status = self.join()
        require(status == 0, f"it ended with status {status}: {self.told('raised') or self.log.read_text()[-300:]}")
        return next(iter(self.told("returned")), None)

    def end(self) -> None:
        """Kill the child if it is still running."""
        if self.status is None:
            self.signal(signal.SIGKILL)
            self.join()


def _forget_random_state() -> None:
    """Reseed every generator, or a rerun would inherit the very state that it has to restore by itself."""
    import numpy as np
    import torch

    random.seed()
    np.random.seed()
    torch.default_generator.seed()
