"""The exit handler: closes the MLflow run with its true status."""

from kfp.dsl import PipelineTaskFinalStatus

from textmill.closing import close_job
from textmill.errors import TextmillError
from textmill.step import running


def finish(job_id: str, status: PipelineTaskFinalStatus) -> None:
    """Close the MLflow run as finished, failed or killed. Fails if the job has no result.

    Args:
        job_id: The job_id that snapshot got.
    """
    from textmill.components.finish import run

    run(job_id, cancelled=status.state.upper().startswith("CANCEL"), interface=1)


def run(job_id: str, *, cancelled: bool, interface: int) -> None:
    with running("finish", job_id, interface) as step:
        failure = close_job(step.site, step.job, cancelled=cancelled)
    # Some KFP backends give a run the status of its exit handler.
    if failure and not cancelled:
        raise TextmillError(failure)
