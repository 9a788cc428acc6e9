"""The KFP interface of the export step."""

from textmill.steps.context import step_context


def export(job: str) -> str:
    """Export the selected model to ONNX, if the config has export.format. Returns the job.

    Args:
        job: The output of select.
    """
    from textmill.components.export import run

    return run(job, interface=2)


def run(job: str, *, interface: int) -> str:
    """Run the export step, and return the job's id."""
    with step_context("export", job, interface) as context:
        from textmill.steps.export import export

        export(context)
        return job
