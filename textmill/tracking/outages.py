"""How long textmill waits for MLflow, and what it says when MLflow is down. Importing this doesn't import MLflow."""

import contextlib
import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from concurrent import futures
from typing import TypeVar

from textmill.runtime.environment import Environment
from textmill.runtime.errors import TextmillError
from textmill.runtime.redaction import without_credentials

T = TypeVar("T")


_TIMEOUT = "MLFLOW_HTTP_REQUEST_TIMEOUT"
_RETRIES = "MLFLOW_HTTP_REQUEST_MAX_RETRIES"
_LIMITS = {_TIMEOUT: "10", _RETRIES: "2", "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1"}
_DOWN = re.compile(r"failed with (timeout )?exception|failed with error code 5\d\d")
_stacks: dict[str, list[str | None]] = {}
_stacks_lock = threading.Lock()


class OutageError(TextmillError):
    """MLflow refuses connections, doesn't answer, or answers with server errors."""

    def __init__(self, environment: Environment, detail: str) -> None:
        self.detail = detail
        super().__init__(
            f"MLflow at {environment.shown_tracking_uri} is down: {detail}.\nNothing is lost. Check the address "
            "and the server, then run again: what is trained is in the store with its metrics, and won't be trained "
            "again."
        )


def is_outage(error: BaseException) -> bool:
    """Return whether an error of MLflow's client means that the server is down, and not that it refused."""
    if not type(error).__module__.startswith("mlflow"):
        return False
    return getattr(error, "error_code", None) == "TEMPORARILY_UNAVAILABLE" or bool(_DOWN.search(str(error)))


def short_cause(error: BaseException) -> str:
    """Return the few words that matter in one of MLflow's long messages."""
    text = without_credentials(str(error))
    if status := re.search(r"(?:too many|error code) (\d{3})", text):
        return f"it answers with status {status[1]}"
    if "timed out" in text:
        return "it doesn't answer"
    cause = re.search(r"\[(?:Errno -?\d+|SSL: \w+)\] ([^'\"(]+?) ?['\"(]|(Connection aborted)", text)
    if cause:
        return (cause[1] or cause[2]).lower()
    return text.partition("\n")[0][:200].rstrip(".")


@contextlib.contextmanager
def mlflow_timeouts(environment: Environment) -> Iterator[None]:
    """Make requests give up soon, unless the user's variables say otherwise, and raise an outage as OutageError."""
    try:
        with _temporary_variables({name: value for name, value in _LIMITS.items() if name not in os.environ}):
            yield
    except Exception as error:
        if is_outage(error):
            raise OutageError(environment, short_cause(error)) from None
        raise


def transfer_timeout() -> contextlib.AbstractContextManager[None]:
    """Give each request two minutes or more: a server that passes a model on to its bucket is silent meanwhile."""
    return _temporary_variables({_TIMEOUT: str(max(120, int(os.environ.get(_TIMEOUT, 0))))})


def without_retries() -> contextlib.AbstractContextManager[None]:
    """Make MLflow's client send each request only once."""
    return _temporary_variables({_RETRIES: "0"})


def create_once(find: Callable[[], T | None], create: Callable[[], T]) -> T:
    """Return what `find` finds, or else what `create` makes. After an outage, look again before trying again.

    MLflow's own retries are off meanwhile: repeating a request whose answer was lost would create a second run or
    version.
    """
    pauses = [1, 2]
    while (found := find()) is None:
        try:
            with without_retries():
                return create()
        except Exception as error:
            if not (pauses and is_outage(error)):
                raise
        time.sleep(pauses.pop(0))
    return found


def in_background(work: Callable[[], T]) -> futures.Future[T]:
    """Start `work` in a thread, and return its future. Unlike an executor's, the thread lets the process end."""
    future: futures.Future[T] = futures.Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


@contextlib.contextmanager
def _temporary_variables(values: dict[str, str]) -> Iterator[None]:
    """Set environment variables for the `with` block. Each of MLflow's requests reads its limits from there.

    Threads leave in any order, so each variable has a stack, with the user's own value at the bottom.
    """
    with _stacks_lock:
        for name, value in values.items():
            _stacks.setdefault(name, [os.environ.get(name)]).append(value)
        os.environ.update(values)
    try:
        yield
    finally:
        with _stacks_lock:
            for name, value in values.items():
                stack = _stacks[name]
                del stack[stack.index(value, 1)]
                if (top := stack[-1]) is None:
                    os.environ.pop(name, None)
                else:
                    os.environ[name] = top
                if len(stack) == 1:
                    del _stacks[name]
