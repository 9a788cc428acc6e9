"""What got better and what got worse, as plain data: by class, and by row."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from textmill.evaluation.classes import ClassCounts
from textmill.evaluation.paired import CHALLENGER, CHAMPION, PairedResults
from textmill.jobs.spec import JobSpec
from textmill.tasks.answers import Answers, notable_rows


@dataclass(frozen=True)
class ClassScore:
    """The challenger's scores on one class, label, intent or slot, beside the champion's."""

    name: str
    """With its kind in front, where a task has several kinds."""
    rows: int
    precision: float
    recall: float
    f1: float
    champion_f1: float | None
    taken_for: str | None
    """The class that it was most often given in its place."""
    times_taken: int

    @property
    def change(self) -> float:
        """By how much its F1 is better than the champion's, or 0 without a champion."""
        return 0.0 if self.champion_f1 is None else self.f1 - self.champion_f1


@dataclass(frozen=True)
class Findings:
    """The challenger beside the champion, on the test rows that neither was trained on."""

    classes: list[ClassScore]
    """Those that the rows have, the weakest first."""
    counts: list[ClassCounts]
    rows: pa.Table
    challenger: Answers | None
    """None in a task whose rows have no answer to show."""
    champion: Answers | None

    @classmethod
    def of(cls, spec: JobSpec, results: PairedResults, test_rows: pa.Table) -> Self:
        """Return the findings in a job's results."""
        task = spec.task
        rows = test_rows.filter(results.compared)
        models = {model: results.on_compared(model) for model in (CHALLENGER, CHAMPION) if model in results.statistics}
        counts = {model: task.class_counts(statistics, spec.shown_targets) for model, statistics in models.items()}
        answers = {model: task.answers(statistics, rows, spec.targets) for model, statistics in models.items()}
        classes = []
        for number, own in enumerate(counts[CHALLENGER]):
            prefix = f"{own.kind} " if len(counts[CHALLENGER]) > 1 else ""
            classes += _class_scores(own, counts[CHAMPION][number] if CHAMPION in counts else None, prefix)
        classes.sort(key=lambda score: (score.f1, -score.rows))
        return cls(classes, counts[CHALLENGER], rows, answers[CHALLENGER], answers.get(CHAMPION))

    @cached_property
    def notable(self) -> dict[str, NDArray[Any]]:
        """The numbers of the rows to look at, by kind."""
        return notable_rows(self.challenger, self.champion) if self.challenger else {}

    def largest_changes(self, sign: int, most: int) -> list[ClassScore]:
        """Return the classes whose F1 has risen most, or with the sign -1 those whose F1 has fallen most."""
        changed = [score for score in self.classes if round(sign * score.change, 2) > 0]
        return sorted(changed, key=lambda score: -sign * score.change)[:most]


def _class_scores(own: ClassCounts, champion: ClassCounts | None, prefix: str) -> list[ClassScore]:
    """Return the scores of each class that the rows have."""
    true, predicted, correct = (matrix.sum(axis=0) for matrix in (own.true, own.predicted, own.correct))
    f1 = own.f1()
    champion_f1 = champion.f1() if champion else None
    taken_for = own.taken_for
    taken_for.setdiag(0)  # a slot with wrong bounds is both missed and invented
    others = taken_for.argmax(axis=1)
    times = taken_for.max(axis=1).toarray()
    return [
        ClassScore(
            name=prefix + own.names[number],
            rows=int(true[number]),
            precision=float(correct[number] / max(predicted[number], 1)),
            recall=float(correct[number] / true[number]),
            f1=float(f1[number]),
            champion_f1=None if champion_f1 is None else float(champion_f1[number]),
            taken_for=own.names[others[number]] if times[number] else None,
            times_taken=int(times[number]),
        )
        for number in np.flatnonzero(true)
    ]
