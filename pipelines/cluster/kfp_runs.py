"""What KFP and Argo know of a run. The store knows more, but nothing of a pod that didn't start or was killed."""

import contextlib
import json
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Self

from textmill.config.cluster import Cluster
from textmill.jobs.job import Job
from textmill.jobs.records import Ending, Start
from textmill.jobs.status import RunStatus, job_status
from textmill.pipelines.cluster.addresses import OnlyInClusterError, environment_of
from textmill.pipelines.cluster.connection import connected
from textmill.pipelines.cluster.kubeconfig import open_namespace
from textmill.runtime.errors import TextmillError
from textmill.runtime.pod import kfp_run_url
from textmill.runtime.progress import warn
from textmill.runtime.workflow import STUCK_AFTER_SECONDS, Pod, Workflow
from textmill.steps.finish import CANCELLED, close_job
from textmill.steps.train.train_job import waiting_train_job
from textmill.store.entries import Store

_LARGEST_PAGE = 200  # KFP's own limit

ENDED_STATES = ("SUCCEEDED", "SKIPPED", "FAILED", "CANCELED")


@dataclass(frozen=True)
class KfpRun:
    """One run as KFP and Argo saw it at the moment it was read."""

    cluster: Cluster
    record: Any
    """As the kfp client returns it."""
    workflow: Workflow | None
    """None until Argo has taken the run up, or if KFP doesn't hand it out."""

    @classmethod
    def read(cls, cluster: Cluster, run_id: str) -> Self:
        """Fetch a run and its Workflow from KFP."""
        with connected(cluster) as client:
            # In this order, the Workflow is never older than a state that says that the run has ended.
            return cls(cluster, client.get_run(run_id), client.workflow(run_id))

    @property
    def id(self) -> str:
        """The run's id in KFP, which is also its job's id in the store."""
        return str(self.record.run_id)

    @property
    def url(self) -> str:
        """The link to the run in KFP's UI."""
        return kfp_run_url(self.cluster.host, self.id)

    @property
    def has_ended(self) -> bool:
        """Whether it is over, however it ended."""
        return self.record.state in ENDED_STATES

    @property
    def is_cancelled(self) -> bool:
        """Whether it was cancelled. KFP's state alone doesn't tell: it goes from CANCELING to FAILED."""
        return self.record.state in ("CANCELING", "CANCELED") or bool(self.workflow and self.workflow.is_cancelled)

    @property
    def waiting_pods(self) -> list[Pod]:
        """The pods that something keeps from starting."""
        return [pod for pod in self._active_pods if pod.obstacle]

    def pod_log(self, pod: str) -> str | None:
        """Return a pod's log, or None. It asks KFP and then Kubernetes, since Kubeflow's gateway drops the request."""
        with connected(self.cluster) as client:
            log: str | None = client.pod_log(self.id, pod)
        if log is not None or self.workflow is None:
            return log
        namespace = open_namespace(self.cluster, self.workflow.namespace)
        return namespace.log(pod) if namespace else None

    def explain_failure(self) -> str | None:
        """Return which pod failed first and why, or None if that is not known."""
        return self.workflow.explain_failure(self.pod_log) if self.workflow else None

    def close(self, job: Job) -> None:
        """Do the exit handler's work for a run that has ended without it, as far as this machine can."""
        if self.record.state == "SUCCEEDED" or job.find(Ending) or job.find(Start) is None:
            return
        environment = None
        with contextlib.suppress(OnlyInClusterError):
            environment = environment_of(self.cluster)
        try:
            close_job(environment, job, cancelled=self.is_cancelled, cause=self.explain_failure())
        except TextmillError as error:
            warn(f"{error}\nThe next run will close this one in MLflow.")

    def status(self, store: Store | None) -> RunStatus:
        """Return the run's status: what the store has recorded, completed and corrected by what KFP knows."""
        job = Job(store, self.id) if store else None
        status = job_status(job) if job else None
        if status is None:
            status = RunStatus(id=self.id, started=self.record.created_at)
        status.name = status.name or self._experiment_name()
        status.started = self.record.created_at
        status.kfp_url = self.url
        if self.has_ended:
            self._fill_in_ended(status, job)
        else:
            self._fill_in_running(status, job)
        return status

    def _fill_in_ended(self, status: RunStatus, job: Job | None) -> None:
        """Set when the run ended, and how, unless the store has recorded that."""
        status.ended = self.record.finished_at
        status.step = None
        if status.state == "finished" or (job and job.find(Ending)):
            return
        if self.is_cancelled:
            status.state = "cancelled"
            status.message = CANCELLED
        elif self.record.state == "SUCCEEDED":
            status.state = "finished"
            status.message = None
        else:
            status.state = "failed"
            status.message = self.explain_failure() or status.message

    def _fill_in_running(self, status: RunStatus, job: Job | None) -> None:
        """Set the step that the run is in, and mark it as stuck if a pod or its TrainJob doesn't start."""
        status.state = "running"
        status.ended = None
        if steps := [pod.step for pod in self._active_pods if not pod.is_driver]:
            status.step = steps[-1]
        for pod in self.waiting_pods:
            assert pod.obstacle
            status.message = f"{pod.title} doesn't start: {pod.obstacle}"
            seconds_waited = (datetime.now(UTC) - pod.started).total_seconds()
            if pod.obstacle.needs_user_action or seconds_waited > STUCK_AFTER_SECONDS:
                status.state = "stuck"
        waiting = waiting_train_job(job) if job and status.step == "train" else None
        if waiting and time.time() - waiting.obstacle_since > STUCK_AFTER_SECONDS:
            status.state = "stuck"
            status.message = waiting.obstacle

    @property
    def _active_pods(self) -> list[Pod]:
        return self.workflow.active_pods if self.workflow else []

    def _experiment_name(self) -> str:
        with connected(self.cluster) as client:
            return str(client.get_experiment(self.record.experiment_id).display_name)


def newest_runs(cluster: Cluster, name: str | None, limit: int) -> dict[str, datetime]:
    """Return the ids and start times of textmill's newest runs in KFP, or of those in the experiment `name`."""
    with connected(cluster) as client:
        experiment = client.find_experiment(name) if name else None
        if name and experiment is None:
            return {}
        # Without an experiment, other pipelines' runs are among them.
        page_size = min(limit, _LARGEST_PAGE) if name else _LARGEST_PAGE
        page = client.list_runs(page_size=page_size, sort_by="created_at desc", experiment_id=experiment)
        schedules = {schedule.recurring_run_id for schedule in client.schedules()}

    def is_textmills(run: Any) -> bool:
        return bool(name) or run.recurring_run_id in schedules or "textmill.components" in json.dumps(run.pipeline_spec)

    own = [run for run in page.runs or [] if is_textmills(run)]
    return {run.run_id: run.created_at for run in own[:limit]}
