"""The select step: picks the best checkpoint of all trials and calibrates it, by validation alone."""

from collections.abc import Iterable
from dataclasses import asdict

from textmill.evaluation.metrics import best_of, defined, load_arrays
from textmill.jobs.records import Point, Selection, Trial
from textmill.jobs.spec import JobSpec
from textmill.runtime.errors import UserError
from textmill.runtime.progress import announce, say, warn
from textmill.steps.context import StepContext
from textmill.store.entries import content_key


def select(context: StepContext, numbers: Iterable[int] = ()) -> None:
    """Save the best checkpoint as the job's `Selection`. `numbers` are the trials to choose among; none means all."""
    announce("Selecting the best checkpoint")
    spec = context.spec
    trials = {number: context.job.load(Trial, number) for number in sorted(numbers) or spec.trial_numbers}
    number, best = _best_checkpoint(spec, trials)
    if len(trials) > 1:
        metric = spec.plan.metric
        say(f"Selected trial {number}, step {best.step}: validation {metric} {best.values[metric]:.4f}")

    key = Trial.checkpoint_key(trials[number].key, best.step)
    outputs = load_arrays(context.fetch_file(key, Trial.VALIDATION_OUTPUTS))
    card, warnings = spec.task.calibrate(outputs, context.rows("validation"), spec.card, spec.targets, spec.config)
    for warning in warnings:
        warn(warning)
    resumed = [trial for trial in trials.values() if trial.job == context.job.id and trial.resumed_from_step]
    selection = Selection(
        trial=number,
        step=best.step,
        checkpoint=key,
        uri=context.store.uri(context.store.require(key)),
        validation=defined(best.values),
        card=card,
        identity=content_key("versions", key, asdict(card)),
        warnings=warnings,
        resumed_from_step=resumed[0].resumed_from_step if resumed else None,
    )
    context.job.save(selection)


def _best_checkpoint(spec: JobSpec, trials: dict[int, Trial]) -> tuple[int, Point]:
    """Return the best trial's number and evaluation. A tie goes to the earlier step, and then to the earlier trial."""
    candidates = [
        (number, point)
        for number, trial in trials.items()
        for point in trial.evaluations
        if point.step == trial.best_step
    ]
    candidates.sort(key=lambda candidate: (candidate[1].step, candidate[0]))
    metric = spec.plan.metric
    scored = [((number, point), point.values[metric]) for number, point in candidates]
    best = best_of(scored, spec.metrics.all[metric].higher_is_better)
    if best is None:
        reasons = "; ".join(dict.fromkeys(str(trial.failure) for trial in trials.values()))
        raise UserError(f"Training diverged, so there is no model: {reasons}.\nLower train.learning_rate.")
    return best
