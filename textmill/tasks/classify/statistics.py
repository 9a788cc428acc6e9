"""From a classifier's logits to the per-row statistics that `metrics` describes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from textmill.data.labels import label_key
from textmill.tasks.protocol import Answers, ModelCard, Targets

if TYPE_CHECKING:
    from textmill.tasks.protocol import Arrays


def probabilities_of(logits: NDArray[Any], temperature: float) -> NDArray[Any]:
    scaled = logits.astype(np.float64) / temperature
    weights = np.exp(scaled - scaled.max(axis=1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def statistics(outputs: Arrays, rows: pa.Table, card: ModelCard, targets: Targets) -> Arrays:
    own = probabilities_of(outputs["logits"], card.temperature)
    # serving.py chooses by the same rule.
    preference = own.copy()
    if card.threshold is not None and card.positive is not None:
        positive = card.labels.index(card.positive)
        preference[:, positive] = np.where(own[:, positive] >= card.threshold, 2, -1)

    numbers = {label_key(label): number for number, label in enumerate(targets.labels + targets.unseen)}
    place = np.array([numbers.get(label_key(label), len(numbers)) for label in card.labels])
    probabilities = np.zeros((len(own), len(numbers) + 1))
    probabilities[:, place] = own
    chosen = preference.argmax(axis=1)
    return {
        "truth": np.array([numbers[answer] for answer in rows["answer"].to_pylist()], dtype=np.int64),
        "predicted": place[chosen],
        "probabilities": np.ascontiguousarray(probabilities[:, :-1]),
        "confidence": own[np.arange(len(own)), chosen],
    }


def answers(statistics: Arrays, targets: Targets) -> Answers:
    names = np.array([*targets.labels, *targets.unseen, "(a label that has vanished)"], dtype=object)
    truth, predicted = statistics["truth"], statistics["predicted"]
    return Answers(names[truth], names[predicted], truth == predicted, statistics["confidence"])
