"""The classify task, as the steps see it."""

from pathlib import Path

from textmill.tasks.classify import baselines, calibration, figures, metrics, rows, statistics
from textmill.tasks.protocol import Modelling, Serving, Targets, Task


class Classify:
    strata: str | None = "answer"
    first_hurdle = (baselines.MAJORITY, "balanced_accuracy")
    serving = Serving(
        code=Path(__file__).with_name("serving.py"),
        outputs={"label": "string", "score": "double", "probabilities": "map"},
        example=["Any text, of any length."],
    )
    parse = staticmethod(rows.parse)
    targets = staticmethod(rows.targets)
    metrics = staticmethod(metrics.metrics)
    figures = staticmethod(figures.figures)
    calibrate = staticmethod(calibration.calibrate)
    baselines = staticmethod(baselines.baselines)
    answers = staticmethod(statistics.answers)
    mismatch = staticmethod(statistics.mismatch)
    statistics = staticmethod(statistics.statistics)

    def default_metric(self, targets: Targets) -> str:
        return "macro_f1" if targets.positive is None else "f1"

    def headline(self, targets: Targets) -> list[str]:
        if targets.positive is None:
            return ["accuracy", "macro_precision", "macro_recall", "macro_f1", "mcc"]
        return ["accuracy", "precision", "recall", "f1", "roc_auc", "pr_auc", "mcc"]

    def modelling(self) -> Modelling:
        from textmill.tasks.classify.model import ClassifyModelling

        return ClassifyModelling()


TASK: Task = Classify()
