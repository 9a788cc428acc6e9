"""Stops a run on the cluster, and removes the pods and TrainJobs that it leaves."""

import time

from textmill.config.cluster import Cluster
from textmill.jobs.job import Job
from textmill.jobs.records import Ending
from textmill.pipelines.cluster import follow
from textmill.pipelines.cluster.connection import connected
from textmill.pipelines.cluster.kfp_runs import KfpRun
from textmill.pipelines.cluster.kubeconfig import open_namespace
from textmill.pipelines.cluster.placement import EXIT_HANDLER_SECONDS
from textmill.runtime.errors import TextmillError
from textmill.steps.train.train_job import discard_train_jobs
from textmill.store.entries import Store

_MOST_POLLS = 60
_POLLS_FOR_SCHEDULING = 12
"""The exit handler may need the room of the pods that are being stopped."""


def cancel_run(cluster: Cluster, store: Store | None, run_id: str) -> None:
    """Cancel a KFP run, wait for its end, and do the exit handler's work if that didn't run."""
    run = KfpRun.read(cluster, run_id)
    if not (run.has_ended or run.is_cancelled):
        with connected(cluster) as client:
            client.terminate_run(run_id)
    run = _wait_for_end(run)

    namespace = open_namespace(cluster, run.workflow.namespace) if run.workflow else None
    if namespace:  # Argo leaves the pod of an exit handler that it has given up on
        namespace.delete_pending_pods(f"pipeline/runid={run_id}")
    job = Job(store, run_id) if store else None
    if job and job.find(Ending) is None:
        if namespace:
            discard_train_jobs(namespace, job)
        run.close(job)


def _wait_for_end(run: KfpRun) -> KfpRun:
    """Poll a cancelled run until it has ended, and return it. End an exit handler that can't start."""
    for poll in range(_MOST_POLLS):
        if run.has_ended:
            return run
        for pod in run.waiting_pods:
            assert pod.obstacle
            wont_start = pod.obstacle.needs_user_action or poll >= _POLLS_FOR_SCHEDULING
            if pod.is_exit_handler and wont_start:
                _end_exit_handler(run)
        time.sleep(follow.POLL_SECONDS)
        run = KfpRun.read(run.cluster, run.id)
    raise TextmillError(f"KFP is cancelling the run, but it has not ended yet: {run.url}")


def _end_exit_handler(run: KfpRun) -> None:
    """Shut the run's Workflow down through Argo. KFP's cancel spares the exit handler, even one that can't start."""
    assert run.workflow
    name = run.workflow.name
    namespace = open_namespace(run.cluster, run.workflow.namespace)
    if not (namespace and namespace.shut_down(name)):
        raise TextmillError(
            "The run is cancelled, but its exit handler doesn't start, and your kubeconfig can't end it. Once it has "
            f"a node, Kubernetes does that within {EXIT_HANDLER_SECONDS // 60} minutes. To end it now:\n"
            f"kubectl -n {run.workflow.namespace} patch workflow {name} --type=merge "
            """--patch '{"spec": {"shutdown": "Terminate"}}'"""
        )
