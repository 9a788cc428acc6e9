import json
import math
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit
from sklearn import metrics as reference

from textmill.data.spec import Targets
from textmill.evaluation.metrics import score, subset
from textmill.tasks import get_task
from textmill.tasks.card import ModelCard

TASK = get_task("classify", {"multi_label": True})
OPTIONS = {"multi_label": True}
TARGETS = Targets(["a", "b", "c"], options=OPTIONS)
CARD = ModelCard("classify", 16, TARGETS.labels, options=OPTIONS)


def rows_of(truth, labels="abcd"):
    lists = [[label for label, has in zip(labels, row, strict=False) if has] for row in truth]
    return pa.table({"label": lists, "answer": [json.dumps(found) for found in lists]})


def calibrated(logits, truth, **select):
    config = TASK.config(name="t", data={"train": "unused"}, select=select)
    card, warnings = TASK.calibrate({"logits": logits}, rows_of(truth), CARD, TARGETS, config)
    return (
        card,
        warnings,
        score(TASK.metrics(TARGETS).all, TASK.statistics({"logits": logits}, rows_of(truth), card, TARGETS)),
    )


@settings(max_examples=40, deadline=None)
@given(st.integers(0, 2**32), st.integers(1, 25), st.sampled_from([0, 0.1, 0.5]), st.sampled_from([0.2, 0.5, 0.999]))
def test_metrics_equal_scikit_learns_on_any_resample(seed, size, density, threshold):
    random, targets = np.random.default_rng(seed), replace(TARGETS, unseen=["d"])
    truth, logits = random.random((size, 4)) < density, random.integers(-4, 4, (size, 3)) + 0.3
    counts = np.bincount(random.integers(size, size=size), minlength=size)
    statistics = TASK.statistics({"logits": logits}, rows_of(truth), replace(CARD, threshold=threshold), targets)
    truth, scores = (np.repeat(part, counts, axis=0) for part in (truth, np.pad(expit(logits), [(0, 0), (0, 1)])))
    chosen = scores >= threshold
    expected = {
        "accuracy": reference.accuracy_score(truth, chosen),
        "pr_auc": reference.average_precision_score(truth, scores, average="micro") if truth.any() else math.nan,
        "loss": reference.log_loss(truth.ravel(), scores.ravel(), labels=[False, True]),
        "brier": reference.mean_squared_error(truth, scores),
        "coverage": math.nan,  # this model never abstains
        "answered_accuracy": math.nan,
    }
    bins = (scores * 15).astype(int)
    expected["ece"] = sum(abs((scores - truth)[bins == number].sum()) for number in range(15)) / truth.size
    present = np.flatnonzero(truth.any(axis=0)).tolist() or None
    for prefix, average in (("micro_", "micro"), ("macro_", "macro"), ("", "macro")):
        found = reference.precision_recall_fscore_support(
            truth, chosen, labels=present if average == "macro" else None, average=average, zero_division=0
        )
        expected |= {prefix + name: value for name, value in zip(("precision", "recall", "f1"), found, strict=False)}
    metrics = TASK.metrics(targets).all
    on_resample = {name: metric.compute(statistics, counts.astype(float)) for name, metric in metrics.items()}
    assert on_resample == pytest.approx(expected, nan_ok=True)
    assert score(metrics, subset(statistics, np.repeat(np.arange(size), counts))) == pytest.approx(
        expected, nan_ok=True
    )


def test_a_champion_with_other_labels_is_scored_by_name():
    rows, card = rows_of([[1, 0, 0], [0, 1, 1], [0, 0, 0]]), replace(CARD, labels=["gone", "B", "a"])
    statistics = TASK.statistics({"logits": np.array([[3, -3, 3], [-3, 3, -3], [-3, -3, -3]])}, rows, card, TARGETS)
    scores, answers = score(TASK.metrics(TARGETS).all, statistics), TASK.answers(statistics, rows, TARGETS)
    assert TASK.mismatch(card, TARGETS) is None
    assert [scores[name] for name in ("micro_precision", "micro_recall", "accuracy")] == [1, 2 / 3, 2 / 3]
    assert answers.expected.tolist() == ["a", "b, c", "(none)"]
    assert answers.given.tolist() == ["a", "b", "(none)"]
    per_class = TASK.figures(statistics, TARGETS).per_class
    assert {label: (found["f1"], found["rows"]) for label, found in per_class.items()} == {
        "a": (1, 1),
        "b": (1, 1),
        "c": (0, 1),
    }


def test_a_champion_of_another_variant_is_a_mismatch():
    assert "it gives one label per row" in TASK.mismatch(replace(CARD, options={}), TARGETS)
    assert "it gives any number of labels" in TASK.mismatch(CARD, replace(TARGETS, options={}))
    assert "it reads pairs" in TASK.mismatch(replace(CARD, options={**OPTIONS, "text_pair": True}), TARGETS)
    assert "its labels are" in TASK.unrelated_labels(replace(CARD, labels=["x", "y"]), TARGETS)


def test_a_model_that_puts_out_nan_scores_nan():
    with np.errstate(invalid="ignore"):
        statistics = TASK.statistics({"logits": np.full((1, 3), np.nan)}, rows_of([[1, 0, 0]]), CARD, TARGETS)
    assert all(map(math.isnan, score(TASK.metrics(TARGETS).all, statistics).values()))


def test_calibration_finds_the_temperature_and_a_threshold_that_meets_the_requirement():
    random = np.random.default_rng(0)
    logits = random.normal(-2.5, 1.2, (3000, 3))
    truth = random.random(logits.shape) < expit(logits)
    card, warnings, plain = calibrated(3 * logits, truth)
    assert (card.temperature, card.threshold) == (pytest.approx(3, rel=0.05), 0.5)
    assert "select.threshold=best_f1" in warnings[0]
    card, warnings, best = calibrated(3 * logits, truth, threshold="best_f1")
    assert best["micro_f1"] > plain["micro_f1"] + 0.05 and not warnings
    assert 0.9 <= calibrated(logits, truth, threshold={"recall": 0.9})[2]["micro_recall"] < 0.91
    assert calibrated(logits, truth, threshold=0.3, temperature=False)[0] == replace(CARD, threshold=0.3)


def test_the_frequency_baseline_gives_every_row_the_best_fixed_labels():
    rows = rows_of([[1, 1, 0], [1, 0, 0], [1, 1, 0], [0, 0, 1], [1, 1, 0]] * 8)
    rows = rows.append_column("text", pa.array(" ".join(labels) for labels in rows["label"].to_pylist()))
    found = TASK.baselines(rows, rows, TARGETS, None)
    metrics = TASK.metrics(TARGETS)
    name, metric = metrics.baseline, metrics.baseline_metric
    assert set(TASK.answers(found[name], rows, TARGETS).given) == {"a, b"}
    assert score(TASK.metrics(TARGETS).all, found["TF-IDF baseline"])[metric] == 1


def test_the_tf_idf_baseline_learns_hundreds_of_labels():
    labels = [f"t{number}" for number in range(141)]
    truth = np.tile(np.eye(len(labels), dtype=bool), (6, 1))
    rows = rows_of(truth, labels).append_column("text", pa.array(labels * 6))
    targets = replace(TARGETS, labels=labels)
    assert (
        score(TASK.metrics(targets).all, TASK.baselines(rows, rows, targets, None)["TF-IDF baseline"])["micro_f1"] > 0.9
    )
