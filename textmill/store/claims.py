"""Claims: locks on a name that work across machines, and that a holder loses when it dies.

A contender posts a ticket that only it ever writes, then reads all tickets, and holds the claim if its own is alone. Of
two contenders at least one sees the other, and withdraws. The holder keeps rewriting its ticket. Others remove a ticket
once its process is gone, or once they have watched it stay the same: no two clocks are ever compared.
"""

import contextlib
import random
import time
import uuid
from collections.abc import Iterator
from typing import Protocol
from urllib.parse import quote

from pydantic import BaseModel, ValidationError

from textmill.runtime.errors import TextmillError
from textmill.runtime.progress import announce
from textmill.store import heartbeat
from textmill.store.entries import Store
from textmill.store.heartbeat import Process

_GC_CLAIM = "gc"


class Board(Protocol):
    """Where the tickets for one name are posted. A read shows every write that ended before it began."""

    def post(self, ticket: str, content: str) -> None:
        """Create or replace a ticket."""

    def tickets(self) -> dict[str, str]:
        """Return the content of each ticket, by its id."""

    def remove(self, ticket: str) -> None:
        """Delete a ticket."""


class _Ticket(BaseModel):
    process: Process
    beat: int


class Claim:
    """One process's attempt to take and keep a lock."""

    def __init__(self, board: Board) -> None:
        self._board = board
        self._ticket = uuid.uuid4().hex
        self._beats = 0
        self._renewed = _read_clocks()
        self._lapsed = False

    @contextlib.contextmanager
    def held(self, waiting: str) -> Iterator["Claim"]:
        """Hold the claim for the `with` block.

        It waits for as long as a live process holds the claim, and announces `waiting` if it has to.
        """
        try:
            self._acquire(waiting)
        except BaseException:
            heartbeat.call_best_effort(self._withdraw)
            raise
        with heartbeat.beating(self._renew, self._withdraw):
            yield self

    def confirm(self) -> None:
        """Raise if the claim may have been lost, as happens to a process that was paused.

        Call this before a write that only the holder may make.
        """
        if self._lapsed or self._is_overdue():
            raise TextmillError("This process stood still for so long that another may have taken over. Run again.")

    def _acquire(self, waiting: str) -> None:
        watched: dict[tuple[str, str], float] = {}
        pause = 0.02
        is_announced = False
        while True:
            if not self._has_live_rivals(watched):
                self._renewed = _read_clocks()
                self._post()
                if set(self._board.tickets()) == {self._ticket}:
                    return
                self._withdraw()
            if pause > 0.5 and not is_announced:
                announce(waiting)
                is_announced = True
            time.sleep(pause * random.SystemRandom().uniform(0.5, 1.5))  # the global generator is training's
            pause = min(2 * pause, 1)

    def _has_live_rivals(self, watched: dict[tuple[str, str], float]) -> bool:
        """Remove the tickets of dead processes, and return whether any ticket is left.

        `watched` says when each ticket was first seen with its present content, and is updated.
        """
        asked = time.monotonic()
        tickets = self._board.tickets()
        before = watched.copy()
        watched.clear()
        for ticket, content in tickets.items():
            since = before.get((ticket, content), time.monotonic())
            if asked - since > heartbeat.SILENCE_SECONDS or _is_orphan(content):
                self._board.remove(ticket)
            else:
                watched[ticket, content] = since
        return bool(watched)

    def _renew(self) -> None:
        began = _read_clocks()
        self._post()
        if self._is_overdue():
            self._lapsed = True
        self._renewed = began

    def _is_overdue(self) -> bool:
        # Sooner than others give up on it, which leaves time for the write that follows `confirm`.
        silence = max(now - then for now, then in zip(_read_clocks(), self._renewed, strict=True))
        return silence > heartbeat.SILENCE_SECONDS * 2 / 3

    def _post(self) -> None:
        self._beats += 1
        self._board.post(self._ticket, _Ticket(process=Process.this(), beat=self._beats).model_dump_json())

    def _withdraw(self) -> None:
        self._board.remove(self._ticket)


def claimed(store: Store, name: str, waiting: str) -> contextlib.AbstractContextManager[Claim]:
    """Hold the claim on `name` among all who use this store, for the `with` block. It leaves nothing behind."""
    return Claim(_StoreBoard(store, name)).held(waiting)


def is_claimed(store: Store, name: str) -> bool:
    """Return whether anyone claims `name`. It never waits, so a holder that died on another machine still counts."""
    return not all(map(_is_orphan, _StoreBoard(store, name).tickets().values()))


class _StoreBoard:
    """A `Board` whose tickets are objects under `claims/` in the store."""

    def __init__(self, store: Store, name: str) -> None:
        self._backend = store.backend
        escaped = quote(name, safe="").replace(".", "%2E")
        self._prefix = f"claims/{escaped}"

    def post(self, ticket: str, content: str) -> None:
        self._backend.write(f"{self._prefix}/{ticket}", content.encode())

    def tickets(self) -> dict[str, str]:
        found = {key.rpartition("/")[2]: self._backend.read(key) for key in self._backend.keys(self._prefix)}
        return {ticket: content.decode(errors="replace") for ticket, content in found.items() if content is not None}

    def remove(self, ticket: str) -> None:
        self._backend.delete(f"{self._prefix}/{ticket}")


def _is_orphan(content: str) -> bool:
    """Return whether the process that posted this ticket is certainly gone."""
    try:
        return _Ticket.model_validate_json(content).process.is_gone()
    except ValidationError:
        return False


def _read_clocks() -> tuple[float, float]:
    """Return the monotonic and the wall clock. The first misses a machine's sleep, and the second can be set back."""
    return time.monotonic(), time.time()


def gc_claimed(store: Store) -> contextlib.AbstractContextManager[Claim]:
    """Hold gc's claim on the store for the `with` block, which keeps gc and a run that starts meanwhile apart.

    gc takes the claim and then looks at what is in use. A run marks what it uses and then looks at the claim. So either
    gc sees the mark, or the run waits and looks for its entries after gc has ended.
    """
    return claimed(store, _GC_CLAIM, "Waiting for `textmill gc` to end")


def wait_for_gc(store: Store) -> None:
    """Return once no gc is running on the store."""
    if is_claimed(store, _GC_CLAIM):
        with gc_claimed(store):
            pass
