"""What rejects a model however good its average is: floors, and losses on slices, classes and single rows."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from textmill.config.schema import Gate
from textmill.evaluation.classes import ClassCounts
from textmill.evaluation.metrics import Metric
from textmill.evaluation.paired import Slice
from textmill.runtime.text import first_few

_FALSE_ALARMS = 0.05  # how often an equal model may seem clearly worse on some class


class ClassDrop(BaseModel):
    """A class on which the challenger is worse than chance explains, with both models' F1 on it."""

    kind: str
    name: str
    challenger: float
    champion: float
    rows: int


class Regressions(BaseModel):
    """What the challenger gets wrong that it should not, before any limit of the gate is applied."""

    classes: list[ClassDrop] = []
    """The largest drop first."""
    champion_right: int = 0
    """The compared rows that the champion gets right."""
    broken: int = 0
    """Those of them that the challenger gets wrong."""
    must_pass_rows: int = 0
    must_pass_failures: list[str] = []
    """The file and line of each row of gate.must_pass that it gets wrong."""


def class_drops(new: list[ClassCounts], old: list[ClassCounts], groups: NDArray[Any]) -> list[ClassDrop]:
    """Return the classes with a lower F1, on which `new` clearly misses more rows than `old` or invents more.

    Each is an exact sign test over the groups of rows, and all tests together keep to `_FALSE_ALARMS`.
    """
    from scipy.stats import binom  # slow to import

    candidates = []
    signs = []
    for ours, theirs in zip(new, old, strict=True):
        for name, own, other, rows in zip(ours.names, ours.f1(), theirs.f1(), ours.true.sum(axis=0), strict=True):
            candidates.append(ClassDrop(kind=ours.kind, name=name, challenger=own, champion=other, rows=rows))
        more_mistakes = (ours.missed - theirs.missed, ours.invented - theirs.invented)
        signs.append([_count_signs(difference, groups) for difference in more_mistakes])
    # Each has a line for the missed rows and one for the invented, and a column for each class.
    worse, better = np.concatenate(signs, axis=-1).swapaxes(0, 1)
    chances = binom.sf(worse - 1, worse + better, 0.5)
    is_clear = (chances <= _level_of_each_test(0.5 ** (worse + better))).any(axis=0)
    drops = [drop for drop, clear in zip(candidates, is_clear, strict=True) if clear and _size(drop) > 0]
    return sorted(drops, key=_size, reverse=True)


def _count_signs(difference: Any, groups: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return for each column in how many groups of rows it adds up to more than zero, and in how many to less."""
    from scipy.sparse import csr_array

    group_of_row = np.unique(groups, return_inverse=True)[1]
    members = csr_array((np.ones(len(groups), dtype=int), (group_of_row, np.arange(len(groups)))))
    by_group = members @ difference
    return (by_group > 0).sum(axis=0), (by_group < 0).sum(axis=0)


def _level_of_each_test(least_chances: NDArray[Any]) -> float:
    """Share the false alarms among the tests that have rows enough to raise one. This is Tarone's correction."""
    tests = 1
    while (least_chances <= _FALSE_ALARMS / tests).sum() > tests:
        tests += 1
    return _FALSE_ALARMS / tests


def _size(drop: ClassDrop) -> float:
    return round(drop.champion - drop.challenger, 12)


def failed_guards(
    gate: Gate, name: str, metrics: Mapping[str, Metric], scores: Mapping[str, float], slices: list[Slice]
) -> list[str]:
    """Return a sentence for each floor and slice guard that the challenger fails. `name` is the gate's metric."""
    failures = []
    for floored, floor in gate.floors.items():
        value = scores.get(floored, math.nan)
        if not metrics[floored].gain(value, floor) >= 0:  # NaN fails too
            failures.append(f"{floored} is {value:.4f}, which misses its floor of {floor:g}.")
    if gate.max_slice_drop is None:
        return failures
    for part in slices:
        if part.gain is not None and part.compared_rows >= gate.min_slice_rows and -part.gain > gate.max_slice_drop:
            failures.append(
                f"Where {part.column} is {part.value!r}, {name} is {-part.gain:.4f} worse than the champion's on "
                f"{part.compared_rows:,} rows; gate.max_slice_drop is {gate.max_slice_drop:g}."
            )
    return failures


def failed_behaviour(gate: Gate, found: Regressions) -> list[str]:
    """Return a sentence for each of gate.must_pass, max_class_drop and max_broken that the challenger fails."""
    failures = []
    if wrong := found.must_pass_failures:
        failures.append(
            f"It gets {len(wrong):,} of the {found.must_pass_rows:,} rows of gate.must_pass wrong: {first_few(wrong)}."
        )
    limit = gate.max_class_drop
    if limit is not None and (drops := [drop for drop in found.classes if _size(drop) > limit]):
        fallen = [
            f"the {drop.kind} {drop.name!r} from {drop.champion:.2f} to {drop.challenger:.2f} ({drop.rows:,} rows)"
            for drop in drops
        ]
        failures.append(f"F1 has fallen for {first_few(fallen)}; gate.max_class_drop is {limit:g}.")
    if gate.max_broken is not None and found.broken and found.broken / found.champion_right > gate.max_broken:
        failures.append(
            f"It loses {found.broken:,} of the champion's {found.champion_right:,} right answers "
            f"({found.broken / found.champion_right:.1%}); gate.max_broken is {gate.max_broken:g}."
        )
    return failures
