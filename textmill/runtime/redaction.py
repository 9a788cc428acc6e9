"""Keeps credentials out of all that is shown, logged or stored."""

import logging
import os
import re
import sys
import traceback
from types import TracebackType
from typing import Any

from textmill.runtime.errors import TextmillError

_IN_QUERY = re.compile(r"(?i)([?&;](?:sig|[\w-]*(?:password|pwd|secret|token|signature|credential|key)[\w-]*)=)[^&\s]*")
# The first form is for a password with a slash in it, which must not be taken for a port and a path.
_BEFORE_HOST = re.compile(r"(?<=://)(?:[^/\s:@\[]*:(?!\d+/)[^\s@]*@)?(?:[^/\s]*@)?")
_SECRET_VARIABLES = (
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "HF_TOKEN",
    "MLFLOW_TRACKING_PASSWORD",
    "MLFLOW_TRACKING_TOKEN",
    "TEXTMILL_WEBHOOK_SECRET",
    "TEXTMILL_WEBHOOK_URL",
)
_SHORTEST_SECRET = 16
"""A shorter one may be an ordinary word, which the gaps in a message would give away."""


def without_credentials(text: str) -> str:
    """Return `text` without the `user:password@` of URIs, secrets in queries, and the values of secret variables."""
    for name in _SECRET_VARIABLES:
        if len(secret := os.environ.get(name, "").strip()) >= _SHORTEST_SECRET:
            text = text.replace(secret, "…")
    return _BEFORE_HOST.sub("", _IN_QUERY.sub(r"\1…", text))


def redact_logs() -> None:
    """Remove credentials from every log record and uncaught exception of this process.

    Libraries quote whole URIs in both. It installs global hooks, so call it only in a process of textmill's own.
    """
    if sys.excepthook is _print_redacted:
        return
    make_record = logging.getLogRecordFactory()

    def make_redacted(*arguments: Any, **options: Any) -> logging.LogRecord:
        record = make_record(*arguments, **options)
        try:
            message = record.getMessage()
        except (TypeError, ValueError, KeyError):
            return record  # logging reports a bad format itself, and doesn't raise
        if (redacted := without_credentials(message)) != message:
            record.msg = redacted
            record.args = ()
        if record.exc_info and record.exc_info[1]:
            record.exc_text = without_credentials("".join(traceback.format_exception(record.exc_info[1]))).rstrip()
        return record

    logging.setLogRecordFactory(make_redacted)
    sys.excepthook = _print_redacted


def _print_redacted(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    is_explained = isinstance(error, TextmillError)
    text = f"error: {error}\n" if is_explained else "".join(traceback.format_exception(kind, error, trace))
    sys.stderr.write(without_credentials(text))
