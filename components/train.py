"""The KFP interface of the train step."""

import json

from textmill.runtime.signals import pid_file_in_pod
from textmill.steps.context import step_context


def train(trial: str) -> str:
    """Train one trial, and keep its best checkpoint in the store.

    Args:
        trial: One item of tokenize's output.
    """
    from textmill.components.train import run

    return run(trial, interface=2)


def run(reference: str, *, interface: int) -> str:
    """Run the train step on the trial that one of tokenize's references names, and return that reference."""
    trial = json.loads(reference)
    with pid_file_in_pod(), step_context("train", trial["job"], interface, trial["trial"]) as context:
        from textmill.steps.train.step import train

        train(context, trial["trial"])
        return reference
