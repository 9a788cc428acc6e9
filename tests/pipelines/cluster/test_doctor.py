import json

import pytest

from support.servers import free_port
from textmill.config.cluster import load_cluster
from textmill.pipelines import doctor
from textmill.pipelines.cluster.addresses import OnlyInClusterError, mlflow_address


def by_check(findings):
    return {finding.check: finding for finding in findings}


def test_what_this_machine_cannot_see_is_not_a_failure(profile, on_s3, command):
    done = command("doctor", "--cluster", profile(**on_s3), "--json")
    statuses = {finding["check"]: finding["status"] for finding in json.loads(done.out)}
    assert (done.code, statuses) == (0, {"KFP": "ok", "Kubernetes": "unknown", "Bucket": "ok", "MLflow": "unknown"})


def test_every_failure_is_shown_with_its_cure(server, profile, on_s3, command):
    server.token = "hunter2"
    keys = on_s3 | {"store": "s3://missing/mill", "mlflow": f"http://127.0.0.1:{free_port()}"}
    done = command("doctor", "--cluster", profile(**keys))
    assert (done.code, done.err) == (2, "error: Mend this before a run: KFP, Bucket, MLflow.\n")
    for cure in ("TEXTMILL_KFP_TOKEN", "Create it", "port-forward"):
        assert cure in done.out


@pytest.mark.parametrize(
    ("address", "is_service"),
    [
        ("http://mlflow:5000", True),
        ("http://mlflow.tracking:5000", True),
        ("https://mlflow.ml", True),
        ("https://mlflow.ml.svc.cluster.local", True),
        ("https://example.com", False),
        ("http://mlflow.example.com:5000", False),
        ("http://localhost:5000", False),
    ],
)
def test_the_name_of_a_service_is_used_only_in_a_pod(profile, monkeypatch, address, is_service):
    cluster = load_cluster(profile(mlflow=address))
    if is_service:
        with pytest.raises(OnlyInClusterError, match=r"client\.mlflow"):
            mlflow_address(cluster)
        monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    assert mlflow_address(cluster) == address


@pytest.mark.cluster
def test_mlflow_is_asked_under_the_name_that_pods_use(profile, on_s3, mlflow_server):
    forwarded = {"mlflow": mlflow_server}
    assert by_check(doctor(profile(**on_s3, client=forwarded)))["MLflow"].status == "ok"
    refused = by_check(doctor(profile(**on_s3, client=forwarded, mlflow="http://other.ml.svc:5000")))["MLflow"]
    assert refused.status == "failed"
    assert "Add other.ml.svc and other.ml.svc:* to the server's --allowed-hosts" in refused.message
