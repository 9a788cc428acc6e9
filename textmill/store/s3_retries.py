"""Which failures of S3 pass, and how long to wait for that.

It replaces boto3's own policy, which gives up once a client has used its quota of retries, and knows
neither a plain 429, nor the 409 of a conditional write, nor a body that breaks off.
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
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 10.0
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
_PASSING_CODES = ("ConditionalRequestConflict", "IncompleteBody", "OperationAborted", "RequestTimeout", "SlowDown")
_JITTER = random.SystemRandom()


class Retries:
    def __init__(self, patience: float) -> None:
        """`patience` holds until the service first answers. From then on, its address is known to be right."""
        self._patience = patience

    def before_next_attempt(
        self, response: Any, caught_exception: Exception | None, attempts: int, request_dict: dict[str, Any], **_: Any
    ) -> float | None:
        """Handles botocore's `needs-retry` event: the seconds to wait, or None to let the outcome stand."""
        if response is None:
            passing = isinstance(caught_exception, ConnectionError | HTTPClientError)
        else:
            status, code = response[0].status_code, response[1].get("Error", {}).get("Code")
            passing = status in _PASSING_STATUSES or code in _PASSING_CODES
            if status >= 300 and request_dict["method"] != "HEAD":  # an error that is cut short has lost its code
                passing |= len(response[0].content) < int(response[0].headers.get("Content-Length", 0))
            if not passing:
                self._patience = OUTAGE_SECONDS
        if not passing:
            return None
        return self._pause(attempts, request_dict["context"].setdefault("failing_since", time.monotonic()))

    def whole(self, transfer: Callable[[], T]) -> T:
        """Repeats a transfer for the failures that no single request can mend."""
        attempts, failing_since = 0, None
        while True:
            try:
                return transfer()
            except (*BROKEN_BODY, ClientError) as error:
                # An upload is unknown if the answer to its completion was lost, and the request repeated.
                if isinstance(error, ClientError) and error_code(error) != "NoSuchUpload":
                    raise
                attempts, failing_since = attempts + 1, failing_since or time.monotonic()
                if (pause := self._pause(attempts, failing_since)) is None:
                    raise
                time.sleep(pause)

    def _pause(self, attempts: int, failing_since: float) -> float | None:
        if time.monotonic() - failing_since >= self._patience:
            return None
        return min(_FIRST_PAUSE * 2.0 ** (attempts - 1), _LONGEST_PAUSE, self._patience / 4) * _JITTER.uniform(0.5, 1)


def error_code(error: ClientError) -> str:
    return str(error.response.get("Error", {}).get("Code"))
