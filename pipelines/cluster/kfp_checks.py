"""The doctor's checks of how KFP is installed: where its runs go, and what it does with a pod that is lost."""

from typing import Any

import urllib3
import yaml
from kubernetes import client
from kubernetes.client import ApiClient, ApiException

from textmill.config.cluster import Cluster
from textmill.pipelines.cluster.finding import Finding
from textmill.pipelines.cluster.kfp_version import RETRY_SET_UP, KfpVersion
from textmill.pipelines.cluster.kubeconfig import profile_namespace
from textmill.runtime.kubernetes_api import TIMEOUT

_REQUEST_ERRORS = (ApiException, urllib3.exceptions.HTTPError)
_PART_OF = "app.kubernetes.io/part-of"
_STEP_TEMPLATE = "retry-system-container-impl"


def kfp_namespace(api: ApiClient, cluster: Cluster) -> str | None:
    """Find where KFP's API server is installed. Return None if that can't be seen, or there are several."""
    core = client.CoreV1Api(api)
    for name in dict.fromkeys([profile_namespace(cluster), "kubeflow"]):
        try:
            core.read_namespaced_service("ml-pipeline", name, _request_timeout=TIMEOUT)
        except _REQUEST_ERRORS:
            continue
        return name
    try:
        named = "metadata.name=ml-pipeline"
        services = core.list_service_for_all_namespaces(field_selector=named, _request_timeout=TIMEOUT).items
    except _REQUEST_ERRORS:
        return None
    return str(services[0].metadata.namespace) if len(services) == 1 else None


def check_namespace(api: ApiClient | None, cluster: Cluster, kfp: KfpVersion, installed_in: str | None) -> Finding:
    """Check that runs will go to the profile's namespace. `installed_in` is KFP's own, if that is known."""
    wanted = profile_namespace(cluster)
    if kfp.is_multi_user:
        return _check_profile_label(api, wanted)
    standalone = "This KFP is standalone, and runs all pipelines in its own namespace"
    if installed_in is None:
        message = f"{standalone}, whatever the profile says. Check that {wanted} is that one."
        return Finding(check="Namespace", status="unknown", message=message)
    if installed_in != wanted:
        cure = f"Set namespace to {installed_in}, and put textmill's manifests and Secrets there."
        return Finding(
            check="Namespace", status="failed", message=f"{standalone}: {installed_in}, not {wanted}. {cure}"
        )
    return Finding(check="Namespace", status="ok", message=f"Runs go to {installed_in}.")


def check_workflow_defaults(api: ApiClient, cluster: Cluster, installed_in: str | None) -> list[Finding]:
    """Check what only Argo's controller can be told: which pods it retries, and the hook that lets a trial save."""
    defaults = _workflow_defaults(api, installed_in) if installed_in else None
    if defaults is None:
        message = f"You can't read Argo's ConfigMap. Ask whether the cluster has {RETRY_SET_UP}."
        return [Finding(check="Retries", status="unknown", message=message)]
    return [_check_retries(cluster, defaults), _check_hook(defaults)]


def _check_profile_label(api: ApiClient | None, name: str) -> Finding:
    """Check that the namespace's label doesn't shut it out of the storage of a multi-user KFP."""
    try:
        found = client.CoreV1Api(api).read_namespace(name, _request_timeout=TIMEOUT) if api else None
    except _REQUEST_ERRORS:
        found = None
    if found and (found.metadata.labels or {}).get(_PART_OF) == "textmill":
        message = (
            f"{name} is labelled as part of textmill, and KFP's storage admits only a Profile's namespace. "
            f"Run: kubectl label namespace {name} --overwrite {_PART_OF}=kubeflow-profile"
        )
        return Finding(check="Namespace", status="failed", message=message)
    return Finding(check="Namespace", status="ok", message=f"Runs go to {name}.")


def _workflow_defaults(api: ApiClient, namespace: str) -> dict[str, Any] | None:
    """Return the spec that Argo's controller merges into every Workflow, or None if it can't be read."""
    try:
        name = "workflow-controller-configmap"
        data = client.CoreV1Api(api).read_namespaced_config_map(name, namespace, _request_timeout=TIMEOUT).data or {}
        # Argo takes its settings either as one document or as one key each.
        if "config" in data:
            defaults = (yaml.safe_load(data["config"]) or {}).get("workflowDefaults")
        else:
            defaults = yaml.safe_load(data.get("workflowDefaults", ""))
    except (*_REQUEST_ERRORS, yaml.YAMLError):
        return None
    return dict((defaults or {}).get("spec") or {})


def _check_retries(cluster: Cluster, defaults: dict[str, Any]) -> Finding:
    """Check that a step is retried after a crash, an eviction and a lost node."""
    template = _step_template(cluster)
    strategies = {entry.get("name"): entry.get("retryStrategy", {}) for entry in defaults.get("templates", [])}
    for_all = defaults.get("templateDefaults", {}).get("retryStrategy", {})
    strategy = for_all | strategies.get(template, {})
    policy = cluster.retry_policy or strategy.get("retryPolicy", "OnFailure")
    if not cluster.retries:
        problem = "retries is 0, so a crash or an eviction ends the run. Raise it in the profile."
    elif policy != "Always":
        not_retried = "a crash" if policy == "OnError" else "an eviction or a lost node"
        problem = f"The retry policy is {policy}, so {not_retried} may end the run. Install {RETRY_SET_UP}."
        if template != _STEP_TEMPLATE:
            problem += f" For this profile's labels and annotations, repeat its first template as {template}."
    elif for_all:
        problem = (
            f"With retries in templateDefaults, a cancelled run may lose its exit handler. Install {RETRY_SET_UP}."
        )
    else:
        return Finding(check="Retries", status="ok", message="A crash, an eviction and a lost node are all retried.")
    return Finding(check="Retries", status="warning", message=problem)


def _step_template(cluster: Cluster) -> str:
    """Return the name of the Argo template that KFP makes for this profile's steps."""
    annotations = len(cluster.pods.annotations)
    labels = len(cluster.pods.labels)
    return f"metadata-{annotations}-{labels}-{_STEP_TEMPLATE}" if annotations or labels else _STEP_TEMPLATE


def _check_hook(defaults: dict[str, Any]) -> Finding:
    """Check that pods have the hook that gives an evicted trial time to save."""
    if "textmill.pid" in defaults.get("podSpecPatch", ""):
        return Finding(check="Evictions", status="ok", message="An evicted trial gets time to save.")
    message = f"An evicted trial loses up to train.checkpoint_minutes of training. Install {RETRY_SET_UP}."
    return Finding(check="Evictions", status="warning", message=message)
