"""Stops a run on the cluster, and sees to it that nothing of it stays."""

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
_POLLS_FOR_ROOM = 12
"""The exit handler may need the room of the pods that are being stopped."""


def cancel_run(cluster: Cluster, store: Store | None, run_id: str) -> None:
    """Return when the run has ended."""
    run = KfpRun.read(cluster, run_id)
    if not (run.has_ended or run.is_cancelled):
        with connected(cluster) as client:
            client.terminate_run(run_id)
    for poll in range(_MOST_POLLS):
        if run.has_ended:
            break
        for pod in run.waiting_pods:
            if pod.is_exit_handler and pod.obstacle and (pod.obstacle.needs_mending or poll >= _POLLS_FOR_ROOM):
                _end_exit_handler(run)
        time.sleep(follow.POLL_SECONDS)
        run = KfpRun.read(cluster, run_id)
    else:
        raise TextmillError(f"KFP is cancelling the run, but it has not ended yet: {run.url}")

    namespace = run.workflow and open_namespace(cluster, run.workflow.namespace)
    if namespace:  # Argo leaves the pod of an exit handler that it has given up on
        namespace.delete_pending_pods(f"pipeline/runid={run_id}")
    job = Job(store, run_id) if store else None
    if job and job.find(Ending) is None:
        if namespace:
            discard_train_jobs(namespace, job)
        run.close(job)


def _end_exit_handler(run: KfpRun) -> None:
    """KFP's cancel spares the exit handler, even one that can't start. Only Argo can end that."""
    assert run.workflow
    name, namespace = run.workflow.name, open_namespace(run.cluster, run.workflow.namespace)
    if not (namespace and namespace.shut_down(name)):
        raise TextmillError(
            "The run is cancelled, but its exit handler doesn't start, and your kubeconfig can't end it. Once it has "
            f"a node, Kubernetes does that within {EXIT_HANDLER_SECONDS // 60} minutes. To end it now:\n"
            f"kubectl -n {run.workflow.namespace} patch workflow {name} --type=merge "
            """--patch '{"spec": {"shutdown": "Terminate"}}'"""
        )
