"""Keeps what each step says in the store, where it outlives the step's pod and any machine can read it."""

import contextlib
import threading
import time
import uuid
from collections.abc import Iterator
from typing import Literal

from pydantic import BaseModel

from textmill.jobs.job import Job, read_record, write_record
from textmill.jobs.records import Record
from textmill.runtime.progress import Event, listening
from textmill.runtime.signals import out_of_memory_kills
from textmill.store import heartbeat
from textmill.store.heartbeat import Process

_MOST_LINES = 1000


class LogLine(BaseModel):
    """One line of a step's output, as `textmill logs --json` prints it."""

    at: float
    """Seconds since 1970."""
    step: str
    trial: int | None = None
    kind: Literal["line", "warning", "error"]
    text: str

    def __str__(self) -> str:
        return self.text if self.kind == "line" else f"{self.kind}: {self.text}"


class StepLog(Record):
    """The log of one attempt at a step, or of one of its ranks. It is rewritten every few seconds while it changes."""

    step: str
    trial: int | None
    is_rank: bool
    process: Process
    started: float
    kills_at_start: int
    """The machine's count of out-of-memory kills."""
    lines: list[LogLine] = []
    lines_dropped: int = 0
    doing: Event | None = None
    """Its latest activity or progress."""
    has_ended: bool = False


class LogWriter:
    """Keeps the `StepLog` of this process up to date in the store."""

    def __init__(self, job: Job, step: str, trial: int | None, is_rank: bool) -> None:
        self._store = job.store
        self._key = f"jobs/{job.id}/logs/{step}-{uuid.uuid4().hex[:12]}.json"
        self._log = StepLog(
            step=step,
            trial=trial,
            is_rank=is_rank,
            process=Process.this(),
            started=time.time(),
            kills_at_start=out_of_memory_kills(),
        )
        self._saved: StepLog | None = None
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        """Log what this process says during the `with` block. A store that fails can't fail the step."""
        log = self._log
        if not log.is_rank:
            self.add("line", f"Starting {log.step}" + ("" if log.trial is None else f", trial {log.trial}"))
        heartbeat.call_best_effort(self._save)
        with listening(self._on_event), heartbeat.beating(self._save, self._end):
            yield

    def add(self, kind: Literal["line", "warning", "error"], text: str) -> None:
        """Append a line, and drop the oldest if the log is full."""
        log = self._log
        with self._lock:
            log.lines.append(LogLine(at=time.time(), step=log.step, trial=log.trial, kind=kind, text=text))
            if len(log.lines) > _MOST_LINES:
                del log.lines[0]
                log.lines_dropped += 1

    def _on_event(self, event: Event) -> None:
        if event.kind == "line" or event.kind == "warning":
            self.add(event.kind, event.text)
        else:
            self._log.doing = event

    def _save(self) -> None:
        with self._lock:
            log = self._log.model_copy(update={"lines": list(self._log.lines)})
        if log != self._saved:
            write_record(self._store, self._key, log)
            self._saved = log

    def _end(self) -> None:
        self._log.has_ended = True
        self._save()


class LogReader:
    """Reads a job's logs, again and again while it runs."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._logs: dict[str, StepLog] = {}
        self._versions: dict[str, object] = {}
        self._lines_read: dict[str, int] = {}

    def read(self) -> list[StepLog]:
        """Return all logs, oldest first. Only those that have changed are fetched again."""
        store = self._job.store
        for listed in store.backend.listing(f"jobs/{self._job.id}/logs"):
            if self._versions.get(listed.key) != listed and (log := read_record(store, listed.key, StepLog)):
                self._logs[listed.key] = log
                self._versions[listed.key] = listed
        return sorted(self._logs.values(), key=lambda log: log.started)

    def new_lines(self) -> list[LogLine]:
        """Return the lines that no earlier call returned, oldest first."""
        self.read()
        lines = []
        for key, log in self._logs.items():
            lines += log.lines[max(0, self._lines_read.get(key, 0) - log.lines_dropped) :]
            self._lines_read[key] = log.lines_dropped + len(log.lines)
        return sorted(lines, key=lambda line: line.at)

    def running_logs(self) -> list[StepLog]:
        """Return the logs of what runs now, as of the last read: one for a step, or one for each trial."""
        logs = sorted(self._logs.values(), key=lambda log: log.started)
        # Only rank 0 tells what it does. An attempt that was killed never ends, and its retry takes its place.
        latest = {log.trial: log for log in logs if log.step == logs[-1].step and (log.doing or not log.is_rank)}
        return [log for log in latest.values() if not log.has_ended]


def explain_silent_end(job: Job) -> str:
    """Return a sentence on what the logs show of a job that has neither a result nor a failure."""
    logs = [log for log in LogReader(job).read() if not (log.has_ended or log.is_rank or log.step == "finish")]
    if not logs:
        return "A step ended without a word."
    log = logs[-1]
    if log.process.host == Process.this().host and out_of_memory_kills() > log.kills_at_start:
        return f"The {log.step} step ended without a word, while the kernel killed a process for lack of memory."
    return f"The {log.step} step ended without a word."
