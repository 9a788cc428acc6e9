"""The classify task, as the steps see it."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from textmill.data.labels import label_key
from textmill.tasks.classify import figures, metrics, rows
from textmill.tasks.protocol import ModelCard, Modelling, Serving, Targets, Task

if TYPE_CHECKING:
    from textmill.tasks.protocol import Arrays


class Classify:
    strata: str | None = "answer"
    serving = Serving(
        code=Path(__file__).with_name("serving.py"),
        outputs={"label": "string", "score": "double", "probabilities": "map"},
        example=["Any text, of any length."],
    )
    parse = staticmethod(rows.parse)
    targets = staticmethod(rows.targets)
    metrics = staticmethod(metrics.metrics)
    figures = staticmethod(figures.figures)

    def default_metric(self, targets: Targets) -> str:
        return "f1" if len(targets.labels) == 2 else "macro_f1"

    def statistics(self, outputs: Arrays, rows: pa.Table, card: ModelCard, targets: Targets) -> Arrays:
        logits = outputs["logits"].astype(np.float64)
        own = np.exp(logits - logits.max(axis=1, keepdims=True))
        own /= own.sum(axis=1, keepdims=True)

        numbers = {label_key(label): number for number, label in enumerate(targets.labels + targets.unseen)}
        place = np.array([numbers.get(label_key(label), len(numbers)) for label in card.labels])
        probabilities = np.zeros((len(own), len(numbers) + 1))
        probabilities[:, place] = own
        return {
            "truth": np.array([numbers[answer] for answer in rows["answer"].to_pylist()], dtype=np.int64),
            "predicted": place[own.argmax(axis=1)],
            "probabilities": probabilities[:, :-1],
        }

    def modelling(self) -> Modelling:
        from textmill.tasks.classify.model import ClassifyModelling

        return ClassifyModelling()


TASK: Task = Classify()
