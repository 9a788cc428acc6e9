"""Fits a temperature and a decision threshold, on validation rows."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from textmill.data.spec import Targets
from textmill.evaluation.areas import cumulative_counts
from textmill.evaluation.metrics import Arrays
from textmill.tasks.card import ModelCard
from textmill.tasks.classify.config import ClassifyConfig, Requirement
from textmill.tasks.classify.metrics import probability_of, row_statistics
from textmill.tasks.classify.multi_label_metrics import DEFAULT_THRESHOLD, sigmoid, truth_matrix
from textmill.tasks.classify.shortlist import row_blocks

_TEMPERATURE_RANGE = (0.1, 10)
_NOTABLE_GAIN = 0.05
_MOST_SCORES = 20_000_000  # rows times labels, each of which takes about 60 bytes to fit
_TIE_BREAK = 1e-9  # of two thresholds with the same precision, that with more recall wins


def calibrate_single_label(
    outputs: Arrays, rows: pa.Table, card: ModelCard, targets: Targets, config: ClassifyConfig
) -> tuple[ModelCard, list[str]]:
    """Return the card with the temperature and the threshold that `select` asks for, and warnings."""
    truth = row_statistics(outputs, rows, card, targets, ranks=False)["truth"]
    if config.select.temperature:
        known = truth < len(card.labels)
        card = replace(card, temperature=fit_temperature(outputs["logits"][known], truth[known]))
    wanted = config.select.threshold
    if wanted is None or card.positive is None:
        return card, []
    if isinstance(wanted, float):
        return replace(card, threshold=wanted), []
    positive = card.labels.index(card.positive)
    scores = probability_of(positive, row_statistics(outputs, rows, card, targets, ranks=False))
    threshold, warnings = fit_threshold(scores, truth == positive, wanted)
    return replace(card, threshold=threshold), warnings


def calibrate_multi_label(
    outputs: Arrays, rows: pa.Table, card: ModelCard, config: ClassifyConfig
) -> tuple[ModelCard, list[str]]:
    """Return the card with one temperature and one threshold for all labels, and warnings.

    Most labels are too rare for their own. Of very many rows the first count, which are in the order of their hashes.
    """
    count = _MOST_SCORES // len(card.labels)
    logits = outputs["logits"][:count].ravel()
    truth = truth_matrix(rows[:count], card.labels).ravel()
    if config.select.temperature:
        card = replace(card, temperature=fit_multi_label_temperature(logits, truth))
    wanted = config.select.threshold
    if isinstance(wanted, float):
        return replace(card, threshold=wanted), []
    scores = sigmoid(logits, card.temperature)
    threshold, warnings = fit_threshold(scores, truth, wanted or "best_f1")
    if wanted is not None:
        return replace(card, threshold=threshold), warnings
    default_f1 = _f1(scores >= DEFAULT_THRESHOLD, truth)
    best_f1 = _f1(scores >= threshold, truth)
    if best_f1 - default_f1 > _NOTABLE_GAIN:
        warnings.append(
            f"On validation, micro_f1 is {default_f1:.3f} at the threshold of {DEFAULT_THRESHOLD} and {best_f1:.3f} at "
            f"{threshold:.3f}. To use the better one, set select.threshold=best_f1."
        )
    return replace(card, threshold=DEFAULT_THRESHOLD), warnings


def fit_temperature(logits: NDArray[Any], truth: NDArray[Any]) -> float:
    """Return the temperature with the lowest cross-entropy, for rows with one label.

    As in Platt scaling, each target leaves 1/(rows + 2) to the other classes. Otherwise validation
    rows that are all right would drive the model to claim certainty.
    """
    from scipy.special import log_softmax  # slow to import

    rows, classes = logits.shape
    smoothing = 1 / (rows + 2)

    def loss_of(block: slice, temperature: float) -> float:
        scaled = logits[block].astype(np.float64) / temperature
        soft_targets = np.full(scaled.shape, smoothing / (classes - 1))
        soft_targets[np.arange(len(scaled)), truth[block]] = 1 - smoothing
        return float(-(soft_targets * log_softmax(scaled, axis=1)).sum())

    return _best_temperature(
        lambda temperature: sum(loss_of(block, temperature) for block in row_blocks(rows, classes))
    )


def fit_multi_label_temperature(logits: NDArray[Any], truth: NDArray[Any]) -> float:
    """Return the temperature with the lowest binary cross-entropy.

    It takes Platt's targets, so that validation rows that are all right don't drive the model to claim certainty.
    """
    positives = truth.sum()
    soft_targets = np.where(truth, 1 - 1 / (positives + 2), 1 / (truth.size - positives + 2))

    def loss(temperature: float) -> float:
        scaled = logits.astype(np.float64) / temperature
        return float((np.logaddexp(0, scaled) - soft_targets * scaled).sum())

    return _best_temperature(loss)


def fit_threshold(
    scores: NDArray[Any], is_positive: NDArray[Any], wanted: str | Requirement
) -> tuple[float, list[str]]:
    """Return the threshold that best meets `wanted`, and a warning if none meets it.

    It lies half way between the lowest score that is called positive and the next, so that no row sits on it.
    """
    levels, true_positives, false_positives = cumulative_counts(scores, is_positive, np.ones(len(scores)))
    precision = true_positives / (true_positives + false_positives)
    recall = true_positives / true_positives[-1]
    warnings = []
    if isinstance(wanted, str):
        objective = 2 * true_positives / (true_positives + false_positives + true_positives[-1])
    elif wanted.recall is not None:
        objective = np.where(recall >= wanted.recall, precision + _TIE_BREAK * recall, -1)
    elif wanted.precision is not None and precision.max() >= wanted.precision:
        objective = np.where(precision >= wanted.precision, recall, -1)
    else:
        objective = precision + _TIE_BREAK * recall
        warnings.append(
            f"No threshold reaches a precision of {wanted.precision} on validation. The best, {precision.max():.3f}, "
            "is used. To refuse such a model, set a precision in gate.floors."
        )
    best = int(objective.argmax())
    return float((levels[best] + np.append(levels, 0)[best + 1]) / 2), warnings


def _best_temperature(loss: Callable[[float], float]) -> float:
    """Return the temperature within its range that minimizes `loss`, to four decimals."""
    from scipy.optimize import minimize_scalar  # slow to import

    bounds = np.log(_TEMPERATURE_RANGE)
    best = minimize_scalar(lambda exponent: loss(np.exp(exponent)), bounds=bounds, method="bounded")
    return round(float(np.exp(best.x)), 4)


def _f1(predicted: NDArray[Any], truth: NDArray[Any]) -> float:
    return float(2 * (predicted & truth).sum() / (predicted.sum() + truth.sum()))
