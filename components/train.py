"""Trains one trial, unless the store has it already."""

import json

from textmill.config.schema import flattened
from textmill.launching import launch
from textmill.progress import announce, say, warn
from textmill.step import running
from textmill.trials import TrialPlan


def train(trial: str) -> str:
    """Train one trial, and keep its best checkpoint in the store.

    Args:
        trial: One item of tokenize's output.
    """
    from textmill.components.train import run

    return run(trial, interface=1)


def run(reference: str, *, interface: int) -> str:
    job, number = (json.loads(reference)[name] for name in ("job", "trial"))
    with running("train", job, interface, number) as step:
        announce("Starting the trial")
        from textmill.tracking.runs import Run

        trial = TrialPlan.of(step.job, number)
        parent = Run.attach(step.site, trial.plan.run_id)
        parent.of_trial(number).log_params(flattened(trial.settings))
        if trial.finished(step.scratch):
            say(f"{trial.title}: already done with these rows and settings")
        else:
            launch(step, trial)
        result = trial.find()
        assert result is not None
        if result.failure:
            warn(f"{trial.title} diverged: {result.failure}.")

        # A trial that another job trained gets its curves from the store.
        tracked = parent.of_trial(number)
        for point in result.curves:
            tracked.log_points(point.values, point.step)
        tracked.set_tags(result.hardware | ({"failure": result.failure} if result.failure else {}))
        tracked.close("FAILED" if result.failure else "FINISHED")
        step.job.save(result, number)
        return reference
