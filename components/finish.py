"""The KFP interface of the finish step, which is the exit handler."""

from kfp.dsl import PipelineTaskFinalStatus

from textmill.runtime.errors import TextmillError
from textmill.steps.context import step_context


def finish(job_id: str, status: PipelineTaskFinalStatus) -> None:
    """Close the MLflow run as finished, failed or killed. Fails if the job has no result.

    Args:
        job_id: The job_id that snapshot got.
    """
    from textmill.components.finish import run

    run(job_id, cancelled=status.state.upper().startswith("CANCEL"), interface=2)


def run(job_id: str, *, cancelled: bool, interface: int) -> None:
    """Run the finish step. Raise TextmillError if the job has failed."""
    with step_context("finish", job_id, interface) as context:
        from textmill.steps.finish import finish

        ending = finish(context, cancelled=cancelled)
    # Some KFP backends give a run the status of its exit handler.
    if ending.state == "failed":
        raise TextmillError(ending.reason)
