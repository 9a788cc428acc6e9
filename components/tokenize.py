"""The KFP interface of the tokenize step."""

import json

from textmill.steps.context import step_context


def tokenize(job: str, skip_finished: bool = False) -> list[str]:
    """Tokenize the snapshot, or find it in the cache. Returns the trials to train.

    Args:
        job: The output of snapshot.
        skip_finished: Leave out the trials that the store has already, so that they take no GPU. The list may then
            be empty, which dsl.Collected can't take: give select the job instead.
    """
    from textmill.components.tokenize import run

    return run(job, skip_finished, interface=2)


def run(job: str, skip_finished: bool = False, *, interface: int) -> list[str]:
    """Run the tokenize step. Return one JSON reference, with the job's id and a number, for each trial to train."""
    with step_context("tokenize", job, interface) as context:
        from textmill.steps.tokenize import tokenize

        trials = tokenize(context, skip_finished)
        return [json.dumps({"job": job, "trial": number}) for number in trials]
