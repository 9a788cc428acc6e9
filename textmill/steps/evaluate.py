"""The evaluate step: scores the challenger, the champion and the baselines on the same test rows."""

import uuid
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from textmill.data.extras import groups_of
from textmill.data.profile import LINEAGE_FILE, Lineage
from textmill.evaluation.bootstrap import intervals
from textmill.evaluation.figures import Figures
from textmill.evaluation.metrics import Arrays, defined, is_finite, load_arrays, save_arrays, score
from textmill.evaluation.paired import CHALLENGER, CHAMPION, PairedResults
from textmill.jobs.records import Champion, Evaluation, Selection
from textmill.runtime.errors import TextmillError
from textmill.runtime.progress import announce
from textmill.steps import base_model
from textmill.steps.context import StepContext
from textmill.store.entries import content_key
from textmill.tasks.card import ModelCard
from textmill.tracking.aliases import AliasManager, age_in_days
from textmill.tracking.champion import ChampionModel, champion_required
from textmill.tracking.health import require_mlflow
from textmill.tracking.job_log import log_scores
from textmill.tracking.registry import Registry
from textmill.tracking.runs import Run
from textmill.tracking.trial_log import deliver_trials

_LOGIC = 2  # raise it when a model's outputs change, so that no stored ones are reused


def evaluate(context: StepContext) -> tuple[Evaluation, Figures]:
    """Score the selected model, record that in MLflow and in the job, and return the evaluation and its figures."""
    require_mlflow(context.environment, was_down=context.follows_outage)
    announce("Scoring the test rows")
    run = Run.attach(context.environment, context.spec.plan.run_id)
    evaluator = Evaluator(context, context.job.load(Selection))
    deliver_trials(run, context.job)
    earlier = evaluator.recall_if_promoted()
    evaluation, results = evaluator.evaluate() if earlier is None else earlier
    return evaluation, evaluator.record(run, evaluation, results)


class Evaluator:
    """Evaluates one selected model, the challenger."""

    def __init__(self, context: StepContext, selection: Selection) -> None:
        self._context = context
        self._spec = context.spec
        self._selection = selection
        self._registry = Registry(context.environment)
        self._aliases = AliasManager(self._registry, context.spec.config.name)
        self.rows = context.rows("test")

    def evaluate(self) -> tuple[Evaluation, PairedResults]:
        """Score every model, put their per-row results in the store, and return a summary with those results."""
        spec = self._spec
        outputs = self._challenger_outputs()
        challenger = self._statistics(outputs, self._selection.card)
        if not is_finite(challenger):
            raise TextmillError("The selected model puts out NaN on the test rows. Lower train.learning_rate.")
        statistics = {CHALLENGER: challenger}

        champion = ChampionModel.find(self._registry, spec.config.name, self._context.scratch)
        lineage = None
        if champion and not self._is_challenger(champion.version):
            with champion_required(spec.config.gate.enabled):
                statistics[CHAMPION], lineage = self._score_champion(champion)

        announce("Scoring the baselines")
        train_rows = self._context.rows("train")
        statistics |= spec.task.baselines(train_rows, self.rows, spec.targets, self._score_starting_model)
        compared = ~self._seen_in_training(lineage) if lineage else np.ones(len(self.rows), dtype=bool)
        results = PairedResults(statistics, compared)
        key = f"jobs/{self._context.job.id}/contest-{uuid.uuid4().hex[:8]}"
        self._context.store.ensure(key, self._context.scratch, results.save)

        metrics = spec.metrics
        headline = {name: metrics.all[name] for name in [*metrics.headline, metrics.gate]}
        nameable = None if spec.config.report.examples else train_rows
        evaluation = Evaluation(
            identity=self._selection.identity,
            entry=key,
            metrics=defined(score(metrics.all, challenger)),
            uncalibrated=defined(score(metrics.all, self._statistics(outputs, spec.card))),
            intervals=intervals(headline, challenger, groups_of(self.rows)),
            slices=results.slices(self.rows, headline, metrics.all[metrics.gate], nameable),
            scoreboard=results.scoreboard(headline),
            compared_rows=int(compared.sum()),
            champion_version=champion.version if champion else None,
            champion=self._describe_champion(champion, lineage, results) if champion and lineage else None,
        )
        return evaluation, results

    def record(self, run: Run, evaluation: Evaluation, results: PairedResults) -> Figures:
        """Log an evaluation to MLflow, save it in the job, and return its figures."""
        figures = self._spec.figures(results.statistics[CHALLENGER])
        log_scores(run, self._selection, evaluation, figures)
        self._context.job.save(evaluation)
        return figures

    def stored_results(self, evaluation: Evaluation) -> PairedResults | None:
        """Return the results behind an evaluation, if that is of this challenger and the store still has them."""
        context = self._context
        if evaluation.identity != self._selection.identity:
            return None
        if not context.store.find_intact(evaluation.entry, context.scratch):
            return None
        return PairedResults.load(context.fetch(evaluation.entry))

    def recall_if_promoted(self) -> tuple[Evaluation, PairedResults] | None:
        """Return what an earlier attempt found, if it got as far as to make the challenger the champion."""
        earlier = self._context.job.find(Evaluation)
        champion = self._aliases.champion
        if earlier and champion and self._is_challenger(champion) and (results := self.stored_results(earlier)):
            return earlier, results
        return None

    def _is_challenger(self, version: int) -> bool:
        return self._registry.identity_of(self._spec.config.name, version) == self._selection.identity

    def _challenger_outputs(self) -> Arrays:
        """Return the challenger's outputs. The store keeps them, so a version that is judged again needs no pass."""
        context = self._context
        checkpoint = self._selection.checkpoint
        card = self._selection.card
        key = content_key(
            "outputs", _LOGIC, checkpoint, self._spec.plan.snapshot.digest, card.temperature, card.positive
        )

        def save(folder: Path) -> None:
            outputs = self._infer(context.fetch(checkpoint), card, "Scoring the test rows")
            save_arrays(folder / "test.npz", outputs)

        context.store.ensure(key, context.scratch, save)
        return load_arrays(context.fetch_file(key, "test.npz"))

    def _score_champion(self, champion: ChampionModel) -> tuple[Arrays, Lineage]:
        """Score the champion from the registry's own files, since those are what production loads."""
        folder = champion.folder()
        with champion.loading():
            card = ModelCard.load(folder)
            lineage = Lineage.load(folder / LINEAGE_FILE)
        if card.task != self._spec.card.task:
            raise champion.refusal(f"its task is {card.task}")
        if mismatch := self._spec.task.mismatch(card, self._spec.targets):
            raise champion.refusal(mismatch)
        if self._seen_in_training(lineage).all():
            raise champion.refusal("every test row was trained on")
        with champion.loading():
            statistics = self._statistics(self._infer(folder, card, "Scoring the champion"), card)
        if not is_finite(statistics):
            raise champion.refusal("it puts out NaN")
        return statistics, lineage

    def _score_starting_model(self) -> Arrays:
        spec = self._spec
        folder = base_model.fetch(spec.plan.base, self._context.store, self._context.scratch, weights=True)
        return self._statistics(self._infer(folder, spec.card, "Scoring the starting model"), spec.card)

    def _seen_in_training(self, champions: Lineage) -> NDArray[np.bool_]:
        """Return which test rows either model has seen. The challenger has, if it started from a model that had."""
        own = Lineage.load(self._context.fetch_file(self._spec.plan.snapshot.lineage, LINEAGE_FILE))
        return champions.has_seen(self.rows) | own.has_seen(self.rows)

    def _describe_champion(self, champion: ChampionModel, lineage: Lineage, results: PairedResults) -> Champion:
        metrics = self._spec.metrics
        is_new = ~np.isin(self.rows["text_id"].to_numpy(), lineage.texts) & results.compared
        return Champion(
            version=champion.version,
            age_days=age_in_days(self._registry.client.get_model_version(champion.name, str(champion.version))),
            inconclusive_in_a_row=self._aliases.inconclusive_in_a_row(champion.version),
            rows_left_out=int((~results.compared).sum()),
            new_rows=int(is_new.sum()),
            on_new_rows=results.head_to_head(metrics.all[metrics.gate], is_new),
        )

    def _statistics(self, outputs: Arrays, card: ModelCard) -> Arrays:
        return self._spec.task.statistics(outputs, self.rows, card, self._spec.targets)

    def _infer(self, folder: Path, card: ModelCard, activity: str) -> Arrays:
        """Return the outputs of the model in `folder` on the test rows."""
        announce(activity)
        # This loads torch, which a model whose outputs are stored doesn't need.
        from textmill.training.hardware import require_gpus, respect_cpu_limit

        require_gpus()
        respect_cpu_limit()
        model = self._spec.task.model_class().open(folder, card)
        return model.infer(self.rows, card, activity, fast=self._spec.config.train.fast)
