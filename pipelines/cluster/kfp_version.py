"""Which KFP this is, and whether it can run what a profile asks for."""

import re
from dataclasses import dataclass
from typing import Any, Self

from textmill.config.cluster import Cluster
from textmill.runtime.errors import UserError

RETRY_SET_UP = "k8s/argo/workflow-defaults.yaml, as docs/kubernetes.md describes under Retries and evictions"


@dataclass(frozen=True)
class KfpVersion:
    """A KFP server's release, and whether it is multi-user or standalone."""

    tag: str
    is_multi_user: bool

    @classmethod
    def of(cls, client: Any) -> Self:
        """Ask the server that `client` is connected to."""
        health = client.health()
        return cls(str(health.get("tag_name") or "unknown"), bool(health.get("multi_user")))

    def is_before(self, major: int, minor: int) -> bool:
        """Return whether it is older than this release.

        A build whose tag is no version counts as new: only KFP itself can then say what it takes.
        """
        numbers = re.match(r"v?(\d+)\.(\d+)\.\d", self.tag)
        return numbers is not None and (int(numbers[1]), int(numbers[2])) < (major, minor)

    def require_support(self, cluster: Cluster) -> None:
        """Raise UserError if this KFP is too old for the DAG, or for a setting in the profile."""
        server = f"{cluster.host} is KFP {self.tag}"
        if self.is_before(2, 14):
            raise UserError(f"{server}, which can't run textmill's DAG. Upgrade it to 2.15 or newer.")
        if self.is_before(2, 15) and (cluster.mlflow_secret or cluster.webhook_secret):
            raise UserError(
                f"{server}, which knows no optional key in a Secret, as mlflow_secret and webhook_secret need.\n"
                "Upgrade it to 2.15, or name each of their variables in pods.secret_env instead."
            )
        if self.is_before(2, 18) and cluster.retry_policy and cluster.retries:
            raise UserError(
                f"{server}, where a pipeline can't choose its retry policy. Remove retry_policy from the profile.\n"
                f"For the effect of Always, have the cluster's administrator install {RETRY_SET_UP}."
            )
