"""What a classifier has to be compared with for its score to mean something."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from textmill.data.spec import Targets
from textmill.data.splits import sample, value_counts, whole_texts
from textmill.evaluation.metrics import Arrays
from textmill.tasks.card import ModelCard
from textmill.tasks.classify.metrics import MAJORITY, statistics

TF_IDF = "TF-IDF baseline"
# They keep the baseline to seconds, and its solver to a few hundred megabytes, on any data.
MOST_ROWS = 20_000
_MOST_WEIGHTS = 1_000_000


def baselines(train: pa.Table, test: pa.Table, targets: Targets, score_base: Callable[[], Arrays]) -> dict[str, Arrays]:
    def scored(labels: list[str], probabilities: np.ndarray) -> Arrays:
        logits = np.log(np.maximum(probabilities, 1e-300))
        return statistics({"logits": logits}, test, ModelCard("classify", 0, labels), targets)

    counts = dict(sorted(value_counts(train["label"]).items()))
    found = {MAJORITY: scored(list(counts), np.tile(np.array(list(counts.values())) / len(train), (len(test), 1)))}

    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    rows = sample(train, MOST_ROWS, "answer")
    words, texts = word_features(min(100_000, _MOST_WEIGHTS // len(counts))), whole_texts(rows).to_pylist()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # one that has not quite converged is still a fair baseline
        model = make_pipeline(words, LogisticRegression(C=10)).fit(texts, rows["label"].to_pylist())
    found[TF_IDF] = scored(model.classes_.tolist(), model.predict_proba(whole_texts(test).to_pylist()))
    return found


def word_features(most: int) -> Any:
    from sklearn.feature_extraction.text import TfidfVectorizer

    return TfidfVectorizer(token_pattern=r"\w+|\S", ngram_range=(1, 2), sublinear_tf=True, max_features=most)
