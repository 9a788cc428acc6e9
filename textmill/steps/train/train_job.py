"""Trains one trial on several nodes, as a Kubeflow Trainer TrainJob that the train step's pod follows."""

import hashlib
import json
import time
import uuid
from typing import Any

from kubernetes import client
from urllib3.exceptions import HTTPError

from textmill.config.train_job import TrainJobSettings
from textmill.jobs.job import Job
from textmill.jobs.records import Failure, StartedTrainJob
from textmill.runtime.errors import TextmillError, UserError
from textmill.runtime.kubernetes_api import Namespace
from textmill.runtime.progress import say, warn
from textmill.runtime.signals import Termination, on_sigterm
from textmill.runtime.text import counted
from textmill.runtime.workflow import STUCK_AFTER_SECONDS, Json, Obstacle
from textmill.steps.train.train_job_manifest import GROUP, PLURAL, VERSION, manifests

_POLL_SECONDS = 5.0
_REQUEST_SECONDS = 20  # a cancelled pod has 30 s to delete its TrainJob
_ATTEMPTS = 60  # outlasts a restart of the control plane
_POLLS_FOR_DELETION = 36  # longer than the pods' grace period
_LOG_LINES = 30


def run_train_job(settings: TrainJobSettings, job: Job, trial: int) -> None:
    """Run `textmill.worker` on every node, and return when it has ended well.

    If an earlier attempt has left its TrainJob running, that one is followed. It is deleted however it ends, unless
    the Kubernetes API is down: then it stays for a retry.
    """
    namespace = Namespace.of_this_pod()
    if namespace is None:
        raise UserError(
            "Training on several nodes needs a pod with a service account token.\n"
            "Run the pipeline on the cluster, or set gpu.nodes to 1 in the cluster profile."
        )
    with on_sigterm(Termination().request):
        try:
            train_job = _resume(namespace, job, trial)
            if train_job is None:
                train_job = _create(namespace, settings, job, trial)
            _Follower(train_job, settings, job, trial).follow()
        except _ApiDownError:
            raise
        except BaseException:
            _discard(namespace, job, trial)
            raise
    _discard(namespace, job, trial)


def discard_train_jobs(namespace: Namespace, job: Job) -> None:
    """Delete the TrainJobs that a job has left. KFP stops a cancelled step before it can do that itself."""
    for trial in job.trials_with(StartedTrainJob):
        _discard(namespace, job, trial)


def waiting_train_job(job: Job) -> StartedTrainJob | None:
    """Return a TrainJob of the job whose pods don't all start, or None."""
    started = (job.load(StartedTrainJob, trial) for trial in job.trials_with(StartedTrainJob))
    return next((train_job for train_job in started if train_job.obstacle), None)


class _ApiDownError(TextmillError):
    """The Kubernetes API has failed for minutes."""


class _TrainJob:
    """One TrainJob. k8s/base/rbac.yaml allows exactly these calls."""

    def __init__(self, namespace: Namespace, name: str) -> None:
        self.namespace = namespace
        self.name = name
        self._api = client.CustomObjectsApi(namespace.api)

    def get(self) -> Json | None:
        return self._call("get", self.name, accept=404)

    def create(self, body: Json) -> None:
        # Without Strict, an older Trainer would drop the placement silently. 409: an answer was lost on its way.
        self._call("create", body, accept=409, field_validation="Strict")

    def delete(self, attempts: int | None = None) -> None:
        # Not in the foreground, where Trainer creates the pods' JobSet again for as long as the TrainJob lingers.
        self._call("delete", self.name, accept=404, attempts=attempts, propagation_policy="Background")

    def pods(self) -> list[Json] | None:
        return self.namespace.pods(f"jobset.sigs.k8s.io/jobset-name={self.name}")

    def _call(self, verb: str, what: object, *, accept: int, attempts: int | None = None, **more: str) -> Json | None:
        """Call the API with retries, and return its answer, or None if that has the status `accept`."""
        method = getattr(self._api, f"{verb}_namespaced_custom_object")
        for attempt in range(attempts or _ATTEMPTS):
            if attempt:
                time.sleep(_POLL_SECONDS)
            try:
                return dict(
                    method(GROUP, VERSION, self.namespace.name, PLURAL, what, _request_timeout=_REQUEST_SECONDS, **more)
                )
            except HTTPError as error:
                trouble = str(error)
            except client.ApiException as error:
                if error.status == accept:
                    return None
                trouble = _message(error)
                if 400 <= error.status < 500 and error.status != 429:
                    raise self._refusal(verb, error.status, trouble) from None
        raise _ApiDownError(f"Can't {verb} the TrainJob {self.name}: the Kubernetes API keeps failing. {trouble}")

    def _refusal(self, verb: str, status: int, message: str) -> TextmillError:
        """Return the error that says what to do about a request that Kubernetes refused."""
        refused = f"Kubernetes refuses to {verb} the TrainJob {self.name} in {self.namespace.name}: {message}"
        if status == 404:
            return UserError(
                f"Kubeflow Trainer is not installed: the cluster has no {PLURAL}.{GROUP}/{VERSION}.\n"
                "Install it, or set gpu.nodes to 1 in the cluster profile."
            )
        if status == 403 and f"cannot {verb} resource" in message:
            return UserError(f"{refused}\nBind the Role textmill-train-jobs of k8s/base to the run's service account.")
        if "unknown field" in message:
            return _UnknownFieldError(f"{refused}\nUpgrade Kubeflow Trainer to 2.1 or newer.")
        if status in (400, 403, 422):
            return UserError(f"{refused}\nCheck gpu.runtime and the rest of `gpu` in the cluster profile.")
        return TextmillError(refused)


class _UnknownFieldError(UserError):
    """The manifest is for another version of Trainer."""


def _resume(namespace: Namespace, job: Job, trial: int) -> _TrainJob | None:
    """Return an earlier attempt's TrainJob if it can go on. If not, wait until its pods have saved and gone."""
    started = job.find(StartedTrainJob, trial)
    if started is None:
        return None
    earlier = _TrainJob(namespace, started.name)
    found = earlier.get()
    if found and not _is_deleted(found) and not _condition(found, "Failed"):
        say(f"Following the TrainJob {earlier.name}, which an earlier attempt started")
        return earlier
    say(f"Replacing the TrainJob {earlier.name} of an earlier attempt")
    earlier.delete()
    for _ in range(_POLLS_FOR_DELETION):  # a pod on a lost node never goes
        if earlier.pods() == []:
            break
        time.sleep(_POLL_SECONDS)
    return None


def _create(namespace: Namespace, settings: TrainJobSettings, job: Job, trial: int) -> _TrainJob:
    """Create the trial's TrainJob, in the newest form that the cluster's Trainer takes."""
    # A name of its own, so that it inherits nothing from a TrainJob that is still being deleted.
    name = f"textmill-{hashlib.sha256(job.id.encode()).hexdigest()[:12]}-{trial}-{uuid.uuid4().hex[:5]}"
    train_job = _TrainJob(namespace, name)
    job.save(StartedTrainJob(name=name), trial)
    *newer, oldest = manifests(settings, name, [job.id, str(trial)], _owners(namespace))
    for manifest in newer:
        try:
            train_job.create(manifest)
            break
        except _UnknownFieldError:
            continue
    else:
        train_job.create(oldest)
    say(f"Created the TrainJob {name}")
    return train_job


def _owners(namespace: Namespace) -> list[Json]:
    """Return the owner of this pod, the run's Workflow, so that deleting the run deletes the TrainJob."""
    pod = namespace.own_pod()
    owners = pod["metadata"].get("ownerReferences", []) if pod else []
    return [{key: owner[key] for key in ("apiVersion", "kind", "name", "uid")} for owner in owners]


def _discard(namespace: Namespace, job: Job, trial: int) -> None:
    """Delete the trial's TrainJob, if it has one. A failure is only a warning."""
    if started := job.find(StartedTrainJob, trial):
        try:
            _TrainJob(namespace, started.name).delete(attempts=1)
        except TextmillError as error:
            warn(f"{error}\nIf it exists, remove it: kubectl -n {namespace.name} delete trainjob {started.name}")


class _Follower:
    """Reports what becomes of a TrainJob and its pods. A failure deletes the pods' logs, so it reads them early."""

    def __init__(self, train_job: _TrainJob, settings: TrainJobSettings, job: Job, trial: int) -> None:
        self._train_job = train_job
        self._settings = settings
        self._job = job
        self._trial = trial
        self._state: str | None = None
        self._needs_user_action: bool | None = None
        """Whether the current obstacle needs the user. None if there is no obstacle."""
        self._waiting_since = 0.0
        self._saved: StartedTrainJob | None = None
        self._crashes: set[str] = set()
        self._last_crash = ""

    def follow(self) -> None:
        """Return when the TrainJob is complete, and raise when it has failed or can't start."""
        name = self._train_job.name
        while True:
            found = self._train_job.get()
            if found and _condition(found, "Complete"):
                say(f"The TrainJob {name} is complete")
                return
            if found is None or _is_deleted(found):
                raise TextmillError(f"The TrainJob {name} was deleted before it ended.")
            if (failure := self._job.find(Failure, self._trial)) and failure.lasting:
                raise failure.as_error()  # Kubernetes would restart the pods, only for them to find it again
            pods = self._train_job.pods()
            for pod in pods or []:
                self._report_crash(pod)
            if failed := _condition(found, "Failed"):
                reason = f"{failed.get('reason')}: {failed.get('message')}"
                raise TextmillError(f"The TrainJob {name} failed: {reason}\n{self._last_crash}".rstrip())
            if pods is not None:
                self._report_obstacles(pods)
            self._report_state(found)
            time.sleep(_POLL_SECONDS)

    def _report_state(self, found: Json) -> None:
        settings = self._settings
        nodes = counted(settings.nodes, "node")
        if settings.gpus:
            nodes += f" with {counted(settings.gpus, 'GPU')} each"
        # These counts are of Jobs, not of pods. The one Job is ready when all its pods are.
        jobs = found.get("status", {}).get("jobsStatus", [])
        if _condition(found, "Suspended"):
            state = f"The TrainJob {self._train_job.name} is suspended, as when it waits in a queue"
        elif any(status.get("ready") or status.get("succeeded") for status in jobs):
            state = f"Training on {nodes}"
        else:
            state = f"Waiting for {nodes}"
        if state != self._state:
            say(state)
            self._state = state

    def _report_obstacles(self, pods: list[Json]) -> None:
        """Record what keeps a pod from starting, and raise if that needs mending and has lasted too long."""
        message, needs_user_action = _worst_obstacle(pods) or (None, None)
        if needs_user_action != self._needs_user_action:
            self._needs_user_action = needs_user_action
            self._waiting_since = time.time()
            if message:
                warn(message)
        record = StartedTrainJob(name=self._train_job.name, obstacle=message, obstacle_since=self._waiting_since)
        if record != self._saved:  # also on the first poll, which clears what an earlier attempt recorded
            self._job.save(record, self._trial)
            self._saved = record
        if needs_user_action and time.time() - self._waiting_since > STUCK_AFTER_SECONDS:
            raise TextmillError(message)  # no UserError, which is never retried: a registry may only have been down

    def _report_crash(self, pod: Json) -> None:
        """Warn once of each container that crashed, with the end of its log."""
        name = pod["metadata"]["name"]
        for status in pod["status"].get("containerStatuses", []):
            is_restarted = "terminated" not in status.get("state", {})
            ended = status.get("lastState" if is_restarted else "state", {}).get("terminated")
            if not ended or ended["exitCode"] == 0:
                continue
            crash = f"{name} {ended.get('startedAt')}"
            if crash in self._crashes:
                continue
            self._crashes.add(crash)
            self._last_crash = f"Its pod {name} ended with exit code {ended['exitCode']}."
            if ended.get("reason") == "OOMKilled":
                self._last_crash = f"Its pod {name} was killed for lack of memory. Raise resources.train.memory."
            log = self._train_job.namespace.log(name, status["name"], previous=is_restarted) or ""
            warn("\n".join([self._last_crash, *log.splitlines()[-_LOG_LINES:]]))


def _worst_obstacle(pods: list[Json]) -> tuple[str, bool] | None:
    """Return why a pod doesn't start and whether that needs the user, or None. One that needs the user goes first."""
    found = [
        (f"The TrainJob's pod {pod['metadata']['name']} doesn't start: {obstacle}", obstacle.needs_user_action)
        for pod in pods
        if (obstacle := Obstacle.of_pod(pod))
    ]
    return max(found, key=lambda entry: entry[1], default=None)


def _condition(found: Json, kind: str) -> Json | None:
    """Return a TrainJob's condition of this type if it holds, or else None."""
    conditions = found.get("status", {}).get("conditions", [])
    return next((entry for entry in conditions if entry["type"] == kind and entry["status"] == "True"), None)


def _is_deleted(found: Json) -> bool:
    return "deletionTimestamp" in found["metadata"]


def _message(error: Any) -> str:
    try:
        return str(json.loads(error.body)["message"])
    except (TypeError, ValueError, KeyError):
        return f"{error.status} {error.reason}"
