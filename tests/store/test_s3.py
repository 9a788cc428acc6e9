import os
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import boto3
import pytest

from support.mill import QUICK
from support.rows import make_rows
from support.servers import free_port
from textmill import pipelines
from textmill.runtime.errors import TextmillError, UserError
from textmill.store.backend import Listed
from textmill.store.entries import Store
from textmill.store.s3 import S3Access, S3Backend
from textmill.store.s3_inputs import S3Input


def test_listings_go_past_a_thousand_keys(bucket):
    backend, keys = S3Backend(f"s3://{bucket}/root"), [f"many/{number:04}" for number in range(1003)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda key: backend.write(key, b""), [*keys, "many-more/0"]))
    assert list(backend.keys("many")) == keys


def test_a_large_file_travels_in_parts_and_comes_back_whole(bucket, s3_server, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "weights").write_bytes(content := os.urandom(17 * 2**20))
    store = Store.open(f"s3://{bucket}")
    entry = store.add("things/big", tmp_path / "in")
    head = (
        boto3.Session().client("s3", endpoint_url=s3_server).head_object(Bucket=bucket, Key=f"{entry.prefix}/weights")
    )
    assert head["ETag"].endswith('-2"')
    assert (store.fetch("things/big", tmp_path / "out") / "weights").read_bytes() == content


def test_errors_and_broken_bodies_are_retried(bucket):
    answers = [(503, b"", 0), (200, b"wh", 5), (200, b"whole", 5)]

    class Flaky(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body, promised = answers.pop(0)
            self.send_response(status)
            self.send_header("Content-Length", str(promised))
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Flaky) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        content = S3Backend(f"s3://{bucket}", S3Access(f"http://127.0.0.1:{server.server_port}")).read("key")
        server.shutdown()
    assert (content, answers) == (b"whole", [])


def test_what_is_wrong_is_named_when_the_store_opens(bucket, monkeypatch):
    with pytest.raises(UserError, match="There is no bucket 'absent' at http://127"):
        Store.open("s3://absent/textmill")
    with pytest.raises(TextmillError, match=r"127\.0\.0\.1:\d+ can't be reached"):
        Store.open(f"s3://{bucket}", S3Access(f"http://127.0.0.1:{free_port()}", patience=0.2))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    with pytest.raises(UserError, match=f"no credentials for the bucket '{bucket}'"):
        Store.open(f"s3://{bucket}")


class TestInputs:
    @pytest.fixture
    def root(self, bucket, s3_server):
        backend = S3Backend(f"s3://{bucket}")
        for key, count in {"mail/a.csv": 10, "mail/2026/b.csv": 20, "mail/c.txt": 40, "mail-old/d.csv": 80}.items():
            backend.write(key, "\n".join(map(",".join, [("text", "label"), *make_rows(count, seed=count)])).encode())
        for marker in ("mail/_SUCCESS", "mail/2026/", "mail/2026"):
            boto3.Session().client("s3", endpoint_url=s3_server).put_object(Bucket=bucket, Key=marker)
        return f"s3://{bucket}"

    @pytest.mark.parametrize(
        ("path", "rows"),
        [("mail/a.csv", 10), ("mail", 70), ("mail/", 70), ("mail/*.csv", 10), ("mail/**/*.csv", 30), ("", 150)],
    )
    def test_objects_prefixes_and_globs(self, root, path, rows):
        assert pipelines.check(f"{root}/{path}").rows == rows

    def test_a_key_cannot_reach_outside_the_scratch_folder(self, bucket, tmp_path, monkeypatch):
        monkeypatch.setattr(S3Backend, "starting_with", lambda *_: [Listed("mail/../../outside.csv", 1, 0)])
        with pytest.raises(UserError, match="can't be saved as a file"):
            S3Input(f"s3://{bucket}/mail").download(tmp_path / "scratch")

    def test_errors_name_the_uri(self, root):
        with pytest.raises(UserError, match=f"There is nothing at {root}/mai\\."):
            pipelines.check(f"{root}/mai")
        with pytest.raises(UserError, match=f"{root}/mail/a.csv has no such column"):
            pipelines.check(f"{root}/mail/a.csv", {"data.text": "review"})


def test_a_job_with_its_data_model_and_store_in_s3(mill, bucket, tiny_model, monkeypatch):
    files = {"rows.csv": mill.data_file, **{f"base/{path.name}": path for path in tiny_model.iterdir()}}
    S3Backend(f"s3://{bucket}").upload(files)
    monkeypatch.setenv("TEXTMILL_STORE", f"s3://{bucket}/textmill")
    result = mill.run(QUICK | {"data.train": f"s3://{bucket}/rows.csv", "model.name": f"s3://{bucket}/base"})
    assert result.best.uri.startswith(f"s3://{bucket}/textmill/trials/")
    assert not (mill.environment.home / "store").exists()
    assert len(pipelines.predict("reviews/1", ["good", "bad"])) == 2
