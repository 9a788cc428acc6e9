"""Reads the Argo Workflow behind a KFP run. KFP says only that a run goes on or has failed; the Workflow says why."""

import base64
import gzip
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self

from textmill.runtime.redaction import without_credentials

Json = dict[str, Any]

STUCK_AFTER_SECONDS = 60
"""How long an image or a Secret may be missing before that counts as a mistake, and not as a brief outage."""

_SCHEDULED_TIME = "scheduledworkflows.kubeflow.org/workflowEpoch"
_IMAGE_CURE = "Check images and image_pull_secrets in the profile."
_CURES = {
    "ErrImagePull": _IMAGE_CURE,
    "ErrImageNeverPull": _IMAGE_CURE,
    "ImagePullBackOff": _IMAGE_CURE,
    "InvalidImageName": _IMAGE_CURE,
    "CreateContainerConfigError": "Check the Secrets that the profile names: `textmill doctor` looks at them.",
    "CreateContainerError": _IMAGE_CURE,
}
_STARTING_REASONS = ("", "PodInitializing", "ContainerCreating")
_KFP_LINE = re.compile(r"(?P<severity>[IWEF])\d{4} [\d:.]+ +\d+ \S+\] (?P<message>.*)")
_ARGO_LINE = re.compile(r"time=.* argo=true.*|Error: exit status \d+")


@dataclass(frozen=True)
class Obstacle:
    """Why a pod doesn't start, in the words of Kubernetes."""

    message: str

    @classmethod
    def of(cls, message: str) -> Self | None:
        """Return the obstacle in a pending pod's message, or None for a pod that is simply starting."""
        return None if message in _STARTING_REASONS else cls(message)

    @classmethod
    def of_pod(cls, pod: Json) -> Self | None:
        """Return the obstacle in a pod's manifest, or None. A pod that is not Argo's has no message in a Workflow."""
        status = pod["status"]
        if status.get("phase") != "Pending":
            return None
        states = [container.get("state", {}).get("waiting", {}) for container in status.get("containerStatuses", [])]
        states += [state for state in status.get("conditions", []) if state.get("reason") == "Unschedulable"]
        for state in states:
            if state.get("reason", "") not in _STARTING_REASONS:
                return cls(f"{state['reason']}: {state.get('message', '')}")
        return None

    @property
    def needs_user_action(self) -> bool:
        """Whether the user has to fix it. If not, waiting may help, as when a pool scales up or a quota comes free."""
        return self._reason in _CURES

    def __str__(self) -> str:
        cure = _CURES.get(self._reason, "It starts once there is room, as when its pool has scaled up.")
        return f"{self.message.rstrip('.')}.\n{cure}"

    @property
    def _reason(self) -> str:
        return self.message.partition(":")[0]


def resources_key(step: str) -> str:
    """Return the key under the profile's `resources` that holds for a step."""
    return {"shard": "tokenize", "encode": "tokenize", "route": "select", "evaluate_on_gpu": "evaluate"}.get(step, step)


@dataclass(frozen=True)
class Pod:
    """One attempt at a step, or at the driver that KFP runs before each step."""

    name: str
    task: str
    """Its place in the DAG, which all attempts share."""
    phase: str
    message: str
    started: datetime

    @property
    def is_driver(self) -> bool:
        """Whether it is KFP's driver of a step, and not the step itself."""
        return not self.task.endswith(".executor")

    @property
    def is_exit_handler(self) -> bool:
        """Whether it belongs to the exit handler, which is the finish step."""
        return ".onExit" in self.task

    @property
    def step(self) -> str:
        """The name of its step, such as `train`."""
        # KFP numbers the second task of one component, as in `evaluate-2`.
        return re.sub(r"(-\d+)?(-driver)?$", "", self.task.removesuffix(".executor").rpartition(".")[2])

    @property
    def title(self) -> str:
        """How a message names it at the start of a sentence."""
        return f"KFP's driver of {self.step}" if self.is_driver else f"The {self.step} step"

    @property
    def has_failed(self) -> bool:
        """Whether it has ended without success."""
        return self.phase in ("Failed", "Error")

    @property
    def obstacle(self) -> Obstacle | None:
        """What keeps it from starting, if anything does."""
        return Obstacle.of(self.message) if self.phase == "Pending" else None


@dataclass(frozen=True)
class Workflow:
    """The manifest of one run's Argo Workflow."""

    manifest: Json

    @property
    def name(self) -> str:
        """Its name in Kubernetes."""
        return str(self.manifest["metadata"]["name"])

    @property
    def run_id(self) -> str:
        """The id of its KFP run."""
        return str(self._labels["pipeline/runid"])

    @property
    def namespace(self) -> str:
        """The namespace that its pods run in."""
        return str(self.manifest["metadata"]["namespace"])

    @property
    def created(self) -> datetime:
        """When it was created."""
        return datetime.fromisoformat(self.manifest["metadata"]["creationTimestamp"])

    @property
    def scheduled(self) -> datetime:
        """When its schedule was due, or else when it was created."""
        epoch = self._labels.get(_SCHEDULED_TIME)
        return datetime.fromtimestamp(int(epoch), self.created.tzinfo) if epoch else self.created

    @property
    def schedule_id(self) -> str | None:
        """The id of the schedule that started it, or None if none did."""
        owners = self.manifest["metadata"].get("ownerReferences", [])
        return next((owner["uid"] for owner in owners if owner["kind"] == "ScheduledWorkflow"), None)

    @property
    def is_counted_by_schedule(self) -> bool:
        """Whether its schedule knows of it, and so starts no other run while it goes on.

        Before 2.17, KFP leaves its labels off a run of a stored pipeline, and then starts others beside it.
        """
        return _SCHEDULED_TIME in self._labels

    @property
    def is_cancelled(self) -> bool:
        """Whether it was cancelled. KFP does that by setting its deadline to zero, and Argo's tools by `shutdown`."""
        spec = self.manifest.get("spec", {})
        return spec.get("activeDeadlineSeconds") == 0 or bool(spec.get("shutdown"))

    @property
    def pods(self) -> list[Pod]:
        """All of its pods, oldest first."""
        status = self.manifest.get("status", {})
        nodes = status.get("nodes") or {}
        if compressed := status.get("compressedNodes"):
            nodes = json.loads(gzip.decompress(base64.b64decode(compressed)))
        pods = [self._pod(node) for node in nodes.values() if node["type"] == "Pod"]
        return sorted(pods, key=lambda pod: pod.started)

    @property
    def active_pods(self) -> list[Pod]:
        """The pods that are pending or running, oldest first."""
        return [pod for pod in self.pods if pod.phase in ("Pending", "Running")]

    @property
    def failed_pods(self) -> list[Pod]:
        """The last attempts that failed, oldest first. The exit handler's come last, since they follow a failure."""
        last_attempts = {pod.task: pod for pod in self.pods}.values()
        return [pod for pod in last_attempts if pod.has_failed]

    def original_parameter(self, argument: str) -> str:
        """Return the run parameter that has reached a step as `argument`, or else `argument` itself.

        On its way Kubernetes has read `$$` as `$`: in the pod of the run's first driver, and again in the step's.
        """
        for parameter in self._run_parameters():
            if isinstance(parameter, str) and parameter.replace("$$", "$").replace("$$", "$") == argument:
                return parameter
        return argument

    def explain_failure(self, read_log: Callable[[str], str | None]) -> str | None:
        """Say which pod failed first, and why. `read_log` gets a pod's name."""
        if not self.failed_pods:
            return self.manifest.get("status", {}).get("message") or None
        pod = self.failed_pods[0]
        if "OOMKilled" in pod.message:
            cure = "" if pod.is_driver else f" Raise resources.{resources_key(pod.step)}.memory in the profile."
            return f"{pod.title} was killed for lack of memory.{cure}"
        if "ephemeral" in pod.message:
            key = resources_key(pod.step)
            return (
                f"{pod.title} was evicted for lack of disk. Set or raise resources.{key}.disk in the profile, "
                "or for a pod with GPUs give the pool's nodes larger disks."
            )
        if pod.message == "pod deleted" or "exit code 143" in pod.message:
            return f"{pod.title} lost its pod, as in an eviction or with a lost node, and had no retry left."
        cause = failure_in_log(read_log(pod.name) or "") if "exit code" in pod.message else None
        return without_credentials(f"{pod.title} failed: {cause or pod.message}")

    @property
    def _labels(self) -> dict[str, str]:
        return dict(self.manifest["metadata"].get("labels", {}))

    def _run_parameters(self) -> list[object]:
        """Return the values of the run's parameters, which KFP passes to the run's first driver."""
        for template in self.manifest.get("spec", {}).get("templates", []):
            for task in template.get("dag", {}).get("tasks", []):
                for argument in task.get("arguments", {}).get("parameters", []):
                    if task["name"] == "root-driver" and argument["name"] == "runtime-config":
                        return list(json.loads(argument["value"]).get("parameterValues", {}).values())
        return []

    def _pod(self, node: Json) -> Pod:
        number = node["id"].rpartition("-")[2]
        return Pod(
            name=f"{self.name}-{node['templateName']}-{number}",
            task=re.sub(r"\(\d+\)", "", node["name"]),
            phase=node["phase"],
            message=node.get("message", ""),
            started=datetime.fromisoformat(node["startedAt"]),
        )


def failure_in_log(log: str) -> str | None:
    """Find the cause of a failure in a pod's log, among the lines of KFP's launcher and Argo's executor."""
    step_lines: list[str] = []
    fatal = None
    for line in log.splitlines():
        if from_kfp := _KFP_LINE.fullmatch(line):
            if from_kfp["severity"] == "F":
                fatal = from_kfp["message"]
        elif line.strip() and not _ARGO_LINE.fullmatch(line):
            step_lines.append(line)
    if fatal and "exit status" not in fatal:  # KFP's own program failed, or saw the step die of a signal
        return re.sub(r"^KFP driver: driver\.\w+\(.*?\) failed: |^failed to execute component: ", "", fatal)
    # textmill's own message starts with `error: `, and may have several lines.
    _, marker, message = "\n".join(["", *step_lines]).rpartition("\nerror: ")
    if marker:
        return message
    return step_lines[-1] if step_lines else fatal
