"""What the baselines on TF-IDF features share."""

from typing import Any

TF_IDF = "TF-IDF baseline"


def tf_idf_vectorizer(most_features: int) -> Any:
    """Return an unfitted vectorizer of words, signs and pairs of them."""
    from sklearn.feature_extraction.text import TfidfVectorizer  # slow to import

    return TfidfVectorizer(token_pattern=r"\w+|\S", ngram_range=(1, 2), sublinear_tf=True, max_features=most_features)
