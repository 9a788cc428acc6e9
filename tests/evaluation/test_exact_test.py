"""The exact test behind a promotion, many looks, and the anchor of a margin."""

import itertools

import numpy as np
import pytest
from scipy.stats import binom, binomtest

from support.duels import METRICS, duel, model
from textmill.config.schema import Gate
from textmill.data.spec import Targets
from textmill.evaluation.gate import compare, decide, judge
from textmill.evaluation.paired import PairedResults
from textmill.evaluation.permutation import p_value
from textmill.tasks.classify.metrics import build_metrics


@pytest.mark.parametrize(("wins", "losses"), [(4, 0), (5, 0), (38, 22), (10, 10), (3, 9)])
def test_for_accuracy_it_is_mcnemars(wins, losses):
    challenger, champion = model(range(wins, wins + losses), 200), model(range(wins), 200)
    found = p_value(METRICS["accuracy"], challenger, champion, np.arange(200))
    assert found == pytest.approx(binomtest(wins, wins + losses, alternative="greater").pvalue)


@pytest.mark.parametrize("metric", ["f1", "mcc", "roc_auc"])
def test_over_all_swaps_no_p_value_comes_more_often_than_it_says(metric):
    found = []
    for swaps in itertools.product([False, True], repeat=6):
        rows = np.array([0, 1, 2, 3, 5, 7])
        found.append(
            p_value(METRICS[metric], model(rows[list(swaps)], 12), model(rows[~np.array(swaps)], 12), np.arange(12))
        )
    assert min(found) == 1 / 64
    assert all(np.mean(np.array(found) <= level) <= level + 1e-9 for level in found)


def test_statistics_of_different_widths_are_swapped_too():
    class Widest:
        compute = staticmethod(lambda statistics, counts: float(counts @ statistics["hits"].sum(axis=1)))
        gain = staticmethod(lambda new, old: new - old)

    assert p_value(Widest, {"hits": np.ones((5, 3))}, {"hits": np.ones((5, 1))}, np.arange(5)) == 1 / 32


@pytest.mark.parametrize("metric", ["accuracy", "f1"])
def test_four_rows_prove_nothing_though_the_bootstrap_is_sure(metric):
    found = duel(4, 0, 200, metric)
    decision, reason = decide(found)
    assert (found.lower > 0, found.p_value, decision) == (True, 1 / 16, "inconclusive")
    assert "exact test" in reason
    assert decide(duel(5, 0, 200, metric))[0] == "promoted"


@pytest.mark.parametrize(("rows", "margin", "looks"), [(100, 0.01, 1), (200, 0.02, 1), (500, 0.02, 52)])
def test_a_model_that_loses_just_the_margin_passes_no_more_often_than_the_confidence_says(rows, margin, looks):
    refused = next(
        losses
        for losses in itertools.count()
        if decide(duel(0, losses, rows, margin=margin, looks=looks))[0] != "promoted"
    )
    assert binom.cdf(refused - 1, rows, margin) <= 0.05 / looks < binom.cdf(refused + 1, rows, margin)


def test_a_champion_whose_scores_are_all_higher_still_loses_by_its_ranking():
    random = np.random.default_rng(0)
    truth = (random.random(2000) < 0.1).astype(int)

    def ranker(skill, shift):
        positive = 1 / (1 + np.exp(-(skill * truth + random.normal(size=len(truth)) + shift)))
        return {
            "truth": truth,
            "predicted": (positive > 0.5) * 1,
            "probabilities": np.stack([1 - positive, positive], 1),
        }

    models = ranker(2.2, -3), ranker(1.5, 1)
    found = compare("pr_auc", METRICS["pr_auc"], *models, np.arange(2000), against="champion", confidence=0.95)
    assert (decide(found)[0], found.p_value) == ("promoted", None)


def test_many_looks_ask_for_more():
    assert decide(duel(18, 6, 200))[0] == "promoted"
    assert decide(duel(18, 6, 200, looks=52))[0] == "inconclusive"
    assert decide(duel(10, 0, 200, looks=52))[0] == "inconclusive"  # 1/1024 is just over 0.05/52
    decision, reason = decide(duel(11, 0, 200, looks=52))
    assert (decision, "95% confidence over 52 verdicts" in reason) == ("promoted", True)


@pytest.mark.parametrize(
    ("wrong_rows", "decision", "anchor"),
    [
        ({"challenger": 22, "champion": 20}, "promoted", "champion"),
        ({"challenger": 5, "champion": 20}, "promoted", None),
        ({"challenger": 22, "champion": 21, "anchor": 20}, "promoted", "anchor"),
        ({"challenger": 42, "champion": 40, "anchor": 20}, "rejected", "anchor"),
        ({"challenger": 22, "champion": 20, "anchor": 40}, "promoted", "champion"),
        ({"challenger": 5, "champion": 22, "anchor": 20}, "promoted", None),
    ],
)
def test_a_margin_is_also_counted_from_the_last_model_that_won_outright(wrong_rows, decision, anchor):
    results = PairedResults({name: model(range(wrong), 200) for name, wrong in wrong_rows.items()}, np.ones(200, bool))
    metrics = build_metrics(Targets(["no", "yes"], "yes"))
    verdict = judge(Gate(margin=0.05), metrics, results, np.arange(200), [], is_champion=False, rolled_back=False)
    assert (verdict.decision, verdict.anchor) == (decision, anchor)
    assert ("must not add up" in verdict.reason) == (decision == "rejected")
