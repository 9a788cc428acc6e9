"""How long textmill waits for MLflow, and what it says when MLflow is down. Importing this doesn't import MLflow."""

import contextlib
import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from concurrent import futures
from typing import TypeVar

from textmill.errors import TextmillError
from textmill.redaction import without_credentials
from textmill.site import Site

T = TypeVar("T")

PATIENCE_SECONDS = 10.0
"""For a server that is down. MLflow's own defaults wait for a quarter of an hour."""
SECOND_LOOK_SECONDS = 3.0
"""For one that this job has found down before."""

_TIMEOUT, _RETRIES = "MLFLOW_HTTP_REQUEST_TIMEOUT", "MLFLOW_HTTP_REQUEST_MAX_RETRIES"
_LIMITS = {_TIMEOUT: "10", _RETRIES: "2", "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1"}
_DOWN = re.compile(r"failed with (timeout )?exception|failed with error code 5\d\d")
_stacks: dict[str, list[str | None]] = {}
_changing = threading.Lock()


class OutageError(TextmillError):
    """MLflow refuses connections, doesn't answer, or answers with server errors."""

    def __init__(self, site: Site, detail: str) -> None:
        self.detail = detail
        super().__init__(
            f"MLflow at {site.shown_tracking_uri} is down: {detail}.\nNothing is lost. Check the address and the "
            "server, then run again: what is trained is in the store with its metrics, and won't be trained again."
        )


def is_outage(error: BaseException) -> bool:
    if not type(error).__module__.startswith("mlflow"):
        return False
    return getattr(error, "error_code", None) == "TEMPORARILY_UNAVAILABLE" or bool(_DOWN.search(str(error)))


def symptom(error: BaseException) -> str:
    """The few words that matter in one of MLflow's long messages."""
    text = without_credentials(str(error))
    if status := re.search(r"(?:too many|error code) (\d{3})", text):
        return f"it answers with status {status[1]}"
    if "timed out" in text:
        return "it doesn't answer"
    cause = re.search(r"\[(?:Errno -?\d+|SSL: \w+)\] ([^'\"(]+?) ?['\"(]|(Connection aborted)", text)
    return (cause[1] or cause[2]).lower() if cause else text.partition("\n")[0][:200].rstrip(".")


@contextlib.contextmanager
def talking_to(site: Site) -> Iterator[None]:
    """Requests give up soon, unless the user's variables say otherwise, and an outage is raised as OutageError."""
    try:
        with _variables({name: value for name, value in _LIMITS.items() if name not in os.environ}):
            yield
    except Exception as error:
        if is_outage(error):
            raise OutageError(site, symptom(error)) from None
        raise


def transferring() -> contextlib.AbstractContextManager[None]:
    """A server that passes a model on to its bucket is silent meanwhile."""
    return _variables({_TIMEOUT: str(max(120, int(os.environ.get(_TIMEOUT, 0))))})


def created_once(find: Callable[[], T | None], create: Callable[[], T]) -> T:
    """MLflow repeats a request whose answer was lost, which would create a second run or version."""
    pauses = [1, 2]
    while (found := find()) is None:
        try:
            with _variables({_RETRIES: "0"}):
                return create()
        except Exception as error:
            if not (pauses and is_outage(error)):
                raise
        time.sleep(pauses.pop(0))
    return found


def require_mlflow(site: Site, *, was_down: bool = False) -> None:
    """Raises OutageError unless MLflow answers within seconds."""
    from textmill.tracking.client import connect

    if site.tracking_uri.startswith("sqlite:"):
        return
    deadline = time.monotonic() + (SECOND_LOOK_SECONDS if was_down else PATIENCE_SECONDS)
    detail = "it doesn't answer"
    while (left := deadline - time.monotonic()) > 0:
        with _variables({_RETRIES: "0"}):
            asked = in_background(lambda: connect(site).search_experiments(max_results=1))
            if not futures.wait([asked], left).done:
                break
        if (error := asked.exception()) is None or not is_outage(error):
            return  # a refusal is an answer too, and the request that meets it next explains it
        detail = symptom(error)
        time.sleep(min(1, left))
    raise OutageError(site, detail)


def in_background(work: Callable[[], T]) -> futures.Future[T]:
    """Unlike an executor's thread, this one doesn't keep the process from ending."""
    future: futures.Future[T] = futures.Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


@contextlib.contextmanager
def _variables(values: dict[str, str]) -> Iterator[None]:
    """MLflow's client takes no limits as arguments: each request reads them from the environment.

    Threads leave in any order, so each variable has a stack, with the user's own value at the bottom.
    """
    with _changing:
        for name, value in values.items():
            _stacks.setdefault(name, [os.environ.get(name)]).append(value)
        os.environ.update(values)
    try:
        yield
    finally:
        with _changing:
            for name, value in values.items():
                stack = _stacks[name]
                del stack[stack.index(value, 1)]
                if (top := stack[-1]) is None:
                    os.environ.pop(name, None)
                else:
                    os.environ[name] = top
                if len(stack) == 1:
                    del _stacks[name]
