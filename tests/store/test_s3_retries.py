import os

import pytest
from botocore.stub import Stubber

from support.flaky_proxy import AFTER, FAULTS, flaky_proxy
from support.rows import make_rows
from textmill import pipelines
from textmill.runtime.errors import TextmillError
from textmill.store import s3_retries
from textmill.store.entries import DamagedEntryError, Store
from textmill.store.s3 import S3Backend


@pytest.fixture
def proxy(bucket, s3_server, monkeypatch):
    monkeypatch.setattr(s3_retries, "_FIRST_PAUSE", 0.001)
    with flaky_proxy(s3_server) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        yield proxy


def first_attempts_meet(fault):
    """Each request fails once, and passes when it is repeated."""
    failed = set()

    def script(*request):
        failed.symmetric_difference_update({request})
        return fault if request in failed else None

    return script


def folder_with(path, content):
    path.mkdir()
    (path / "file").write_bytes(content)
    return path


def test_every_call_outlasts_every_fault(proxy, bucket, tmp_path):
    backend, source = S3Backend(f"s3://{bucket}/root"), folder_with(tmp_path / "in", b"uploaded")
    for fault in FAULTS:
        proxy.script = first_attempts_meet(fault)
        backend.write("things/written", b"written")
        assert (backend.create("things/once", b"first"), backend.create("things/once", b"second")) == (True, False)
        backend.upload({"things/file": source / "file"})
        assert (backend.read("things/once"), backend.read("things/absent")) == (b"first", None)
        assert (backend.download("things", ["file"], tmp_path / fault) / "file").read_bytes() == b"uploaded"
        with pytest.raises(FileNotFoundError):
            backend.download("things", ["absent"], tmp_path / fault)
        assert list(backend.keys("things")) == ["things/file", "things/once", "things/written"]
        backend.delete("things")
        assert list(backend.keys("things")) == []
        assert proxy.outcomes[fault] >= 12


def test_a_large_file_outlasts_lost_answers(proxy, bucket, tmp_path, monkeypatch):
    monkeypatch.setattr("textmill.store.s3._PART_BYTES", 5 * 2**20)
    store, source = Store.open(f"s3://{bucket}"), folder_with(tmp_path / "in", content := os.urandom(6 * 2**20))
    for fault in ("cut in the request", *AFTER):
        proxy.script = first_attempts_meet(fault)
        store.add(f"things/{fault}", source)
        assert (store.fetch(f"things/{fault}", tmp_path) / "file").read_bytes() == content


def test_an_outage_is_not_taken_for_damage(proxy, bucket, tmp_path, monkeypatch):
    monkeypatch.setattr(s3_retries, "OUTAGE_SECONDS", 0.05)
    proxy.share = 0
    store = Store.open(f"s3://{bucket}")
    entry = store.add("things/a", folder_with(tmp_path / "in", b"content"))
    for fault in ("cut in the answer", "cut", "internal"):
        for name in ("/file", "/manifest.json"):
            proxy.script = lambda _, path, fault=fault, name=name: fault if path.endswith(name) else None
            with pytest.raises(TextmillError, match=f"Can't read s3://{bucket}/things/a") as raised:
                store.find_intact("things/a", tmp_path)
            assert not isinstance(raised.value, DamagedEntryError)
    proxy.script = None
    assert store.find_intact("things/a", tmp_path) == entry


def test_a_bad_local_copy_is_not_taken_for_damage(bucket, tmp_path):
    store = Store.open(f"s3://{bucket}")
    store.add("things/a", folder_with(tmp_path / "in", b"content"))
    (store.fetch("things/a", tmp_path) / "file").write_bytes(b"garbled")
    assert (store.fetch("things/a", tmp_path) / "file").read_bytes() == b"content"


def test_input_data_is_read_whole(proxy, bucket):
    backend = S3Backend(f"s3://{bucket}")
    for part in range(8):
        rows = [("text", "label"), *make_rows(20, seed=part)]
        backend.write(f"mail/{part}.csv", "\n".join(map(",".join, rows)).encode())
    proxy.share = 0
    whole = pipelines.check(f"s3://{bucket}/mail")
    proxy.script = first_attempts_meet("cut in the answer")
    assert pipelines.check(f"s3://{bucket}/mail") == whole


@pytest.mark.parametrize("code", ["AccessDenied", "InvalidToken", "NoSuchBucket", "XMinioStorageFull"])
def test_an_error_keeps_the_servers_code_and_text(bucket, code):
    backend = S3Backend(f"s3://{bucket}/root")
    with Stubber(backend._client) as server:
        server.add_client_error("put_object", code, "Not with kms:GenerateDataKey.", 400)
        with pytest.raises(TextmillError, match=f"{code}: Not with kms:GenerateDataKey"):
            backend.write("thing", b"")
