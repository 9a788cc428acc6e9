"""The exit handler: closes the MLflow run with its true status, and deletes what the job has left running."""

from kfp.dsl import PipelineTaskFinalStatus

from textmill.closing import close_job
from textmill.errors import TextmillError
from textmill.runtime.pod import own_namespace
from textmill.step import running


def finish(job_id: str, status: PipelineTaskFinalStatus) -> None:
    """Close the MLflow run as finished, failed or killed. Fails if the job has no result.

    Args:
        job_id: The job_id that snapshot got.
    """
    from textmill.components.finish import run

    run(job_id, cancelled=status.state.upper().startswith("CANCEL"), interface=2)


def run(job_id: str, *, cancelled: bool, interface: int) -> None:
    with running("finish", job_id, interface) as step:
        cause = None
        if namespace := own_namespace():
            from textmill.train_job import discard_train_jobs

            discard_train_jobs(namespace, step.job)
            # KFP tells its exit handler neither of a cancel, nor what has failed.
            if workflow := namespace.own_workflow():
                cancelled = cancelled or workflow.is_cancelled
                cause = workflow.explain_failure(namespace.log)
        ending = close_job(step.site, step.job, cancelled=cancelled, cause=cause)
    # Some KFP backends give a run the status of its exit handler.
    if ending.state == "failed":
        raise TextmillError(ending.reason)
