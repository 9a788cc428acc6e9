import runpy
from pathlib import Path

import numpy as np
import pytest

from support.duels import METRICS, duel, model
from textmill.config.schema import Gate
from textmill.data.spec import Targets
from textmill.evaluation.bootstrap import intervals
from textmill.evaluation.gate import compare, decide
from textmill.evaluation.guards import failed_guards
from textmill.evaluation.paired import Slice
from textmill.runtime.errors import TextmillError
from textmill.tasks.classify.metrics import build_metrics


@pytest.mark.parametrize(
    ("wins", "losses", "settings", "decision"),
    [
        (45, 15, {}, "promoted"),
        (15, 45, {}, "rejected"),
        (33, 27, {}, "inconclusive"),
        (0, 0, {}, "inconclusive"),
        (0, 0, {"margin": 0.001}, "inconclusive"),  # a loss of one row in 1,000 stays unseen 37% of the time
        (0, 0, {"margin": 0.004}, "promoted"),
        (28, 32, {"margin": 0.02}, "promoted"),
        (15, 45, {"margin": 0.03}, "inconclusive"),
        (38, 22, {}, "promoted"),
        (38, 22, {"confidence": 0.999}, "inconclusive"),
        (45, 15, {"metric": "loss"}, "promoted"),
        (15, 45, {"metric": "loss"}, "rejected"),
    ],
)
def test_decisions(wins, losses, settings, decision):
    assert decide(duel(wins, losses, **settings))[0] == decision


def test_the_bounds_are_paired_seeded_and_near_the_normal_ones():
    found, error = duel(45, 15), np.sqrt((0.06 - 0.03**2) / 1000)
    assert found == duel(45, 15)
    assert (found.gain, found.lower, found.upper) == pytest.approx(
        (0.03, 0.03 - 1.645 * error, 0.03 + 1.645 * error), abs=0.0015
    )


def test_wins_from_one_group_count_once():
    assert decide(duel(40, 0))[0] == "promoted"
    assert decide(duel(40, 0, groups=np.arange(1000) // 40))[0] == "inconclusive"
    decision, reason = decide(duel(1000, 0, groups=np.arange(1000) // 500))
    assert (decision, "at least 10 independent" in reason) == ("inconclusive", True)


def test_the_estimated_number_of_rows_does_settle_it():
    found = duel(33, 27)
    assert "test rows would settle it" in decide(found)[1]
    assert found.rows_needed == pytest.approx(1000 * (2.487 * np.sqrt(0.06 / 1000) / 0.006) ** 2, rel=0.1)
    assert decide(duel(330, 270, rows=10_000))[0] == "promoted"


def test_a_first_model_may_not_merely_equal_its_baseline():
    assert decide(duel(0, 0), is_first_model=True)[0] == "rejected"


def test_an_undefined_metric_is_an_error_and_no_verdict():
    with pytest.raises(TextmillError, match="roc_auc is undefined"):
        duel(0, 0, rows=1, metric="roc_auc")


def test_floors_and_slice_guards():
    gate = Gate(floors={"recall": 0.8, "loss": 0.3, "roc_auc": 0.5, "f1": 0.9}, max_slice_drop=0.05)
    parts = [
        Slice(column="shop", value=value, rows=rows, metrics={}, compared_rows=rows, gain=gain)
        for value, rows, gain in [("large", 100, -0.06), ("tiny", 29, -0.5), ("steady", 100, -0.05)]
    ]
    failures = failed_guards(gate, "f1", METRICS, {"recall": 0.79, "loss": 0.31, "f1": 0.9}, parts)
    assert [failure.split(" is ")[0] for failure in failures] == ["recall", "loss", "roc_auc", "Where shop"]
    assert "'large'" in failures[-1]


def test_an_interval_is_near_the_binomial_one():
    found = intervals({"accuracy": METRICS["accuracy"]}, model(range(100)), np.arange(1000))
    assert found["accuracy"] == pytest.approx((0.9 - 0.0186, 0.9 + 0.0186), abs=0.003)


def test_a_short_simulation_promotes_the_better_and_not_the_worse():
    simulate = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "gate_simulation.py"))["simulate"]
    assert simulate(0.03, 20)["promoted"] >= 19
    assert simulate(-0.01, 20)["promoted"] == 0


def test_predicting_a_class_that_test_lacks_costs_those_rows_and_no_more():
    truth = np.arange(999) % 3

    def predicting(predicted):
        return {"truth": truth, "predicted": predicted, "probabilities": np.eye(4)[predicted]}

    champion = predicting(np.where(np.arange(999) < 5, 3, truth))
    challenger = predicting(np.where(np.arange(999) < 200, (truth + 1) % 3, truth))
    macro_f1 = build_metrics(Targets(list("abcd"))).all["macro_f1"]
    found = compare("macro_f1", macro_f1, challenger, champion, np.arange(999), against="champion", confidence=0.95)
    assert (decide(found)[0], found.other > 0.99) == ("rejected", True)


@pytest.mark.parametrize("metric", ["f1", "precision", "mcc"])
def test_rows_without_a_positive_are_no_tie(metric):
    right, wrong = ({name: values[::2] for name, values in model(rows).items()} for rows in ([], range(1000)))
    with pytest.raises(TextmillError, match=f"{metric} is undefined"):
        compare(metric, METRICS[metric], wrong, right, np.arange(500), against="champion", confidence=0.95, margin=0.01)
