"""Fits one temperature and one threshold for all labels, on validation rows. Most labels are too rare for their own."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from textmill.data.spec import Targets
from textmill.evaluation.metrics import Arrays
from textmill.tasks.card import ModelCard
from textmill.tasks.classify.calibration import best_temperature, fit_threshold
from textmill.tasks.classify.config import ClassifyConfig
from textmill.tasks.classify.multi_label.metrics import DEFAULT_THRESHOLD, probabilities_of, truth_of

_NOTABLE_GAIN = 0.05


def calibrate(
    outputs: Arrays, rows: pa.Table, card: ModelCard, targets: Targets, config: ClassifyConfig
) -> tuple[ModelCard, list[str]]:
    logits, truth = outputs["logits"].ravel(), truth_of(rows, card.labels).ravel()
    if config.select.temperature:
        card = replace(card, temperature=fit_temperature(logits, truth))
    wanted = config.select.threshold
    if isinstance(wanted, float):
        return replace(card, threshold=wanted), []
    scores = probabilities_of(logits, card.temperature)
    threshold, warnings = fit_threshold(scores, truth, wanted or "best_f1")
    if wanted is not None:
        return replace(card, threshold=threshold), warnings
    plain, best = (_f1(scores >= bar, truth) for bar in (DEFAULT_THRESHOLD, threshold))
    if best - plain > _NOTABLE_GAIN:
        warnings.append(
            f"On validation, micro_f1 is {plain:.3f} at the threshold of {DEFAULT_THRESHOLD} and {best:.3f} at "
            f"{threshold:.3f}. To use the better one, set select.threshold=best_f1."
        )
    return replace(card, threshold=DEFAULT_THRESHOLD), warnings


def fit_temperature(logits: NDArray[Any], truth: NDArray[Any]) -> float:
    """With Platt's targets, so that validation rows that are all right don't drive the model to claim certainty."""
    true = truth.sum()
    wanted = np.where(truth, 1 - 1 / (true + 2), 1 / (truth.size - true + 2))

    def loss(temperature: float) -> float:
        scaled = logits.astype(np.float64) / temperature
        return float((np.logaddexp(0, scaled) - wanted * scaled).sum())

    return best_temperature(loss)


def _f1(chosen: NDArray[Any], truth: NDArray[Any]) -> float:
    return float(2 * (chosen & truth).sum() / (chosen.sum() + truth.sum()))
