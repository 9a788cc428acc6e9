"""A store in a bucket, on AWS or any service that speaks S3 and honours If-None-Match."""

import errno
import functools
import re
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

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
from botocore.parsers import ResponseParserError
from s3transfer.exceptions import S3DownloadFailedError

from textmill.runtime.errors import TextmillError, UserError
from textmill.runtime.redaction import without_credentials
from textmill.runtime.text import one_line
from textmill.store.backend import Listed, checked_key
from textmill.store.s3_retries import BROKEN_BODY, OUTAGE_SECONDS, Retries, error_code

_PARALLEL_REQUESTS = 16
_PART_BYTES = 16 * 2**20
_MISSING = ("NoSuchKey", "404")
_BAD_CREDENTIALS = ("InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken", "InvalidToken")

INTERACTIVE_PATIENCE_SECONDS = 4.0
"""`S3Access.patience` for a person at a terminal, whose address may well be wrong."""


@dataclass(frozen=True)
class S3Access:
    """How to reach S3. What is not given here comes from the AWS_* variables and files, as do all credentials."""

    endpoint: str | None = None
    region: str | None = None
    patience: float = OUTAGE_SECONDS
    """For how many seconds a service that has not yet answered is tried."""


class S3Backend:
    """A `Backend` whose objects lie under a prefix in a bucket."""

    def __init__(self, location: str, access: S3Access | None = None) -> None:
        access = access or S3Access()
        self.bucket, _, prefix = location.removeprefix("s3://").partition("/")
        self._root = f"{prefix.rstrip('/')}/" if prefix.strip("/") else ""
        if re.search(r"^[^/]*[:@]|\?[\w-]+=", location.removeprefix("s3://")):
            raise UserError("An s3:// address holds a user, a password or a query. Put credentials in AWS_* variables.")
        config = Config(
            retries={"mode": "standard", "total_max_attempts": 1},
            connect_timeout=5,
            read_timeout=30,
            max_pool_connections=_PARALLEL_REQUESTS,
            # Many S3 services reject the trailing checksums that boto3 adds. Manifests hold ours.
            request_checksum_calculation="when_required",
        )
        try:
            self._client = boto3.Session().client("s3", access.region, endpoint_url=access.endpoint, config=config)
        except (ValueError, ProfileNotFound, PartialCredentialsError) as error:
            cause = without_credentials(str(error))
            raise UserError(f"Can't connect to {location}: {cause}. Check the AWS_* variables.") from None
        self._retries = Retries(access.patience)
        self._client.meta.events.register("needs-retry.s3", self._retries.before_next_attempt)
        self._transfers = TransferConfig(
            multipart_threshold=_PART_BYTES,
            multipart_chunksize=_PART_BYTES,
            max_concurrency=_PARALLEL_REQUESTS,
            num_download_attempts=5,
            preferred_transfer_client="classic",
        )

    def uri(self, key: str) -> str:
        return f"s3://{self.bucket}/{self._root}{key}"

    def read(self, key: str) -> bytes | None:
        def get() -> bytes:
            return bytes(self._client.get_object(**self._bucket_and_key(key))["Body"].read())

        with self._explaining_errors("read", key), suppress(self._client.exceptions.NoSuchKey):
            return self._retries.repeat_transfer(get)
        return None

    def write(self, key: str, content: bytes) -> None:
        with self._explaining_errors("write", key):
            self._client.put_object(**self._bucket_and_key(key), Body=content)

    def create(self, key: str, content: bytes) -> bool:
        with self._explaining_errors("write", key):
            try:
                self._client.put_object(**self._bucket_and_key(key), Body=content, IfNoneMatch="*")
            except ClientError as error:
                if error_code(error) != "PreconditionFailed":
                    raise
                # An attempt whose answer was lost may be what took the key.
                return bool(error.response["ResponseMetadata"].get("RetryAttempts")) and self.read(key) == content
        return True

    def upload(self, files: Mapping[str, Path]) -> None:
        def start(manager: Any, key: str, path: str) -> Any:
            return manager.upload(path, self.bucket, self._root + checked_key(key))

        self._transfer("write", files, start)

    def download(self, prefix: str, names: list[str], scratch: Path) -> Path:
        wanted = {checked_key(f"{prefix}/{name}"): scratch / name for name in names}
        self.download_to({key: path for key, path in wanted.items() if not path.exists()})
        return scratch

    def download_to(self, files: Mapping[str, Path]) -> None:
        """Copy each key to its file. Raises FileNotFoundError for a missing object."""
        for path in files.values():
            path.parent.mkdir(parents=True, exist_ok=True)
        self._transfer("read", files, lambda manager, key, path: manager.download(self.bucket, self._root + key, path))

    def keys(self, prefix: str) -> Iterator[str]:
        return (found.key for found in self.listing(prefix))

    def listing(self, prefix: str) -> Iterator[Listed]:
        return self.starting_with(f"{checked_key(prefix)}/" if prefix else "")

    def starting_with(self, start: str) -> Iterator[Listed]:
        """Yield the objects whose keys start with this text, which need not end at a slash."""
        with self._explaining_errors("list", start):
            for found in self._pages("list_objects_v2", "Contents", Prefix=self._root + start):
                key = found["Key"].removeprefix(self._root)
                yield Listed(key, found["Size"], found["LastModified"].timestamp(), found.get("ETag", ""))

    def delete(self, key: str) -> None:
        # One by one: not every service has DeleteObjects, whose failures also hide in an answer of 200.
        self._delete_object(checked_key(key))
        with ThreadPoolExecutor(_PARALLEL_REQUESTS) as pool:
            list(pool.map(self._delete_object, list(self.keys(key))))

    def unfinished(self) -> Iterator[Listed]:
        with self._explaining_errors("list the uploads in", ""):
            # Of the whole bucket, since MinIO takes a prefix here for an object's full name.
            for upload in self._pages("list_multipart_uploads", "Uploads"):
                if upload["Key"].startswith(self._root):
                    with _ignoring_ended_upload():
                        parts = list(self._pages("list_parts", "Parts", Key=upload["Key"], UploadId=upload["UploadId"]))
                        latest = max([upload["Initiated"], *(part["LastModified"] for part in parts)])
                        key = upload["Key"].removeprefix(self._root)
                        size = sum(part["Size"] for part in parts)
                        yield Listed(key, size, latest.timestamp(), upload["UploadId"])

    def abandon(self, write: Listed) -> None:
        with self._explaining_errors("abort the upload of", write.key), _ignoring_ended_upload():
            self._client.abort_multipart_upload(Bucket=self.bucket, Key=self._root + write.key, UploadId=write.tag)

    def _bucket_and_key(self, key: str) -> dict[str, Any]:
        return {"Bucket": self.bucket, "Key": self._root + checked_key(key)}

    def _pages(self, operation: str, field: str, **arguments: str) -> Iterator[dict[str, Any]]:
        """Yield the items in `field` of every page of a paginated S3 operation."""
        for page in self._client.get_paginator(operation).paginate(Bucket=self.bucket, **arguments):
            yield from page.get(field, ())

    def _delete_object(self, key: str) -> None:
        with self._explaining_errors("delete", key):
            try:
                self._client.delete_object(Bucket=self.bucket, Key=self._root + key)
            except ClientError as error:
                if error_code(error) not in _MISSING:
                    raise

    def _transfer(self, verb: str, files: Mapping[str, Path], start: Callable[[Any, str, str], Any]) -> None:
        """Move all files in parallel, and repeat those that break off. `start(manager, key, path)` returns a future."""
        with create_transfer_manager(self._client, self._transfers) as manager:
            first_attempts = {key: start(manager, key, str(path)) for key, path in files.items()}

            def finish(key: str) -> None:
                future = first_attempts.pop(key, None)
                if future is None:
                    future = start(manager, key, str(files[key]))
                future.result()

            for key in files:
                with self._explaining_errors(verb, key):
                    try:
                        self._retries.repeat_transfer(functools.partial(finish, key))
                    except ClientError as error:
                        if verb == "read" and error_code(error) in _MISSING:
                            raise FileNotFoundError(errno.ENOENT, "No such object", self.uri(key)) from None
                        raise

    @contextmanager
    def _explaining_errors(self, verb: str, key: str) -> Iterator[None]:
        """Raise boto3's errors as TextmillErrors that say what to do."""
        endpoint = without_credentials(self._client.meta.endpoint_url)
        failed = f"Can't {verb} {self.uri(key)}"
        address = "AWS_ENDPOINT_URL (s3_endpoint in a cluster profile)"
        try:
            yield
        except ClientError as error:
            text = one_line(without_credentials(error.response.get("Error", {}).get("Message") or ""), 500)
            answer = f"{error_code(error)}: {text.rstrip('.')}" if text else error_code(error)
            if error_code(error) == "NoSuchBucket":
                raise UserError(
                    f"There is no bucket {self.bucket!r} at {endpoint} ({answer}). "
                    f"Create it, or check its name and {address}."
                ) from None
            if error_code(error) in _BAD_CREDENTIALS:
                raise UserError(
                    f"{endpoint} refused the credentials for the bucket {self.bucket!r} ({answer}). "
                    "Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or the Secret that holds them."
                ) from None
            if error_code(error) in ("AccessDenied", "403"):
                raise UserError(
                    f"{failed}: access is denied ({answer}). Check the credentials. "
                    "They need s3:ListBucket and s3:GetObject, and for the store also s3:PutObject and s3:DeleteObject."
                ) from None
            raise TextmillError(
                f"{failed}: {endpoint} answered {answer}. Check that service, and {address}."
            ) from error
        except ResponseParserError as error:
            raise TextmillError(f"{failed}: {endpoint} doesn't answer as S3 does. Check {address}.") from error
        except NoCredentialsError:
            raise UserError(
                f"There are no credentials for the bucket {self.bucket!r}. Set AWS_ACCESS_KEY_ID and "
                "AWS_SECRET_ACCESS_KEY; on a cluster, name a `secret` or give the service account a role."
            ) from None
        except ParamValidationError:
            raise UserError(f"{failed}: that is not a bucket's name. Write s3://bucket/prefix.") from None
        except S3DownloadFailedError as error:
            raise TextmillError(f"{failed}: it changed while it was read. Run again.") from error
        except (BotoCoreError, *BROKEN_BODY) as error:
            raise TextmillError(
                f"{failed}: {endpoint} can't be reached ({type(error).__name__}). Check the network and {address}."
            ) from error


@contextmanager
def _ignoring_ended_upload() -> Iterator[None]:
    """Ignore the error for a multipart upload that has been completed or aborted meanwhile."""
    try:
        yield
    except ClientError as error:
        if error_code(error) != "NoSuchUpload":
            raise
