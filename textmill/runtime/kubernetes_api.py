"""What steps and commands ask of Kubernetes about a run's pods and Workflow."""

import base64
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from kubernetes import client
from kubernetes.config import ConfigException
from kubernetes.config.incluster_config import InClusterConfigLoader
from urllib3.exceptions import HTTPError

from textmill.runtime.workflow import Json, Workflow

ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
TIMEOUT = (5, 20)
"""Seconds to connect to Kubernetes, and to wait for its answer."""
_WORKFLOWS = ("argoproj.io", "v1alpha1")


class Namespace:
    """A client for one namespace. Its answers only add detail, so a request that fails or is forbidden gives None."""

    def __init__(self, api: client.ApiClient, name: str) -> None:
        self.api = api
        self.name = name
        self._core = client.CoreV1Api(api)
        self._custom = client.CustomObjectsApi(api)

    @classmethod
    def of_this_pod(cls) -> Self | None:
        """Return the namespace of this process's pod, or None outside a pod or without a service account token."""
        settings = client.Configuration()
        settings.retries = False  # a pod that is being stopped has no time for them
        try:
            InClusterConfigLoader(str(ACCOUNT / "token"), str(ACCOUNT / "ca.crt")).load_and_set(settings)
            name = (ACCOUNT / "namespace").read_text().strip()
        except (ConfigException, OSError):
            return None
        settings.proxy = None  # a profile's proxy is for the world outside
        return cls(client.ApiClient(settings), name)

    def own_pod(self) -> Json | None:
        """Return the manifest of the KFP pod that this process runs in."""
        name = os.environ.get("KFP_POD_NAME")
        return _request_json(self._core.read_namespaced_pod, name, self.name) if name else None

    def own_workflow(self) -> Workflow | None:
        """Return the Argo Workflow that this process's pod belongs to."""
        pod = self.own_pod()
        if not pod:
            return None
        name = pod["metadata"].get("labels", {}).get("workflows.argoproj.io/workflow")
        if not name:
            return None
        found = _request_json(self._custom.get_namespaced_custom_object, *_WORKFLOWS, self.name, "workflows", name)
        return Workflow(found) if found else None

    def earlier_run_of_schedule(self, workflow: Workflow) -> Workflow | None:
        """Find an older run of the same schedule that still goes on, if KFP doesn't hold this one back itself."""
        if workflow.schedule_id is None or workflow.is_counted_by_schedule:
            return None
        request = self._custom.list_namespaced_custom_object
        running = "workflows.argoproj.io/phase=Running"
        found = _request_json(request, *_WORKFLOWS, self.name, "workflows", label_selector=running)
        for other in map(Workflow, found["items"] if found else []):
            if other.schedule_id == workflow.schedule_id and other.created < workflow.created:
                return other
        return None

    def shut_down(self, workflow: str) -> bool:
        """End a Workflow at once, exit handler included. Return whether Kubernetes took the request."""
        request = self._custom.patch_namespaced_custom_object
        patch = {"spec": {"shutdown": "Terminate"}}
        return _request_json(request, *_WORKFLOWS, self.name, "workflows", workflow, patch) is not None

    def delete_pending_pods(self, selector: str) -> None:
        """Delete the pods that match a label selector and have not started."""
        request = self._core.delete_collection_namespaced_pod
        _request_text(request, self.name, label_selector=selector, field_selector="status.phase=Pending")

    def pods(self, selector: str) -> list[Json] | None:
        """Return the manifests of the pods that match a label selector."""
        found = _request_json(self._core.list_namespaced_pod, self.name, label_selector=selector)
        return list(found["items"]) if found else None

    def secret(self, name: str) -> dict[str, str]:
        """Return the values of a Secret, or none if it can't be read."""
        found = _request_json(self._core.read_namespaced_secret, name, self.name) or {}
        return {key: base64.b64decode(value).decode(errors="replace") for key, value in found.get("data", {}).items()}

    def log(self, pod: str, container: str = "main", *, previous: bool = False) -> str | None:
        """Return the end of a container's log, or with `previous` that of its last attempt."""
        request = self._core.read_namespaced_pod_log
        return _request_text(request, pod, self.name, container=container, previous=previous, tail_lines=5000)


def _request_text(request: Callable[..., Any], *arguments: object, **options: object) -> str | None:
    """Call a method of the Kubernetes client, and return the body of its answer, or None if it fails."""
    try:
        response = request(*arguments, **options, _preload_content=False, _request_timeout=TIMEOUT)
        return str(response.data.decode(errors="replace"))
    except (client.ApiException, HTTPError):
        return None


def _request_json(request: Callable[..., Any], *arguments: object, **options: object) -> Json | None:
    text = _request_text(request, *arguments, **options)
    return dict(json.loads(text)) if text else None
