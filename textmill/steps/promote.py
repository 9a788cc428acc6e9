"""The promote step: registers the selected model, applies the gate, moves the aliases, deploys, and writes the report.

Any part of it can be cut short, and done again to the same end.
"""

import os
from dataclasses import replace
from pathlib import Path

from textmill.config.cluster import Deploy
from textmill.data.extras import groups_of
from textmill.evaluation.gate import Verdict, judge
from textmill.evaluation.guards import failed_behaviour, failed_guards
from textmill.evaluation.paired import ANCHOR, CHAMPION, PairedResults
from textmill.jobs.history import mark_completed
from textmill.jobs.records import Best, Evaluation, Result, Selection, Tokens, Trial, Version
from textmill.jobs.trials import TrialSpec
from textmill.report.inputs import ReportInputs
from textmill.report.publish import publish
from textmill.runtime.pod import DEPLOY_VARIABLE, own_namespace
from textmill.runtime.progress import announce, say
from textmill.steps.concerns import caveats, concerns_about
from textmill.steps.context import StepContext
from textmill.steps.evaluate import Evaluator
from textmill.store.claims import claimed
from textmill.tracking.aliases import AliasManager
from textmill.tracking.health import require_mlflow
from textmill.tracking.packaging import log_model
from textmill.tracking.registry import Registry, VersionFacts
from textmill.tracking.runs import JOB, KFP_URL, Run


def promote(context: StepContext, report_file: Path, model_folder: Path | None = None) -> Result:
    """Decide on the selected model, write its report, and return the job's result.

    `model_folder` gets a copy of the registered version.
    """
    require_mlflow(context.environment, was_down=context.follows_outage)
    announce("Registering the model")
    promoter = Promoter(context)
    result = context.job.find(Result)
    if result is None:
        result = promoter.decide()
    context.job.save(result)  # production may have changed, and that must be told even if the report fails
    if result.decision == "promoted" and result.deployment is None and DEPLOY_VARIABLE in os.environ:
        result = _deploy(context, result, Deploy.model_validate_json(os.environ[DEPLOY_VARIABLE]))
        context.job.save(result)

    announce("Writing the report")
    report_file.parent.mkdir(parents=True, exist_ok=True)
    report_file.write_text(promoter.publish_report(result), encoding="utf-8")
    if model_folder:
        Registry(context.environment).download_model(result.model.name, result.model.version, model_folder)
    mark_completed(context.job, result.model.name)
    return result


def _deploy(context: StepContext, result: Result, settings: Deploy) -> Result:
    """Point what serves the model at its champion, and return the result with what came of that."""
    name = result.model.name
    if name not in settings.models:
        return result
    from textmill.deploy.deployer import Deployer  # it loads Kubernetes' client

    namespace = own_namespace()
    api, default = (namespace.api, namespace.name) if namespace else (None, "default")
    deployer = Deployer(api, default, settings, Registry(context.environment), name)
    deployer.point_at_champion()
    rollout = deployer.wait()
    say(str(rollout))
    trouble = [] if rollout.ready else [str(rollout)]
    update = {"deployment": rollout, "concerns": trouble + result.concerns, "warnings": trouble + result.warnings}
    return result.model_copy(update=update)


class Promoter:
    """Takes the selected model from its evaluation to a verdict."""

    def __init__(self, context: StepContext) -> None:
        self._context = context
        self._spec = context.spec
        self._name = context.spec.config.name
        self._selection = context.job.load(Selection)
        self._registry = Registry(context.environment)
        self._aliases = AliasManager(self._registry, self._name)
        self._run = Run.attach(context.environment, context.spec.plan.run_id)
        self._evaluator = Evaluator(context, self._selection)
        evaluation = context.job.load(Evaluation)
        results = self._evaluator.stored_results(evaluation)
        if results is None:
            evaluation, results = self._evaluate_again()
        self._evaluation = evaluation
        self._results = results

    def decide(self) -> Result:
        """Register the model, apply the gate, move the aliases, and return the job's result."""
        version = self._register()
        announce("Applying the gate")
        while (verdict := self._apply_gate(version)) is None:
            say(f"The champion changed while version {version} was being judged, so it is compared again")
            self._evaluation, self._results = self._evaluate_again()
        return self._result(version, verdict)

    def publish_report(self, result: Result) -> str:
        """Put the report into MLflow, and return its HTML."""
        job = self._context.job
        trials = {TrialSpec.of(job, number).title: job.load(Trial, number) for number in self._spec.trial_numbers}
        inputs = ReportInputs(
            spec=self._spec,
            result=result,
            selection=self._selection,
            evaluation=self._evaluation,
            results=self._results,
            test_rows=self._evaluator.rows,
            trials=trials,
            versions=self._registry.versions(self._name),
            kfp_url=self._run.tags.get(KFP_URL),
        )
        return publish(self._run, inputs, self._context.scratch / "report")

    def _evaluate_again(self) -> tuple[Evaluation, PairedResults]:
        evaluation, results = self._evaluator.evaluate()
        self._evaluator.record(self._run, evaluation, results)
        return evaluation, results

    def _register(self) -> int:
        """Return the selected model's version, which is registered unless some run has done that already."""
        context = self._context
        identity = self._selection.identity
        waiting = "Waiting for another run that is registering this model"
        with claimed(context.store, f"{identity}/{self._name}", waiting):
            version = self._registry.with_identity(self._name, identity)
            if version is None:
                card = self._selection.card
                parts = [context.fetch(self._selection.checkpoint), context.fetch(self._spec.plan.snapshot.lineage)]
                if self._selection.export:
                    parts.append(context.fetch(self._selection.export.entry))
                serving = self._spec.task.serving(card)
                model_id = log_model(self._run, self._name, identity, parts, card, serving, context.scratch)
                version = self._registry.register(self._name, model_id, self._run.id, identity, self._version_tags())
        return int(version.version)

    def _version_tags(self) -> dict[str, str]:
        snapshot = self._spec.plan.snapshot
        metric = self._spec.metrics.gate
        facts = VersionFacts(
            fingerprint=snapshot.fingerprint,
            metric=metric,
            train_rows=snapshot.rows["train"],
            score=self._evaluation.metrics.get(metric),
            interval=self._evaluation.intervals.get(metric),
        )
        return {JOB: self._context.job.id, **facts.tags()}

    def _apply_gate(self, version: int) -> Verdict | None:
        """Judge the version and move the aliases. Return None if the champion has changed since the evaluation."""
        evaluation = self._evaluation
        gate = self._spec.config.gate
        metrics = self._spec.metrics
        failures = failed_guards(gate, metrics.gate, metrics.all, evaluation.metrics, evaluation.slices)
        failures += failed_behaviour(gate, evaluation.regressions)
        with self._aliases.exclusive() as aliases:
            verdict = judge(
                gate,
                metrics,
                self._results,
                groups_of(self._evaluator.rows),
                failures,
                is_champion=evaluation.champion_version == version,
                rolled_back=aliases.was_rolled_back(version),
            )
            if verdict.comparison and evaluation.champion:
                verdict = replace(verdict, reason=" ".join([verdict.reason, *caveats(evaluation.champion, metrics)]))
            champion = aliases.champion
            promoted = verdict.decision == "promoted"
            if promoted and champion == version:  # an earlier attempt, or a run with the same model, got this far
                return verdict
            if champion != evaluation.champion_version:
                return None
            if promoted and gate.margin:
                anchors = {CHAMPION: champion, ANCHOR: evaluation.anchor_version}
                aliases.set_anchor(version, anchors.get(verdict.anchor or "") or version)
            if promoted and gate.approval:
                verdict = replace(verdict, decision="pending", reason=f"{verdict.reason} It waits for approval.")
            if verdict.decision == "promoted":
                aliases.promote(version, verdict.reason, job=self._context.job.id)
            else:
                aliases.keep_champion(version, verdict.decision, verdict.reason)
            return verdict

    def _result(self, version: int, verdict: Verdict) -> Result:
        plan = self._spec.plan
        selection = self._selection
        evaluation = self._evaluation
        tokens = self._context.job.load(Tokens)
        if champion := evaluation.champion:
            champion.inconclusive_in_a_row = self._aliases.inconclusive_in_a_row(champion.version)
        trial = TrialSpec.of(self._context.job, selection.trial)
        concerns = concerns_about(trial, self._context.job.load(Trial, selection.trial), evaluation)
        # File notes may quote the user's data.
        notes = plan.snapshot.file_notes if self._spec.config.report.examples else []
        return Result(
            status="trained",
            run_id=plan.run_id,
            experiment_id=self._run.experiment_id,
            tracking_uri=self._context.environment.shown_tracking_uri,
            rows=plan.snapshot.rows,
            cache={"tokenize": tokens.cache},
            truncated=tokens.truncated,
            best=Best(trial=selection.trial, step=selection.step, uri=selection.uri),
            resumed_from_step=selection.resumed_from_step,
            positive=self._spec.targets.positive,
            metrics=evaluation.metrics,
            model=Version(name=self._name, version=version),
            intervals=evaluation.intervals,
            temperature=selection.card.temperature,
            threshold=selection.card.threshold,
            abstain_below=selection.card.options.get("abstain_below"),
            doubtful_labels=evaluation.doubtful_labels,
            decision=verdict.decision,
            reason=verdict.reason,
            comparison=verdict.comparison,
            champion=champion,
            changes=plan.changes,
            recipe=trial.choice,
            export=selection.export,
            concerns=concerns,
            warnings=concerns + notes + plan.snapshot.warnings + selection.warnings,
        )
