"""The classify task, as the steps see it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa

from textmill.data.splits import value_counts
from textmill.tasks.classify import baselines, calibration, figures, metrics, rows, statistics
from textmill.tasks.classify.config import ClassifyConfig
from textmill.tasks.protocol import ModelCard, Modelling, Serving, Targets, Task
from textmill.wording import one_line


class Classify(Task):
    config = ClassifyConfig
    strata = "answer"
    parse = staticmethod(rows.parse)
    targets = staticmethod(rows.targets)
    metrics = staticmethod(metrics.metrics)
    figures = staticmethod(figures.figures)
    calibrate = staticmethod(calibration.calibrate)
    baselines = staticmethod(baselines.baselines)
    answers = staticmethod(statistics.answers)
    mismatch = staticmethod(statistics.mismatch)
    statistics = staticmethod(statistics.statistics)

    def label_counts(self, rows: pa.Table) -> dict[str, int]:
        return value_counts(rows["label"])

    def default_metric(self, targets: Targets) -> str:
        return "f1" if len(targets.labels) == 2 else "macro_f1"

    def headline(self, targets: Targets) -> list[str]:
        if targets.positive is None:
            return ["accuracy", "macro_precision", "macro_recall", "macro_f1", "mcc"]
        return ["accuracy", "precision", "recall", "f1", "roc_auc", "pr_auc", "mcc"]

    def first_hurdle(self, targets: Targets) -> tuple[str, str]:
        return baselines.MAJORITY, "balanced_accuracy"

    def serving(self, card: ModelCard) -> Serving:
        outputs = {"label": str, "score": float, "probabilities": {str: float}}
        return Serving(Path(__file__).with_name("serving.py"), outputs, {"text": ["Any text, of any length."]})

    def show(self, text: str, prediction: Mapping[str, Any]) -> str:
        return f"{prediction['label']}  {prediction['score']:.3f}  {one_line(text)}"

    def modelling(self) -> Modelling:
        from textmill.tasks.classify.model import ClassifyModelling

        return ClassifyModelling()


TASK = Classify()
