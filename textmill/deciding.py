"""The work of the promote step. Any part of it can be cut short, and done again to the same end."""

from textmill.evaluation.contest import Contest
from textmill.evaluation.verdict import Verdict, judge
from textmill.examination import Examination
from textmill.progress import announce, say
from textmill.records import Best, Evaluation, Plan, Result, Selection, Tokens, Version
from textmill.step import Step
from textmill.store.claims import claimed
from textmill.tasks import get_task
from textmill.tracking.promotion import Ledger
from textmill.tracking.registry import Registry
from textmill.tracking.runs import JOB, Run


class Case:
    """The selected model, and the evidence on it."""

    def __init__(self, step: Step) -> None:
        self._step, self._registry = step, Registry(step.site)
        self.plan, self.selection = step.job.load(Plan), step.job.load(Selection)
        self.name, self.run = self.plan.config.name, Run.attach(step.site, self.plan.run_id)
        self._ledger = Ledger(self._registry, self.name)
        self._examination = Examination(step, self.plan, self.selection)
        self.rows = self._examination.rows
        evaluation = step.job.load(Evaluation)
        contest = self._examination.recall(evaluation)
        self.evaluation, self.contest = (evaluation, contest) if contest else self._examine_again()

    def decide(self) -> Result:
        version = self._register()
        announce("Applying the gate")
        while (verdict := self._apply_gate(version)) is None:
            say(f"The champion changed while version {version} was being judged, so it is compared again")
            self.evaluation, self.contest = self._examine_again()
        return self._result(version, verdict)

    def _examine_again(self) -> tuple[Evaluation, Contest]:
        evaluation, contest = self._examination.run()
        self._examination.record(self.run, evaluation, contest)
        return evaluation, contest

    def _register(self) -> int:
        from textmill.tracking.packaging import log_model

        step, plan, card, identity = self._step, self.plan, self.selection.card, self.selection.identity
        with claimed(step.store, f"{identity}/{self.name}", "Waiting for another run that is registering this model"):
            version = self._registry.with_identity(self.name, identity)
            if version is None:
                keys = self.selection.checkpoint, plan.snapshot.lineage
                parts, serving = (
                    [step.store.fetch(key, step.scratch) for key in keys],
                    get_task(card.task).serving(card),
                )
                model_id = log_model(self.run, self.name, identity, parts, card, serving, step.scratch)
                tags = {JOB: step.job.id, "textmill.fingerprint": plan.snapshot.fingerprint}
                tags |= {"textmill.metric": plan.gate_metric, "textmill.train_rows": str(plan.snapshot.rows["train"])}
                if (score := self.evaluation.metrics.get(plan.gate_metric)) is not None:
                    tags["textmill.score"] = str(score)
                version = self._registry.register(self.name, model_id, plan.run_id, identity, tags)
        return int(version.version)

    def _apply_gate(self, version: int) -> Verdict | None:
        """None if the champion is no longer the one that the model was compared with."""
        compared_with = self.evaluation.champion_version
        with self._ledger.exclusive() as ledger:
            verdict = judge(
                self.plan,
                self.evaluation,
                self.contest,
                self.rows,
                is_champion=compared_with == version,
                rolled_back=ledger.was_rolled_back(version),
            )
            champion, promoted = ledger.champion, verdict.decision == "promoted"
            if promoted and champion == version:  # an earlier attempt, or a run with the same model, got this far
                return verdict
            if champion != compared_with:
                return None
            if promoted:
                ledger.promote(version, verdict.reason)
            else:
                ledger.keep_champion(version, verdict.decision, verdict.reason)
            return verdict

    def _result(self, version: int, verdict: Verdict) -> Result:
        plan, selection, evaluation, tokens = self.plan, self.selection, self.evaluation, self._step.job.load(Tokens)
        if champion := evaluation.champion:
            champion.inconclusive_in_a_row = self._ledger.inconclusive_in_a_row(champion.version)
        notes = plan.snapshot.file_notes * plan.config.report.examples
        return Result(
            status="trained",
            run_id=plan.run_id,
            experiment_id=self.run.experiment_id,
            tracking_uri=self._step.site.shown_tracking_uri,
            rows=plan.snapshot.rows,
            cache={"tokenize": tokens.cache},
            truncated=tokens.truncated,
            best=Best(trial=selection.trial, step=selection.step, uri=selection.uri),
            resumed_from_step=selection.resumed_from_step,
            positive=plan.card.positive,
            metrics=evaluation.metrics,
            model=Version(name=self.name, version=version),
            intervals=evaluation.intervals,
            temperature=selection.card.temperature,
            threshold=selection.card.threshold,
            decision=verdict.decision,
            reason=verdict.reason,
            comparison=verdict.comparison,
            champion=champion,
            changes=plan.changes,
            warnings=notes + plan.snapshot.warnings + selection.warnings,
        )
