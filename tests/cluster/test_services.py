"""The servers that k8s/ describes, started as it describes them, and the DAG against them."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import psycopg
import pytest
from botocore.exceptions import ClientError

from support.manifests import launch_of, render
from support.remote_run import run_compiled
from support.servers import free_port, serving, wait_until
from support.services import BUCKET, host_environment, s3_client, services, status_of
from support.tools import tool
from textmill.store.s3 import S3Access, S3Backend

pytestmark = pytest.mark.cluster


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    with services(tmp_path_factory.mktemp("services")) as started:
        yield started


def run_alone(command, environment):
    """In empty folders, which are gone afterwards."""
    root = Path(tempfile.mkdtemp(prefix="step-"))
    folders = {name: root / name for name in ("work", "HOME", "TMPDIR", "TEXTMILL_HOME", "HF_HOME")}
    for folder in folders.values():
        folder.mkdir()
    work = folders.pop("work")
    environment = host_environment(folders["HOME"]) | environment | {name: str(path) for name, path in folders.items()}
    try:
        return subprocess.run(command, cwd=work, env=environment, capture_output=True, text=True, timeout=900)
    finally:
        shutil.rmtree(root)


def test_steps_that_share_no_disk_train_and_promote_a_model(servers, tiny_model, tmp_path, monkeypatch):
    result = run_compiled(
        servers, tiny_model, tmp_path, monkeypatch, lambda call: run_alone(call.command, call.environment)
    )
    assert (result.decision, result.model.version) == ("promoted", 1)
    assert result.metrics["accuracy"] > 0.9 and result.best.uri.startswith(f"s3://{BUCKET}/store/")

    with psycopg.connect(servers.database) as database:
        status = database.execute("SELECT status FROM runs WHERE run_uuid = %s", [result.run_id]).fetchall()
    assert status == [("FINISHED",)]
    stored = servers.s3.list_objects_v2(Bucket=BUCKET, Prefix="mlflow/")["Contents"]
    assert [found for found in stored if found["Key"].endswith("/MLmodel")]

    # With no S3 keys: the server hands out the artifacts.
    predicted = run_alone(["textmill", "predict", "reviews", "w1 great w2"], {"MLFLOW_TRACKING_URI": servers.mlflow})
    assert "positive" in predicted.stdout, predicted.stderr


@pytest.mark.parametrize(
    ("host", "status"),
    [("mlflow.ml:5000", 200), ("mlflow:5000", 200), ("mlflow.ml.svc.cluster.local:5000", 200), ("example.com", 403)],
)
def test_mlflow_answers_to_its_services_names(servers, host, status):
    assert status_of(f"{servers.mlflow}/api/2.0/mlflow/experiments/get?experiment_id=0", Host=host) == status


def test_the_dev_overlays_s3_gets_its_bucket_and_can_hold_a_store(tmp_path, monkeypatch):
    objects = render("overlays/dev")
    (program, *arguments), keys = launch_of(objects, "StatefulSet", "s3")
    roles = [f"-{server}.port{grpc}" for server in ("master", "volume", "filer", "s3") for grpc in ("", ".grpc")]
    here = {role: free_port() for role in roles} | {"-dir": tmp_path, "-s3.ip.bind": "127.0.0.1"}
    command = [tool(program), *(word for word in arguments if word.split("=")[0] not in here)]
    command += [f"{flag}={value}" for flag, value in here.items()]

    with serving(command, here["-s3.port"], env=keys, cwd=tmp_path) as endpoint:
        wait_until(lambda: status_of(f"{endpoint}/status") == 200, "its readiness probe")
        job, environment = launch_of(objects, "Job", "create-bucket")
        for _ in range(2):
            done = run_alone(job, environment | {"AWS_ENDPOINT_URL": endpoint})
            assert done.returncode == 0, done.stderr

        for name, value in keys.items():
            monkeypatch.setenv(name, value)
        store = S3Backend(f"s3://{BUCKET}/store", S3Access(endpoint))
        assert (store.create("key", b"first"), store.create("key", b"second")) == (True, False)
        assert store.read("key") == b"first"
        with pytest.raises(ClientError, match="SignatureDoesNotMatch"):
            s3_client(endpoint, keys | {"AWS_SECRET_ACCESS_KEY": "wrong"}).list_objects_v2(Bucket=BUCKET)
