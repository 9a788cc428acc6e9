"""Trains one trial, unless the store has it already."""

import json

from textmill.errors import UserError
from textmill.launching import launch
from textmill.progress import announce, say
from textmill.step import running
from textmill.store.claims import claimed
from textmill.trials import TrialPlan


def train(trial: str) -> str:
    """Train one trial, and keep its best checkpoint in the store.

    Args:
        trial: One item of tokenize's output.
    """
    from textmill.components.train import run

    return run(trial, interface=2)


def run(reference: str, *, interface: int) -> str:
    job, number = (json.loads(reference)[name] for name in ("job", "trial"))
    with running("train", job, interface, number) as step:
        announce("Starting the trial")
        from textmill.tracking.trial_log import TrialLog, record_trial

        trial = TrialPlan.of(step.job, number)
        with claimed(step.store, trial.key, f"{trial.title}: waiting for another run that trains the same"):
            if trial.finished(step.scratch):
                say(f"{trial.title}: already done with these rows and settings")
            else:
                try:
                    launch(step, trial)
                except UserError:
                    TrialLog(step.site, trial).flush()  # ranks that fail as they start have opened no run to show it
                    raise
        result = trial.find()
        assert result is not None
        record_trial(step.site, trial, result)
        return reference
