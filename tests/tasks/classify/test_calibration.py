import numpy as np
import pytest
from sklearn.metrics import f1_score, precision_score, recall_score

from textmill.tasks.classify.calibration import fit_temperature, fit_threshold
from textmill.tasks.classify.config import Requirement
from textmill.tasks.classify.shortlist import probabilities_of

RANDOM = np.random.default_rng(0)
SCORES = RANDOM.random(120).round(2)
POSITIVE = RANDOM.random(120) < SCORES


@pytest.mark.parametrize("temperature", [0.5, 3])
def test_the_temperature_that_distorted_the_logits_is_found(temperature):
    logits = np.random.default_rng(1).normal(0, 2, (4000, 3))
    truth = (probabilities_of(logits, 1).cumsum(axis=1) < np.random.default_rng(2).random((4000, 1))).sum(axis=1)
    assert fit_temperature(logits * temperature, truth) == pytest.approx(temperature, rel=0.06)


def test_a_few_rows_that_are_all_right_do_not_buy_certainty():
    logits = np.array([[2.0, -2.0], [-2.0, 2.0]] * 9)
    temperature = fit_temperature(logits, np.array([0, 1] * 9))
    assert probabilities_of(logits, temperature).max() == pytest.approx(19 / 20, abs=1e-3)


@pytest.mark.parametrize(
    ("wanted", "maximised", "required"),
    [
        ("best_f1", f1_score, None),
        (Requirement(precision=0.8), recall_score, precision_score),
        (Requirement(recall=0.8), precision_score, recall_score),
    ],
)
def test_no_other_threshold_does_better(wanted, maximised, required):
    threshold, warnings = fit_threshold(SCORES, POSITIVE, wanted)
    allowed = [at for at in {*SCORES, threshold} if not required or required(POSITIVE, at <= SCORES) >= 0.8]
    assert (threshold in allowed, threshold in SCORES, warnings) == (True, False, [])
    assert maximised(POSITIVE, threshold <= SCORES) == max(maximised(POSITIVE, at <= SCORES) for at in allowed)


def test_a_precision_out_of_reach_is_said_so():
    threshold, warnings = fit_threshold(
        np.array([0.9, 0.8, 0.2]), np.array([False, True, False]), Requirement(precision=0.9)
    )
    assert threshold == pytest.approx(0.5)
    assert "The best, 0.500, is used" in warnings[0]
