"""The metrics of generated text. A row's statistics are its `output`, whether that is `exact` or `unfinished`, and
the counts that `chrf` adds up.

sacrebleu has no public way to a sentence's counts, so chrF calls the methods that its own bootstrap calls.
"""

from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from textmill.evaluation.metrics import Arrays, Metric, mean_of


def generation_metrics() -> dict[str, Metric]:
    """Return the metrics that every task has which generates text, by name. Validation generates none."""
    return {
        "chrf": Metric(_chrf, on_validation=False),
        "exact_match": Metric(partial(mean_of, "exact"), on_validation=False),
        "unfinished": Metric(partial(mean_of, "unfinished"), higher_is_better=False, on_validation=False),
    }


def chrf_counts(outputs: list[str], references: list[list[str]]) -> NDArray[Any]:
    """Return the counts of each output against its references."""
    counts = [
        _scorer()._extract_corpus_statistics([output], [[reference] for reference in own])[0]
        for output, own in zip(outputs, references, strict=True)
    ]
    return np.array(counts, dtype=np.float64)


def chrf_of(counts: NDArray[Any]) -> float:
    """Return chrF from 0 to 1, given the counts of one row or their sum over many."""
    return float(_scorer()._compute_score_from_stats(counts.tolist()).score / 100)


def _chrf(statistics: Arrays, counts: NDArray[Any]) -> float:
    return chrf_of(counts @ statistics["chrf"])


@cache
def _scorer() -> Any:
    from sacrebleu.metrics.chrf import CHRF  # slow to import, and only test scoring needs it

    return CHRF()
