"""Decides which failures of S3 are transient, and how long to retry them.

It replaces boto3's own policy, which gives up once a client has used its quota of retries, and knows neither a plain
429, nor the 409 of a conditional write, nor a body that breaks off.
"""

import random
import time
from collections.abc import Callable
from typing import Any, TypeVar

import urllib3
from botocore.exceptions import ClientError, ConnectionError, FlexibleChecksumError, HTTPClientError
from s3transfer.exceptions import RetriesExceededError
from s3transfer.utils import S3_RETRYABLE_DOWNLOAD_ERRORS

T = TypeVar("T")

OUTAGE_SECONDS = 60.0
BROKEN_BODY = (*S3_RETRYABLE_DOWNLOAD_ERRORS, RetriesExceededError, FlexibleChecksumError, urllib3.exceptions.HTTPError)
_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 10.0
_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)
_TRANSIENT_CODES = ("ConditionalRequestConflict", "IncompleteBody", "OperationAborted", "RequestTimeout", "SlowDown")
_JITTER = random.SystemRandom()


class Retries:
    """The retry policy of one S3 client: exponential backoff with jitter, up to a time limit."""

    def __init__(self, patience: float) -> None:
        """Retry for `patience` seconds until the service first answers, which shows that its address is right."""
        self._patience = patience

    def before_next_attempt(
        self, response: Any, caught_exception: Exception | None, attempts: int, request_dict: dict[str, Any], **_: Any
    ) -> float | None:
        """Handle botocore's `needs-retry` event: return the seconds to wait, or None to let the outcome stand."""
        if response is None:
            is_transient = isinstance(caught_exception, ConnectionError | HTTPClientError)
        else:
            http, parsed = response
            status = http.status_code
            code = parsed.get("Error", {}).get("Code")
            is_transient = status in _TRANSIENT_STATUSES or code in _TRANSIENT_CODES
            if status >= 300 and request_dict["method"] != "HEAD":  # an error that is cut short has lost its code
                is_cut_short = len(http.content) < int(http.headers.get("Content-Length", 0))
                is_transient = is_transient or is_cut_short
            if not is_transient:
                self._patience = OUTAGE_SECONDS
        if not is_transient:
            return None
        return self._pause(attempts, request_dict["context"].setdefault("failing_since", time.monotonic()))

    def repeat_transfer(self, transfer: Callable[[], T]) -> T:
        """Return `transfer()`, and repeat it after the failures that retrying a single request can't mend."""
        attempts = 0
        failing_since = None
        while True:
            try:
                return transfer()
            except (*BROKEN_BODY, ClientError) as error:
                # An upload is unknown if the answer to its completion was lost, and the request repeated.
                if isinstance(error, ClientError) and error_code(error) != "NoSuchUpload":
                    raise
                attempts += 1
                if failing_since is None:
                    failing_since = time.monotonic()
                if (pause := self._pause(attempts, failing_since)) is None:
                    raise
                time.sleep(pause)

    def _pause(self, attempts: int, failing_since: float) -> float | None:
        """Return the seconds to wait before the next attempt, or None if the time is up."""
        if time.monotonic() - failing_since >= self._patience:
            return None
        return min(_FIRST_PAUSE * 2.0 ** (attempts - 1), _LONGEST_PAUSE, self._patience / 4) * _JITTER.uniform(0.5, 1)


def error_code(error: ClientError) -> str:
    """Return S3's code for an error, such as `NoSuchKey`."""
    return str(error.response.get("Error", {}).get("Code"))
