"""Picks the best checkpoint of all trials and calibrates it, by validation alone."""

import json
from dataclasses import asdict

from textmill.config.sweep import trial_overrides
from textmill.errors import UserError
from textmill.progress import announce, say, warn
from textmill.records import Plan, Point, Selection, Trial
from textmill.step import running
from textmill.store.entries import content_key
from textmill.tasks import get_task


def select(trials: list[str] = [], job: str = "") -> str:  # noqa: B006 - KFP reads the default, and copies it
    """Pick the best checkpoint by select.metric, and fit its temperature and threshold. Returns the job.

    Args:
        trials: The collected outputs of train.
        job: In place of trials, the output of snapshot: all of its trials. The step must then run after train.
    """
    from textmill.components.select import run

    return run(trials, job, interface=2)


def run(trials: list[str], job: str = "", *, interface: int) -> str:
    references = [json.loads(trial) for trial in trials]
    if not (job or references):
        raise UserError("The select step got no trials. Give it the collected outputs of train, or the job.")
    with running("select", job or references[0]["job"], interface) as step:
        announce("Selecting the best checkpoint")
        from textmill.data.dataset import stored_split
        from textmill.evaluation.scores import defined, load_arrays

        plan = step.job.load(Plan)
        numbers = [item["trial"] for item in references] or range(len(trial_overrides(plan.config)))
        results = {number: step.job.load(Trial, number) for number in numbers}
        number, best = _best(plan, results)
        if len(results) > 1:
            say(f"Selected trial {number}, step {best.step}: validation {plan.metric} {best.values[plan.metric]:.4f}")

        key = Trial.checkpoint_key(results[number].key, best.step)
        outputs = load_arrays(
            step.store.fetch(key, step.scratch, [Trial.VALIDATION_OUTPUTS]) / Trial.VALIDATION_OUTPUTS
        )
        rows = stored_split(step, plan, "validation")
        card, warnings = get_task(plan.card.task).calibrate(
            outputs, rows, plan.card, plan.snapshot.targets, plan.config
        )
        for warning in warnings:
            warn(warning)
        resumed = (trial.resumed_from_step for _, trial in sorted(results.items()) if trial.job == step.job.id)
        step.job.save(
            Selection(
                trial=number,
                step=best.step,
                checkpoint=key,
                uri=step.store.uri(step.store.require(key)),
                validation=defined(best.values),
                card=card,
                identity=content_key("versions", key, asdict(card)),
                warnings=warnings,
                resumed_from_step=next(filter(None, resumed), None),
            )
        )
        return step.job.id


def _best(plan: Plan, trials: dict[int, Trial]) -> tuple[int, Point]:
    """A tie goes to the earlier step, and then to the earlier trial."""
    from textmill.evaluation.scores import best_of

    kept = [
        (number, point)
        for number, trial in trials.items()
        for point in trial.evaluations
        if point.step == trial.best_step
    ]
    kept.sort(key=lambda candidate: (candidate[1].step, candidate[0]))
    metric = get_task(plan.card.task).metrics(plan.snapshot.targets)[plan.metric]
    best = best_of(((candidate, candidate[1].values[plan.metric]) for candidate in kept), metric.higher_is_better)
    if best is None:
        reasons = "; ".join(dict.fromkeys(str(trial.failure) for trial in trials.values()))
        raise UserError(f"Training diverged, so there is no model: {reasons}.\nLower train.learning_rate.")
    return best
