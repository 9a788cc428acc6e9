"""What a step tells the person who waits for it.

`textmill run` names a file in TEXTMILL_EVENTS and draws what arrives there. Elsewhere, as in a
pod's log, events are plain lines on standard error. Either way, the step's log in the store listens too.
"""

import contextlib
import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from datetime import timedelta
from pathlib import Path
from typing import Literal

from textmill.runtime.redaction import without_credentials

EVENTS_VARIABLE = "TEXTMILL_EVENTS"
PLAIN_LINE_SECONDS = 30
_METER_SECONDS = 0.25


@dataclass(frozen=True)
class Event:
    """One message to the user. A line or a warning stays on a terminal; the next event replaces the other kinds."""

    kind: Literal["line", "warning", "activity", "progress"]
    text: str
    done: int = 0
    total: int = 0
    seconds_left: float | None = None

    def __str__(self) -> str:
        if self.kind == "progress":
            return f"{self.text}  {self.done:,}/{self.total:,}  {self.time_left}".rstrip()
        return f"warning: {self.text}" if self.kind == "warning" else self.text

    @property
    def time_left(self) -> str:
        """The estimate as text, such as `ETA 0:01:30`. It is empty if there is none."""
        return "" if self.seconds_left is None else f"ETA {timedelta(seconds=round(self.seconds_left))}"


_listeners: list[Callable[[Event], None]] = []


@contextlib.contextmanager
def listening(listener: Callable[[Event], None]) -> Iterator[None]:
    """Pass every event of this process to `listener` too."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


def say(text: str) -> None:
    """Show a line of text that stays."""
    _emit(Event("line", text))


def warn(text: str) -> None:
    """Show a warning."""
    _emit(Event("warning", text))


def announce(activity: str) -> None:
    """Name what is being done now. A terminal shows it until the next event."""
    _emit(Event("activity", activity))


class Meter:
    """Reports the progress of a long piece of work, no more often than a reader can use."""

    def __init__(self, text: str, total: int, done: int = 0) -> None:
        self._text = text
        self.total = total
        self._done_at_start = done
        self._started_at = time.monotonic()
        self._reported_at = self._started_at
        self._printed_at = self._started_at

    def update(self, done: int, detail: str = "") -> None:
        """Report that `done` of the total is finished, with the time left, unless the last report is too recent."""
        now = time.monotonic()
        if now - self._reported_at < _METER_SECONDS or done <= self._done_at_start:
            return
        self._reported_at = now
        seconds_left = (now - self._started_at) * (self.total - done) / (done - self._done_at_start)
        prints = now - self._printed_at >= PLAIN_LINE_SECONDS
        if prints:
            self._printed_at = now
        _emit(Event("progress", f"{self._text}  {detail}".strip(), done, self.total, seconds_left), prints=prints)


def _emit(event: Event, *, prints: bool = True) -> None:
    """Pass an event to the listeners, and to the events file or else standard error. Only rank 0 reports."""
    if os.environ.get("RANK", "0") != "0":
        return
    event = replace(event, text=without_credentials(event.text))
    for listener in _listeners:
        listener(event)
    if path := os.environ.get(EVENTS_VARIABLE):
        with Path(path).open("a", encoding="utf-8") as events:
            events.write(json.dumps(asdict(event)) + "\n")
    elif prints:
        print(event, file=sys.stderr, flush=True)
