"""The variant with one label per row."""

from pathlib import Path

from textmill.tasks.classify import baselines, calibration, figures, metrics, rows, statistics
from textmill.tasks.classify.variant import Variant
from textmill.tasks.protocol import Targets


def _default_metric(targets: Targets) -> str:
    return "macro_f1" if targets.positive is None else "f1"


def _headline(targets: Targets) -> list[str]:
    if targets.positive is None:
        return ["accuracy", "macro_precision", "macro_recall", "macro_f1", "mcc"]
    return ["accuracy", "precision", "recall", "f1", "roc_auc", "pr_auc", "mcc"]


SINGLE_LABEL = Variant(
    description="one label per row",
    parse=rows.parse,
    targets=rows.targets,
    label_counts=rows.label_counts,
    metrics=metrics.metrics,
    default_metric=_default_metric,
    default_gate_metric=_default_metric,
    headline=_headline,
    calibrate=calibration.calibrate,
    statistics=statistics.statistics,
    baselines=baselines.baselines,
    first_hurdle=(baselines.MAJORITY, "balanced_accuracy"),
    answers=statistics.answers,
    figures=figures.figures,
    serving_code=Path(__file__).with_name("serving.py"),
    outputs={"label": str, "score": float, "probabilities": {str: float}},
    show=lambda prediction: f"{prediction['label']}  {prediction['score']:.3f}",
)
