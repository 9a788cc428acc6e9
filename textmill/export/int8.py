"""Decides whether a quantized model is as good as the one that it was made from."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from textmill.evaluation.bootstrap import gains
from textmill.evaluation.metrics import Arrays, Metric, is_finite, score

_MOST_LOSS = 0.005  # as a share of the score
_CONFIDENCE = 0.95
_RESAMPLES = 1000


def judge_int8(metrics: Mapping[str, Metric], int8: Arrays, fp32: Arrays, groups: NDArray[Any]) -> tuple[bool, str]:
    """Return whether the quantized model shows no real loss on these validation statistics, and a sentence on why.

    A loss is real if it is more than half a percent of the score, or more than chance explains.
    """
    if not is_finite(int8):
        return False, "In int8, the model puts out NaN."
    new, old = score(metrics, int8), score(metrics, fp32)
    changes = {name: f"validation {name} goes from {old[name]:.4f} to {new[name]:.4f}" for name in metrics}
    for name, metric in metrics.items():
        loss = -metric.gain(new[name], old[name])
        if not loss <= _MOST_LOSS * abs(old[name]):
            return False, f"In int8, {changes[name]}, which is a loss of over {_MOST_LOSS:.1%}."
        if loss > 0 and np.quantile(gains(metric, int8, fp32, groups, _RESAMPLES), _CONFIDENCE) < 0:
            return False, f"In int8, {changes[name]}, which chance doesn't explain."
    return True, f"In int8, {' and '.join(changes.values())}, which is no real loss."
