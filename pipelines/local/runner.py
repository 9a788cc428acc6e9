"""Runs the DAG on this machine, in a process group of its own, and relays what its steps say."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

import psutil

from textmill.config.overrides import Overrides
from textmill.config.parameters import config_parameter
from textmill.data.frames import Target, frames_as_files
from textmill.jobs.job import Job
from textmill.jobs.liveness import runner_heartbeat
from textmill.jobs.records import CancelRequest, Result, Start
from textmill.jobs.status import result_or_raise
from textmill.pipelines.display import PlainDisplay
from textmill.runtime.environment import Environment
from textmill.runtime.errors import UserError
from textmill.runtime.progress import EVENTS_VARIABLE, Event
from textmill.runtime.signals import GRACE_SECONDS, on_sigterm
from textmill.steps.finish import close_job
from textmill.steps.train.launch import PROCESSES_VARIABLE
from textmill.store import heartbeat
from textmill.store.entries import Store
from textmill.tasks.loading import load_config


def run(
    target: Target,
    overrides: Overrides = (),
    *,
    store: str | None = None,
    force: bool = False,
    processes: int = 1,
) -> Result:
    """Run the whole DAG here, as `textmill run` does, and return its result.

    `target` is a config file, a data file, a pandas frame or a `datasets.Dataset`. Overrides such as `data.test` take
    frames too. Raises UserError for a mistake in the config or the data, and TextmillError if a step fails otherwise.
    """
    with frames_as_files(target, overrides) as (file, overrides):
        return run_and_show(file, overrides, store, force, processes, PlainDisplay().show)


def run_and_show(
    target: str | os.PathLike[str],
    overrides: Overrides,
    store: str | None,
    force: bool,
    processes: int,
    show: Callable[[Event], None],
    verbose: bool = False,
) -> Result:
    """Do what `run` does, and pass the steps' events to `show`. With `verbose`, print their whole output too."""
    config = load_config(target, overrides)
    environment = Environment.from_environment(store)
    job = Job(open_own_store(environment), _new_job_id())
    log = _create_log(environment, job.id)
    show(Event("activity", "Starting the pipeline"))
    with runner_heartbeat(job), tempfile.TemporaryDirectory(prefix="textmill-") as scratch:
        job.save(Start(settings=config.model_dump(mode="json")))  # so that `runs` and `cancel` know its name at once
        events = Path(scratch, "events")
        events.touch()
        request = {
            "config": config_parameter(config),
            "job": job.id,
            "force": force,
            "root": f"{scratch}/kfp",
        }
        variables = {
            **environment.variables(),
            EVENTS_VARIABLE: str(events),
            PROCESSES_VARIABLE: str(processes),
            "TMPDIR": scratch,  # what a killed step leaves behind goes with it
            "PYTHONSAFEPATH": "1",  # a folder called `datasets` in the user's project must not be imported
            "PYTHONUNBUFFERED": "1",
            "HF_HUB_DISABLE_PROGRESS_BARS": "1",
        }
        try:
            with _dag_process(request, variables, log) as process, _relaying(events, log, verbose, show) as relay:
                is_cancelled = _follow(process, job, relay, show)
        except KeyboardInterrupt:
            close_job(environment, job, cancelled=True)  # kfp.local skips the exit handler when it is stopped
            raise
        if is_cancelled:
            close_job(environment, job, cancelled=True)
    return result_or_raise(job, f"The full log is {log}.")


def open_own_store(environment: Environment, *, create: bool = True) -> Store:
    """Open this machine's store for a person who waits: a wrong address should not cost a minute of retries."""
    access = None
    if environment.store.startswith("s3://"):
        from textmill.store.s3 import INTERACTIVE_PATIENCE_SECONDS, S3Access

        access = S3Access(patience=INTERACTIVE_PATIENCE_SECONDS)
    return Store.open(environment.store, access, create=create)


def log_file(environment: Environment, job_id: str) -> Path:
    """Return the path of the file that holds the whole output of a local run."""
    return environment.home / "logs" / f"{job_id}.log"


def _new_job_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{uuid.uuid4().hex[:8]}"


def _follow(
    process: subprocess.Popen[bytes], job: Job, relay: Callable[[], None], show: Callable[[Event], None]
) -> bool:
    """Relay until the DAG ends, or stop it on Ctrl-C or `textmill cancel`. Return whether the latter has come."""
    try:
        is_cancelled = _wait_for_end_or_cancel(process, job, relay)
        if is_cancelled:
            show(Event("activity", "Cancelled. Saving and stopping"))
            _stop_group(process, relay)
        return is_cancelled
    except KeyboardInterrupt:
        show(Event("activity", "Saving and stopping. Ctrl-C again stops at once"))
        _stop_group(process, relay)
        raise
    finally:
        relay()


def _wait_for_end_or_cancel(process: subprocess.Popen[bytes], job: Job, relay: Callable[[], None]) -> bool:
    """Relay until the DAG ends or `textmill cancel` asks to stop it. Return whether it has asked."""
    asked = threading.Event()

    def check_for_cancel() -> None:
        if job.find(CancelRequest):
            asked.set()

    with heartbeat.beating(check_for_cancel, lambda: None):
        while process.poll() is None and not asked.is_set():
            relay()
    return process.poll() is None


def _create_log(environment: Environment, job_id: str) -> Path:
    log = log_file(environment, job_id)
    try:
        log.parent.mkdir(parents=True, exist_ok=True)
        log.touch()
    except OSError as error:
        raise UserError(
            f"Can't write to {environment.home}: {error.strerror}. Set TEXTMILL_HOME to another folder."
        ) from None
    return log


@contextlib.contextmanager
def _dag_process(request: object, variables: dict[str, str], log: Path) -> Iterator[subprocess.Popen[bytes]]:
    """Start the DAG's process in a group of its own. On leaving, stop the group unless the process has succeeded."""
    with (
        log.open("ab") as output,
        subprocess.Popen(
            [sys.executable, "-m", "textmill.pipelines.local.dag_process"],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=subprocess.STDOUT,
            env=os.environ | variables,
            start_new_session=True,
        ) as process,
    ):
        try:
            assert process.stdin
            process.stdin.write(json.dumps(request).encode() + b"\n")
            process.stdin.flush()
            yield process
        finally:
            if process.poll() != 0:
                _stop_group(process, lambda: time.sleep(0.1))


def _stop_group(process: subprocess.Popen[bytes], pause: Callable[[], None]) -> None:
    """Send SIGTERM to the process's group, give a trial time to save, and then kill what is left.

    `pause` is called while it waits. A second Ctrl-C cuts the wait short.
    """
    members = _group_members(process.pid)
    deadline = time.monotonic() + GRACE_SECONDS
    try:
        with contextlib.suppress(ProcessLookupError, PermissionError):  # macOS refuses a group of zombies
            os.killpg(process.pid, signal.SIGTERM)
        with on_sigterm(lambda: None):  # `timeout` and others send it twice: to the process and to its group
            while any(map(_is_alive, members)) and time.monotonic() < deadline:
                pause()
    finally:
        for member in filter(_is_alive, members):
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()


def _group_members(group: int) -> set[psutil.Process]:
    """Return a group's processes, even if their parent has died, and their descendants.

    Those count since torchrun gives each rank a group of its own.
    """
    members = set()
    for pid in psutil.pids():
        with contextlib.suppress(OSError, psutil.Error):
            if os.getpgid(pid) == group:
                member = psutil.Process(pid)
                members |= {member, *member.children(recursive=True)}
    return members


def _is_alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.NoSuchProcess):
        return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return False


@contextlib.contextmanager
def _relaying(events: Path, log: Path, verbose: bool, show: Callable[[Event], None]) -> Iterator[Callable[[], None]]:
    """Yield a function that waits a moment, and then shows the new events, and with `verbose` the new log lines."""
    shown_log = log if verbose else Path(os.devnull)
    with events.open("rb") as new_events, shown_log.open("rb") as new_log:

        def relay() -> None:
            time.sleep(0.1)
            for line in _whole_lines(new_log):
                print(line, file=sys.stderr)
            for line in _whole_lines(new_events):
                show(Event(**json.loads(line)))

        yield relay


def _whole_lines(file: IO[bytes]) -> Iterator[str]:
    """Yield the lines that a growing file has gained. A half-written one is left for the next call."""
    while (line := file.readline()).endswith(b"\n"):
        yield line.decode(errors="replace").rstrip()
    file.seek(-len(line), os.SEEK_CUR)
