"""Scores registered versions on any labelled file, and compares two by the gate's test. It changes nothing."""

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mlflow
import pyarrow as pa
import yaml
from pydantic import BaseModel

from textmill.config.overrides import Overrides, apply_overrides
from textmill.config.schema import Config, flattened
from textmill.data import dataset
from textmill.data.extras import groups_of
from textmill.data.frames import Frame, frames_as_files
from textmill.data.labels import LabelMap, label_key, order_classes
from textmill.data.profile import LINEAGE_FILE, Lineage
from textmill.data.sources import read_test_source
from textmill.data.spec import Targets
from textmill.evaluation.bootstrap import intervals
from textmill.evaluation.gate import Comparison, Decision, compare, decide
from textmill.evaluation.guards import failed_behaviour
from textmill.evaluation.metrics import Arrays, defined, is_finite, score
from textmill.evaluation.paired import CHALLENGER, CHAMPION, PairedResults
from textmill.evaluation.settings import check_metric_names, configured_metrics
from textmill.jobs.records import Version
from textmill.pipelines.cluster.addresses import environment_of
from textmill.runtime.errors import TextmillError, UserError
from textmill.runtime.text import counted, listed
from textmill.steps.inference import infer
from textmill.steps.rivals import regressions
from textmill.tasks import get_task
from textmill.tasks.card import ModelCard
from textmill.tasks.loading import load_config
from textmill.tasks.relabelling import align, names_of, relabelled, renaming_advice
from textmill.tasks.task import Task
from textmill.tracking.outages import mlflow_timeouts
from textmill.tracking.registry import Registry
from textmill.training.remote_code import trusting_remote_code

# What the config of the model's own run decides, unless an override does.
_GATE_KEYS = ("gate.metric", "gate.confidence", "gate.looks", "gate.margin", "gate.max_class_drop", "gate.max_broken")
_KEYS_OF_ITS_RUN = (
    *("data.label_map", "data.label_separator", "data.tag_names", "data.input", "data.system", "data.history"),
    *("select.abstain", *_GATE_KEYS),
)
_KEYS_OF_TRAINING = (
    *("data.train", "data.validation", "data.test", "data.max_train_rows", "data.max_eval_rows"),
    *("data.min_new_rows", "data.slices", "data.prefix", "data.gazetteer", "data.system_prompt"),
)


class Scores(BaseModel):
    """A version's scores on a file, as `textmill evaluate --json` prints them."""

    model: Version
    rows: int
    positive: str | None
    metrics: dict[str, float]
    intervals: dict[str, tuple[float, float]]
    """95% intervals of the headline metrics."""
    against: Version | None = None
    comparison: Comparison | None = None
    decision: Decision | None = None
    """That of the gate's test and its guards of classes and right answers, with the other version as the champion."""
    reason: str | None = None
    warnings: list[str]


@dataclass(frozen=True)
class _Registered:
    """A version whose files are on this machine."""

    version: Version
    folder: Path
    card: ModelCard
    lineage: Lineage

    def __str__(self) -> str:
        return f"{self.version.name}/{self.version.version}"


def evaluate(
    model: str,
    source: str | os.PathLike[str] | Frame,
    overrides: Overrides = (),
    *,
    against: str | None = None,
    cluster: str | os.PathLike[str] | None = None,
) -> Scores:
    """Score a version on every row of a labelled source, and compare it with the version `against`.

    Each is `name` (its champion), `name@alias` or `name/3`. `overrides` are keys of `data` and of `gate`.
    """
    environment = environment_of(cluster)
    with (
        mlflow_timeouts(environment),
        frames_as_files(source, overrides) as (file, overrides),
        tempfile.TemporaryDirectory(prefix="textmill-evaluate-") as folder,
    ):
        scratch = Path(folder)
        registry = Registry.existing(environment)
        own = _download(registry, model, scratch / "model")
        other = _download(registry, against, scratch / "other") if against else None
        task = get_task(own.card.task, own.card.options)
        config, reading = _read(task, own.card, _keys_of_run(registry, own.version), file, overrides, scratch)
        return _Scorer(task, config, reading).scores(own, other)


def _download(registry: Registry, reference: str, scratch: Path) -> _Registered:
    name, version = registry.resolve_own(reference)
    folder = registry.download(name, version, "", scratch)
    return _Registered(
        Version(name=name, version=version), folder, ModelCard.load(folder), Lineage.load(folder / LINEAGE_FILE)
    )


def _keys_of_run(registry: Registry, version: Version) -> dict[str, Any]:
    """Return the config that a version was trained by, under dotted keys. An imported one has none."""
    run_id = registry.client.get_model_version(version.name, str(version.version)).run_id
    try:
        location = registry.client.get_run(run_id or "").info.artifact_uri
        return flattened(yaml.safe_load(mlflow.artifacts.load_text(f"{location}/config.yaml")))
    except (mlflow.MlflowException, OSError):  # a model also outlives its run
        return {}


def _read(
    task: Task, card: ModelCard, trained: dict[str, Any], source: Any, overrides: Overrides, scratch: Path
) -> tuple[Config, dataset.Reading]:
    """Return the config to score by, and the source's rows, from the columns that training named if it has them."""
    given = flattened(apply_overrides({}, overrides))
    if idle := [key for key in given if key in _KEYS_OF_TRAINING or not key.startswith(("data.", *_GATE_KEYS))]:
        raise UserError(
            f"Leave out {listed(idle)}. An evaluation takes only the keys under data that say how to read the file, "
            f"and {listed(_GATE_KEYS)}."
        )
    keys = {key: trained[key] for key in _KEYS_OF_ITS_RUN if trained.get(key) is not None}
    keys |= {"task": card.task, "data.train": os.fspath(source)}
    data = load_config("the evaluation", keys | given).data
    table = read_test_source(task, data, scratch)
    # A column's number means nothing in another file.
    names = [name for name in table.cells.column_names if not name.isdecimal()]
    keys |= {f"data.{key}": trained[f"data.{key}"] for key in data.column_keys if trained.get(f"data.{key}") in names}
    if card.options.get("text_pair"):
        keys.setdefault("data.text_pair", "text_pair")
    config = load_config("the evaluation", keys | given)
    # Running text would otherwise give its end to the other splits.
    tables = dict.fromkeys(dataset.SPLITS if task.is_running_text else ["train"], table)
    if not isinstance(task, type(task.variant_for_tables(config, tables, Targets()))):
        raise UserError(f"{table.source} has several labels per row, while the model gives one. Name another file.")
    reading = dataset.parse(config, task, tables, Targets(card.labels), lambda split: table.source)
    if reading.refusal:
        raise UserError(reading.refusal)
    return config, reading


class _Scorer:
    """Scores versions on the rows of one file."""

    def __init__(self, task: Task, config: Config, reading: dataset.Reading) -> None:
        self._task = task
        self._config = config
        self._rows: pa.Table = reading.parsed.rows["train"]
        self._label_counts = task.label_counts(self._rows)
        self._more_labels = task.more_labels(self._rows)
        self._warnings = reading.file_notes + reading.warnings

    def scores(self, own: _Registered, other: _Registered | None) -> Scores:
        """Return the scores of a version, and its comparison with the `other` if there is one."""
        card = self._card(own)
        targets = self._targets(card, [card])
        metrics = self._task.metrics(targets)
        check_metric_names(self._config, metrics.all)
        if other and (mismatch := self._mismatch(other, own, targets)):
            raise UserError(f"{other} can't be compared with {own}: {mismatch}. Name another version in --against.")
        outputs = self._outputs(own)
        statistics = self._task.statistics(outputs, self._rows, card, targets)
        if not is_finite(statistics):
            raise TextmillError(f"{own} puts out NaN on these rows.")
        scores = Scores(
            model=own.version,
            rows=len(self._rows),
            positive=targets.positive,
            metrics=defined(score(metrics.all, statistics)),
            intervals=intervals(
                {name: metrics.all[name] for name in metrics.headline}, statistics, groups_of(self._rows)
            ),
            warnings=[],
        )
        if other:
            scores.against = other.version
            scores.comparison, scores.decision, scores.reason = self._compare(own, outputs, other)
        scores.warnings = list(dict.fromkeys(self._warnings))
        return scores

    def _mismatch(self, other: _Registered, own: _Registered, targets: Targets) -> str | None:
        if other.card.task != own.card.task:
            return f"its task is {other.card.task}"
        return self._task.mismatch(other.card, targets)

    def _card(self, model: _Registered) -> ModelCard:
        return relabelled(self._task, model.card, self._config.data.renames())

    def _targets(self, card: ModelCard, models: list[ModelCard]) -> Targets:
        """Return the file's labels and those that all `models` know, with the config's or the card's positive class."""
        shared = _shared([model.labels for model in models])
        by_key = {label_key(label): label for label in [*shared, *self._label_counts]}
        labels = order_classes(by_key.values())
        if wanted := getattr(self._config.data, "positive", None):
            positive = by_key.get(label_key(LabelMap(self._config.data.renames())(wanted)))
            if positive is None:
                raise UserError(f"data.positive is {wanted!r}. Choose one of {listed(labels)}.")
        elif card.positive is not None:
            positive = by_key.get(label_key(card.positive))
        else:
            positive = self._task.guess_positive(dict.fromkeys(labels, 0) | self._label_counts)
        options = {
            key: sorted(names.union(_shared([model.options[key] for model in models])))
            for key, names in self._more_labels.items()
        }
        return Targets(labels, positive, options=card.options | options)

    def _outputs(self, model: _Registered) -> Arrays:
        """Run a version on the rows, and warn of those that it has seen or can't get right."""
        card = self._card(model)
        with trusting_remote_code(card.trust_remote_code):
            outputs = infer(self._task, model.folder, card, self._rows, f"Scoring {model}", fast=True)
        if model.lineage.is_unknown:
            self._warnings.append(f"{model} was imported, so its training rows are unknown: it may have seen these.")
        elif seen := int(model.lineage.has_seen(self._rows).sum()):
            self._warnings.append(f"{model} was trained or selected on {counted(seen, 'row')} of these.")
        known = set(map(label_key, names_of(self._task, card)))
        in_file = names_of(self._task, self._targets(card, []))
        if unknown := [label for label in in_file if label_key(label) not in known]:
            renames = align(self._task, outputs, self._rows, card, self._targets(card, [])).renames
            guess = {rename.old: rename.new for rename in renames if rename.is_convincing}
            cure = renaming_advice(self._config.data.renames(), guess) if guess else "set data.label_map."
            message = f"{model} doesn't know the labels {listed(unknown)}. If it has other names for them, {cure}"
            if unknown == in_file:
                raise UserError(f"{message}\nIts own are {listed(card.labels)}.")
            self._warnings.append(message)
        return outputs

    def _compare(self, own: _Registered, outputs: Arrays, other: _Registered) -> tuple[Comparison, Decision, str]:
        """Apply the gate's test and its guards of classes and right answers, on the rows that neither has seen."""
        task = self._task
        gate = self._config.gate
        cards = {CHALLENGER: self._card(own), CHAMPION: self._card(other)}
        targets = self._targets(cards[CHALLENGER], list(cards.values()))
        both = {CHALLENGER: outputs, CHAMPION: self._outputs(other)}
        statistics = {role: align(task, both[role], self._rows, cards[role], targets).statistics for role in both}
        statistics[CHAMPION] = task.comparable(statistics[CHAMPION], statistics[CHALLENGER])
        results = PairedResults(statistics, ~(own.lineage.has_seen(self._rows) | other.lineage.has_seen(self._rows)))
        if not results.compared.any():
            raise UserError(f"Every row was seen by {own} or {other} in training. Compare them on new rows.")
        metrics = configured_metrics(self._config, task.metrics(targets))
        comparison = compare(
            metrics.gate,
            metrics.all[metrics.gate],
            results.on_compared(CHALLENGER),
            results.on_compared(CHAMPION),
            groups_of(self._rows)[results.compared],
            against="other version",
            confidence=gate.confidence,
            margin=gate.margin,
            looks=gate.looks,
        )
        decision, reason = decide(comparison)
        if failures := failed_behaviour(gate, regressions(task, targets, self._rows, results)):
            return comparison, "rejected", " ".join([*failures, reason])
        return comparison, decision, reason


def _shared(labels_of_models: list[list[str]]) -> list[str]:
    """Return the labels that every model has, as the first spells them. Without a model there are none."""
    keys = [set(map(label_key, labels)) for labels in labels_of_models]
    first = labels_of_models[0] if labels_of_models else []
    return [label for label in first if all(label_key(label) in known for known in keys)]
