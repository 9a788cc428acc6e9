"""What a classifier has to be compared with for its score to mean something."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from textmill.data.splits import sample, value_counts
from textmill.tasks.classify.statistics import statistics
from textmill.tasks.protocol import ModelCard, Targets

if TYPE_CHECKING:
    from textmill.tasks.protocol import Arrays

MAJORITY = "majority baseline"
# They keep the baseline to seconds, and its solver to a few hundred megabytes, on any data.
_MOST_ROWS = 20_000
_MOST_WEIGHTS = 1_000_000


def baselines(
    train: pa.Table, test: pa.Table, targets: Targets, starting_model: Callable[[], Arrays]
) -> dict[str, Arrays]:
    def scored(labels: list[str], probabilities: np.ndarray) -> Arrays:
        logits = np.log(np.maximum(probabilities, 1e-300))
        return statistics({"logits": logits}, test, ModelCard("classify", 0, labels), targets)

    counts = dict(sorted(value_counts(train["label"]).items()))
    found = {MAJORITY: scored(list(counts), np.tile(np.array(list(counts.values())) / len(train), (len(test), 1)))}

    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    rows = sample(train, _MOST_ROWS, "answer")
    features = min(100_000, _MOST_WEIGHTS // len(counts))
    words = TfidfVectorizer(token_pattern=r"\w+|\S", ngram_range=(1, 2), sublinear_tf=True, max_features=features)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # one that has not quite converged is still a fair baseline
        model = make_pipeline(words, LogisticRegression(C=10)).fit(rows["text"].to_pylist(), rows["label"].to_pylist())
    found["TF-IDF baseline"] = scored(model.classes_.tolist(), model.predict_proba(test["text"].to_pylist()))
    return found
