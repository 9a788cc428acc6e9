"""A store in a bucket, on AWS or any service that speaks S3 and honours If-None-Match."""

import errno
import itertools
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import boto3
from boto3.s3.transfer import TransferConfig, create_transfer_manager
from botocore.config import Config
from botocore.exceptions import (
    BotoCoreError,
    ClientError,
    NoCredentialsError,
    ParamValidationError,
    PartialCredentialsError,
    ProfileNotFound,
)
from s3transfer.exceptions import RetriesExceededError, S3DownloadFailedError
from s3transfer.utils import S3_RETRYABLE_DOWNLOAD_ERRORS

from textmill.errors import TextmillError, UserError
from textmill.store.backend import Listed

_PARALLEL_REQUESTS = 16
_PART_BYTES = 16 * 2**20
_MISSING = ("NoSuchKey", "404")
_BAD_CREDENTIALS = ("InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken")


@dataclass(frozen=True)
class S3Access:
    """What is not given here comes from the AWS_* variables and files, as do all credentials."""

    endpoint: str | None = None
    region: str | None = None
    attempts: int = 10
    """Of each request, with a growing pause between them."""


class S3Backend:
    def __init__(self, location: str, access: S3Access | None = None) -> None:
        access = access or S3Access()
        self.bucket, _, prefix = location.removeprefix("s3://").partition("/")
        self._root = f"{prefix.rstrip('/')}/" if prefix.strip("/") else ""
        self._attempts = access.attempts
        config = Config(
            retries={"mode": "standard", "total_max_attempts": access.attempts},
            connect_timeout=5,
            max_pool_connections=_PARALLEL_REQUESTS,
            # Many S3 services reject the trailing checksums that boto3 adds. Manifests hold ours.
            request_checksum_calculation="when_required",
        )
        try:
            self._client = boto3.Session().client("s3", access.region, endpoint_url=access.endpoint, config=config)
        except (ValueError, ProfileNotFound, PartialCredentialsError) as error:
            raise UserError(f"Can't connect to {location}: {error}. Check the AWS_* variables.") from None
        self._transfers = TransferConfig(
            multipart_threshold=_PART_BYTES,
            multipart_chunksize=_PART_BYTES,
            max_concurrency=_PARALLEL_REQUESTS,
            num_download_attempts=access.attempts,
            preferred_transfer_client="classic",
        )

    def uri(self, key: str) -> str:
        return f"s3://{self.bucket}/{self._root}{key}"

    def read(self, key: str) -> bytes | None:
        with self._explained("read", key):
            for attempt in itertools.count(1):
                try:
                    body = self._client.get_object(Bucket=self.bucket, Key=self._root + key)["Body"]
                except self._client.exceptions.NoSuchKey:
                    break
                try:
                    return bytes(body.read())
                except S3_RETRYABLE_DOWNLOAD_ERRORS:  # boto3 retries a request, but not a body that breaks off
                    if attempt >= self._attempts:
                        raise
        return None

    def write(self, key: str, content: bytes) -> None:
        with self._explained("write", key):
            self._client.put_object(Bucket=self.bucket, Key=self._root + key, Body=content)

    def create(self, key: str, content: bytes) -> bool:
        with self._explained("write", key):
            for attempt in itertools.count(1):
                try:
                    self._client.put_object(Bucket=self.bucket, Key=self._root + key, Body=content, IfNoneMatch="*")
                    break
                except ClientError as error:
                    if _code(error) == "PreconditionFailed":
                        return False
                    if _code(error) != "ConditionalRequestConflict" or attempt >= self._attempts:
                        raise
                    time.sleep(0.1 * attempt)  # another writer is at it right now
        return True

    def upload(self, files: Mapping[str, Path]) -> None:
        with create_transfer_manager(self._client, self._transfers) as manager:
            started = {key: manager.upload(str(path), self.bucket, self._root + key) for key, path in files.items()}
            for key, transfer in started.items():
                with self._explained("write", key):
                    transfer.result()

    def download(self, prefix: str, names: list[str], scratch: Path) -> Path:
        self.download_to({f"{prefix}/{name}": scratch / name for name in names if not (scratch / name).exists()})
        return scratch

    def download_to(self, files: Mapping[str, Path]) -> None:
        """Copy each key to its file. An object that changes meanwhile is an error, never a mixture."""
        for path in files.values():
            path.parent.mkdir(parents=True, exist_ok=True)
        with create_transfer_manager(self._client, self._transfers) as manager:
            started = {key: manager.download(self.bucket, self._root + key, str(path)) for key, path in files.items()}
            for key, transfer in started.items():
                with self._explained("read", key):
                    transfer.result()

    def keys(self, prefix: str) -> Iterator[str]:
        return self.keys_starting(f"{prefix}/")

    def listing(self, prefix: str) -> Iterator[Listed]:
        return self._listing(f"{prefix}/" if prefix else "")

    def keys_starting(self, start: str) -> Iterator[str]:
        return (found.key for found in self._listing(start))

    def _listing(self, start: str) -> Iterator[Listed]:
        with self._explained("list", start):
            pages = self._client.get_paginator("list_objects_v2").paginate(
                Bucket=self.bucket, Prefix=self._root + start
            )
            for page in pages:
                for found in page.get("Contents", ()):
                    key = found["Key"].removeprefix(self._root)
                    yield Listed(key, found["Size"], found["LastModified"].timestamp())

    def delete(self, key: str) -> None:
        # One by one: not every service has DeleteObjects, and an entry has few files.
        for found in [key, *self.keys(key)]:
            with self._explained("delete", found):
                try:
                    self._client.delete_object(Bucket=self.bucket, Key=self._root + found)
                except ClientError as error:
                    if _code(error) not in _MISSING:
                        raise

    @contextmanager
    def _explained(self, verb: str, key: str) -> Iterator[None]:
        endpoint, failed = self._client.meta.endpoint_url, f"Can't {verb} {self.uri(key)}"
        try:
            yield
        except ClientError as error:
            if _code(error) in _MISSING:
                raise FileNotFoundError(errno.ENOENT, "No such object", self.uri(key)) from None
            if _code(error) == "NoSuchBucket":
                raise UserError(
                    f"There is no bucket {self.bucket!r} at {endpoint}. Create it, or check its name and "
                    "AWS_ENDPOINT_URL (s3_endpoint in a cluster profile)."
                ) from None
            if _code(error) in _BAD_CREDENTIALS:
                raise UserError(
                    f"{endpoint} refused the credentials for the bucket {self.bucket!r} ({_code(error)}). "
                    "Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or the Secret that holds them."
                ) from None
            if _code(error) in ("AccessDenied", "403"):
                raise UserError(
                    f"{failed}: access is denied. Check the credentials. They need s3:ListBucket and s3:GetObject, "
                    "and for the store also s3:PutObject and s3:DeleteObject."
                ) from None
            raise TextmillError(f"{failed}: {endpoint} answered {_code(error)}. Check that service.") from error
        except NoCredentialsError:
            raise UserError(
                f"There are no credentials for the bucket {self.bucket!r}. Set AWS_ACCESS_KEY_ID and "
                "AWS_SECRET_ACCESS_KEY; on a cluster, name a `secret` or give the service account a role."
            ) from None
        except ParamValidationError:
            raise UserError(f"{failed}: that is not a bucket's name. Write s3://bucket/prefix.") from None
        except S3DownloadFailedError as error:
            raise TextmillError(f"{failed}: it changed while it was read. Run again.") from error
        except (BotoCoreError, RetriesExceededError) as error:
            raise TextmillError(
                f"{failed}: {endpoint} can't be reached ({type(error).__name__}). "
                "Check the network and AWS_ENDPOINT_URL (s3_endpoint in a cluster profile)."
            ) from error


def _code(error: ClientError) -> str:
    return str(error.response.get("Error", {}).get("Code"))
