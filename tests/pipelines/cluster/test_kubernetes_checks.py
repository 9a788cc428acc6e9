import pytest

from support.kubernetes import api_server
from textmill.config.cluster import load_cluster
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
    def findings(kubeconfig=control_plane.kubeconfig, **keys):
        monkeypatch.setenv("KUBECONFIG", str(kubeconfig))
        found = check_kubernetes(load_cluster(profile(**{"gpu": POOL} | keys)))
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
