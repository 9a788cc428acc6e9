"""What a multi-label classifier has to be compared with for its score to mean something."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from textmill.data.spec import Targets
from textmill.data.splits import sample, whole_texts
from textmill.evaluation.metrics import Arrays
from textmill.tasks.classify.baselines import MOST_ROWS, TF_IDF, word_features
from textmill.tasks.classify.calibration import fit_threshold
from textmill.tasks.classify.multi_label.metrics import DEFAULT_THRESHOLD, FREQUENCY, judged, truth_of
from textmill.tasks.classify.multi_label.rows import label_counts

# Each label takes a fit of its own, and the rarest add little to the score.
_MOST_LABELS = 300


def baselines(train: pa.Table, test: pa.Table, targets: Targets, score_base: Callable[[], Arrays]) -> dict[str, Arrays]:
    counts = label_counts(train)
    labels = sorted(counts, key=lambda label: (-counts[label], label))
    shares = np.array([counts[label] for label in labels]) / len(train)
    # Every row gets the commonest labels, as many as give the best micro F1 on train.
    f1 = 2 * shares.cumsum() / (np.arange(1, len(labels) + 1) + shares.sum())
    probabilities, threshold = _regressions(sample(train, MOST_ROWS, None), test, labels[:_MOST_LABELS])
    return {
        FREQUENCY: judged(np.tile(shares, (len(test), 1)), labels, shares[f1.argmax()], test, targets),
        TF_IDF: judged(probabilities, labels[:_MOST_LABELS], threshold, test, targets),
    }


def _regressions(train: pa.Table, test: pa.Table, labels: list[str]) -> tuple[NDArray[Any], float]:
    """Each label's probability on the test rows, and the threshold that is best on every tenth training row."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.multiclass import OneVsRestClassifier

    words, truth = word_features(100_000), truth_of(train, labels)
    features = words.fit_transform(whole_texts(train).to_pylist())
    held_out = np.arange(len(train)) % 10 == 9
    model = OneVsRestClassifier(LogisticRegression(C=10, solver="liblinear", dual=True, random_state=0))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of labels that these rows lack, and of fits that have not quite converged
        model.fit(features[~held_out], truth[~held_out].astype(int))  # scikit-learn numbers the labels in this type
    threshold = DEFAULT_THRESHOLD
    if truth[held_out].any():
        scores = model.predict_proba(features[held_out])
        threshold, _ = fit_threshold(scores.ravel(), truth[held_out].ravel(), "best_f1")
    return model.predict_proba(words.transform(whole_texts(test).to_pylist())), threshold
