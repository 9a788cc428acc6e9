"""What a classifier has to be compared with for its score to mean something.

scikit-learn is imported where it is used, since only the evaluate step needs it.
"""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from textmill.data.spec import Targets
from textmill.data.splits import sample, value_counts, whole_texts
from textmill.evaluation.metrics import Arrays, concatenate
from textmill.tasks.card import ModelCard
from textmill.tasks.classify.calibration import fit_threshold
from textmill.tasks.classify.metrics import MAJORITY, row_statistics
from textmill.tasks.classify.multi_label_metrics import DEFAULT_THRESHOLD, FREQUENCY, compare_labels, truth_matrix
from textmill.tasks.classify.rows import count_labels
from textmill.tasks.classify.shortlist import row_blocks
from textmill.tasks.tf_idf import TF_IDF, tf_idf_vectorizer

# They keep the baseline to seconds, and its solver to a few hundred megabytes, on any data.
_MOST_ROWS = 20_000
_MOST_FEATURES = 100_000
_MOST_WEIGHTS = 1_000_000
_MOST_SCORES = 50_000_000  # rows times classes, which the solver holds
# With multi-label data each label takes a fit of its own, and the rarest add little to the score.
_MOST_LABELS = 300
_LEAST_PROBABILITY = 1e-300  # whose logarithm is still a number


def single_label_baselines(train: pa.Table, test: pa.Table, targets: Targets) -> dict[str, Arrays]:
    """Return the test statistics of always giving the commonest class, and of a regression on TF-IDF features."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    def statistics_of(labels: list[str], predict: Callable[[pa.Table], NDArray[Any]]) -> Arrays:
        card = ModelCard("classify", 0, labels, targets.positive if targets.positive in labels else None)
        blocks = []
        for block in row_blocks(len(test), len(labels)):
            logits = np.log(np.maximum(predict(test[block]), _LEAST_PROBABILITY))
            blocks.append(row_statistics({"logits": logits}, test[block], card, targets, ranks=False))
        return concatenate(blocks)

    counts = dict(sorted(value_counts(train["label"]).items()))
    shares = np.array(list(counts.values())) / len(train)

    rows = sample(train, min(_MOST_ROWS, _MOST_SCORES // len(counts)), "answer")
    vectorizer = tf_idf_vectorizer(min(_MOST_FEATURES, _MOST_WEIGHTS // len(counts)))
    model = make_pipeline(vectorizer, LogisticRegression(C=10))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # one that has not quite converged is still a fair baseline
        model.fit(whole_texts(rows).to_pylist(), rows["label"].to_pylist())
    return {
        MAJORITY: statistics_of(list(counts), lambda some: np.tile(shares, (len(some), 1))),
        TF_IDF: statistics_of(model.classes_.tolist(), lambda some: model.predict_proba(whole_texts(some).to_pylist())),
    }


def multi_label_baselines(train: pa.Table, test: pa.Table, targets: Targets) -> dict[str, Arrays]:
    """Return the test statistics of always giving the commonest labels, and of a TF-IDF regression for each label."""
    counts = count_labels(train)
    labels = sorted(counts, key=lambda label: (-counts[label], label))
    shares = np.array([counts[label] for label in labels]) / len(train)
    # Every row gets the commonest labels, as many as give the best micro F1 on train.
    f1 = 2 * shares.cumsum() / (np.arange(1, len(labels) + 1) + shares.sum())
    probabilities, threshold = _regress_each_label(sample(train, _MOST_ROWS, None), test, labels[:_MOST_LABELS])
    return {
        FREQUENCY: compare_labels(
            np.broadcast_to(shares, (len(test), len(labels))), labels, shares[f1.argmax()], test, targets
        ),
        TF_IDF: compare_labels(probabilities, labels[:_MOST_LABELS], threshold, test, targets),
    }


def _regress_each_label(train: pa.Table, test: pa.Table, labels: list[str]) -> tuple[NDArray[Any], float]:
    """Return each label's probability on the test rows, and the threshold that is best on every tenth training row."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.multiclass import OneVsRestClassifier

    vectorizer = tf_idf_vectorizer(_MOST_FEATURES)
    features = vectorizer.fit_transform(whole_texts(train).to_pylist())
    truth = truth_matrix(train, labels)
    held_out = np.arange(len(train)) % 10 == 9
    model = OneVsRestClassifier(LogisticRegression(C=10, solver="liblinear", dual=True, random_state=0))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of labels that these rows lack, and of fits that have not quite converged
        model.fit(features[~held_out], truth[~held_out].astype(int))  # scikit-learn numbers the labels in this type
    threshold = DEFAULT_THRESHOLD
    if truth[held_out].any():
        scores = model.predict_proba(features[held_out])
        threshold, _ = fit_threshold(scores.ravel(), truth[held_out].ravel(), "best_f1")
    return model.predict_proba(vectorizer.transform(whole_texts(test).to_pylist())), threshold
