import os
import shutil
import sys

import kfp.client
import pytest
import yaml

from support.kfp_server import kfp_server
from support.servers import free_port, serving
from textmill.pipelines.cluster import compile, follow, schedules, submit

_COMPILED = {}


@pytest.fixture(autouse=True)
def no_ambient_settings(tmp_path, monkeypatch):
    monkeypatch.setattr(kfp.client.Client, "_LOCAL_KFP_CONTEXT", str(tmp_path / "kfp-context.json"))
    monkeypatch.setattr(kfp.client.Client, "_NAMESPACE_PATH", str(tmp_path / "no-namespace"))
    monkeypatch.setenv("KF_PIPELINES_SA_TOKEN_PATH", str(tmp_path / "projected-token"))
    monkeypatch.setattr(follow, "POLL_SECONDS", 0.01)


@pytest.fixture
def each_pipeline_compiled_once(monkeypatch):
    """For tests that don't run the pipeline, and so don't mind that it names another test's bucket."""

    def compiled(config, cluster):
        key = config.model_dump_json(), cluster.model_dump_json(exclude={"host", "store"})
        return _COMPILED.get(key) or _COMPILED.setdefault(key, compile.pipeline_yaml(config, cluster))

    monkeypatch.setattr(schedules, "pipeline_yaml", compiled)
    monkeypatch.setattr(submit, "pipeline_yaml", compiled)


@pytest.fixture
def server():
    with kfp_server() as running:
        yield running


@pytest.fixture
def profile(tmp_path, server):
    """Writes a profile for `server`, with these keys replaced, and returns its path."""

    def write(**keys):
        usual = {
            "host": server.url,
            "namespace": "ml",
            "store": "s3://acme/textmill",
            "mlflow": "http://mlflow.ml.svc:5000",
            "secret": "textmill-s3",
            "images": {"cpu": "registry.example.com/textmill:1", "gpu": "registry.example.com/textmill:1-cuda"},
        }
        (tmp_path / "cluster.yaml").write_text(yaml.safe_dump(usual | keys))
        return tmp_path / "cluster.yaml"

    return write


@pytest.fixture
def on_s3(bucket, s3_server):
    """Profile keys for a store in the test's bucket."""
    return {"store": f"s3://{bucket}/mill", "s3_endpoint": s3_server, "region": "us-east-1"}


@pytest.fixture(scope="session")
def mlflow_server(tmp_path_factory, empty_database):
    folder, port = tmp_path_factory.mktemp("mlflow"), free_port()
    shutil.copy(empty_database, folder)
    options = ["--host=127.0.0.1", f"--port={port}", "--workers=1", "--allowed-hosts=127.0.0.1:*,mlflow.ml.svc:*"]
    stores = [f"--backend-store-uri=sqlite:///{folder}/mlflow.db", f"--artifacts-destination={folder}/artifacts"]
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with serving(
        [sys.executable, "-m", "mlflow", "server", *options, *stores], port, env=environment, cwd=folder
    ) as url:
        yield url
