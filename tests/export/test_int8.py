import functools

import numpy as np
import pytest

from textmill.evaluation.metrics import Metric, mean_of
from textmill.export.int8 import judge_int8

ACCURACY = {"accuracy": Metric(functools.partial(mean_of, "right"))}


def judged(rows, broken, fixed):
    """Nine tenths of the rows are right in fp32."""
    fp32 = (np.arange(rows) < 0.9 * rows).astype(float)
    int8 = fp32.copy()
    int8[:broken] = 0
    int8[rows - fixed :] = 1
    return judge_int8(ACCURACY, {"right": int8}, {"right": fp32}, np.arange(rows))


@pytest.mark.parametrize(
    ("rows", "broken", "fixed", "is_kept", "reason"),
    [
        (1000, 0, 0, True, "from 0.9000 to 0.9000, which is no real loss"),
        (1000, 5, 9, True, "no real loss"),
        (1000, 12, 9, True, "from 0.9000 to 0.8970"),
        (1000, 15, 9, False, "a loss of over 0.5%"),
        (5000, 15, 0, False, "chance doesn't explain"),
    ],
)
def test_a_loss_is_real_if_it_is_large_or_certain(rows, broken, fixed, is_kept, reason):
    verdict = judged(rows, broken, fixed)
    assert verdict[0] == is_kept and reason in verdict[1]


@pytest.mark.parametrize(("factor", "is_kept"), [(0.9, True), (1.1, False), (np.nan, False)])
def test_an_error_is_judged_in_its_own_units(factor, is_kept):
    metrics = {"mae": Metric(functools.partial(mean_of, "error"), higher_is_better=False)}
    errors = np.linspace(0, 1e-4, 50)
    assert judge_int8(metrics, {"error": errors * factor}, {"error": errors}, np.arange(50))[0] == is_kept
