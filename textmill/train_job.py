"""Trains one trial on several nodes, as a Kubeflow Trainer TrainJob that the train step's pod follows."""

import json
import time
from pathlib import Path
from typing import Any

from kubernetes import client
from kubernetes.config import ConfigException
from kubernetes.config.incluster_config import InClusterConfigLoader
from urllib3.exceptions import HTTPError

from textmill.config.train_job import VARIABLE, TrainJobSettings
from textmill.errors import TextmillError, UserError
from textmill.gpus import GPUS_VARIABLE
from textmill.progress import say, warn
from textmill.termination import GRACE_SECONDS, Termination, on_sigterm
from textmill.wording import counted

GROUP, VERSION, PLURAL = "trainer.kubeflow.org", "v1alpha1", "trainjobs"

_NODE = "node"  # what Trainer's runtimes call both the job and its container
_GRACE = "terminationGracePeriodSeconds"
_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_POLL_SECONDS = 5.0
_REQUEST_SECONDS = 20  # a cancelled pod has 30 s to delete its TrainJob
_ATTEMPTS = 60  # outlasts a restart of the control plane
_POLLS_FOR_DELETION = 180

Json = dict[str, Any]


def run_train_job(settings: TrainJobSettings, name: str, arguments: list[str]) -> None:
    """Run `textmill.worker` with `arguments` on every GPU of every node, and return when it has ended well.

    A call with the `name` of a running TrainJob follows that one. A failed TrainJob stays, for its
    logs, until the next such call replaces it. SIGTERM and Ctrl-C delete it.
    """
    job = _TrainJob(name)
    with on_sigterm(Termination().request):
        try:
            _start(job, manifest(settings, name, arguments))
            _follow(job, settings)
        except (KeyboardInterrupt, SystemExit):
            job.discard()
            raise
    job.discard()


def manifest(settings: TrainJobSettings, name: str, arguments: list[str]) -> Json:
    plain = settings.environment | {
        GPUS_VARIABLE: str(settings.gpus),
        "TORCH_ELASTIC_SHUTDOWN_TIMEOUT": str(GRACE_SECONDS),
    }
    environment: list[Json] = [
        {"name": key, "value": _literal(value)} for key, value in plain.items() if key != VARIABLE
    ]
    for variable in settings.secrets:
        source = {"name": variable.secret, "key": variable.name, "optional": variable.optional}
        environment.append({"name": variable.name, "valueFrom": {"secretKeyRef": source}})
    resources = settings.resources.model_dump() | {settings.gpu_resource: str(settings.gpus)}
    # An Istio sidecar never exits, so the job would never complete.
    pod = {"metadata": {"labels": {"sidecar.istio.io/inject": "false"}}, "spec": _pod(settings)}
    jobs = [{"name": _NODE, "template": {"spec": {"template": pod}}}]
    return {
        "apiVersion": f"{GROUP}/{VERSION}",
        "kind": "TrainJob",
        "metadata": {"name": name, "labels": {"app.kubernetes.io/managed-by": "textmill"}},
        "spec": {
            "runtimeRef": {"name": settings.runtime},
            "trainer": {
                "image": settings.image,
                # Trainer tells torchrun the ranks and the first node's address in PET_* variables.
                "command": ["torchrun", "--module", "textmill.worker"],
                "args": [_literal(argument) for argument in arguments],
                "env": environment,
                "numNodes": settings.nodes,
                "numProcPerNode": settings.gpus,
                "resourcesPerNode": {"requests": resources, "limits": resources},
            },
            "runtimePatches": [
                {
                    "manager": f"{GROUP}/textmill",
                    "trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": jobs}}},
                }
            ],
        },
    }


def _pod(settings: TrainJobSettings) -> Json:
    container = {
        "name": _NODE,
        "volumeMounts": [{"name": "shared-memory", "mountPath": "/dev/shm"}, {"name": "scratch", "mountPath": "/tmp"}],
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }
    pod = {
        "containers": [container],
        "volumes": [
            {"name": "shared-memory", "emptyDir": {"medium": "Memory", "sizeLimit": settings.shared_memory}},
            {"name": "scratch", "emptyDir": {}},
        ],
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        _GRACE: GRACE_SECONDS,
        "nodeSelector": settings.node_selector,
        "tolerations": [toleration.model_dump(exclude_none=True) for toleration in settings.tolerations],
        "serviceAccountName": settings.service_account,
        "imagePullSecrets": [{"name": secret} for secret in settings.image_pull_secrets],
    }
    return {key: value for key, value in pod.items() if value}


def _literal(text: str) -> str:
    """Kubernetes expands `$(NAME)` in arguments and variables, and reads `$$` as `$`."""
    return text.replace("$", "$$")


class _TrainJob:
    """One TrainJob in this pod's namespace. k8s/base/rbac.yaml allows exactly these calls."""

    def __init__(self, name: str) -> None:
        configuration = client.Configuration()
        configuration.retries = False  # `_call` retries, and a cancelled pod has no time to
        try:
            InClusterConfigLoader(str(_ACCOUNT / "token"), str(_ACCOUNT / "ca.crt")).load_and_set(configuration)
            self.namespace = (_ACCOUNT / "namespace").read_text().strip()
        except (ConfigException, OSError) as error:
            raise UserError(
                f"Training on several nodes needs a pod with a service account token: {error}\n"
                "Run the pipeline on the cluster, or set gpu.nodes to 1 in the cluster profile."
            ) from None
        self.name = name
        self._api = client.CustomObjectsApi(client.ApiClient(configuration))

    def get(self) -> Json | None:
        return self._call("get", self.name, accept=404)

    def create(self, body: Json) -> None:
        # Without Strict, an older Trainer would drop the placement silently. 409: an answer was lost on its way.
        self._call("create", body, accept=409, field_validation="Strict")

    def delete(self, attempts: int | None = None) -> None:
        # In the foreground, the name stays taken until the pods are gone. A successor would inherit their status.
        self._call("delete", self.name, accept=404, attempts=attempts, propagation_policy="Foreground")

    def discard(self) -> None:
        try:
            self.delete(attempts=1)
        except TextmillError as error:
            warn(f"{error}\nRemove it with `kubectl -n {self.namespace} delete trainjob {self.name}`.")

    def _call(self, verb: str, what: object, *, accept: int, attempts: int | None = None, **more: str) -> Json | None:
        """None if the server answers with the status `accept`."""
        method = getattr(self._api, f"{verb}_namespaced_custom_object")
        for attempt in range(attempts or _ATTEMPTS):
            if attempt:
                time.sleep(_POLL_SECONDS)
            try:
                return dict(
                    method(GROUP, VERSION, self.namespace, PLURAL, what, _request_timeout=_REQUEST_SECONDS, **more)
                )
            except HTTPError as error:
                trouble = str(error)
            except client.ApiException as error:
                if error.status == accept:
                    return None
                trouble = _message(error)
                if 400 <= error.status < 500 and error.status != 429:
                    raise self._refusal(verb, error.status, trouble) from None
        raise TextmillError(f"Can't {verb} the TrainJob {self.name}: the Kubernetes API keeps failing. {trouble}")

    def _refusal(self, verb: str, status: int, message: str) -> TextmillError:
        refused = f"Kubernetes refuses to {verb} the TrainJob {self.name} in the namespace {self.namespace}: {message}"
        if status == 404:
            return UserError(
                f"Kubeflow Trainer is not installed: the cluster has no {PLURAL}.{GROUP}/{VERSION}.\n"
                "Install it, or set gpu.nodes to 1 in the cluster profile."
            )
        if status == 403 and f"cannot {verb} resource" in message:
            return UserError(f"{refused}\nBind the Role textmill-train-jobs of k8s/base to the run's service account.")
        if "unknown field" in message:
            return UserError(f"{refused}\nUpgrade Kubeflow Trainer to 2.2 or newer.")
        if status in (400, 403, 422):
            return UserError(f"{refused}\nCheck gpu.runtime and the rest of `gpu` in the cluster profile.")
        return TextmillError(refused)


def _start(job: _TrainJob, body: Json) -> None:
    found = job.get()
    if found and not _is_deleted(found) and not _condition(found, "Failed"):
        say(f"Following the TrainJob {job.name}, which an earlier attempt started")
        return
    if found:
        say(f"Replacing the TrainJob {job.name} of an earlier attempt")
        job.delete()
        _wait_until_gone(job)
    try:
        job.create(body)
    except UserError as error:
        if _GRACE not in str(error):
            raise
        say("This Kubeflow Trainer can't set a grace period, so the runtime's holds")
        (node,) = body["spec"]["runtimePatches"][0]["trainingRuntimeSpec"]["template"]["spec"]["replicatedJobs"]
        del node["template"]["spec"]["template"]["spec"][_GRACE]
        job.create(body)
    say(f"Created the TrainJob {job.name}")


def _wait_until_gone(job: _TrainJob) -> None:
    for _ in range(_POLLS_FOR_DELETION):
        if job.get() is None:
            return
        time.sleep(_POLL_SECONDS)
    raise TextmillError(
        f"The TrainJob {job.name} of an earlier attempt is deleted, but doesn't go away.\n"
        f"Look for pods that are stuck: {_kubectl(job, 'get pods')}"
    )


def _follow(job: _TrainJob, settings: TrainJobSettings) -> None:
    shown = None
    while True:
        found = job.get()
        if found and _condition(found, "Complete"):
            say(f"The TrainJob {job.name} is complete")
            return
        if found is None or _is_deleted(found):
            raise TextmillError(f"The TrainJob {job.name} was deleted before it ended.")
        if failed := _condition(found, "Failed"):
            raise TextmillError(
                f"The TrainJob {job.name} failed: {failed.get('reason')}: {failed.get('message')}\n"
                f"Its logs: {_kubectl(job, 'logs --prefix --tail=100')}"
            )
        if (state := _state(job, found, settings)) != shown:
            say(state)
            shown = state
        time.sleep(_POLL_SECONDS)


def _state(job: _TrainJob, found: Json, settings: TrainJobSettings) -> str:
    nodes = f"{counted(settings.nodes, 'node')} with {counted(settings.gpus, 'GPU')} each"
    if _condition(found, "Suspended"):
        return f"The TrainJob {job.name} is suspended, as when it waits in a queue"
    # These counts are of Jobs, not of pods. The one Job is ready when all its pods are.
    if any(status.get("ready") or status.get("succeeded") for status in found.get("status", {}).get("jobsStatus", [])):
        return f"Training on {nodes}: {_kubectl(job, 'logs --follow')}"
    return f"Waiting for {nodes}: {_kubectl(job, 'get pods')}"


def _kubectl(job: _TrainJob, command: str) -> str:
    return f"kubectl -n {job.namespace} {command} -l jobset.sigs.k8s.io/jobset-name={job.name}"


def _condition(found: Json, kind: str) -> Json | None:
    conditions = found.get("status", {}).get("conditions", [])
    return next((entry for entry in conditions if entry["type"] == kind and entry["status"] == "True"), None)


def _is_deleted(found: Json) -> bool:
    return "deletionTimestamp" in found["metadata"]


def _message(error: Any) -> str:
    try:
        return str(json.loads(error.body)["message"])
    except (TypeError, ValueError, KeyError):
        return f"{error.status} {error.reason}"
