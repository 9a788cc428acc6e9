"""Makes a model that was trained with other labels comparable: by data.label_map, and by guessing what that lacks."""

import json
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from textmill.data.labels import LabelMap, label_key
from textmill.data.spec import Targets
from textmill.evaluation.classes import ClassCounts
from textmill.evaluation.metrics import Arrays
from textmill.tasks.card import ModelCard
from textmill.tasks.task import Task

_STRAGGLERS = 0.1  # a label is as good as gone if no more than this share of the model's answers with it are right
_FEWEST_ANSWERS = 3
_FEWEST_ANSWERS_IF_KEPT = 8  # for a name that the data still has, where the model may just be weak


@dataclass(frozen=True)
class Rename:
    """A model's label that the data has lost, and the label that the rows for which it gives that most often have."""

    old: str
    new: str
    is_convincing: bool
    """Whether that is so much more often than chance that the label was probably renamed or merged."""


@dataclass(frozen=True)
class Aligned:
    """A model's results by the data's labels. Each label that the data has lost counts as its best guess."""

    statistics: Arrays
    renames: list[Rename]
    new_labels: list[str]
    """The data's labels that the model has no answer for even so."""
    dropped_labels: list[str]
    """The model's labels that the data has lost, and that count as no other."""
    unrelated: str | None
    """Describes both sets of labels, if even the convincing guesses leave them too few in common."""


def align(task: Task, outputs: Arrays, rows: pa.Table, card: ModelCard, targets: Targets) -> Aligned:
    """Return the results of a model whose labels may not be the data's, so that it loses nothing by a mere name."""
    renames = _guess_renames(task, outputs, rows, card, targets)
    guessed = relabelled(task, card, {rename.old: rename.new for rename in renames})
    convincing = relabelled(task, card, {rename.old: rename.new for rename in renames if rename.is_convincing})
    known = set(map(label_key, names_of(task, guessed)))
    current = set(map(label_key, names_of(task, targets) + targets.unseen))
    return Aligned(
        statistics=task.statistics(outputs, rows, guessed, targets),
        renames=renames,
        new_labels=[name for name in names_of(task, targets) if label_key(name) not in known],
        dropped_labels=[name for name in names_of(task, guessed) if label_key(name) not in current],
        unrelated=task.unrelated_labels(card, targets) if task.unrelated_labels(convincing, targets) else None,
    )


def renaming_advice(label_map: Mapping[str, str], guesses: Mapping[str, str]) -> str:
    """Return what to do if these guesses are right, as the end of a sentence."""
    if guesses.keys() & set(guesses.values()):
        return (
            "some names now stand for other classes, which data.label_map can't say. Give the classes lasting names "
            "in the data, or make sure that all who read the model's answers follow the change."
        )
    return f"run with {label_map_option(label_map, guesses)}"


def label_map_option(label_map: Mapping[str, str], more: Mapping[str, str]) -> str:
    """Return the command-line option that sets a label map with `more` renames applied after it."""
    rename = LabelMap(more)
    whole = {old: rename(new) for old, new in label_map.items()} | dict(more)
    return f"--set {shlex.quote(f'data.label_map={json.dumps(whole, ensure_ascii=False)}')}"


def relabelled(task: Task, card: ModelCard, label_map: Mapping[str, str]) -> ModelCard:
    """Return the card with its labels renamed. Those that are merged then share a name."""
    rename = LabelMap(label_map)
    options = {key: list(map(rename, card.options[key])) for key in task.label_options}
    positive = card.positive and rename(card.positive)
    return replace(card, labels=list(map(rename, card.labels)), positive=positive, options=card.options | options)


def _guess_renames(task: Task, outputs: Arrays, rows: pa.Table, card: ModelCard, targets: Targets) -> list[Rename]:
    """Return the best guess for each of the model's labels that the data has lost, from its `outputs` on the rows."""
    own = names_of(task, card)
    current = names_of(task, targets)
    if set(own) == set(current):
        return []
    # With the lost labels among the targets, each has a number of its own in the statistics.
    keys = set(map(label_key, targets.labels + targets.unseen))
    lost = [label for label in dict.fromkeys(card.labels) if label_key(label) not in keys]
    options = {key: list(dict.fromkeys(targets.options[key] + card.options[key])) for key in task.label_options}
    widened = replace(targets, unseen=targets.unseen + lost, options=targets.options | options)
    renames = []
    for counts in task.class_counts(task.statistics(outputs, rows, card, widened), widened):
        renames += _renames_among(counts, set(current))
    return renames


def _renames_among(counts: ClassCounts, current: set[str]) -> list[Rename]:
    """Return a guess for each class whose answers are hardly ever right, if one serves the model."""
    true = counts.true.sum(axis=0)
    answers = counts.predicted.sum(axis=0)
    taken_for = counts.taken_for.T.tocsr()
    is_current = np.array([name in current for name in counts.names])
    renames = []
    for old in np.flatnonzero(counts.correct.sum(axis=0) < _STRAGGLERS * answers):
        hits = taken_for[[old]].toarray()[0] * is_current
        new = hits.argmax()
        share = hits[new] / answers[old]
        chance = true[new] / true.sum()
        fewest = _FEWEST_ANSWERS_IF_KEPT if is_current[old] else _FEWEST_ANSWERS
        is_convincing = bool(hits[new] >= fewest and share >= (1 + chance) / 2)
        # An answer that can be left out is better left out than mostly wrong.
        is_better_than_none = share > (0 if counts.one_per_row else 0.5)
        if is_convincing or (is_better_than_none and not is_current[old]):
            renames.append(Rename(counts.names[old], counts.names[new], is_convincing))
    return renames


def rows_with(labels: list[str], counts: list[ClassCounts]) -> NDArray[Any]:
    """Return which rows truly have one of these labels."""
    wanted = set(labels)
    return np.asarray(sum(kind.true @ np.array([name in wanted for name in kind.names]) for kind in counts)) > 0


def names_of(task: Task, holder: ModelCard | Targets) -> list[str]:
    """Return the labels of every kind, such as intents and slots."""
    return [*holder.labels, *(name for key in task.label_options for name in holder.options[key])]
