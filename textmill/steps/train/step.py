"""The train step: trains one trial, unless the store has it already."""

from textmill.jobs.trials import TrialSpec
from textmill.runtime.errors import UserError
from textmill.runtime.progress import announce, say
from textmill.steps.context import StepContext
from textmill.steps.train.launch import launch
from textmill.store.claims import claimed
from textmill.tracking.trial_log import TrialLog, record_trial


def train(context: StepContext, number: int) -> None:
    """Make sure that the store has this trial, and add it to the job's records and to MLflow."""
    announce("Starting the trial")
    trial = TrialSpec.of(context.job, number)
    with claimed(context.store, trial.key, f"{trial.title}: waiting for another run that trains the same"):
        if trial.finished(context.scratch):
            say(f"{trial.title}: already done with these rows and settings")
        else:
            try:
                launch(context, trial)
            except UserError:
                # Ranks that fail as they start have opened no MLflow run that could show the failure.
                TrialLog(context.environment, trial).flush()
                raise
    result = trial.find()
    assert result is not None
    record_trial(context.environment, trial, result)
