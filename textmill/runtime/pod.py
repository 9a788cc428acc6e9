"""A step's own pod: the variables that only textmill reads, its namespace, and how to escape what is passed to it."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from textmill.runtime.kubernetes_api import Namespace

KFP_ADDRESS_VARIABLE = "TEXTMILL_KFP_ADDRESS"
MLFLOW_ADDRESS_VARIABLE = "TEXTMILL_MLFLOW_ADDRESS"
"""Where people reach MLflow, for the links that a pod writes."""
DEPLOY_VARIABLE = "TEXTMILL_DEPLOY"
"""The profile's `deploy` section as JSON, in the pod of the promote step."""
PRIVATE_PREFIX = "TEXTMILL_"
"""Hides an AWS_* variable from KFP's launcher, which shares the container and would use it for its own bucket."""


def adopt_private_variables() -> None:
    """Give each TEXTMILL_AWS_* variable the name that boto3 reads, in this process and its children."""
    for name, value in list(os.environ.items()):
        if name.startswith(f"{PRIVATE_PREFIX}AWS_"):
            os.environ[name.removeprefix(PRIVATE_PREFIX)] = value


def own_namespace() -> Namespace | None:
    """Return a client for this pod's namespace, or None unless this process runs in a pod of KFP's."""
    if "KFP_POD_NAME" not in os.environ:
        return None
    from textmill.runtime.kubernetes_api import Namespace  # Kubernetes' client is slow to import

    return Namespace.of_this_pod()


def escape_for_kubernetes(text: str) -> str:
    """Escape an argument or a variable, in which Kubernetes expands `$(NAME)` and reads `$$` as `$`."""
    return text.replace("$", "$$")


def escape_json(document: str) -> str:
    """Escape JSON so that it reaches a step unchanged. The escapes are JSON's own, so it parses to the same value.

    Kubernetes expands `$`, Argo and KFP expand `{{`, and kfp.local replaces `python3` by the interpreter's path.
    """
    return document.replace("$", "\\u0024").replace("{{", "\\u007b\\u007b").replace("python3", "python\\u0033")


def kfp_run_url(address: str, run_id: str) -> str:
    """Return the link to a run in the UI of the KFP at `address`."""
    return f"{address}/#/runs/details/{run_id}"
