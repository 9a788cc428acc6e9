"""The store on MinIO, which checks signatures and forgets an upload once it is complete."""

import os
import uuid

import pytest

from support.flaky_proxy import AFTER, FAULTS, flaky_proxy
from support.mill import QUICK
from support.services import minio, s3_client
from textmill.jobs.records import Selection
from textmill.runtime.errors import UserError
from textmill.store.entries import Store
from textmill.store.s3 import S3Backend

pytestmark = pytest.mark.cluster

KEYS = {"AWS_ACCESS_KEY_ID": "test-key", "AWS_SECRET_ACCESS_KEY": "test-secret"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with minio(tmp_path_factory.mktemp("minio") / "data", KEYS) as url:
        yield url


@pytest.fixture
def proxy(server, monkeypatch):
    with flaky_proxy(server) as proxy:
        for name, value in (KEYS | {"AWS_ENDPOINT_URL": proxy.url, "AWS_DEFAULT_REGION": "us-east-1"}).items():
            monkeypatch.setenv(name, value)
        yield proxy


@pytest.fixture
def bucket(server):
    s3_client(server, KEYS).create_bucket(Bucket=(name := f"bucket-{uuid.uuid4().hex[:8]}"))
    return name


def test_a_job_gives_the_same_model_when_a_fifth_of_requests_fail(proxy, bucket, new_mill, tiny_model, monkeypatch):
    def outcome(mill, overrides):
        result = mill.run(QUICK | overrides)
        entry = mill.store.require(mill.job.load(Selection).checkpoint)
        return entry.files["model.safetensors"], result.metrics, result.model.version

    undisturbed, mill = outcome(new_mill(monkeypatch), {}), new_mill(monkeypatch)
    files = {"rows.csv": mill.data_file, **{f"base/{path.name}": path for path in tiny_model.iterdir()}}
    S3Backend(f"s3://{bucket}").upload(files)
    monkeypatch.setenv("TEXTMILL_STORE", f"s3://{bucket}/textmill")
    assert outcome(mill, {"data.train": f"s3://{bucket}/rows.csv", "model.name": f"s3://{bucket}/base"}) == undisturbed
    assert set(proxy.outcomes) == {None, *FAULTS}


@pytest.mark.parametrize("fault", AFTER)
def test_an_upload_outlasts_the_loss_of_its_completions_answer(proxy, bucket, tmp_path, fault):
    faults = [fault]
    proxy.script = lambda method, path: faults.pop() if faults and method == "POST" and "uploadId" in path else None
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "weights").write_bytes(content := os.urandom(17 * 2**20))
    store = Store.open(f"s3://{bucket}")
    store.add("things/big", tmp_path / "in")
    assert not faults
    assert (store.fetch("things/big", tmp_path / "out") / "weights").read_bytes() == content


def test_wrong_credentials_are_not_retried(proxy, bucket, monkeypatch):
    proxy.share = 0
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(UserError, match="refused the credentials"):
        Store.open(f"s3://{bucket}")
    assert proxy.outcomes.total() == 1


def test_an_abandoned_upload_is_found_and_freed(proxy, server, bucket):
    client = s3_client(server, KEYS)
    for key in ("root/trials/a/weights", "elsewhere/weights"):
        upload = client.create_multipart_upload(Bucket=bucket, Key=key)["UploadId"]
        client.upload_part(Bucket=bucket, Key=key, UploadId=upload, PartNumber=1, Body=b"part")
    backend = S3Backend(f"s3://{bucket}/root")
    (found,) = backend.unfinished()
    assert (found.key, found.size) == ("trials/a/weights", 4)
    backend.abandon(found)
    assert [found.key for found in S3Backend(f"s3://{bucket}").unfinished()] == ["elsewhere/weights"]
