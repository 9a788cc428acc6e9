"""The doctor's checks of what pods will need from Kubernetes. They only read."""

from collections.abc import Callable
from typing import Any

import urllib3
from kubernetes import client
from kubernetes.client import ApiClient, ApiException
from kubernetes.utils import parse_quantity

from textmill.config.cluster import DISK_RESOURCE, Cluster, Gpu, Resources, Toleration
from textmill.deploy.servers import SERVERS
from textmill.pipelines.cluster.finding import Finding
from textmill.pipelines.cluster.kfp_checks import check_namespace, check_workflow_defaults, kfp_namespace
from textmill.pipelines.cluster.kfp_version import KfpVersion
from textmill.pipelines.cluster.kubeconfig import kubernetes_api, profile_namespace
from textmill.pipelines.cluster.placement import HUB_KEY, MLFLOW_PASSWORD_KEYS, MLFLOW_TOKEN_KEYS, S3_KEYS
from textmill.runtime.errors import UserError
from textmill.runtime.kubernetes_api import TIMEOUT
from textmill.runtime.text import counted
from textmill.tracking import webhook


def check_kubernetes(cluster: Cluster, kfp: KfpVersion | None = None) -> list[Finding]:
    """Run all checks, with the kubeconfig that kubectl would use. Those of KFP's installation need `kfp`."""
    api = kubernetes_api(cluster)
    if api is None:
        context = cluster.client.kube_context
        wanted = f"the context {context}" if context else "a current context"
        message = (
            f"There is no kubeconfig with {wanted}, so Secrets, nodes and retries were not checked. "
            "Set KUBECONFIG, or client.kube_context in the profile."
        )
        findings = [Finding(check="Kubernetes", status="unknown", message=message)]
        if kfp and not kfp.is_multi_user:
            findings.append(check_namespace(None, cluster, kfp, None))
        return findings
    with api:
        findings = []
        if kfp:
            installed_in = kfp_namespace(api, cluster)
            findings.append(check_namespace(api, cluster, kfp, installed_in))
            findings += check_workflow_defaults(api, cluster, installed_in)
            if installed_in and not kfp.is_multi_user:  # the other checks should look where the pods will be
                cluster = cluster.model_copy(update={"namespace": installed_in})
        for check in (check_secrets, check_service_account, check_gpu_pool, check_training_runtime, check_deploy):
            findings += check(api, cluster)
        return findings


def check_secrets(api: ApiClient, cluster: Cluster) -> list[Finding]:
    """Check that each Secret that the profile names is there, with its keys."""
    wanted: list[tuple[str | None, list[tuple[str, ...]]]] = [
        (cluster.secret, [S3_KEYS]),
        (cluster.mlflow_secret, [MLFLOW_TOKEN_KEYS, MLFLOW_PASSWORD_KEYS]),
        (cluster.hub_secret, [(HUB_KEY,)]),
        (cluster.webhook_secret, [(webhook.VARIABLE,)]),
    ]
    wanted += [(secret, [(variable,)]) for variable, secret in cluster.pods.secret_env.items()]
    for pull_secret in cluster.image_pull_secrets:
        wanted.append((pull_secret, [(".dockerconfigjson",), (".dockercfg",)]))
    return [_check_secret(api, cluster, name, key_sets) for name, key_sets in wanted if name]


def check_service_account(api: ApiClient, cluster: Cluster) -> list[Finding]:
    """Check that the profile's service account exists, if it names one."""
    name = cluster.service_account
    if not name:
        return []
    namespace = profile_namespace(cluster)

    def look() -> str:
        client.CoreV1Api(api).read_namespaced_service_account(name, namespace, _request_timeout=TIMEOUT)
        return f"{name} is in the namespace {namespace}."

    missing = f"There is no {name} in the namespace {namespace}. Apply textmill's manifests, or remove service_account."
    return [_run_check("Service account", look, missing)]


def check_gpu_pool(api: ApiClient, cluster: Cluster) -> list[Finding]:
    """Check that enough nodes have the pool's labels, no taint that isn't tolerated, and room for a training pod."""
    gpu = cluster.gpu
    if gpu is None:
        return []

    def look() -> str:
        selector = ",".join(f"{label}={value}" for label, value in gpu.node_selector.items())
        nodes = client.CoreV1Api(api).list_node(label_selector=selector, _request_timeout=TIMEOUT).items
        if not nodes:
            raise UserError(
                f"No node has the labels {selector}. Compare gpu.node_selector with `kubectl get nodes --show-labels`. "
                "If the pool scales up from zero, a run may still work."
            )
        return _check_nodes(nodes, gpu, cluster.resources.train)

    return [_run_check("GPU pool", look, "The cluster doesn't list its nodes. Check your kubeconfig.")]


def check_training_runtime(api: ApiClient, cluster: Cluster) -> list[Finding]:
    """Check that Kubeflow Trainer and the profile's runtime are installed, if a trial spans nodes."""
    gpu = cluster.gpu
    if gpu is None or gpu.nodes == 1:
        return []

    def look() -> str:
        client.CustomObjectsApi(api).get_cluster_custom_object(
            "trainer.kubeflow.org", "v1alpha1", "clustertrainingruntimes", gpu.runtime, _request_timeout=TIMEOUT
        )
        return f"The runtime {gpu.runtime} is installed."

    missing = (
        f"There is no ClusterTrainingRuntime {gpu.runtime}. "
        "Install Kubeflow Trainer with its runtimes, name another as gpu.runtime, or set gpu.nodes to 1."
    )
    return [_run_check("Kubeflow Trainer", look, missing)]


def check_deploy(api: ApiClient, cluster: Cluster) -> list[Finding]:
    """Check that each object that serves a model is there, and that a run's pods may patch it."""
    return [_check_server(api, cluster, name) for name in cluster.deploy.models.values()] if cluster.deploy else []


def _check_server(api: ApiClient, cluster: Cluster, name: str) -> Finding:
    assert cluster.deploy
    kind = SERVERS[cluster.deploy.kind]
    group, version, plural = kind.resource
    namespace = cluster.deploy.namespace or profile_namespace(cluster)

    def may(account: str, verb: str) -> bool:
        user = f"system:serviceaccount:{profile_namespace(cluster)}:{account}"
        action = {"namespace": namespace, "group": group, "resource": plural, "name": name, "verb": verb}
        review = {"spec": {"user": user, "resourceAttributes": action}}
        answer = client.AuthorizationV1Api(api).create_subject_access_review(review, _request_timeout=TIMEOUT)
        return bool(answer.status.allowed)

    def look() -> str:
        place = (group, version, namespace, plural, name)
        server = kind(client.CustomObjectsApi(api).get_namespaced_custom_object(*place, _request_timeout=TIMEOUT))
        try:
            server.patch("", str)
        except UserError as error:
            raise UserError(f"It can't be pointed at a version: {error}") from None
        account = cluster.service_account
        if account and not (may(account, "get") and may(account, "patch")):
            raise UserError(f"The account {account} may not get and patch it. Apply the Role of k8s/serving.")
        return f"It is pointed at {server.model_uri or 'no version yet'}."

    missing = f"It is not in the namespace {namespace}. Create it, as in k8s/serving, or correct deploy.models."
    return _run_check(f"{cluster.deploy.kind} {name}", look, missing)


def _run_check(check: str, look: Callable[[], str], missing: str) -> Finding:
    """Return the finding of `look`, which returns its message or raises UserError. `missing` is the one for a 404."""
    try:
        return Finding(check=check, status="ok", message=look())
    except UserError as error:
        return Finding(check=check, status="failed", message=str(error))
    except ApiException as error:
        if error.status == 404:
            return Finding(check=check, status="failed", message=missing)
        if error.status == 401:
            message = "Kubernetes doesn't accept your kubeconfig's credentials. Log in again."
        elif error.status == 403:
            message = "You are forbidden to look. Ask someone who may to run `textmill doctor`."
        else:
            message = f"Kubernetes answers {error.status} {error.reason}. Check your kubeconfig."
    except urllib3.exceptions.HTTPError:
        message = "Kubernetes doesn't answer. Check that `kubectl version` works."
    return Finding(check=check, status="unknown", message=message)


def _check_secret(api: ApiClient, cluster: Cluster, name: str, key_sets: list[tuple[str, ...]]) -> Finding:
    """Check that a Secret exists, and has all the keys of at least one of `key_sets`."""
    namespace = profile_namespace(cluster)

    def look() -> str:
        data = client.CoreV1Api(api).read_namespaced_secret(name, namespace, _request_timeout=TIMEOUT).data or {}
        alternatives = []
        for keys in key_sets:
            absent = [key for key in keys if not data.get(key)]
            if not absent:
                return f"It has {' and '.join(keys)}."
            alternatives.append(" and ".join(absent))
        lacking = ", or ".join(alternatives)
        raise UserError(f"It lacks {lacking}. Add that with: kubectl -n {namespace} edit secret {name}")

    if name in cluster.image_pull_secrets:
        arguments = f"docker-registry {name} --docker-server=… --docker-username=… --docker-password=…"
    else:
        arguments = " ".join([f"generic {name}", *(f"--from-literal={key}=…" for key in key_sets[0])])
    missing = f"It is not in the namespace {namespace}. Create it: kubectl -n {namespace} create secret {arguments}"
    return _run_check(f"Secret {name}", look, missing)


def _check_nodes(nodes: list[Any], gpu: Gpu, train: Resources) -> str:
    """Return how many of the pool's nodes can take a training pod, as a message. Raise UserError if too few can."""
    nodes = sorted(nodes, key=lambda node: -_allocatable(node, gpu.resource))  # the nearest miss explains best
    obstacles = [_why_unfit(node, gpu, train) for node in nodes]
    fit = [node for node, obstacle in zip(nodes, obstacles, strict=True) if obstacle is None]
    if not fit:
        raise UserError(f"The node {nodes[0].metadata.name} {obstacles[0]}")
    if not gpu.count:
        return f"{counted(len(fit), 'node')} can take a training pod."
    pods = sum(_allocatable(node, gpu.resource) // gpu.count for node in fit)
    if pods < gpu.nodes:
        raise UserError(f"The pool has GPUs for {counted(pods, 'pod')}. Add nodes, or lower gpu.nodes.")
    advice = "" if all(node.spec.taints for node in fit) else " Taint the pool, or other steps may land on it too."
    return f"{counted(len(fit), 'node')} can take a pod with {counted(gpu.count, 'GPU')}.{advice}"


def _why_unfit(node: Any, gpu: Gpu, train: Resources) -> str | None:
    """Return why a node can't take a training pod, as the rest of a sentence about it, or None if it can."""
    if (offered := _allocatable(node, gpu.resource)) < gpu.count:
        cure = "Lower gpu.count." if offered else "Install the GPU device plugin, or check gpu.resource."
        return f"offers {offered} {gpu.resource}, and a pod needs {gpu.count}. {cure}"
    if node.spec.unschedulable:
        return f"is cordoned. Run: kubectl uncordon {node.metadata.name}"
    for taint in node.spec.taints or []:
        if taint.effect == "PreferNoSchedule" or any(_tolerates(given, taint) for given in gpu.tolerations):
            continue
        if taint.key.startswith("node.kubernetes.io/"):
            return f"is unwell: {taint.key}. See: kubectl describe node {node.metadata.name}"
        toleration = f"{{key: {taint.key}, operator: Exists, effect: {taint.effect}}}"
        return f"has a taint that is not tolerated. Add to gpu.tolerations: {toleration}"
    for resource, wanted in train.for_kubernetes().items():
        key = "disk" if resource == DISK_RESOURCE else resource
        allocatable = (node.status.allocatable or {}).get(resource, "0")
        if parse_quantity(allocatable) < parse_quantity(wanted):
            return f"has {resource} {allocatable}, and train asks for {wanted}. Lower resources.train.{key}."
    return None


def _allocatable(node: Any, resource: str) -> int:
    """Return how many of a resource, such as GPUs, a node offers to pods."""
    return int(parse_quantity((node.status.allocatable or {}).get(resource, "0")))


def _tolerates(toleration: Toleration, taint: Any) -> bool:
    """Return whether a toleration matches a taint, by the rules of Kubernetes' scheduler."""
    return (
        toleration.effect in (None, taint.effect)
        and (not toleration.key or toleration.key == taint.key)
        and (toleration.operator == "Exists" or (toleration.value or "") == (taint.value or ""))
    )
