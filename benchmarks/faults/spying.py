"""Wraps textmill from outside, in a forked child: tells of its writes and its training, and kills it at a write."""

import collections
import functools
import hashlib
import http.client
import inspect
import os
import re
import shutil
import signal
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
from mlflow import MlflowClient

from benchmarks.faults.forking import Line
from textmill.steps.train.checkpoints import Checkpoints
from textmill.steps.train.runner import TrialRunner
from textmill.store.folder import FolderBackend
from textmill.store.s3 import S3Backend

# Whatever else a backend or MLflow's client offers counts as a write, so a new kind can't be overlooked.
_READS = re.compile(r"_|(get|search|list|download|load|read|keys|uri|starting_with|unfinished)")
HALF = "half of "


@dataclass(frozen=True)
class Trap:
    """SIGKILL as soon as the write of this kind has returned for the `nth` time, or in the middle of it."""

    kind: str
    nth: int = 1


class Spy:
    """Patches the stores, MLflow's client and the trial runner, to report each write and step and to spring a trap."""

    def __init__(self, line: Line, trap: Trap | None, paced: bool) -> None:
        """If `paced`, training waits for the campaign after each optimizer step."""
        self._line = line
        self._trap = trap
        self._step = "snapshot"
        self._seen: collections.Counter[str] = collections.Counter()
        self._inside = threading.local()
        for owner in (FolderBackend, S3Backend, MlflowClient):
            for name, method in list(vars(owner).items()):
                if inspect.isfunction(method) and not _READS.match(name):
                    setattr(owner, name, self._traced(method))

        def stepped(runner: TrialRunner, step: int) -> None:
            line.tell("stepped", step)
            if paced:
                line.wait()

        def evaluated(runner: TrialRunner, step: int, *_: Any) -> None:
            if step == runner.trainer.total_steps:
                line.tell("final weights", _digest(runner.trainer.learner.model))

        _after(TrialRunner, "on_step", stepped)
        _after(Checkpoints, "save_state", lambda _, step, *more: line.tell("saved", step))
        _after(TrialRunner, "on_evaluation", evaluated)

    def begins(self, step: str) -> None:
        """Report that a step of the DAG begins."""
        self._step = step
        self._line.tell("begins", step)

    def _traced(self, method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def write(owner: Any, *arguments: Any, **options: Any) -> Any:
            if getattr(self._inside, "write", False):
                return method(owner, *arguments, **options)
            kind, size = self._describe(owner, method.__name__, arguments)
            if size and self._is_due(HALF + kind):
                _tear_after(size // 2, self._die)
            self._inside.write = True
            try:
                result = method(owner, *arguments, **options)
            finally:
                self._inside.write = False
            if self._is_due(kind):
                self._die()
            return result

        return write

    def _describe(self, owner: Any, method: str, arguments: tuple[Any, ...]) -> tuple[str, int]:
        """Return the kind of a write, without ids and numbers, and the size of the files that it copies."""
        if isinstance(owner, MlflowClient):
            files = Path(arguments[1]).rglob("*") if method.endswith("artifacts") else ()
            what = f"{method} {arguments[1]}" if method.endswith("alias") else method
            return f"MLflow {what} in {self._step}", sum(file.stat().st_size for file in files if file.is_file())
        target = arguments[0]  # a key, or files by key
        if isinstance(target, str):
            key = target
            size = 0
        else:
            key = os.path.commonpath(list(target))
            size = sum(file.stat().st_size for file in target.values())
        key = re.sub(r"^jobs/[^/]+", "jobs/*", key)
        return f"store {method} {re.sub(r'[0-9a-f]{8,}|(?<=-)[0-9]+', '*', key)}", size

    def _is_due(self, kind: str) -> bool:
        self._seen[kind] += 1
        self._line.tell("write", kind)
        return self._trap == Trap(kind, self._seen[kind])

    def _die(self) -> None:
        self._line.tell("trapped")
        os.kill(os.getpid(), signal.SIGKILL)


def _after(owner: type, name: str, hear: Callable[..., None]) -> None:
    real = getattr(owner, name)

    def method(*arguments: Any) -> Any:
        result = real(*arguments)
        hear(*arguments)
        return result

    setattr(owner, name, method)


def _digest(model: Any) -> str:
    tensors = {name: tensor.clone().contiguous() for name, tensor in model.state_dict().items()}
    return hashlib.sha256(safetensors.torch.save(tensors)).hexdigest()


def _tear_after(allowed: int, die: Callable[[], None]) -> None:
    """Let that many more bytes reach files or sockets, so the kill leaves a file or a request half written."""
    send = http.client.HTTPConnection.send

    def passing(content: bytes, put: Callable[[bytes], object]) -> None:
        nonlocal allowed
        part = content[: max(allowed, 0)]
        allowed = allowed - len(content)
        put(part)
        if len(part) < len(content):
            die()

    def copy(source: str, target: str, **_: Any) -> str:
        passing(Path(source).read_bytes(), Path(target).write_bytes)
        return target

    shutil.copyfile = copy
    http.client.HTTPConnection.send = lambda connection, data: passing(data, functools.partial(send, connection))
