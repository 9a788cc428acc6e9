"""Registers the selected model, applies the gate, moves the aliases and writes the report."""

from pathlib import Path
from typing import TYPE_CHECKING

from kfp.dsl import HTML, Output

from textmill.errors import TextmillError
from textmill.progress import announce
from textmill.records import Best, Evaluation, Plan, Result, Selection, Tokens, Version
from textmill.step import Step, running
from textmill.tasks import get_task

if TYPE_CHECKING:
    import pyarrow as pa

    from textmill.evaluation.contest import Contest
    from textmill.evaluation.verdict import Verdict
    from textmill.tracking.registry import Registry
    from textmill.tracking.runs import Run


def promote(job: str, report: Output[HTML]) -> str:
    """Register the model and promote it if it beats the champion. Returns what `textmill run --json` prints.

    Args:
        job: The output of evaluate.
    """
    from textmill.components.promote import run

    return run(job, report, interface=1)


def run(job: str, report: HTML, *, interface: int) -> str:
    with running("promote", job, interface) as step:
        announce("Registering the model")
        from textmill.data.dataset import stored_split
        from textmill.evaluation.contest import Contest
        from textmill.history import mark_completed
        from textmill.review.publishing import publish
        from textmill.tracking.runs import Run

        plan = step.job.load(Plan)
        tracked, rows = Run.attach(step.site, plan.run_id), stored_split(step, plan, "test")
        contest = Contest.load(step.store.fetch(step.job.load(Evaluation).entry, step.scratch))
        result = step.job.find(Result) or _decide(step, plan, tracked, contest, rows)
        step.job.save(result)  # production may have changed, and that must be told even if the report fails

        announce("Writing the report")
        Path(report.path).parent.mkdir(parents=True, exist_ok=True)
        Path(report.path).write_text(publish(step, tracked, result, contest, rows), encoding="utf-8")
        mark_completed(step.job, plan.config.name)
        return result.model_dump_json(exclude={"format"})


def _decide(step: Step, plan: Plan, tracked: "Run", contest: "Contest", rows: "pa.Table") -> Result:
    from textmill.evaluation.verdict import judge
    from textmill.tracking.promotion import Ledger
    from textmill.tracking.registry import Registry

    name, registry, evaluation = plan.config.name, Registry(step.site), step.job.load(Evaluation)
    version = _register(step, registry, tracked, plan)
    announce("Applying the gate")
    is_champion, rolled_back = evaluation.champion_version == version, Ledger(registry, name).was_rolled_back(version)
    verdict = judge(plan, evaluation, contest, rows, is_champion=is_champion, rolled_back=rolled_back)
    _apply(registry, name, version, verdict, evaluation)
    return _result(step, tracked, Version(name=name, version=version), verdict, registry)


def _register(step: Step, registry: "Registry", tracked: "Run", plan: Plan) -> int:
    from textmill.tracking.packaging import log_model

    name, selection = plan.config.name, step.job.load(Selection)
    version = registry.with_identity(name, selection.identity)
    if version is None:
        parts = [step.store.fetch(key, step.scratch) for key in (selection.checkpoint, plan.snapshot.lineage)]
        model_id = log_model(
            tracked, name, parts, selection.card, get_task(plan.card.task).serving(selection.card), step.scratch
        )
        tags = {"textmill.job": step.job.id, "textmill.fingerprint": plan.snapshot.fingerprint}
        tags |= {"textmill.metric": plan.gate_metric, "textmill.train_rows": str(plan.snapshot.rows["train"])}
        if (score := step.job.load(Evaluation).metrics.get(plan.gate_metric)) is not None:
            tags["textmill.score"] = str(score)
        version = registry.register(name, model_id, plan.run_id, selection.identity, tags)
    return int(version.version)


def _apply(registry: "Registry", name: str, version: int, verdict: "Verdict", evaluation: Evaluation) -> None:
    from textmill.tracking.promotion import Ledger
    from textmill.tracking.registry import CHAMPION

    champion, promoted = registry.aliases(name).get(CHAMPION), verdict.decision == "promoted"
    moved_by_this_job = promoted and champion == version
    if champion != evaluation.champion_version and not moved_by_this_job:
        raise TextmillError(
            f"The champion of {name!r} changed to version {champion} while version {version} was being judged, so no "
            "alias was moved.\nRun again: it will be compared with the new champion, without training."
        )
    if promoted and evaluation.champion_version != version:
        Ledger(registry, name).promote(version, verdict.reason)
    elif not promoted:
        Ledger(registry, name).keep_champion(version, verdict.decision, verdict.reason)


def _result(step: Step, tracked: "Run", model: Version, verdict: "Verdict", registry: "Registry") -> Result:
    from textmill.tracking.promotion import Ledger

    plan, tokens = step.job.load(Plan), step.job.load(Tokens)
    selection, evaluation = step.job.load(Selection), step.job.load(Evaluation)
    if champion := evaluation.champion:
        champion.inconclusive_in_a_row = Ledger(registry, model.name).inconclusive_in_a_row(champion.version)
    return Result(
        status="trained",
        run_id=plan.run_id,
        experiment_id=tracked.experiment_id,
        tracking_uri=step.site.shown_tracking_uri,
        rows=plan.snapshot.rows,
        cache={"tokenize": tokens.cache},
        truncated=tokens.truncated,
        best=Best(trial=selection.trial, step=selection.step, uri=selection.uri),
        resumed_from_step=selection.resumed_from_step,
        positive=plan.card.positive,
        metrics=evaluation.metrics,
        model=model,
        intervals=evaluation.intervals,
        temperature=selection.card.temperature,
        threshold=selection.card.threshold,
        decision=verdict.decision,
        reason=verdict.reason,
        comparison=verdict.comparison,
        champion=champion,
        changes=plan.changes,
        warnings=plan.snapshot.file_notes * plan.config.report.examples + plan.snapshot.warnings + selection.warnings,
    )
