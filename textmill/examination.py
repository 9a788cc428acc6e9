"""The work of the evaluate step: the challenger, the champion and the baselines meet the same test rows."""

from __future__ import annotations

import uuid
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from textmill import base_model
from textmill.champion import Production, needed_if
from textmill.data.dataset import stored_split
from textmill.data.extras import groups_of
from textmill.data.profile import Lineage
from textmill.errors import TextmillError
from textmill.evaluation.bootstrap import intervals
from textmill.evaluation.contest import CHALLENGER, CHAMPION, Contest
from textmill.evaluation.scores import defined, is_finite, load_arrays, save_arrays, score
from textmill.progress import announce
from textmill.records import LINEAGE_FILE, Champion, Evaluation, Plan, Selection
from textmill.step import Step
from textmill.store.entries import content_key
from textmill.tasks import get_task
from textmill.tasks.protocol import ModelCard
from textmill.tracking.promotion import Ledger, age_in_days
from textmill.tracking.registry import Registry
from textmill.tracking.scores import log_scores

if TYPE_CHECKING:
    from pathlib import Path

    from textmill.evaluation.figures import Figures
    from textmill.tasks.protocol import Arrays
    from textmill.tracking.runs import Run

_LOGIC = 1


class Examination:
    def __init__(self, step: Step, plan: Plan, selection: Selection) -> None:
        self._step, self._plan, self._selection = step, plan, selection
        self._task, self._targets = get_task(plan.card.task), plan.snapshot.targets
        self._metrics = self._task.metrics(self._targets)
        self.rows: pa.Table = stored_split(step, plan, "test")

    def recall(self, evaluation: Evaluation) -> Contest | None:
        """The contest behind an evaluation, if that is of this selection and the store still has it."""
        store, scratch = self._step.store, self._step.scratch
        if evaluation.identity == self._selection.identity and store.find_intact(evaluation.entry, scratch):
            return Contest.load(store.fetch(evaluation.entry, scratch))
        return None

    def before_promotion(self) -> tuple[Evaluation, Contest] | None:
        """What an earlier attempt found, if it got as far as to make this model the champion."""
        registry, name = Registry(self._step.site), self._plan.config.name
        earlier, champion = self._step.job.find(Evaluation), Ledger(registry, name).champion
        if earlier and champion and registry.identity_of(name, champion) == earlier.identity:
            contest = self.recall(earlier)
            return (earlier, contest) if contest else None
        return None

    def run(self) -> tuple[Evaluation, Contest]:
        step, plan, task, rows, card = self._step, self._plan, self._task, self.rows, self._selection.card
        outputs = self._challenger_outputs()
        statistics = {CHALLENGER: task.statistics(outputs, rows, card, self._targets)}
        if not is_finite(statistics[CHALLENGER]):
            raise TextmillError("The selected model puts out NaN on the test rows. Lower train.learning_rate.")

        registry = Registry(step.site)
        production, rival = Production.find(registry, plan.config.name, step.scratch), None
        if production and registry.identity_of(production.name, production.version) != self._selection.identity:
            with needed_if(plan.config.gate.enabled):
                statistics[CHAMPION], rival = self._score_champion(production)
        announce("Scoring the baselines")
        statistics |= task.baselines(stored_split(step, plan, "train"), rows, self._targets, self._score_starting_model)
        contest = Contest(statistics, ~self._seen(rival) if rival else np.ones(len(rows), dtype=bool))

        names = dict.fromkeys([*task.headline(self._targets), plan.gate_metric])
        headline = {name: self._metrics[name] for name in names}
        key = f"jobs/{step.job.id}/contest-{uuid.uuid4().hex[:8]}"
        step.store.ensure(key, step.scratch, contest.save)
        evaluation = Evaluation(
            identity=self._selection.identity,
            entry=key,
            metrics=defined(score(self._metrics, statistics[CHALLENGER])),
            uncalibrated=defined(score(self._metrics, task.statistics(outputs, rows, plan.card, self._targets))),
            intervals=intervals(headline, statistics[CHALLENGER], groups_of(rows)),
            slices=contest.slices(rows, headline, self._metrics[plan.gate_metric]),
            scoreboard=contest.scoreboard(headline),
            compared_rows=int(contest.compared.sum()),
            champion_version=production.version if production else None,
            champion=self._describe(production, rival, contest) if production and rival else None,
        )
        return evaluation, contest

    def record(self, run: Run, evaluation: Evaluation, contest: Contest) -> Figures:
        """In MLflow, and in the job."""
        figures = self._task.figures(contest.statistics[CHALLENGER], self._targets)
        log_scores(run, self._selection, evaluation, figures)
        self._step.job.save(evaluation)
        return figures

    def _score_champion(self, production: Production) -> tuple[Arrays, Lineage]:
        """Always from the registry's own files: those are what production loads."""
        folder = production.folder()
        with production.loading():
            card, lineage = ModelCard.load(folder), Lineage.load(folder / LINEAGE_FILE)
        if card.task != self._plan.card.task:
            raise production.refusal(f"its task is {card.task}")
        if mismatch := self._task.mismatch(card, self._targets):
            raise production.refusal(mismatch)
        if self._seen(lineage).all():
            raise production.refusal("every test row was trained on")
        with production.loading():
            outputs = self._infer(folder, card, "Scoring the champion")
            statistics = self._task.statistics(outputs, self.rows, card, self._targets)
        if not is_finite(statistics):
            raise production.refusal("it puts out NaN")
        return statistics, lineage

    def _score_starting_model(self) -> Arrays:
        card, folder = (
            self._plan.card,
            base_model.fetch(self._plan.base, self._step.store, self._step.scratch, weights=True),
        )
        assert folder is not None
        outputs = self._infer(folder, card, "Scoring the starting model")
        return self._task.statistics(outputs, self.rows, card, self._targets)

    def _seen(self, champions: Lineage) -> np.typing.NDArray[np.bool_]:
        """The challenger has seen test rows too, if it started from a model that had."""
        own = Lineage.load(self._step.store.fetch(self._plan.snapshot.lineage, self._step.scratch) / LINEAGE_FILE)
        return champions.has_seen(self.rows) | own.has_seen(self.rows)

    def _describe(self, production: Production, lineage: Lineage, contest: Contest) -> Champion:
        registry, name, version = production.registry, production.name, production.version
        new = ~np.isin(self.rows["text_id"].to_numpy(), lineage.texts) & contest.compared
        return Champion(
            version=version,
            age_days=age_in_days(registry.client.get_model_version(name, str(version))),
            inconclusive_in_a_row=Ledger(registry, name).inconclusive_in_a_row(version),
            rows_left_out=int((~contest.compared).sum()),
            new_rows=int(new.sum()),
            on_new_rows=contest.head_to_head(self._metrics[self._plan.gate_metric], new),
        )

    def _challenger_outputs(self) -> Arrays:
        """Kept in the store, so that a version that is judged again needs no second pass."""
        store, scratch, checkpoint = self._step.store, self._step.scratch, self._selection.checkpoint
        key = content_key("outputs", _LOGIC, checkpoint, self._plan.snapshot.digest)

        def save(folder: Path) -> None:
            outputs = self._infer(store.fetch(checkpoint, scratch), self._selection.card, "Scoring the test rows")
            save_arrays(folder / "test.npz", outputs)

        store.ensure(key, scratch, save)
        return load_arrays(store.fetch(key, scratch) / "test.npz")

    def _infer(self, folder: Path, card: ModelCard, activity: str) -> Arrays:
        announce(activity)
        from textmill.training.hardware import require_gpus, respect_cpu_limit

        require_gpus()
        respect_cpu_limit()
        return self._task.modelling().infer(folder, self.rows, card, activity, fast=self._plan.config.train.fast)
