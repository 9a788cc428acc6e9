"""Points a model's Deployment or InferenceService at its champion, and waits until it is ready."""

import time
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from urllib.parse import urlsplit

from kubernetes import client
from urllib3.exceptions import HTTPError

from textmill.config.cluster import Deploy
from textmill.deploy.servers import SERVERS, Server
from textmill.jobs.records import Rollout
from textmill.runtime.errors import TextmillError, UnavailableError, UserError
from textmill.runtime.kubernetes_api import TIMEOUT, Namespace
from textmill.runtime.progress import announce
from textmill.runtime.workflow import Json
from textmill.tracking.registry import CHAMPION, Registry

POLL_SECONDS = 2.0
_MOST_PATCHES = 10
_CURE = "promote the champion again, with `textmill promote --cluster`."


class Deployer:
    """Deploys one model. `api` is None if this process has no way to Kubernetes, and `namespace` is the default one.

    What goes wrong in Kubernetes is not raised, since the champion has moved by then. It is told in the `Rollout`.
    """

    def __init__(
        self, api: client.ApiClient | None, namespace: str, settings: Deploy, registry: Registry, model: str
    ) -> None:
        self._api = api
        self._namespace = settings.namespace or namespace
        self._settings = settings
        self._registry = registry
        self._model = model
        self._name = settings.models[model]
        self._kind = SERVERS[settings.kind]
        self._has_changed = False
        self._failure: str | None = None

    def point_at_champion(self) -> None:
        """Patch the object until it names the champion. Someone else may be moving that, or patching too."""
        try:
            for _ in range(_MOST_PATCHES):
                server = self._read()
                version = self._champion()
                if server.model_uri == self._uri(version):
                    return
                self._patch(server, version)
            raise TextmillError("something keeps changing it back, as a GitOps controller would.")
        except TextmillError as error:
            self._failure = f"{error} Then {_CURE}"

    def wait(self) -> Rollout:
        """Return the rollout once it is ready or has failed, or when `deploy.minutes` have passed."""
        if self._failure:
            return self._rollout(None, self._failure)
        announce(f"The champion has moved. Waiting for the {self._settings.kind} {self._name} to serve it")
        deadline = time.monotonic() + 60 * self._settings.minutes
        while True:
            rollout, may_change = self._look()
            if not may_change or time.monotonic() > deadline:
                return rollout
            time.sleep(POLL_SECONDS)

    def look(self) -> Rollout:
        """Return the rollout as it is now."""
        return self._look()[0]

    def _look(self) -> tuple[Rollout, bool]:
        """Return the rollout, and whether waiting may change it."""
        try:
            server = self._read()
            if server.model_uri != self._uri(self._champion()):
                problem = f"it is pointed at {server.model_uri or 'no version'}. To change that, {_CURE}"
                return self._rollout(server, problem), False
        except TextmillError as error:
            return self._rollout(None, str(error)), isinstance(error, UnavailableError)
        assert self._api
        pods = Namespace(self._api, self._namespace).pods(server.pod_selector)
        obstacle = server.why_not_ready(pods, has_changed=self._has_changed)
        return self._rollout(server, obstacle), obstacle is not None and not server.has_given_up

    def _rollout(self, server: Server | None, problem: str | None) -> Rollout:
        return Rollout(
            kind=self._settings.kind,
            name=self._name,
            namespace=self._namespace,
            model_uri=server.model_uri if server else None,
            ready=problem is None,
            problem=problem,
        )

    def _champion(self) -> int:
        if (version := self._registry.aliases(self._model).get(CHAMPION)) is None:
            raise UserError(f"{self._model} has no champion.")
        return version

    def _uri(self, version: int) -> str:
        return f"models:/{self._model}/{version}"

    def _storage_uri(self, version: int) -> str:
        """Return where a version's files lie, as KServe can download them: it doesn't speak to MLflow."""
        uri = str(self._registry.client.get_model_version_download_uri(self._model, str(version)))
        parts = urlsplit(uri)
        if parts.scheme != "mlflow-artifacts":
            return uri
        if not self._settings.artifact_root:
            raise UserError(
                "MLflow proxies the model's files, and KServe can't download from it. Set deploy.artifact_root in the "
                "profile to the MLflow server's --artifacts-destination."
            )
        return self._settings.artifact_root.rstrip("/") + parts.path

    def _read(self) -> Server:
        return self._kind(self._request(client.CustomObjectsApi.get_namespaced_custom_object))

    def _patch(self, server: Server, version: int) -> None:
        """Point the object at a version, unless it has changed since it was read."""
        patch = {
            "metadata": {"resourceVersion": server.manifest["metadata"]["resourceVersion"]},
            "spec": server.patch(self._uri(version), partial(self._storage_uri, version)),
        }
        try:
            self._request(client.CustomObjectsApi.patch_namespaced_custom_object, patch)
        except _ConflictError:
            return
        self._has_changed = True

    def _request(self, method: Callable[..., Json], *body: Json) -> Json:
        """Call a method of the API for objects of any kind on this object, and explain its failure."""
        if self._api is None:
            raise UserError("there is no kubeconfig here. Set KUBECONFIG, or client.kube_context.")
        group, version, plural = self._kind.resource
        place = (group, version, self._namespace, plural, self._name)
        try:
            return method(client.CustomObjectsApi(self._api), *place, *body, _request_timeout=TIMEOUT)
        except HTTPError:
            raise UnavailableError("Kubernetes doesn't answer. Check that `kubectl version` works.") from None
        except client.ApiException as error:
            raise _explained(error, plural) from None


class _ConflictError(TextmillError):
    """The object has changed since it was read."""


def _explained(error: client.ApiException, plural: str) -> TextmillError:
    if error.status == HTTPStatus.CONFLICT:
        return _ConflictError()
    if error.status == HTTPStatus.NOT_FOUND:
        return UserError("it doesn't exist. Create it, as in k8s/serving, or correct deploy in the profile.")
    if error.status == HTTPStatus.FORBIDDEN:
        return UserError(f"Kubernetes forbids it. It takes the verbs get and patch on {plural}, as in k8s/serving.")
    answer = f"Kubernetes answers {error.status} {error.reason}: {str(error.body)[:300].strip()}"
    is_passing = error.status == HTTPStatus.TOO_MANY_REQUESTS or error.status >= HTTPStatus.INTERNAL_SERVER_ERROR
    return UnavailableError(answer) if is_passing else UserError(answer)
