import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics as sk

from textmill.data.spec import Targets
from textmill.evaluation.metrics import score
from textmill.tasks.classify.metrics import build_figures, build_metrics

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@st.composite
def scored_rows(draw):
    """Few distinct probabilities, so that ties and empty classes are common."""
    classes, rows = draw(st.integers(2, 4)), draw(st.integers(1, 25))

    def column(values, size=rows):
        return np.array(draw(st.lists(values, min_size=size, max_size=size)))

    weights = column(st.integers(1, 4), rows * classes).reshape(rows, classes)
    statistics = {
        "truth": column(st.integers(0, classes - 1)),
        "predicted": column(st.integers(0, classes - 1)),
        "probabilities": weights / weights.sum(axis=1, keepdims=True),
    }
    statistics["confidence"] = statistics["probabilities"][np.arange(rows), statistics["predicted"]]
    counts = column(st.integers(0, 3))
    counts[0] += 1
    return statistics, counts, classes, draw(st.none() | st.integers(0, classes - 1))


@settings(max_examples=150, deadline=None, derandomize=True)
@given(scored_rows())
def test_every_metric_equals_scikit_learns_on_any_resample(case):
    statistics, counts, classes, positive = case
    labels = list("abcd"[:classes])
    repeated = {name: np.repeat(values, counts, axis=0) for name, values in statistics.items()}
    truth, predicted, probabilities, _ = repeated.values()
    macro = sk.precision_recall_fscore_support(
        truth, predicted, labels=np.unique(truth), average="macro", zero_division=0
    )[:3]
    own = macro
    if positive is not None:
        own = sk.precision_recall_fscore_support(truth, predicted, labels=[positive], average="macro", zero_division=0)
    ranked = [c for c in (set(truth) if positive is None else [positive]) if 0 < (truth == c).sum() < len(truth)]

    def area(function):
        return np.mean([function(truth == c, probabilities[:, c]) for c in ranked]) if ranked else math.nan

    expected = {
        "accuracy": sk.accuracy_score(truth, predicted),
        **dict(zip(["precision", "recall", "f1"], own[:3], strict=True)),
        **dict(zip(["macro_precision", "macro_recall", "macro_f1"], macro, strict=True)),
        "roc_auc": area(sk.roc_auc_score),
        "pr_auc": area(sk.average_precision_score),
        "mcc": sk.matthews_corrcoef(truth, predicted),
        "balanced_accuracy": sk.balanced_accuracy_score(truth, predicted),
        "loss": sk.log_loss(truth, probabilities, labels=range(classes)),
        "brier": sk.brier_score_loss(truth, probabilities, labels=range(classes)),
    }
    targets = Targets(labels, None if positive is None else labels[positive])
    found = {name: metric.compute(statistics, counts) for name, metric in build_metrics(targets).all.items()}
    assert {name: found[name] for name in expected} == pytest.approx(expected, nan_ok=True)

    shown = build_figures(repeated, targets)
    assert shown.confusion.counts == sk.confusion_matrix(truth, predicted, labels=range(classes)).tolist()
    per_class = sk.precision_recall_fscore_support(truth, predicted, labels=range(classes), zero_division=0)
    np.testing.assert_allclose([list(shown.per_class[label].values()) for label in labels], np.transpose(per_class))


def test_calibration_error_weighs_each_bins_gap_by_its_rows():
    statistics = {
        "truth": np.array([1, 1, 1, 0, 1]),
        "predicted": np.ones(5),
        "confidence": np.array([0.95] * 4 + [0.55]),
    }
    assert build_metrics(Targets(["no", "yes"])).all["ece"].compute(statistics, np.ones(5)) == pytest.approx(
        (4 * 0.2 + 0.45) / 5
    )


def test_a_model_that_never_says_yes_scores_zero_and_one_that_says_nan_scores_nan():
    statistics = {"truth": np.array([0, 1]), "predicted": np.array([0, 0]), "probabilities": np.full((2, 2), 0.5)}
    statistics["confidence"] = np.full(2, 0.5)
    binary = build_metrics(Targets(["no", "yes"], "yes")).all
    found = score(binary, statistics)
    assert (found["precision"], found["recall"], found["f1"], found["mcc"]) == (0, 0, 0, 0)
    statistics["probabilities"][0] = math.nan
    assert all(map(math.isnan, score(binary, statistics).values()))
