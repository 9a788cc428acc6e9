"""Picks the best checkpoint of all trials, by validation alone."""

import json

from textmill.errors import UserError
from textmill.records import Plan, Selection, Trial
from textmill.step import running
from textmill.tasks import get_task


def select(trials: list[str]) -> str:
    """Pick the best checkpoint by select.metric on the validation rows. Returns the job.

    Args:
        trials: The collected outputs of train.
    """
    from textmill.components.select import run

    return run(trials, interface=1)


def run(trials: list[str], *, interface: int) -> str:
    references = [json.loads(trial) for trial in trials]
    with running("select", references[0]["job"], interface) as step:
        from textmill.evaluation.scores import best_of, defined

        plan = step.job.load(Plan)
        results = {number: step.job.load(Trial, number) for number in sorted(item["trial"] for item in references)}
        # A tie goes to the earlier step, and then to the earlier trial.
        candidates = sorted(
            (point.step, number, point.values)
            for number, trial in results.items()
            for point in trial.evaluations
            if point.step == trial.best_step
        )
        metric = get_task(plan.card.task).metrics(plan.snapshot.targets)[plan.metric]
        best = best_of(((found, found[2][plan.metric]) for found in candidates), metric.higher_is_better)
        if best is None:
            reasons = "; ".join(dict.fromkeys(str(trial.failure) for trial in results.values()))
            raise UserError(f"Training diverged, so there is no model: {reasons}.\nLower train.learning_rate.")
        best_step, number, scores = best
        key = Trial.checkpoint_key(results[number].key, best_step)
        uri = step.store.uri(step.store.require(key))
        step.job.save(
            Selection(
                trial=number,
                step=best_step,
                checkpoint=key,
                uri=uri,
                validation=defined(scores),
                card=plan.card,
            )
        )
        return step.job.id
