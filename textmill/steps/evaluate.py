"""The evaluate step: scores the challenger, the champion and the baselines on the same test rows."""

import tempfile
import uuid
from pathlib import Path

import numpy as np
import pyarrow as pa

from textmill.data.extras import groups_of
from textmill.data.spec import MUST_PASS
from textmill.evaluation.bootstrap import intervals
from textmill.evaluation.doubtful_labels import MOST_LABELS
from textmill.evaluation.figures import Figures
from textmill.evaluation.guards import Regressions
from textmill.evaluation.metrics import Arrays, defined, is_finite, load_arrays, save_arrays, score
from textmill.evaluation.paired import ANCHOR, CHALLENGER, CHAMPION, PairedResults
from textmill.jobs.records import Evaluation, Selection
from textmill.jobs.trials import TrialSpec
from textmill.runtime.errors import TextmillError
from textmill.runtime.progress import announce
from textmill.steps import base_model
from textmill.steps.context import StepContext
from textmill.steps.inference import infer
from textmill.steps.rivals import Rival, describe_champion, regressions, score_anchor, score_rival
from textmill.steps.row_files import write_doubtful_labels, write_predictions
from textmill.store.entries import content_key
from textmill.tasks.card import ModelCard
from textmill.tracking.aliases import AliasManager
from textmill.tracking.champion import ChampionModel, champion_required
from textmill.tracking.health import require_mlflow
from textmill.tracking.job_log import log_scores, log_winner
from textmill.tracking.registry import Registry
from textmill.tracking.runs import Run
from textmill.tracking.table_files import log_with_tables
from textmill.tracking.trial_log import deliver_trials

_LOGIC = 3  # raise it when a model's outputs change, so that no stored ones are reused


def evaluate(context: StepContext) -> tuple[Evaluation, Figures]:
    """Score the selected model, record that in MLflow and in the job, and return the evaluation and its figures."""
    require_mlflow(context.environment, was_down=context.follows_outage)
    # A DAG that was compiled for another config may lack the export step.
    if context.spec.config.export.format and not context.job.load(Selection).export:
        from textmill.steps.export import export  # it loads torch

        export(context)
    run = Run.attach(context.environment, context.spec.plan.run_id)
    selection = context.job.load(Selection)
    evaluator = Evaluator(context, selection)
    deliver_trials(run, context.job)
    log_winner(run, TrialSpec.of(context.job, selection.trial))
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
        # These come first, since fitting one can take as much memory as torch, which then stays loaded.
        announce("Scoring the baselines")
        train_rows = self._context.rows("train")
        baselines = spec.task.baselines(train_rows, self.rows, spec.targets, self._score_starting_model)

        announce("Scoring the test rows")
        outputs = self._challenger_outputs()
        challenger = self._statistics(outputs, self._selection.card)
        if not is_finite(challenger):
            raise TextmillError("The selected model puts out NaN on the test rows. Lower train.learning_rate.")

        champion = ChampionModel.find(self._registry, spec.config.name, self._context.scratch)
        rivals = self._score_rivals(champion)
        statistics = {CHALLENGER: challenger}
        compared = np.ones(len(self.rows), dtype=bool)
        for role, rival in rivals.items():
            statistics[role] = rival.aligned.statistics
            compared &= ~rival.left_out

        statistics |= baselines
        statistics = {model: spec.task.comparable(found, challenger) for model, found in statistics.items()}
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
            champion=describe_champion(spec, rivals[CHAMPION], self.rows, results) if rivals else None,
            anchor_version=rivals[ANCHOR].model.version if ANCHOR in rivals else None,
            regressions=self._with_must_pass(regressions(spec.task, spec.targets, self.rows, results)),
        )
        return evaluation, results

    def record(self, run: Run, evaluation: Evaluation, results: PairedResults) -> Figures:
        """Log an evaluation to MLflow, save it in the job, and return its figures."""
        figures = self._spec.figures(results.statistics[CHALLENGER])
        evaluation.doubtful_labels = self._log_row_files(run, results)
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

    def _log_row_files(self, run: Run, results: PairedResults) -> int | None:
        """Log the test predictions and the doubtful labels where the task has them, and return how many of those."""
        if not self._spec.plan.snapshot.places:
            return None
        folder = Path(tempfile.mkdtemp(dir=self._context.scratch))
        write_predictions(self._context, self.rows, results, folder)
        doubtful = None
        if self._spec.task.labels_whole_rows and 2 <= len(self._spec.targets.labels) <= MOST_LABELS:
            announce("Looking for doubtful labels")
            doubtful = write_doubtful_labels(self._context, folder)
        log_with_tables(run, folder)
        return doubtful

    def _is_challenger(self, version: int) -> bool:
        return self._registry.identity_of(self._spec.config.name, version) == self._selection.identity

    def _challenger_outputs(self) -> Arrays:
        """Return the challenger's outputs. The store keeps them, so a version that is judged again needs no pass."""
        context = self._context
        card = self._selection.card
        model = self._selection.export.digest if self._selection.export else self._selection.checkpoint
        key = content_key("outputs", _LOGIC, model, self._spec.plan.snapshot.digest, card.temperature, card.positive)

        def save(folder: Path) -> None:
            save_arrays(folder / "test.npz", self._run_challenger(self.rows, "Scoring the test rows"))

        context.store.ensure(key, context.scratch, save)
        return load_arrays(context.fetch_file(key, "test.npz"))

    def _score_rivals(self, champion: ChampionModel | None) -> dict[str, Rival]:
        """Return the champion's results, and with a margin its anchor's, unless it is the challenger itself."""
        gate = self._spec.config.gate
        rivals = {}
        if champion and not self._is_challenger(champion.version):
            with champion_required(gate.enabled):
                rivals[CHAMPION] = score_rival(self._context, champion, self.rows, CHAMPION)
        if (
            rivals
            and gate.enabled
            and gate.margin
            and (anchor := score_anchor(self._context, rivals[CHAMPION], self.rows))
        ):
            rivals[ANCHOR] = anchor
        return rivals

    def _with_must_pass(self, found: Regressions) -> Regressions:
        """Return the regressions with the rows of gate.must_pass that the challenger gets wrong."""
        spec = self._spec
        if not spec.config.gate.must_pass:
            return found
        rows = self._context.rows(MUST_PASS)
        card = self._selection.card
        outputs = self._run_challenger(rows, "Scoring gate.must_pass")
        answers = spec.task.answers(spec.task.statistics(outputs, rows, card, spec.targets), rows, spec.targets)
        assert answers and answers.correct is not None, "the config of another task is refused"
        wrong = self._context.places(MUST_PASS).filter(~answers.correct).to_pylist()
        places = sorted((place["file"], place["row"]) for place in wrong)
        failures = [f"{file}:{row}" for file, row in places]
        return found.model_copy(update={"must_pass_rows": len(rows), "must_pass_failures": failures})

    def _score_starting_model(self) -> Arrays:
        spec = self._spec
        folder = base_model.fetch(spec.plan.base, self._context.store, self._context.scratch, weights=True)
        outputs = infer(
            spec.task, folder, spec.card, self.rows, "Scoring the starting model", fast=spec.config.train.fast
        )
        return self._statistics(outputs, spec.card)

    def _statistics(self, outputs: Arrays, card: ModelCard) -> Arrays:
        return self._spec.task.statistics(outputs, self.rows, card, self._spec.targets)

    def _run_challenger(self, rows: pa.Table, activity: str) -> Arrays:
        """Return the outputs of the challenger as it would be served."""
        selection = self._selection
        weights = self._context.fetch(selection.checkpoint)
        graph = self._context.fetch(selection.export.entry) if selection.export else None
        fast = self._spec.config.train.fast
        return infer(self._spec.task, weights, selection.card, rows, activity, fast=fast, graph=graph)
