"""The two kinds of object that can serve a model: where each names its model, and when it is ready with it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

from textmill.runtime.errors import UserError
from textmill.runtime.pod import escape_for_kubernetes
from textmill.runtime.workflow import Json, Obstacle

MODEL_VARIABLE = "TEXTMILL_MODEL_URI"
"""Names the version in a serving container. A registered model adds its value to each prediction."""


class Server(ABC):
    """The manifest of an object that serves one model."""

    resource: ClassVar[tuple[str, str, str]]
    """Its API's group, version and plural."""

    def __init__(self, manifest: Json) -> None:
        self.manifest = manifest

    @property
    def model_uri(self) -> str | None:
        """The version that it is pointed at, if any."""
        return _model_in(self._containers())

    @property
    @abstractmethod
    def pod_selector(self) -> str:
        """The label selector of its pods."""

    @abstractmethod
    def patch(self, model_uri: str, storage_uri: Callable[[], str]) -> Json:
        """Return the `spec` of a merge patch that points it at a version. `storage_uri` finds the version's files."""

    @abstractmethod
    def why_not_ready(self, pods: list[Json] | None, *, has_changed: bool) -> str | None:
        """Return why not every request goes to its version yet, or None if each does.

        `pods` is None if they can't be listed. `has_changed` says that it has just been patched.
        """

    @property
    def has_given_up(self) -> bool:
        """Whether waiting can't make it ready."""
        return False

    @abstractmethod
    def _containers(self) -> list[Json]:
        """Return the containers that may have the variable."""

    def _trouble_in(self, pods: list[Json] | None) -> str | None:
        """Return what keeps one of the pods with its version from starting, or None."""
        for pod in pods or []:
            if _model_in(pod["spec"]["containers"]) != self.model_uri:
                continue
            name = pod["metadata"]["name"]
            if obstacle := Obstacle.of_pod(pod):
                return f"its pod {name} doesn't start. {obstacle.message}"
            status = pod["status"]
            for container in status.get("initContainerStatuses", []) + status.get("containerStatuses", []):
                ended = container.get("lastState", {}).get("terminated")
                if ended and not container["ready"]:
                    log = f"kubectl -n {pod['metadata']['namespace']} logs {name} -c {container['name']} --previous"
                    return f"its pod keeps ending ({ended.get('reason')}, status {ended['exitCode']}). See: {log}"
        return None


class Deployment(Server):
    """A Deployment whose container loads the version that its variable names."""

    resource = ("apps", "v1", "deployments")

    @property
    def pod_selector(self) -> str:
        labels = self.manifest["spec"]["template"]["metadata"]["labels"]
        return ",".join(f"{key}={value}" for key, value in labels.items())

    def patch(self, model_uri: str, storage_uri: Callable[[], str]) -> Json:
        if self.model_uri is None:
            raise UserError(
                f"none of its containers has the variable {MODEL_VARIABLE}. Add it, and load the model from "
                f"$({MODEL_VARIABLE}), as k8s/serving/deployment does."
            )
        containers = [_with_model(each, model_uri) if _model_in([each]) else each for each in self._containers()]
        return {"template": {"spec": {"containers": containers}}}

    def why_not_ready(self, pods: list[Json] | None, *, has_changed: bool) -> str | None:
        # These are the conditions that `kubectl rollout status` waits for.
        status = self.manifest.get("status", {})
        wanted = self.manifest["spec"]["replicas"]
        updated = status.get("updatedReplicas", 0)
        if not self._is_observed:
            return "Kubernetes has not acted on the change yet."
        if updated >= wanted and updated == status.get("replicas", 0) == status.get("availableReplicas", 0):
            return None
        if self.manifest["spec"].get("paused"):
            return "it is paused. Resume it with `kubectl rollout resume`."
        refusal = _condition(self.manifest, "ReplicaFailure").get("message")
        return self._trouble_in(pods) or refusal or "not all of its new pods are ready."

    @property
    def has_given_up(self) -> bool:
        is_overdue = _condition(self.manifest, "Progressing").get("reason") == "ProgressDeadlineExceeded"
        return self._is_observed and (is_overdue or bool(self.manifest["spec"].get("paused")))

    @property
    def _is_observed(self) -> bool:
        observed = self.manifest.get("status", {}).get("observedGeneration", 0)
        return bool(observed >= self.manifest["metadata"]["generation"])

    def _containers(self) -> list[Json]:
        return list(self.manifest["spec"]["template"]["spec"]["containers"])


class InferenceService(Server):
    """KServe's InferenceService, whose predictor downloads the version's files from `storageUri`."""

    resource = ("serving.kserve.io", "v1beta1", "inferenceservices")

    @property
    def pod_selector(self) -> str:
        return f"serving.kserve.io/inferenceservice={self.manifest['metadata']['name']},component=predictor"

    def patch(self, model_uri: str, storage_uri: Callable[[], str]) -> Json:
        (model,) = self._containers()
        if not model:
            raise UserError("it has no spec.predictor.model. Write it as k8s/serving/kserve does.")
        return {"predictor": {"model": {"storageUri": storage_uri(), "env": _with_model(model, model_uri)["env"]}}}

    def why_not_ready(self, pods: list[Json] | None, *, has_changed: bool) -> str | None:
        # Its status doesn't say which spec it is about: observedGeneration is that of a child. So the pods have to.
        if pods is None:
            return "its pods can't be listed. That takes the verb list on pods in its namespace."
        pods = [pod for pod in pods if _is_live(pod)]
        if trouble := self._trouble_in(pods):
            return trouble
        if any(_model_in(pod["spec"]["containers"]) != self.model_uri for pod in pods):
            return "a pod with another version is still running."
        if has_changed and not pods:  # even one that scales to zero starts a pod to try a new revision
            return "KServe has not started a pod yet."
        if any(_condition(pod, "Ready").get("status") != "True" for pod in pods):
            return "not all of its new pods are ready."
        ready = _condition(self.manifest, "Ready")
        return None if ready.get("status") == "True" else ready.get("message") or "KServe doesn't call it ready."

    def _containers(self) -> list[Json]:
        return [self.manifest["spec"]["predictor"].get("model", {})]


SERVERS: dict[str, type[Server]] = {"Deployment": Deployment, "InferenceService": InferenceService}


def _model_in(containers: list[Json]) -> str | None:
    """Return the value of the first of these containers' variables that names a version, or None."""
    for container in containers:
        for variable in container.get("env", []):
            if variable["name"] == MODEL_VARIABLE:
                return str(variable.get("value") or "no version").replace("$$", "$")
    return None


def _with_model(container: Json, model_uri: str) -> Json:
    variable = {"name": MODEL_VARIABLE, "value": escape_for_kubernetes(model_uri)}
    # First, since only a later variable can refer to it.
    others = [other for other in container.get("env", []) if other["name"] != MODEL_VARIABLE]
    return container | {"env": [variable, *others]}


def _condition(manifest: Json, kind: str) -> Json:
    conditions = manifest.get("status", {}).get("conditions", [])
    return next((condition for condition in conditions if condition["type"] == kind), {})


def _is_live(pod: Json) -> bool:
    return "deletionTimestamp" not in pod["metadata"] and pod["status"].get("phase") not in ("Failed", "Succeeded")
