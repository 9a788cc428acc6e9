"""Reaches Kubernetes from the user's machine, as kubectl would."""

import os
import time

import urllib3
import yaml
from kubernetes import client, config

from textmill.config.cluster import Cluster
from textmill.runtime.errors import UnavailableError, UserError
from textmill.runtime.kubernetes_api import TIMEOUT, Namespace

_TOKEN_SECONDS = 600  # the least that Kubernetes grants
_tokens: dict[tuple[object, ...], tuple[float, str]] = {}
"""For each service account, the time to renew its token, and the token."""


def kubernetes_api(cluster: Cluster) -> client.ApiClient | None:
    """Return a client from the kubeconfig or a pod's own service account, or None if there is neither."""
    context = cluster.client.kube_context
    settings = client.Configuration()
    settings.retries = 0
    try:
        if "KUBERNETES_SERVICE_HOST" in os.environ and not (context or os.environ.get("KUBECONFIG")):
            config.load_incluster_config(settings)
        else:
            config.load_kube_config(os.environ.get("KUBECONFIG") or None, context, settings, persist_config=False)
    except (config.ConfigException, OSError, yaml.YAMLError):  # their messages may quote the file
        return None
    return client.ApiClient(settings)


def open_namespace(cluster: Cluster, name: str) -> Namespace | None:
    """Return a client for one namespace of the cluster, or None if there is no kubeconfig."""
    api = kubernetes_api(cluster)
    return Namespace(api, name) if api else None


def profile_namespace(cluster: Cluster) -> str:
    """Return the namespace that the profile names, or else `kubeflow`."""
    return cluster.namespace or "kubeflow"  # where a standalone KFP is installed by default


def account_token(cluster: Cluster) -> str:
    """Return a token of `client.token_account`, and make a new one well before it expires."""
    key = (cluster.host, cluster.client.kube_context, cluster.namespace, cluster.client.token_account)
    renew_at, token = _tokens.get(key, (0.0, ""))
    if time.time() > renew_at:
        renew_at = time.time() + _TOKEN_SECONDS / 2
        token = _new_token(cluster)
        _tokens[key] = (renew_at, token)
    return token


def _new_token(cluster: Cluster) -> str:
    account = cluster.client.token_account
    namespace = profile_namespace(cluster)
    failed = f"Can't make a token of {account} in the namespace {namespace}, which client.token_account names"
    api = kubernetes_api(cluster)
    if api is None:
        raise UserError(f"{failed}: there is no kubeconfig. Set KUBECONFIG, or client.kube_context.")
    # Kubeflow's gateway takes only the cluster's own audience, and KFP's API server only KFP's.
    audiences = [] if cluster.host.endswith("/pipeline") else ["pipelines.kubeflow.org"]
    request = {"spec": {"audiences": audiences, "expirationSeconds": _TOKEN_SECONDS}}
    try:
        core = client.CoreV1Api(api)
        answer = core.create_namespaced_service_account_token(account, namespace, request, _request_timeout=TIMEOUT)
    except client.ApiException as error:
        raise UserError(
            f"{failed}: Kubernetes answers {error.status} {error.reason}. "
            "The account must exist, and you need the verb create on serviceaccounts/token."
        ) from None
    except urllib3.exceptions.HTTPError:
        raise UnavailableError(f"{failed}: Kubernetes doesn't answer. Check that `kubectl version` works.") from None
    return str(answer.status.token)
