"""Trains one trial, unless the store has it already."""

import json
import uuid

from textmill.components.step import Step, running
from textmill.config.schema import Config
from textmill.progress import announce, say, warn
from textmill.records import Plan, Tokens, Trial
from textmill.store.entries import content_key
from textmill.store.jobs import read_record, write_record

_LOGIC = 1


def train(trial: str) -> str:
    """Train one trial, and keep its best checkpoint in the store.

    Args:
        trial: One item of tokenize's output.
    """
    from textmill.components.train import run

    return run(trial, interface=1)


def run(trial: str, *, interface: int) -> str:
    reference = json.loads(trial)
    with running("train", reference["job"], interface) as step:
        announce("Starting the trial")
        from textmill.tracking.runs import Run, flattened

        number, plan, tokens = reference["trial"], step.job.load(Plan), step.job.load(Tokens)
        config, title = plan.config, "Training"
        tracked = Run.attach(step.site, plan.run_id).of_trial(number)
        tracked.log_params(flattened(_trained_with(config)))
        key = content_key(
            "trials", _LOGIC, tokens.entry, _trained_with(config), plan.metric, plan.card.positive, plan.nonce
        )
        result = _finished(step, key)
        if result:
            say(f"{title}: already done with these rows and settings")
            for point in result.curves:
                tracked.log_points(point.values, point.step)
        else:
            from textmill.trial import TrialRunner

            attempt = f"{key}/{uuid.uuid4().hex[:12]}"
            result = TrialRunner(plan, tokens, config, attempt, title, step.store, step.scratch).train(tracked)
            write_record(step.store, f"{key}/trial.json", result)
        if result.failure:
            warn(f"{title} diverged: {result.failure}.")
        tracked.set_tags(result.hardware | ({"failure": result.failure} if result.failure else {}))
        tracked.close("FAILED" if result.failure else "FINISHED")
        step.job.save(result, number)
        return trial


def _trained_with(config: Config) -> dict[str, object]:
    return config.model_dump(mode="json", include={"train": True, "model": {"freeze_backbone"}})


def _finished(step: Step, key: str) -> Trial | None:
    """The trial, if it has run to its end before and its best checkpoint is still intact."""
    trial = read_record(step.store, f"{key}/trial.json", Trial)
    if trial is None or trial.best_step is None:
        return trial
    return trial if step.store.find_intact(Trial.checkpoint_key(trial.key, trial.best_step), step.scratch) else None
