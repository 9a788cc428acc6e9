"""select.abstain: the confidence under which a classifier hands a row to a person, and how well that works.

The threshold is the card's option `abstain_below`, and each row's outcome the statistic `abstained`.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from textmill.evaluation.areas import cumulative_counts
from textmill.evaluation.figures import Curve, Figures
from textmill.evaluation.metrics import Arrays, Metric, MetricSet
from textmill.tasks.card import ModelCard
from textmill.tasks.classify.calibration import fit_threshold
from textmill.tasks.classify.config import ABSTENTION_METRICS, Abstain, Requirement
from textmill.tasks.classify.metrics import points_to_draw

ABSTAIN_BELOW = "abstain_below"
IsCorrect = Callable[[Arrays], NDArray[Any]]
"""Returns which rows of some statistics are right."""


def fit(card: ModelCard, statistics: Arrays, is_correct: IsCorrect, wanted: Abstain) -> tuple[ModelCard, list[str]]:
    """Return the card with the threshold that answers the most validation rows at the wanted accuracy, and warnings."""
    correct = is_correct(statistics)
    threshold = 1.0
    reached = False
    if correct.any():
        # Among the answered rows, accuracy is the precision with which confidence picks out right answers.
        threshold, missed = fit_threshold(statistics["confidence"], correct, Requirement(precision=wanted.accuracy))
        reached = not missed
    answered = (statistics["confidence"] >= threshold).sum()
    warnings = []
    if not reached:
        warnings.append(
            f"No confidence is high enough for an accuracy of {wanted.accuracy:g} on validation, so the model answers "
            "only where it was most accurate. To refuse such a model, set answered_accuracy in gate.floors."
        )
    elif answered * (1 - wanted.accuracy) < 1:
        warnings.append(
            f"The model answers {answered:,} of the {len(correct):,} validation rows, too few to show an accuracy of "
            f"{wanted.accuracy:g}, so select.abstain may not keep it. Add validation rows, or ask for less."
        )
    return replace(card, options=card.options | {ABSTAIN_BELOW: threshold}), warnings


def mark(statistics: Arrays, card: ModelCard) -> Arrays:
    """Return the statistics with `abstained`, if the model abstains. serving.py marks rows by the same rule."""
    if ABSTAIN_BELOW not in card.options:
        return statistics
    return statistics | {"abstained": statistics["confidence"] < card.options[ABSTAIN_BELOW]}


def answering_all(statistics: Arrays) -> Arrays:
    """Return the statistics with `abstained`, which is false throughout for a model that never abstains."""
    return {"abstained": np.zeros(len(statistics["truth"]), dtype=bool), **statistics}


def with_metrics(metrics: MetricSet, is_correct: IsCorrect) -> MetricSet:
    """Return the metrics with the share of rows that are answered, and the accuracy on those.

    Both are undefined for a model that never abstains.
    """

    def coverage(statistics: Arrays, counts: NDArray[Any]) -> float:
        return float(np.average(~statistics["abstained"], weights=counts)) if "abstained" in statistics else math.nan

    def answered_accuracy(statistics: Arrays, counts: NDArray[Any]) -> float:
        answered = counts * ~statistics.get("abstained", np.True_)
        return float(np.average(is_correct(statistics), weights=answered)) if answered.any() else math.nan

    computed = zip(ABSTENTION_METRICS, (coverage, answered_accuracy), strict=True)
    added = {name: Metric(compute, on_validation=False) for name, compute in computed}
    return replace(metrics, all={**metrics.all, **added}, headline=[*metrics.headline, *added])


def with_curve(figures: Figures, statistics: Arrays, is_correct: IsCorrect) -> Figures:
    """Return the figures with accuracy against coverage, if the model abstains."""
    if "abstained" not in statistics:
        return figures
    rows = len(statistics["confidence"])
    levels, right, wrong = cumulative_counts(statistics["confidence"], is_correct(statistics), np.ones(rows))
    shown = points_to_draw(len(levels))
    answered = (right + wrong)[shown]
    curve = Curve(
        "Accuracy against coverage",
        "Share of rows answered",
        "Accuracy on those",
        (answered / rows).tolist(),
        (right[shown] / answered).tolist(),
        levels[shown].tolist(),
        lowest_y=min(0.9, math.floor(10 * (right / (right + wrong)).min()) / 10),
    )
    return replace(figures, curves=figures.curves | {"accuracy_coverage": curve})
