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
from textmill.store.s3 import BRIEFLY, S3Access


class OnlyInClusterError(UserError):
    """The address is a Kubernetes service's, and this machine is not a pod."""


def open_store(cluster: Cluster, *, create: bool = True) -> Store:
    endpoint = cluster.client.s3_endpoint or cluster.s3_endpoint
    if endpoint and not cluster.client.s3_endpoint:
        _require_reachable("s3_endpoint", endpoint, cluster)
    return Store.open(cluster.store, S3Access(endpoint, cluster.region, BRIEFLY), create=create)


def store_if_reachable(cluster: Cluster) -> Store | None:
    """For commands that can make do with what KFP knows."""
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
    return cluster.client.mlflow or cluster.mlflow


def mlflow_address(cluster: Cluster) -> str:
    """Like `mlflow_link`, but safe to send credentials to."""
    if not cluster.client.mlflow:
        _require_reachable("mlflow", cluster.mlflow, cluster)
    return mlflow_link(cluster)


def _require_reachable(key: str, address: str, cluster: Cluster) -> None:
    # It is not simply tried: outside the cluster, a service's name such as mlflow.ml is a stranger's domain.
    parts = urlsplit(address)
    host = parts.hostname or ""
    short = re.fullmatch(r"(?!localhost$)[\w-]+(?:\.([\w-]+))?", host)
    is_service = re.search(r"\.svc(\.|$)", host) or (
        short and (parts.scheme == "http" or short[1] in (None, cluster.namespace))
    )
    if is_service and "KUBERNETES_SERVICE_HOST" not in os.environ:
        raise OnlyInClusterError(
            f"{key} is {address}, a name that only pods resolve. Set client.{key} in the profile to the address "
            "from this machine, such as that of a `kubectl port-forward`."
        )
