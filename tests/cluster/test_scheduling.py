import json

import pytest
import yaml

from support.manifests import K8S
from support.pods import node_pod, step_pods
from support.servers import wait_until
from textmill.config.train_job import VARIABLE, TrainJobSettings
from textmill.pipelines import compile_pipeline
from textmill.steps.train.train_job_manifest import manifests

pytestmark = pytest.mark.cluster


@pytest.fixture(scope="module", autouse=True)
def scheduler(kubernetes):
    with kubernetes.scheduler(), kubernetes.controllers("resourcequota"):
        wait_until(lambda: kubernetes.get("-nml", "quota", "textmill-gpus")["status"].get("used"), "the quota")
        yield


@pytest.fixture(autouse=True)
def emptied(kubernetes):
    yield
    kubernetes.kubectl("delete", "-nml", "pods,nodes", "--all", "--force")
    wait_until(lambda: gpus_in_use(kubernetes) == "0", "the quota to be free")


def gpus_in_use(kubernetes):
    return kubernetes.get("-nml", "quota", "textmill-gpus")["status"]["used"]["requests.nvidia.com/gpu"]


def add_pool_node(kubernetes, cloud, name, **changes):
    """A node as the overlay's node-pool.yaml makes it, less what Kubernetes reserves of its 8 cores and 32 GB."""
    pool = yaml.safe_load((K8S / "overlays" / cloud / "node-pool.yaml").read_text())
    if cloud == "eks":
        (group,) = pool["managedNodeGroups"]
        labels, taints = group["labels"], group["taints"]
    else:
        labels, pairs = pool["--node-labels"], {key: text.split(":") for key, text in pool["--node-taints"].items()}
        taints = [{"key": key, "value": value, "effect": effect} for key, (value, effect) in pairs.items()]
    kubernetes.add_node(name, **{"labels": labels, "taints": taints, "gpus": 1, "cpu": "7", "memory": "27Gi"} | changes)


def compiled_pods(folder, cloud, **gpu):
    profile = yaml.safe_load((K8S / "overlays" / cloud / "cluster.yaml").read_text())
    profile["gpu"] |= gpu
    (folder / "cluster.yaml").write_text(yaml.safe_dump(profile))
    (folder / "reviews.yaml").write_text("data: {train: s3://acme/reviews/}")
    compile_pipeline(folder / "reviews.yaml", folder / "cluster.yaml", folder / "pipeline.yaml")
    return step_pods(folder / "pipeline.yaml", profile["service_account"])


def create(kubernetes, *pods, check=True):
    """Pod Security may warn: a step's security context is KFP's to add."""
    return kubernetes.kubectl("create", "--validate=strict", "-f-", stdin=yaml.safe_dump_all(pods), check=check)


def placed(kubernetes, bound=()):
    """Each pod's node or None, once the scheduler has tried every pod and has bound those named."""

    def decided():
        pods = kubernetes.get("-nml", "pods")["items"]
        nodes = {pod["metadata"]["name"]: pod["spec"].get("nodeName") for pod in pods}
        return all(pod["status"].get("conditions") for pod in pods) and all(nodes[name] for name in bound) and nodes

    return wait_until(decided, f"the scheduler to bind {list(bound)}", 90)


@pytest.mark.parametrize("cloud", ["eks", "gke"])
def test_train_gets_the_gpu_pool_and_no_other_step_does(kubernetes, tmp_path, cloud):
    others = compiled_pods(tmp_path, cloud)
    train = others.pop("train")
    del others["evaluate-2"]  # the branch that scores on a GPU
    assert len(others) == 10

    add_pool_node(kubernetes, cloud, "another-pool", labels={"pool": "another"})
    add_pool_node(kubernetes, cloud, "no-gpu-left", gpus=0)
    create(kubernetes, train)
    assert placed(kubernetes) == {"train": None}

    add_pool_node(kubernetes, cloud, "gpu")
    assert placed(kubernetes, ["train"]) == {"train": "gpu"}
    create(kubernetes, *others.values())
    assert placed(kubernetes) == {"train": "gpu"} | dict.fromkeys(others)

    kubernetes.add_node("cpu")
    assert placed(kubernetes, others) == {"train": "gpu"} | dict.fromkeys(others, "cpu")


def test_a_step_waits_for_a_node_with_its_scratch_disk(kubernetes, tmp_path):
    kubernetes.add_node("small", disk="10Gi")
    create(kubernetes, compiled_pods(tmp_path, "eks")["snapshot"])
    assert placed(kubernetes) == {"snapshot": None}
    kubernetes.add_node("large")
    assert placed(kubernetes, ["snapshot"]) == {"snapshot": "large"}


def test_evaluate_joins_the_pool_if_asked(kubernetes, tmp_path):
    kubernetes.add_node("cpu")
    add_pool_node(kubernetes, "eks", "gpu")
    create(kubernetes, compiled_pods(tmp_path, "eks", evaluate=True)["evaluate"])
    assert placed(kubernetes, ["evaluate"]) == {"evaluate": "gpu"}


def test_a_train_jobs_nodes_get_the_pool_and_the_step_that_follows_them_does_not(kubernetes, tmp_path):
    train = compiled_pods(tmp_path, "gke", nodes=2)["train"]
    variables = {entry["name"]: entry["value"] for entry in train["spec"]["containers"][0]["env"]}
    job, *_ = manifests(TrainJobSettings(**json.loads(variables[VARIABLE])), "trial", ["job", "0"], [])
    kubernetes.add_node("cpu")
    for name in ("gpu-a", "gpu-b"):
        add_pool_node(kubernetes, "gke", name)

    create(kubernetes, train)
    kubernetes.apply(node_pod(job, "node-0"), node_pod(job, "node-1"))  # these must be `restricted`
    nodes = placed(kubernetes, ["train", "node-0", "node-1"])
    assert (nodes["train"], {nodes["node-0"], nodes["node-1"]}) == ("cpu", {"gpu-a", "gpu-b"})


def test_the_quota_caps_the_gpus(kubernetes, tmp_path):
    assert "exceeded quota" in create(kubernetes, compiled_pods(tmp_path, "eks", count=9)["train"], check=False).stderr
    create(kubernetes, compiled_pods(tmp_path, "eks", count=8)["train"])
    assert gpus_in_use(kubernetes) == "8"
