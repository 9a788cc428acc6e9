"""The registered versions that a challenger faces: the champion and its anchor, scored on the job's test rows."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from textmill.data.extras import groups_of
from textmill.data.profile import LINEAGE_FILE, Lineage
from textmill.data.spec import Targets
from textmill.evaluation.guards import Regressions, class_drops
from textmill.evaluation.metrics import is_finite
from textmill.evaluation.paired import CHALLENGER, CHAMPION, PairedResults
from textmill.jobs.records import Champion, LabelChange
from textmill.jobs.spec import JobSpec
from textmill.runtime.progress import warn
from textmill.steps.context import StepContext
from textmill.steps.inference import infer
from textmill.tasks.card import ModelCard
from textmill.tasks.relabelling import Aligned, align, relabelled, rows_with
from textmill.tasks.task import Task
from textmill.tracking.aliases import AliasManager, age_in_days
from textmill.tracking.champion import ChampionError, ChampionModel


@dataclass(frozen=True)
class Rival:
    """One version's results on the test rows."""

    model: ChampionModel
    lineage: Lineage
    aligned: Aligned
    left_out: NDArray[np.bool_]
    """The test rows that it or the challenger has seen."""


def score_rival(context: StepContext, model: ChampionModel, rows: pa.Table, role: str) -> Rival:
    """Score a version from the registry's own files, since those are what production loads.

    Raise ChampionError if it can't be loaded or compared.
    """
    spec = context.spec
    folder = model.folder()
    with model.loading():
        card = ModelCard.load(folder)
        lineage = Lineage.load(folder / LINEAGE_FILE)
    if card.task != spec.card.task:
        raise model.refusal(f"its task is {card.task}")
    if mismatch := spec.task.mismatch(card, spec.targets):
        raise model.refusal(mismatch)
    # The challenger has seen test rows if it started from a model that had.
    own = Lineage.load(context.fetch_file(spec.plan.snapshot.lineage, LINEAGE_FILE))
    left_out = lineage.has_seen(rows) | own.has_seen(rows)
    if left_out.all():
        raise model.refusal("every test row was trained on")
    card = relabelled(spec.task, card, spec.config.data.renames())
    with model.loading():
        outputs = infer(spec.task, folder, card, rows, f"Scoring the {role}", fast=spec.config.train.fast)
        aligned = align(spec.task, outputs, rows, card, spec.targets)
    if not is_finite(aligned.statistics):
        raise model.refusal("it puts out NaN")
    if aligned.unrelated:
        raise model.refusal(f"{aligned.unrelated}. If they are the same under other names, set data.label_map")
    return Rival(model, lineage, aligned, left_out)


def score_anchor(context: StepContext, champion: Rival, rows: pa.Table) -> Rival | None:
    """Score the champion's anchor, or return None if it is its own, or if the anchor can't be compared any more."""
    registry = champion.model.registry
    name = champion.model.name
    version = AliasManager(registry, name).anchor_of(champion.model.version)
    if version == champion.model.version:
        return None
    try:
        anchor = score_rival(
            context, ChampionModel(registry, name, version, context.scratch / "anchor"), rows, "anchor"
        )
    except ChampionError:
        anchor = None
    if anchor is None or (anchor.left_out | champion.left_out).all():
        warn(f"Version {version} can't be compared any more, so gate.margin is counted from the champion alone.")
        return None
    return anchor


def describe_champion(spec: JobSpec, champion: Rival, rows: pa.Table, results: PairedResults) -> Champion:
    """Return what a verdict tells of the champion."""
    model = champion.model
    knows_rows = not champion.lineage.is_unknown
    is_new = ~np.isin(rows["text_id"].to_numpy(), champion.lineage.texts) & results.compared & knows_rows
    return Champion(
        version=model.version,
        age_days=age_in_days(model.registry.client.get_model_version(model.name, str(model.version))),
        inconclusive_in_a_row=AliasManager(model.registry, model.name).inconclusive_in_a_row(model.version),
        rows_left_out=int((~results.compared).sum()),
        new_rows=int(is_new.sum()),
        on_new_rows=results.head_to_head(spec.metrics.all[spec.metrics.gate], is_new),
        training_rows_known=knows_rows,
        labels=_label_change(spec, champion.aligned, results),
    )


def _label_change(spec: JobSpec, champion: Aligned, results: PairedResults) -> LabelChange | None:
    if not (champion.renames or champion.new_labels or champion.dropped_labels):
        return None
    metric = spec.metrics.all[spec.metrics.gate]
    has_new = rows_with(champion.new_labels, spec.task.class_counts(results.statistics[CHALLENGER], spec.targets))
    return LabelChange(
        counted_as={rename.old: rename.new for rename in champion.renames},
        looks_renamed={rename.old: rename.new for rename in champion.renames if rename.is_convincing},
        new=champion.new_labels,
        dropped=champion.dropped_labels,
        shared_rows=int((~has_new & results.compared).sum()),
        on_shared=results.head_to_head(metric, ~has_new),
        new_rows=int((has_new & results.compared).sum()),
        on_new=results.head_to_head(metric, has_new),
    )


def regressions(task: Task, targets: Targets, rows: pa.Table, results: PairedResults) -> Regressions:
    """Return the classes and the right answers that the challenger has lost against the champion."""
    if CHAMPION not in results.statistics:
        return Regressions()
    rows = rows.filter(results.compared)
    both = [results.on_compared(model) for model in (CHALLENGER, CHAMPION)]
    found = Regressions()
    new_counts, old_counts = (task.class_counts(statistics, targets) for statistics in both)
    if new_counts:
        found.classes = class_drops(new_counts, old_counts, groups_of(rows))
    new, old = (task.answers(statistics, rows, targets) for statistics in both)
    if new and old and new.correct is not None and old.correct is not None:
        found.champion_right = int(old.correct.sum())
        found.broken = int((old.correct & ~new.correct).sum())
    return found
