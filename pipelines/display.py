"""Writes to the terminal. A run's events go to standard error, as one live line there and as plain lines elsewhere."""

import contextlib
import json
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from textmill.runtime.progress import PLAIN_LINE_SECONDS, Event

if TYPE_CHECKING:
    from pydantic import BaseModel


def printable(text: str) -> str:
    """Return `text` with its control characters escaped, since a terminal would obey those in a user's data."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)


def table(rows: list[list[str]]) -> list[str]:
    """Lay rows out in columns, one line each."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def print_json(records: Sequence["BaseModel"]) -> None:
    """Print records as one JSON list on standard output."""
    print(json.dumps([record.model_dump(mode="json") for record in records], indent=2, ensure_ascii=False))


class PlainDisplay:
    """Prints events as plain lines on standard error, for a log or a pipe."""

    def __init__(self) -> None:
        self._shown_at = time.monotonic()

    def show(self, event: Event) -> None:
        """Print an event, unless it is an activity, or progress that comes too soon after the last line."""
        too_soon = event.kind == "progress" and time.monotonic() - self._shown_at < PLAIN_LINE_SECONDS
        if event.kind != "activity" and not too_soon:
            self._shown_at = time.monotonic()
            print(printable(str(event)), file=sys.stderr, flush=True)


@contextlib.contextmanager
def display(plain: bool = False) -> Iterator[Callable[[Event], None]]:
    """Yield a function that shows events: on a terminal with a live line, unless `plain`, else as plain lines."""
    console = Console(stderr=True, highlight=False)
    if plain or not console.is_terminal or console.is_dumb_terminal:
        yield PlainDisplay().show
        return
    with Live(console=console, transient=True, refresh_per_second=6) as live:

        def show(event: Event) -> None:
            if event.kind == "progress":
                bar = Table.grid(padding=(0, 2))
                bar.add_row(
                    ProgressBar(event.total, event.done, width=20),
                    f"{event.done / event.total:.0%}",
                    event.time_left,
                    Text(printable(event.text)),
                )
                live.update(bar)
            elif event.kind == "activity":
                live.update(Spinner("dots", Text(printable(event.text))))
            else:
                style = "yellow" if event.kind == "warning" else ""
                console.print(Text(printable(str(event)), style), soft_wrap=True)

        yield show
