"""The KFP interface of the select step."""

import json

from textmill.runtime.errors import UserError
from textmill.steps.context import step_context


def select(trials: list[str] = [], job: str = "") -> str:  # noqa: B006 - KFP reads the default, and copies it
    """Pick the best checkpoint by select.metric, and fit its temperature and threshold. Returns the job.

    Args:
        trials: The collected outputs of train.
        job: In place of trials, the output of snapshot: all of its trials. The step must then run after train.
    """
    from textmill.components.select import run

    return run(trials, job, interface=2)


def run(trials: list[str], job: str = "", *, interface: int) -> str:
    """Run the select step on `trials`, or on all trials of `job`, and return the job's id."""
    references = [json.loads(trial) for trial in trials]
    if not (job or references):
        raise UserError("The select step got no trials. Give it the collected outputs of train, or the job.")
    with step_context("select", job or references[0]["job"], interface) as context:
        from textmill.steps.select import select

        select(context, [reference["trial"] for reference in references])
        return context.job.id
