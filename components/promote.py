"""Registers the selected model and moves the aliases."""

from dataclasses import asdict

from textmill.progress import announce
from textmill.records import Best, Evaluation, Plan, Result, Selection, Tokens, Version
from textmill.step import Step, running
from textmill.store.entries import content_key
from textmill.tasks import get_task


def promote(job: str) -> str:
    """Register the model. Returns the run's result as JSON, as `textmill run --json` prints it.

    Args:
        job: The output of evaluate.
    """
    from textmill.components.promote import run

    return run(job, interface=1)


def run(job: str, *, interface: int) -> str:
    with running("promote", job, interface) as step:
        announce("Registering the model")
        from textmill.tracking.registry import CHALLENGER, CHAMPION, Registry
        from textmill.tracking.runs import Run

        plan, tokens = step.job.load(Plan), step.job.load(Tokens)
        selection, evaluation = step.job.load(Selection), step.job.load(Evaluation)
        name, registry = plan.config.name, Registry(step.site)
        version = _register(step, plan, selection)
        promoted = registry.aliases(name).get(CHAMPION, version) == version
        registry.set_alias(name, CHAMPION if promoted else CHALLENGER, version)
        result = Result(
            status="trained",
            run_id=plan.run_id,
            experiment_id=Run.attach(step.site, plan.run_id).experiment_id,
            tracking_uri=step.site.shown_tracking_uri,
            rows=plan.snapshot.rows,
            cache={"tokenize": tokens.cache},
            truncated=tokens.truncated,
            best=Best(trial=selection.trial, step=selection.step, uri=selection.uri),
            positive=plan.card.positive,
            metrics=evaluation.metrics,
            model=Version(name=name, version=version),
            decision="promoted" if promoted else "inconclusive",
            reason="It is the first version." if promoted else "It was not compared with the champion.",
            warnings=plan.snapshot.warnings,
        )
        step.job.save(result)
        return result.model_dump_json()


def _register(step: Step, plan: Plan, selection: Selection) -> int:
    """The same weights and card are one version, however often they get here."""
    from textmill.tracking.packaging import log_model
    from textmill.tracking.registry import Registry
    from textmill.tracking.runs import Run

    name, registry = plan.config.name, Registry(step.site)
    identity = content_key("versions", selection.checkpoint, asdict(selection.card))
    version = registry.with_identity(name, identity)
    if version is None:
        weights, serving = (
            step.store.fetch(selection.checkpoint, step.scratch),
            get_task(plan.card.task).serving,
        )
        model_id = log_model(Run.attach(step.site, plan.run_id), name, weights, selection.card, serving, step.scratch)
        version = registry.register(name, model_id, plan.run_id, identity, {"textmill.job": step.job.id})
    return int(version.version)
