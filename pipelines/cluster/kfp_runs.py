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
from textmill.runtime.workflow import MENDING_SECONDS, Pod, Workflow
from textmill.steps.finish import CANCELLED, close_job
from textmill.steps.train.train_job import waiting_train_job
from textmill.store.entries import Store

ENDED_STATES = ("SUCCEEDED", "SKIPPED", "FAILED", "CANCELED")


@dataclass(frozen=True)
class KfpRun:
    cluster: Cluster
    record: Any
    """As the kfp client returns it."""
    workflow: Workflow | None
    """None until Argo has taken the run up, or if KFP doesn't hand it out."""

    @classmethod
    def read(cls, cluster: Cluster, run_id: str) -> Self:
        with connected(cluster) as client:
            # In this order, the Workflow is never older than a state that says that the run has ended.
            return cls(cluster, client.get_run(run_id), client.workflow(run_id))

    @property
    def id(self) -> str:
        return str(self.record.run_id)

    @property
    def url(self) -> str:
        return kfp_run_url(self.cluster.host, self.id)

    @property
    def has_ended(self) -> bool:
        return self.record.state in ENDED_STATES

    @property
    def is_cancelled(self) -> bool:
        """KFP's state doesn't keep that: it goes from CANCELING to FAILED."""
        return self.record.state in ("CANCELING", "CANCELED") or bool(self.workflow and self.workflow.is_cancelled)

    @property
    def waiting_pods(self) -> list[Pod]:
        """The pods that something keeps from starting."""
        return [pod for pod in self._active_pods if pod.obstacle]

    def pod_log(self, pod: str) -> str | None:
        """Ask KFP, and then Kubernetes: Kubeflow's gateway doesn't pass the request on."""
        with connected(self.cluster) as client:
            log: str | None = client.pod_log(self.id, pod)
        if log is None and self.workflow and (namespace := open_namespace(self.cluster, self.workflow.namespace)):
            return namespace.log(pod)
        return log

    def explain_failure(self) -> str | None:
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
        """Join KFP's account of the run with the store's."""
        job = Job(store, self.id) if store else None
        status = (job and job_status(job)) or RunStatus(id=self.id, started=self.record.created_at)
        status.name = status.name or self._experiment_name()
        status.started, status.kfp_url = self.record.created_at, self.url
        if not self.has_ended:
            return self._while_running(status, job)
        status.ended, status.step = self.record.finished_at, None
        if status.state == "finished" or (job and job.find(Ending)):
            return status
        if self.is_cancelled:
            status.state, status.message = "cancelled", CANCELLED
        elif self.record.state == "SUCCEEDED":
            status.state, status.message = "finished", None
        else:
            status.state, status.message = "failed", self.explain_failure() or status.message
        return status

    def _while_running(self, status: RunStatus, job: Job | None) -> RunStatus:
        status.state, status.ended = "running", None
        if steps := [pod.step for pod in self._active_pods if not pod.is_driver]:
            status.step = steps[-1]
        for pod in self.waiting_pods:
            assert pod.obstacle
            status.message = f"{pod.title} doesn't start: {pod.obstacle}"
            if pod.obstacle.needs_mending or (datetime.now(UTC) - pod.started).total_seconds() > MENDING_SECONDS:
                status.state = "stuck"
        waiting = job and status.step == "train" and waiting_train_job(job)
        if waiting and time.time() - waiting.obstacle_since > MENDING_SECONDS:
            status.state, status.message = "stuck", waiting.obstacle
        return status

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
        page = client.list_runs(page_size=min(limit, 200), sort_by="created_at desc", experiment_id=experiment)
        schedules = {schedule.recurring_run_id for schedule in client.schedules()}

    def is_textmills(run: Any) -> bool:
        return bool(name) or run.recurring_run_id in schedules or "textmill.components" in json.dumps(run.pipeline_spec)

    return {run.run_id: run.created_at for run in page.runs or [] if is_textmills(run)}
