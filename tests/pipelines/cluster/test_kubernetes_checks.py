import base64
import json

import pytest

from support.kubernetes import api_server
from support.manifests import K8S
from support.workflows import BAD_IMAGE, NAME, install_workflows, node, workflow
from textmill import pipelines
from textmill.config.cluster import load_cluster
from textmill.pipelines.cluster.kfp_version import KfpVersion
from textmill.pipelines.cluster.kubeconfig import account_token
from textmill.pipelines.cluster.kubernetes_checks import check_kubernetes

pytestmark = pytest.mark.cluster

TOLERATION = {"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}
POOL = {"count": 2, "node_selector": {"pool": "a100"}, "tolerations": [TOLERATION]}


@pytest.fixture(scope="module")
def control_plane(tmp_path_factory):
    with api_server(tmp_path_factory.mktemp("kubernetes")) as kubernetes:
        kubernetes.add_namespace("ml")
        kubernetes.add_node("cpu", {"pool": "cpu"})
        taint = {"key": "nvidia.com/gpu", "value": "present", "effect": "NoSchedule"}
        kubernetes.add_node("gpu", {"pool": "a100"}, [taint], gpus=2, cpu="8", memory="32Gi")
        keys = {"AWS_ACCESS_KEY_ID": "key", "AWS_SECRET_ACCESS_KEY": "hunter2"}
        login = {"MLFLOW_TRACKING_USERNAME": "me", "MLFLOW_TRACKING_PASSWORD": "hunter2"}
        kubernetes.apply(
            *(
                {
                    "apiVersion": "v1",
                    "kind": "Secret",
                    "metadata": {"name": name, "namespace": "ml"},
                    "stringData": data,
                }
                for name, data in (("textmill-s3", keys), ("login", login))
            )
        )
        yield kubernetes


@pytest.fixture
def check(control_plane, profile, monkeypatch):
    def findings(kubeconfig=control_plane.kubeconfig, kfp=None, **keys):
        monkeypatch.setenv("KUBECONFIG", str(kubeconfig))
        found = check_kubernetes(load_cluster(profile(**{"gpu": POOL} | keys)), kfp)
        assert "hunter2" not in str(found)
        return found

    return findings


def test_a_sound_cluster_passes(check):
    found = check(mlflow_secret="login", service_account="default")
    checks = ["Secret textmill-s3", "Secret login", "Service account", "GPU pool"]
    assert [(finding.check, finding.status) for finding in found] == [(name, "ok") for name in checks]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"secret": "absent"}, "kubectl -n ml create secret generic absent --from-literal=AWS_ACCESS_KEY_ID="),
        ({"hub_secret": "login"}, "lacks HF_TOKEN"),
        ({"image_pull_secrets": ["absent"]}, "create secret docker-registry absent"),
        ({"service_account": "absent"}, "There is no absent in the namespace ml"),
        ({"gpu": POOL | {"node_selector": {"pool": "h100"}}}, "No node has the labels pool=h100"),
        ({"gpu": POOL | {"node_selector": {"pool": "cpu"}}}, "device plugin"),
        ({"gpu": POOL | {"count": 4}}, "Lower gpu.count"),
        ({"gpu": {"count": 1}}, "{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}"),
        ({"gpu": POOL | {"tolerations": [{"key": "nvidia.com/gpu", "value": "other"}]}}, "not tolerated"),
        ({"resources": {"train": {"memory": "64Gi"}}}, "Lower resources.train.memory"),
        ({"gpu": POOL | {"count": 1, "nodes": 2}}, "Install Kubeflow Trainer"),
    ],
)
def test_each_fault_is_one_failure_with_its_cure(check, keys, words):
    (finding,) = [finding for finding in check(**keys) if finding.status != "ok"]
    assert finding.status == "failed"
    assert words in finding.message


def test_a_pool_too_small_for_all_nodes_of_a_trial_fails(check):
    assert "lower gpu.nodes" in check(gpu=POOL | {"nodes": 2})[1].message


def test_being_forbidden_to_look_is_not_a_failure(check, control_plane):
    powerless = control_plane.write_kubeconfig("powerless", control_plane.token("ml", "default"))
    found = check(powerless, service_account="default", gpu=POOL | {"nodes": 2})
    assert [(finding.status, "forbidden" in finding.message) for finding in found] == [("unknown", True)] * 4


def test_a_context_that_is_not_there_is_named(check):
    (finding,) = check(client={"kube_context": "production"})
    assert (finding.status, "the context production" in finding.message) == ("unknown", True)


def install_kfp(kubernetes, workflow_defaults):
    """As much of it as the doctor looks at."""
    kubernetes.add_namespace("kubeflow")
    service = {"metadata": {"name": "ml-pipeline", "namespace": "kubeflow"}, "spec": {"ports": [{"port": 8888}]}}
    settings = {
        "metadata": {"name": "workflow-controller-configmap", "namespace": "kubeflow"},
        "data": {"workflowDefaults": workflow_defaults},
    }
    kubernetes.apply(
        service | {"apiVersion": "v1", "kind": "Service"}, settings | {"apiVersion": "v1", "kind": "ConfigMap"}
    )


@pytest.mark.parametrize(
    ("defaults", "words"),
    [
        ("", "an eviction or a lost node may end the run"),
        ("spec: {templateDefaults: {retryStrategy: {retryPolicy: OnError, limit: 2}}}", "a crash may end the run"),
        ("spec: {templateDefaults: {retryStrategy: {retryPolicy: Always, limit: 2}}}", "may lose its exit handler"),
    ],
    ids=["2.15", "2.17", "for all"],
)
def test_set_up_that_is_missing_is_named(check, control_plane, defaults, words):
    install_kfp(control_plane, defaults)
    retries, evictions = [found for found in check(kfp=KfpVersion("2.17.0", True)) if found.status != "ok"]
    assert (retries.status, evictions.status) == ("warning", "warning")
    assert words in retries.message and "workflow-defaults.yaml" in evictions.message


def test_with_the_set_up_it_says_where_runs_really_go(check, control_plane):
    install_kfp(control_plane, (K8S / "argo/workflow-defaults.yaml").read_text())
    assert {finding.status for finding in check(kfp=KfpVersion("2.17.0", True))} == {"ok"}
    (retries,) = [
        found for found in check(kfp=KfpVersion("2.17.0", True), pods={"labels": {"a": "b"}}) if found.status != "ok"
    ]
    assert retries.message.endswith("as metadata-0-1-retry-system-container-impl.")
    namespace, secret = [found for found in check(kfp=KfpVersion("2.17.0", False)) if found.status != "ok"]
    assert "its own namespace: kubeflow, not ml" in namespace.message
    assert "It is not in the namespace kubeflow" in secret.message


def test_a_profiles_namespace_that_has_lost_its_label_is_named(check, control_plane):
    control_plane.add_namespace("relabelled")
    control_plane.kubectl("label", "namespace", "relabelled", "app.kubernetes.io/part-of=textmill")
    finding = check(kfp=KfpVersion("2.15.0", True), namespace="relabelled")[0]
    assert (finding.status, finding.message.endswith("part-of=kubeflow-profile")) == ("failed", True)


def test_a_token_is_made_for_the_audience_that_the_host_takes(control_plane, profile, server, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(control_plane.kubeconfig))
    keys = {"client": {"token_account": "default"}}

    def audience(token):
        return json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))["aud"]

    server.token = account_token(load_cluster(profile(**keys)))
    assert pipelines.list_schedules(profile(**keys)) == []
    assert audience(server.token) == [f"https://127.0.0.1:{control_plane.port}"]
    direct = load_cluster(profile(**keys, host="http://127.0.0.1:8888"))
    assert audience(account_token(direct)) == ["pipelines.kubeflow.org"]
    with pytest.raises(pipelines.UserError, match="Can't make a token of absent in the namespace ml"):
        pipelines.list_schedules(profile(client={"token_account": "absent"}))


def test_cancel_ends_an_exit_handler_that_cannot_start(control_plane, profile, server, on_s3, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(control_plane.kubeconfig))
    run_id = pipelines.submit("s3://acme/reviews/", profile(**on_s3)).kfp_run_id
    server.workflows[run_id] = workflow(node("finish", "Pending", BAD_IMAGE))
    install_workflows(control_plane)
    control_plane.kubectl("create", "-f-", stdin=json.dumps(server.workflows[run_id]))

    def as_argo_does(method, path):
        if control_plane.get("-nml", "workflow", NAME)["spec"].get("shutdown") == "Terminate":
            server.runs[run_id]["state"] = "FAILED"

    server.before = as_argo_does
    assert pipelines.cancel(run_id, cluster=profile(**on_s3)).state == "cancelled"
