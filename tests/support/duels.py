"""Two binary classifiers whose mistakes are known, for the gate to compare."""

import numpy as np

from textmill.data.spec import Targets
from textmill.evaluation.gate import compare
from textmill.tasks.classify.metrics import build_metrics

METRICS = build_metrics(Targets(["no", "yes"], "yes")).all


def model(wrong, rows=1000):
    truth = np.arange(rows) % 2
    predicted = truth ^ np.isin(np.arange(rows), wrong)
    return {"truth": truth, "predicted": predicted, "probabilities": np.eye(2)[predicted] * 0.8 + 0.1}


def duel(wins, losses, rows=1000, metric="accuracy", groups=None, **settings):
    """The challenger alone is right on `wins` rows, and the champion alone on `losses`."""
    challenger, champion = model(range(wins, wins + losses), rows), model(range(wins), rows)
    groups = np.arange(rows) if groups is None else groups
    settings = {"against": "champion", "confidence": 0.95, **settings}
    return compare(metric, METRICS[metric], challenger, champion, groups, **settings)
