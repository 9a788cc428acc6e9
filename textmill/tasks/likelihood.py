"""The metrics of language models.

Each row's statistics are `nats`, the summed cross-entropy of its predicted tokens; `tokens`, their number; `bytes`,
the UTF-8 size of the text that they stand for; and `unknown_bytes`, the part of it that the tokenizer has no token for.
A model that is compared with a challenger also has `challenger_tokens`.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from textmill.evaluation.metrics import Arrays, Metric

STARTING_MODEL = "starting model"


def likelihood_metrics() -> dict[str, Metric]:
    """Return the metrics that every language model has, by name."""
    return {
        "loss": Metric(_loss, higher_is_better=False),
        "perplexity": Metric(_perplexity, higher_is_better=False),
        "bits_per_byte": bits_per("bytes"),
    }


def per_token_of(challenger: Arrays, statistics: Arrays) -> Arrays:
    """Return statistics whose loss and perplexity are per token of the challenger, whatever their own model's are."""
    return statistics | {"challenger_tokens": challenger["tokens"]}


def bits_per(unit: str) -> Metric:
    """Return the metric of bits per `unit`, which names a statistic.

    Unknown text costs its full size, or a model would gain by a tokenizer that knows little.
    """

    def compute(statistics: Arrays, counts: NDArray[Any]) -> float:
        bits = statistics["nats"] / math.log(2) + 8 * statistics["unknown_bytes"]
        return ratio(bits, statistics[unit], counts)

    return Metric(compute, higher_is_better=False)


def ratio(numerators: NDArray[Any], denominators: NDArray[Any], counts: NDArray[Any]) -> float:
    """Return the ratio of two sums over the rows, each row taken `counts` times, or NaN if the divisor is 0."""
    total = float(counts @ denominators)
    return float(counts @ numerators) / total if total else math.nan


def _loss(statistics: Arrays, counts: NDArray[Any]) -> float:
    return ratio(statistics["nats"], statistics.get("challenger_tokens", statistics["tokens"]), counts)


def _perplexity(statistics: Arrays, counts: NDArray[Any]) -> float:
    with np.errstate(over="ignore"):
        return float(np.exp(_loss(statistics, counts)))
