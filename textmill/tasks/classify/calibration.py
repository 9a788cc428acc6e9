"""Fits a temperature and a decision threshold, on validation rows."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from textmill.data.spec import Targets
from textmill.evaluation.metrics import Arrays
from textmill.tasks.card import ModelCard
from textmill.tasks.classify.config import ClassifyConfig, Requirement
from textmill.tasks.classify.metrics import probabilities_of, ranking, statistics


def calibrate(
    outputs: Arrays, rows: pa.Table, card: ModelCard, targets: Targets, config: ClassifyConfig
) -> tuple[ModelCard, list[str]]:
    truth = statistics(outputs, rows, card, targets)["truth"]
    if config.select.temperature:
        known = truth < len(card.labels)
        card = dataclasses.replace(card, temperature=fit_temperature(outputs["logits"][known], truth[known]))
    wanted = config.select.threshold
    if wanted is None or card.positive is None:
        return card, []
    if isinstance(wanted, float):
        return dataclasses.replace(card, threshold=wanted), []
    positive = card.labels.index(card.positive)
    scores = probabilities_of(outputs["logits"], card.temperature)[:, positive]
    threshold, warnings = fit_threshold(scores, truth == positive, wanted)
    return dataclasses.replace(card, threshold=threshold), warnings


def fit_temperature(logits: NDArray[Any], truth: NDArray[Any]) -> float:
    """The temperature between 0.1 and 10 with the lowest cross-entropy.

    As in Platt scaling, each target leaves 1/(rows + 2) to the other classes. Otherwise validation
    rows that are all right would drive the model to claim certainty.
    """
    from scipy.special import log_softmax

    rows, classes = logits.shape
    doubt = 1 / (rows + 2)
    wanted = np.full(logits.shape, doubt / (classes - 1))
    wanted[np.arange(rows), truth] = 1 - doubt

    def loss(temperature: float) -> float:
        return float(-(wanted * log_softmax(logits.astype(np.float64) / temperature, axis=1)).sum())

    return best_temperature(loss)


def best_temperature(loss: Callable[[float], float]) -> float:
    from scipy.optimize import minimize_scalar

    found = minimize_scalar(lambda exponent: loss(np.exp(exponent)), bounds=np.log([0.1, 10]), method="bounded")
    return round(float(np.exp(found.x)), 4)


def fit_threshold(
    scores: NDArray[Any], is_positive: NDArray[Any], wanted: str | Requirement
) -> tuple[float, list[str]]:
    """Half way between the lowest score that is called positive and the next, so that no row sits on it."""
    levels, true, false = ranking(scores, is_positive, np.ones(len(scores)))
    precision, recall = true / (true + false), true / true[-1]
    warnings = []
    if isinstance(wanted, str):
        merit = 2 * true / (true + false + true[-1])
    elif wanted.recall is not None:
        merit = np.where(recall >= wanted.recall, precision + 1e-9 * recall, -1)
    elif wanted.precision is not None and precision.max() >= wanted.precision:
        merit = np.where(precision >= wanted.precision, recall, -1)
    else:
        merit = precision + 1e-9 * recall
        warnings.append(
            f"No threshold reaches a precision of {wanted.precision} on validation. The best, {precision.max():.3f}, "
            "is used. To refuse such a model, set a precision in gate.floors."
        )
    best = int(merit.argmax())
    return float((levels[best] + np.append(levels, 0)[best + 1]) / 2), warnings
