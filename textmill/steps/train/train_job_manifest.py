"""The TrainJob that trains one trial on several nodes, as each version of Kubeflow Trainer wants it written."""

from textmill.config.train_job import VARIABLE, TrainJobSettings
from textmill.runtime.environment import GPUS_VARIABLE
from textmill.runtime.pod import escape_for_kubernetes
from textmill.runtime.signals import GRACE_SECONDS
from textmill.runtime.workflow import Json

GROUP = "trainer.kubeflow.org"
VERSION = "v1alpha1"
PLURAL = "trainjobs"
NODE = "node"
"""What Trainer's runtimes call both the job and its container."""


def manifests(settings: TrainJobSettings, name: str, arguments: list[str], owners: list[Json]) -> list[Json]:
    """Return the TrainJob for each version of Trainer, newest first. `arguments` are for `textmill.worker`."""
    metadata = {
        "name": name,
        "labels": settings.labels | {"app.kubernetes.io/managed-by": "textmill"},
        "annotations": settings.annotations,
        "ownerReferences": owners,
    }
    common = {"runtimeRef": {"name": settings.runtime}, "trainer": _trainer(settings, arguments)}
    hardened = _pod(settings, hardened=True)
    with_grace = hardened | {"spec": hardened["spec"] | {"terminationGracePeriodSeconds": GRACE_SECONDS}}
    placements = [
        {"runtimePatches": [_patch(with_grace)]},  # 2.3
        {"runtimePatches": [_patch(hardened)]},  # 2.2
        {"podTemplateOverrides": [{"targetJobs": [{"name": NODE}], **_pod(settings, hardened=False)}]},  # 2.1
    ]
    kind = {"apiVersion": f"{GROUP}/{VERSION}", "kind": "TrainJob"}
    return [kind | {"metadata": metadata, "spec": common | placement} for placement in placements]


def _trainer(settings: TrainJobSettings, arguments: list[str]) -> Json:
    """Return the TrainJob's `trainer`: the image, command, environment and resources of each node."""
    plain = settings.environment | {
        GPUS_VARIABLE: str(settings.gpus),
        "TORCH_ELASTIC_SHUTDOWN_TIMEOUT": str(GRACE_SECONDS),
    }
    environment: list[Json] = [
        {"name": key, "value": escape_for_kubernetes(value)} for key, value in plain.items() if key != VARIABLE
    ]
    for variable in settings.secrets:
        source = {"name": variable.secret, "key": variable.key or variable.name, "optional": variable.optional}
        environment.append({"name": variable.name, "valueFrom": {"secretKeyRef": source}})
    resources = settings.resources.for_kubernetes()
    if settings.gpus:
        resources[settings.gpu_resource] = str(settings.gpus)
    return {
        "image": settings.image,
        # Trainer tells torchrun the ranks and the first node's address in PET_* variables.
        "command": ["torchrun", "--module", "textmill.worker"],
        "args": [escape_for_kubernetes(argument) for argument in arguments],
        "env": environment,
        "numNodes": settings.nodes,
        "numProcPerNode": settings.gpus or 1,
        "resourcesPerNode": {"requests": resources, "limits": resources},
    }


def _patch(pod: Json) -> Json:
    """Return the runtime patch that applies `pod` to the nodes."""
    jobs = [{"name": NODE, "template": {"spec": {"template": pod}}}]
    return {"manager": f"{GROUP}/textmill", "trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": jobs}}}}


def _pod(settings: TrainJobSettings, *, hardened: bool) -> Json:
    """Return the nodes' pod template: volumes, placement and account, and if `hardened` the security settings."""
    container: Json = {
        "name": NODE,
        "volumeMounts": [{"name": "shared-memory", "mountPath": "/dev/shm"}, {"name": "scratch", "mountPath": "/tmp"}],
    }
    spec: Json = {
        "containers": [container],
        "volumes": [
            {"name": "shared-memory", "emptyDir": {"medium": "Memory", "sizeLimit": settings.shared_memory}},
            {"name": "scratch", "emptyDir": {}},
        ],
        "nodeSelector": settings.node_selector,
        "tolerations": [toleration.model_dump(exclude_none=True) for toleration in settings.tolerations],
        "serviceAccountName": settings.service_account,
        "imagePullSecrets": [{"name": secret} for secret in settings.image_pull_secrets],
    }
    if hardened:
        spec["securityContext"] = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
        container["securityContext"] = {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        }
    # An Istio sidecar never exits, so the job would never complete.
    metadata = {"labels": settings.labels | {"sidecar.istio.io/inject": "false"}, "annotations": settings.annotations}
    return {"metadata": _without_empty(metadata), "spec": _without_empty(spec)}


def _without_empty(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if value}
