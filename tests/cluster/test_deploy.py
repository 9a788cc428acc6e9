"""Deploying, on a real API server with its own controllers, and with only the rights of k8s/serving."""

import contextlib
import json
import threading

import pytest
import yaml

from support.kubernetes import custom_resource
from support.manifests import find, render
from support.mill import QUICK, with_versions
from support.servers import wait_until
from support.train_jobs import enter_pod
from textmill import pipelines
from textmill.config.cluster import load_cluster
from textmill.pipelines.cluster.kubeconfig import kubernetes_api
from textmill.pipelines.cluster.kubernetes_checks import check_deploy
from textmill.pipelines.commands import versions
from textmill.runtime.pod import DEPLOY_VARIABLE

pytestmark = pytest.mark.cluster

ANYTHING = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
INFERENCE_SERVICES = custom_resource("serving.kserve.io", "v1beta1", "InferenceService", ANYTHING)
READY = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
CRASHING = {
    "phase": "Running",
    "containerStatuses": [
        {"name": "server", "image": "a", "imageID": "a", "ready": False, "restartCount": 3}
        | {"lastState": {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}}
    ],
}


@pytest.fixture(scope="module", autouse=True)
def controllers(kubernetes):
    kubernetes.apply(INFERENCE_SERVICES)
    wait_until(lambda: kubernetes.kubectl("get", "inferenceservices", check=False).returncode == 0, "the new kind")
    with kubernetes.controllers("deployment", "replicaset"):
        yield


@pytest.fixture
def profile(kubernetes, mill, monkeypatch):
    """Applies an example, and returns a profile that deploys to it as the steps' account. MLflow is the mill's."""
    monkeypatch.setattr("textmill.deploy.deployer.POLL_SECONDS", 0.1)
    monkeypatch.setattr(versions, "environment_of", lambda profile: mill.environment)
    monkeypatch.setenv("KUBECONFIG", str(kubernetes.write_kubeconfig("steps", kubernetes.token("ml", "textmill"))))

    def make(example="deployment", **deploy):
        kubernetes.apply(*render(f"serving/{example}"))
        keys = {"namespace": "ml", "store": "s3://a/b", "mlflow": "http://mlflow.ml:5000", "images": {"cpu": "a:1"}}
        keys |= {"host": "http://127.0.0.1:9", "service_account": "textmill"}
        keys |= {"deploy": {"models": {"reviews": "reviews"}, "minutes": 1} | deploy}
        (mill.folder / "cluster.yaml").write_text(yaml.safe_dump(keys))
        return mill.folder / "cluster.yaml"

    yield make
    kinds = "deployments,replicasets,inferenceservices,roles"
    kubernetes.kubectl("-n", "ml", "delete", kinds, "--field-selector=metadata.name=reviews")
    kubernetes.kubectl("-n", "ml", "delete", "role", "textmill-deploy-reviews", "--ignore-not-found")
    kubernetes.kubectl("-n", "ml", "delete", "replicasets", "-l", "app.kubernetes.io/name=reviews")
    kubernetes.kubectl("-n", "ml", "delete", "pods", "-l", "app.kubernetes.io/name=reviews")


def pods(kubernetes):
    found = kubernetes.get("-n", "ml", "pods", "-l", "app.kubernetes.io/name=reviews")
    return found["items"] if found else []


def model_of(pod):
    return pod["spec"]["containers"][0]["env"][0]["value"]


def set_status(kubernetes, name, status):
    patch = ["--subresource=status", "--type=merge", "-p", json.dumps({"status": status})]
    kubernetes.kubectl("-n", "ml", "patch", "pod", name, *patch, check=False)


@contextlib.contextmanager
def kubelet(kubernetes, crashing=()):
    """Reports each new pod as ready, unless its model is among the `crashing`."""
    done = threading.Event()

    def report():
        while not done.wait(0.1):
            for pod in pods(kubernetes):
                if pod["status"]["phase"] == "Pending":
                    set_status(kubernetes, pod["metadata"]["name"], CRASHING if model_of(pod) in crashing else READY)

    thread = threading.Thread(target=report)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def test_a_promotion_and_a_rollback_return_once_every_pod_has_the_champion(kubernetes, mill, profile):
    cluster = profile()
    with_versions(mill, "reviews", 2, [1])
    assert "pointed at models:/reviews@champion" in pipelines.status("reviews", cluster=cluster).deployment.problem
    with kubelet(kubernetes):
        assert pipelines.promote("reviews", 2, cluster=cluster).deployment.ready
        assert list(map(model_of, pods(kubernetes))) == ["models:/reviews/2"] * 2
        assert pipelines.rollback("reviews", cluster=cluster).deployment.ready
        assert list(map(model_of, pods(kubernetes))) == ["models:/reviews/1"] * 2
    deployment = pipelines.status("reviews", cluster=cluster).deployment
    assert str(deployment) == "The Deployment ml/reviews serves models:/reviews/1."


def test_a_version_that_does_not_start_is_explained_and_takes_nothing_down(kubernetes, mill, profile):
    cluster = profile()
    with_versions(mill, "reviews", 2, [])
    with kubelet(kubernetes, crashing=["models:/reviews/2"]):
        assert pipelines.promote("reviews", 1, cluster=cluster).deployment.ready
        cluster.write_text(cluster.read_text().replace("minutes: 1", "minutes: 0.01"))
        status = pipelines.promote("reviews", 2, cluster=cluster)
        assert (status.aliases["champion"], status.deployment.ready) == (2, False)
        wait_until(lambda: "OOMKilled" in pipelines.status("reviews", cluster=cluster).deployment.problem, "the cause")
    assert sorted(map(model_of, pods(kubernetes))) == ["models:/reviews/1"] * 2 + ["models:/reviews/2"]


def test_a_run_deploys_its_winner_from_its_pod(kubernetes, mill, profile, monkeypatch, tmp_path):
    placed = load_cluster(profile()).deploy.model_dump_json(exclude_defaults=True)
    enter_pod(monkeypatch, tmp_path, kubernetes.port, kubernetes.token("ml", "textmill"), kubernetes.certificate)
    monkeypatch.setenv(DEPLOY_VARIABLE, placed)
    monkeypatch.setenv("KFP_POD_NAME", "promote")
    with kubelet(kubernetes):
        first = mill.run()
    assert (first.decision, first.deployment.problem) == ("promoted", None)
    assert "The Deployment ml/reviews serves models:/reviews/1." in mill.report_file.read_text()
    assert mill.run(QUICK).deployment is None
    assert set(map(model_of, pods(kubernetes))) == {"models:/reviews/1"}

    kubernetes.kubectl("-n", "ml", "delete", "deployment", "reviews")
    third = mill.run(QUICK | {"gate.enabled": False})
    assert (third.decision, third.deployment.ready) == ("promoted", False)
    assert "is not ready with the champion: it doesn't exist" in third.concerns[0]


@pytest.mark.parametrize(("example", "plural"), [("deployment", "deployments"), ("kserve", "inferenceservices")])
def test_the_role_allows_just_that(kubernetes, profile, example, plural):
    def rights():
        question = ["-n", "ml", "auth", "can-i", "--list", "--as=system:serviceaccount:ml:textmill"]
        return {" ".join(line.split()) for line in kubernetes.kubectl(*question).stdout.splitlines()}

    before = rights()
    profile(example)
    added = {line.split(".")[0] + line.partition(" []")[2] for line in rights() - before if not line.startswith("pods")}
    assert added == {f"{plural} [reviews] [get patch]"}


def test_doctor_and_a_command_say_what_is_missing(kubernetes, mill, profile, monkeypatch):
    cluster = profile(models={"reviews": "reviews", "other": "mlflow", "third": "absent"})
    with_versions(mill, "other", 1, [])
    assert "Kubernetes forbids it" in pipelines.promote("other", 1, cluster=cluster).deployment.problem

    monkeypatch.setenv("KUBECONFIG", str(kubernetes.kubeconfig))
    keys = load_cluster(cluster)
    found = {finding.check: finding.message for finding in check_deploy(kubernetes_api(keys), keys)}
    assert "pointed at models:/reviews@champion" in found["Deployment reviews"]
    assert "none of its containers has the variable" in found["Deployment mlflow"]
    assert "not in the namespace ml" in found["Deployment absent"]
    kubernetes.kubectl("-n", "ml", "delete", "role", "textmill-deploy-reviews")
    assert any("may not get and patch" in finding.message for finding in check_deploy(kubernetes_api(keys), keys))


def test_an_inference_service_is_ready_only_once_its_pods_have_the_version(kubernetes, mill, profile):
    cluster = profile("kserve", kind="InferenceService", minutes=0.01, artifact_root="s3://textmill/mlflow/")
    mill.mlflow.create_registered_model("reviews")
    mill.mlflow.create_model_version("reviews", "mlflow-artifacts:/1/models/m-1/artifacts")
    ready = json.dumps({"status": {"conditions": READY["conditions"]}})
    kubernetes.kubectl("-n", "ml", "patch", "inferenceservice", "reviews", "--type=merge", "-p", ready)

    def start_pod(name, model):
        template = find(render("serving/deployment"), "Deployment", "reviews")["spec"]["template"]
        template["spec"]["containers"][0]["env"][0]["value"] = model
        labels = {"serving.kserve.io/inferenceservice": "reviews", "component": "predictor"}
        metadata = {"name": name, "namespace": "ml", "labels": template["metadata"]["labels"] | labels}
        kubernetes.apply({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]})
        set_status(kubernetes, name, READY)

    start_pod("old", "models:/reviews/0")
    assert "another version is still running" in pipelines.promote("reviews", 1, cluster=cluster).deployment.problem
    model = kubernetes.get("-n", "ml", "inferenceservice", "reviews")["spec"]["predictor"]["model"]
    assert model["storageUri"] == "s3://textmill/mlflow/1/models/m-1/artifacts"
    assert [variable["value"] for variable in model["env"]] == ["models:/reviews/1", "1", "0"]
    start_pod("new", "models:/reviews/1")
    kubernetes.kubectl("-n", "ml", "delete", "pod", "old")
    assert pipelines.status("reviews", cluster=cluster).deployment.ready
