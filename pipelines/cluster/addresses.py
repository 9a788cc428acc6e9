"""The profile's store and MLflow as this machine reaches them, which is not always as pods do."""

import dataclasses
import os
import re
from urllib.parse import urlsplit

from textmill.config.cluster import Cluster, load_cluster
from textmill.runtime.environment import Environment
from textmill.runtime.errors import TextmillError, UserError
from textmill.runtime.progress import warn
from textmill.store.entries import Store
from textmill.store.s3 import INTERACTIVE_PATIENCE_SECONDS, S3Access


class OnlyInClusterError(UserError):
    """The address is a Kubernetes service's, and this machine is not a pod."""


def open_store(cluster: Cluster, *, create: bool = True) -> Store:
    """Open the profile's store from this machine. Raise OnlyInClusterError if only pods can reach it."""
    endpoint = cluster.client.s3_endpoint or cluster.s3_endpoint
    if endpoint and not cluster.client.s3_endpoint:
        _require_reachable("s3_endpoint", endpoint, cluster)
    return Store.open(cluster.store, S3Access(endpoint, cluster.region, INTERACTIVE_PATIENCE_SECONDS), create=create)


def store_if_reachable(cluster: Cluster) -> Store | None:
    """Open the profile's store, or warn and return None. It is for commands that can do with what KFP knows."""
    try:
        return open_store(cluster)  # a first run's first pod may not have created it yet
    except TextmillError as error:
        warn(f"Only what KFP knows is used, since the store can't be read. {error}")
        return None


def environment_of(cluster: Cluster | str | os.PathLike[str] | None) -> Environment:
    """Return the store and MLflow of a profile or its path, or without one those of this machine."""
    environment = Environment.from_environment()
    if cluster is None:
        return environment
    profile = cluster if isinstance(cluster, Cluster) else load_cluster(cluster)
    return dataclasses.replace(environment, store=profile.store, tracking_uri=mlflow_address(profile))


def mlflow_link(cluster: Cluster) -> str:
    """Return MLflow's address for a link. It may be one that only pods resolve, so send no request there."""
    return cluster.client.mlflow or cluster.mlflow


def mlflow_address(cluster: Cluster) -> str:
    """Return MLflow's address for requests from this machine. Raise OnlyInClusterError if only pods resolve it."""
    if not cluster.client.mlflow:
        _require_reachable("mlflow", cluster.mlflow, cluster)
    return mlflow_link(cluster)


def is_only_in_cluster(address: str, cluster: Cluster) -> bool:
    """Return whether the address is a Kubernetes service's and this machine is not a pod.

    It is not simply tried: outside the cluster, a service's name such as mlflow.ml is a stranger's domain, which must
    not get credentials.
    """
    return _is_service_address(address, cluster.namespace) and "KUBERNETES_SERVICE_HOST" not in os.environ


def _require_reachable(key: str, address: str, cluster: Cluster) -> None:
    if is_only_in_cluster(address, cluster):
        raise OnlyInClusterError(
            f"{key} is {address}, a name that only pods resolve. Set client.{key} in the profile to the address "
            "from this machine, such as that of a `kubectl port-forward`."
        )


def _is_service_address(address: str, namespace: str | None) -> bool:
    """Return whether the host looks like `service`, `service.namespace` or `service.namespace.svc`."""
    parts = urlsplit(address)
    host = parts.hostname or ""
    if re.search(r"\.svc(\.|$)", host):
        return True
    short = re.fullmatch(r"[\w-]+(?:\.(?P<namespace>[\w-]+))?", host)
    if short is None or host == "localhost":
        return False
    # Over https, a name of two parts is taken for a public domain, unless it ends in the profile's namespace.
    return parts.scheme == "http" or short["namespace"] in (None, namespace)
