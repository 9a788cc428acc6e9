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

_STRAGGLERS = 0.1  # a label is as good as gone if the rows have it this rarely, as a share of the model's answers
_FEWEST_ANSWERS = 3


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
    unrelated: str | None
    """Describes both sets of labels, if even the convincing guesses leave them too few in common."""


def align(task: Task, outputs: Arrays, rows: pa.Table, card: ModelCard, targets: Targets) -> Aligned:
    """Return the results of a model whose labels may not be the data's, so that it loses nothing by a mere name."""
    renames = _guess_renames(task, outputs, rows, card, targets)
    guessed = relabelled(task, card, {rename.old: rename.new for rename in renames})
    convincing = relabelled(task, card, {rename.old: rename.new for rename in renames if rename.is_convincing})
    known = set(map(label_key, _names_of(task, guessed)))
    return Aligned(
        statistics=task.statistics(outputs, rows, guessed, targets),
        renames=renames,
        new_labels=[name for name in _names_of(task, targets) if label_key(name) not in known],
        unrelated=task.unrelated_labels(card, targets) if task.unrelated_labels(convincing, targets) else None,
    )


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
    own = _names_of(task, card)
    current = _names_of(task, targets)
    if set(own) == set(current):
        return []
    # With the lost labels among the targets, each has a number of its own in the statistics.
    keys = set(map(label_key, targets.labels + targets.unseen))
    lost = [label for label in dict.fromkeys(card.labels) if label_key(label) not in keys]
    options = {key: list(dict.fromkeys(targets.options[key] + card.options[key])) for key in task.label_options}
    widened = replace(targets, unseen=targets.unseen + lost, options=targets.options | options)
    renames = []
    for counts in task.class_counts(task.statistics(outputs, rows, card, widened), widened):
        renames += _renames_among(counts, set(map(label_key, own)), set(current))
    return renames


def _renames_among(counts: ClassCounts, own_keys: set[str], current: set[str]) -> list[Rename]:
    true = counts.true.sum(axis=0)
    answers = counts.predicted.sum(axis=0)
    meetings = counts.invented.T @ counts.missed
    is_current = np.array([name in current for name in counts.names])
    is_new = is_current & np.array([label_key(name) not in own_keys for name in counts.names])
    renames = []
    for old in np.flatnonzero(true < _STRAGGLERS * answers):
        # A label that the data still has can only have given way to a new one.
        hits = meetings[[old]].toarray()[0] * (is_new if is_current[old] else is_current)
        new = hits.argmax()
        if hits[new]:
            chance = true[new] / true.sum()
            is_convincing = hits[new] >= _FEWEST_ANSWERS and hits[new] / answers[old] >= (1 + chance) / 2
            renames.append(Rename(counts.names[old], counts.names[new], bool(is_convincing)))
    return renames


def rows_with(labels: list[str], counts: list[ClassCounts]) -> NDArray[Any]:
    """Return which rows truly have one of these labels."""
    wanted = set(labels)
    return np.asarray(sum(kind.true @ np.array([name in wanted for name in kind.names]) for kind in counts)) > 0


def _names_of(task: Task, holder: ModelCard | Targets) -> list[str]:
    return [*holder.labels, *(name for key in task.label_options for name in holder.options[key])]
