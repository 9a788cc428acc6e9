"""The KFP interface of the snapshot step."""

from textmill.steps.context import step_context


def snapshot(config: str, job_id: str, overrides: str = "", force: bool = False) -> str:
    """Snapshot the data. Returns the job, or "unchanged" if there is nothing to train.

    Args:
        config: A textmill config, as JSON or YAML.
        job_id: Unique to this pipeline run: dsl.PIPELINE_JOB_ID_PLACEHOLDER.
        overrides: Config keys to replace, as JSON or YAML, such as {train.epochs: 2}.
        force: Train afresh, even if nothing has changed.
    """
    from textmill.components.snapshot import run

    return run(config, job_id, overrides, force, interface=2)


def run(config_text: str, job_id: str, overrides: str = "", force: bool = False, *, interface: int) -> str:
    """Run the snapshot step. Return the job's id, or "unchanged" if there is nothing to train."""
    with step_context("snapshot", job_id, interface) as context:
        from textmill.steps.snapshot import snapshot

        return job_id if snapshot(context, config_text, overrides, force) else "unchanged"
