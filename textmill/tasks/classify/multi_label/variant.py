"""The variant with any number of labels per row."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from textmill.tasks.classify.multi_label import baselines, calibration, metrics, rows, statistics
from textmill.tasks.classify.variant import Variant


def _show(prediction: Mapping[str, Any]) -> str:
    return ", ".join(f"{label} {prediction['probabilities'][label]:.3f}" for label in prediction["labels"]) or "(none)"


MULTI_LABEL = Variant(
    description="any number of labels per row",
    parse=rows.parse,
    targets=rows.targets,
    label_counts=rows.label_counts,
    metrics=metrics.metrics,
    # Checkpoints are compared before the threshold is fitted, and at 0.5 they may all predict nothing.
    default_metric=lambda targets: "pr_auc",
    default_gate_metric=lambda targets: "micro_f1",
    headline=lambda targets: ["accuracy", "micro_precision", "micro_recall", "micro_f1", "macro_f1"],
    calibrate=calibration.calibrate,
    statistics=statistics.statistics,
    baselines=baselines.baselines,
    first_hurdle=(baselines.FREQUENCY, "micro_f1"),
    answers=statistics.answers,
    figures=metrics.figures,
    serving_code=Path(__file__).with_name("serving.py"),
    outputs={"labels": [str], "probabilities": {str: float}},
    show=_show,
)
