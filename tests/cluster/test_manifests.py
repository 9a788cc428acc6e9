import pytest
import yaml

from support.manifests import K8S, OVERLAYS, find, launch_of, render
from textmill import __version__
from textmill.config.cluster import load_cluster

pytestmark = pytest.mark.cluster

DRY = ["--dry-run=server"]


def templates(objects):
    return [item["spec"]["template"] for item in objects if item["kind"] in ("Deployment", "StatefulSet", "Job")]


@pytest.mark.parametrize("folder", ["base", *OVERLAYS])
def test_the_api_server_accepts_it_without_a_warning(kubernetes, folder):
    objects = render(folder)
    assert len(kubernetes.apply(*objects, options=DRY).stdout.splitlines()) == len(objects)


def test_a_pod_that_is_not_restricted_would_be_noticed(kubernetes):
    mlflow = find(render("base"), "Deployment", "mlflow")
    del mlflow["spec"]["template"]["spec"]["securityContext"]["runAsNonRoot"]
    done = kubernetes.apply(mlflow, options=DRY, check=False)
    assert done.returncode and 'would violate PodSecurity "restricted' in done.stderr


@pytest.mark.parametrize("folder", ["base", "overlays/eks", "overlays/gke"])
def test_only_dev_holds_credentials(folder):
    objects = render(folder)
    assert "Secret" not in {item["kind"] for item in objects}
    assert "postgresql://" not in yaml.safe_dump_all(objects)


@pytest.mark.parametrize("folder", ["base", *OVERLAYS])
def test_none_would_relabel_or_delete_the_namespace_that_it_goes_into(folder):
    assert "Namespace" not in {item["kind"] for item in render(folder)}


def test_dev_needs_nothing_from_outside():
    objects = render("overlays/dev")
    _, mlflow = launch_of(objects, "Deployment", "mlflow")
    (s3,), (postgres,) = (find(objects, "Service", name)["spec"]["ports"] for name in ("s3", "postgres"))
    assert mlflow["AWS_ENDPOINT_URL"] == f"http://s3:{s3['port']}"
    assert f"@postgres:{postgres['port']}/" in mlflow["MLFLOW_BACKEND_STORE_URI"]
    assert load_cluster(K8S / "overlays/dev/cluster.yaml").s3_endpoint == f"http://s3.ml:{s3['port']}"


@pytest.mark.parametrize("folder", OVERLAYS)
def test_each_service_leads_to_one_pod_which_a_policy_guards(folder):
    objects = render(folder)
    policies = [item["spec"] for item in objects if item["kind"] == "NetworkPolicy"]
    for service in (item["spec"] for item in objects if item["kind"] == "Service"):
        (pod,) = [pod for pod in templates(objects) if service["selector"].items() <= pod["metadata"]["labels"].items()]
        (policy,) = [policy for policy in policies if policy["podSelector"]["matchLabels"] == service["selector"]]
        (port,) = pod["spec"]["containers"][0]["ports"]
        assert service["ports"][0]["targetPort"] == port["name"] == policy["ingress"][0]["ports"][0]["port"]


@pytest.mark.parametrize("folder", OVERLAYS)
def test_the_profile_names_what_its_overlay_installs(folder):
    objects, profile = render(folder), load_cluster(K8S / folder / "cluster.yaml")
    (server,) = find(objects, "Deployment", "mlflow")["spec"]["template"]["spec"]["containers"]
    (port,) = find(objects, "Service", "mlflow")["spec"]["ports"]
    assert find(objects, "ServiceAccount", profile.service_account)["metadata"]["namespace"] == profile.namespace
    assert profile.mlflow == f"http://mlflow.{profile.namespace}:{port['port']}"
    assert profile.images.cpu == server["image"] and server["image"].endswith(f":{__version__}")
    secrets = [source["secretRef"]["name"] for source in server["envFrom"] if "secretRef" in source]
    assert secrets == ([profile.secret] if profile.secret else [])
