import subprocess
import sys

import pytest

from textmill.runtime.errors import TextmillError, UserError
from textmill.runtime.redaction import without_credentials
from textmill.store.entries import Store


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("at https://ann:hunter2@mlflow:5000/api failed", "at https://mlflow:5000/api failed"),
        ("postgresql://ann:hun@ter2@db/mlflow", "postgresql://db/mlflow"),
        ("postgresql://ann:hun/ter2@db/mlflow", "postgresql://db/mlflow"),
        ("https://hunter2@host/", "https://host/"),
        (
            "postgresql://db/mlflow?sslmode=require&password=hunter2",
            "postgresql://db/mlflow?sslmode=require&password=…",
        ),
        (
            "/a?X-Amz-Credential=AKIA/2026&X-Amz-Expires=9&X-Amz-Security-Token=t&X-Amz-Signature=f0 gave 403",
            "/a?X-Amz-Credential=…&X-Amz-Expires=9&X-Amz-Security-Token=…&X-Amz-Signature=… gave 403",
        ),
        ("https://host/a?sv=1&sig=f0", "https://host/a?sv=1&sig=…"),
        ("Bearer a-token-of-some-length was refused", "Bearer … was refused"),
    ],
)
def test_credentials_are_removed(monkeypatch, text, shown):
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "a-token-of-some-length")
    assert without_credentials(text) == shown


@pytest.mark.parametrize(
    "text", ["models:/reviews@champion", "hf://acme/mail@v2", "http://host:5000/a@b", "s3://acme/a@b.csv", "ann@a.org"]
)
def test_other_text_is_kept(text):
    assert without_credentials(text) == text


FAILING_STEP = """
import logging
from textmill.runtime.progress import warn
from textmill.steps.context import step_context

uri = "http://ann:" + "hunter2@127.0.0.1/?X-Amz-Signature=" + "hunter2"
try:
    with step_context("snapshot", "job", 1):
        warn(f"warned of {uri}")
        try:
            raise ConnectionError(f"caused by {uri}")
        except ConnectionError as error:
            logging.getLogger("library").warning("logged %s", uri, exc_info=True)
            raise RuntimeError("failed") from error
finally:
    raise RuntimeError(f"ended with {uri}")
"""


def test_a_steps_log_and_record_hold_none(tmp_path, monkeypatch):
    monkeypatch.setenv("TEXTMILL_HOME", str(tmp_path))
    log = subprocess.run([sys.executable, "-c", FAILING_STEP], capture_output=True, text=True).stderr
    record = (tmp_path / "store/jobs/job/failure.json").read_text()
    assert all(f"{words} http://127.0.0.1/" in log for words in ("warned of", "logged", "caused by", "ended with"))
    assert "caused by" in record and "hunter2" not in log + record


@pytest.mark.parametrize("store", ["s3://key:hunter2@acme/a", "s3://acme/a?Signature=hunter2", "ftp://a:hunter2@host/"])
def test_a_store_with_credentials_is_refused_without_showing_them(store):
    with pytest.raises(UserError) as raised:
        Store.open(store)
    assert "hunter2" not in str(raised.value)


def test_an_endpoints_password_is_not_shown(bucket, s3_server, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_server.replace("://", "://ann:hunter2@"))
    with pytest.raises(TextmillError, match=s3_server) as raised:
        Store.open("s3://absent")
    assert "hunter2" not in str(raised.value)
