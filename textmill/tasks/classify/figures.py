"""A classifier's confusion matrix, per-class figures and curves."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from textmill.evaluation.figures import Confusion, Curve, Figures
from textmill.tasks.classify.metrics import Tally, ranking, reliability
from textmill.tasks.protocol import Targets

if TYPE_CHECKING:
    from textmill.tasks.protocol import Arrays

_CURVE_POINTS = 200


def figures(statistics: Arrays, targets: Targets) -> Figures:
    labels = targets.labels + targets.unseen
    truth, once = statistics["truth"], np.ones(len(statistics["truth"]))
    matrix = np.zeros((len(labels), len(labels)), dtype=int)
    np.add.at(matrix, (truth, statistics["predicted"]), 1)
    tally = Tally.of(statistics, once)
    columns = {"precision": tally.precision(), "recall": tally.recall(), "f1": tally.f1(), "rows": tally.true}
    per_class = {
        label: {name: float(values[number]) for name, values in columns.items()} for number, label in enumerate(labels)
    }
    curves = {}
    if targets.positive is not None:
        positive = labels.index(targets.positive)
        scores, true, false = ranking(statistics["probabilities"][:, positive], truth == positive, once)
        if true[-1] and false[-1]:
            shown = np.unique(np.linspace(0, len(scores) - 1, _CURVE_POINTS).round().astype(int))
            scores, true, false = scores[shown], true[shown], false[shown]
            recall, at = (true / true[-1]).tolist(), scores.tolist()
            curves["roc"] = Curve(
                "ROC", "False positive rate", "True positive rate",
                [0, *(false / false[-1]).tolist()], [0, *recall], [1, *at], diagonal=True,
            )  # fmt: skip
            curves["precision_recall"] = Curve(
                "Precision and recall", "Recall", "Precision", recall, (true / (true + false)).tolist(), at
            )
    _, claimed, right = reliability(statistics, once)
    curves["reliability"] = Curve(
        "Reliability", "Confidence", "Share correct", claimed.tolist(), right.tolist(), diagonal=True
    )
    return Figures(Confusion(labels, matrix.tolist()), per_class, curves)
