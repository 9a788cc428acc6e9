"""The per-row statistics of seq2seq, and the metrics over them.

A model's statistics have each row's `loss_sum` over the `tokens` of its references. Where text was generated they have
the `output`, whether it is `exact` or `unfinished`, and the counts that `gleu` and `chrf` add up.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from textmill.evaluation.metrics import Arrays, Metric, MetricSet
from textmill.tasks.answers import Answers
from textmill.tasks.generated import chrf_counts, generation_metrics

COPY = "copy baseline"
_NGRAM_ORDERS = range(1, 5)


def build_metrics() -> MetricSet:
    """Return the task's metrics. Only `loss` is known on validation, where no text is generated."""
    metrics = {
        "gleu": Metric(lambda statistics, counts: gleu(counts @ statistics["gleu"]), on_validation=False),
        **generation_metrics(),
        "loss": Metric(_loss, higher_is_better=False),
    }
    headline = ["gleu", "chrf", "exact_match"]
    return MetricSet(metrics, select="loss", gate="gleu", headline=headline, baseline=COPY, baseline_metric="gleu")


def row_statistics(outputs: Arrays, rows: pa.Table) -> Arrays:
    """Return each row's statistics.

    The losses in `outputs` are by pair of a text and a reference, and `row` says whose each pair is.
    """
    statistics: Arrays = {
        name: np.bincount(outputs["row"], outputs[name], len(rows)) for name in ("loss_sum", "tokens")
    }
    if "output" in outputs:
        statistics |= text_statistics(outputs["output"].tolist(), rows)
        statistics["unfinished"] = outputs["unfinished"]
    return statistics


def text_statistics(outputs: list[str], rows: pa.Table) -> Arrays:
    """Compare each row's generated text with its references, and return `output`, `exact`, `gleu` and `chrf`."""
    references = rows["references"].to_pylist()
    return {
        "output": np.array(outputs, dtype=np.str_),
        "exact": np.array([_is_exact(*pair) for pair in zip(outputs, references, strict=True)]),
        "gleu": np.array(list(map(gleu_counts, rows["text"].to_pylist(), outputs, references))),
        "chrf": chrf_counts(outputs, references),
    }


def copy_baseline(test: pa.Table) -> Arrays:
    """Return the statistics of giving back each text unchanged."""
    return text_statistics(test["text"].to_pylist(), test) | {"unfinished": np.zeros(len(test), dtype=bool)}


def build_answers(statistics: Arrays, rows: pa.Table) -> Answers:
    """Return each row's output, beside the reference that has most words in common with it."""
    pairs = zip(statistics["output"].tolist(), rows["references"].to_pylist(), strict=True)
    expected = [_nearest_reference(output, references) for output, references in pairs]
    return Answers(np.array(expected, dtype=object), statistics["output"], statistics["exact"], are_edits=True)


def _nearest_reference(output: str, references: list[str]) -> str:
    words = set(output.split())
    return min(references, key=lambda reference: len(words.symmetric_difference(reference.split())))


def _is_exact(output: str, references: list[str]) -> bool:
    """Return whether the output is one of the references, apart from white space."""
    return any(output.split() == reference.split() for reference in references)


def _loss(statistics: Arrays, counts: NDArray[Any]) -> float:
    if "loss_sum" not in statistics:  # copying has no loss
        return math.nan
    return float(counts @ statistics["loss_sum"] / (counts @ statistics["tokens"]))


# GLEU


def gleu(totals: NDArray[Any]) -> float:
    """Return the corpus score, from the sum of the rows' `gleu_counts`.

    This is GLEU for error correction (Napoles et al. 2015, as revised in 2016), which the JFLEG benchmark reports. It
    is BLEU in which an n-gram counts against the output if it was kept from the source though the reference has no
    such n-gram. NLTK's "GLEU" is another metric, which never sees the source.

    Orders that no output is long enough for are left out, or one-word texts would always score 0.
    """
    credits, sizes = totals[1:].reshape(2, -1)
    if not sizes[0] or not credits[sizes > 0].all():
        return 0.0
    brevity = min(0.0, 1 - totals[0] / sizes[0])
    return math.exp(brevity + np.log(credits[sizes > 0] / sizes[sizes > 0]).mean())


def gleu_counts(source: str, output: str, references: Sequence[str]) -> NDArray[Any]:
    """Return the reference's length, the output's credit for each order of n-gram, and its number of each.

    JFLEG averages the corpus score over 500 random choices of one reference a sentence. Here the counts are averaged
    over the references instead. That needs no seed and no order of rows, and a resample is one product.
    """
    in_source = _ngrams(source)
    in_output = _ngrams(output)
    sizes = [ngrams.total() for ngrams in in_output]
    by_reference = []
    for reference in references:
        in_reference = _ngrams(reference)
        credits = map(_credit, in_source, in_output, in_reference)
        by_reference.append([in_reference[0].total(), *credits, *sizes])
    return np.asarray(np.mean(by_reference, axis=0))


def _credit(source: Counter[Any], output: Counter[Any], reference: Counter[Any]) -> int:
    """Count the output's n-grams that the reference has, less those that were wrongly kept from the source."""
    right = (output & reference).total()
    wrongly_kept = sum(count for ngram, count in (output & source).items() if ngram not in reference)
    return max(0, right - wrongly_kept)


def _ngrams(text: str) -> list[Counter[tuple[str, ...]]]:
    """Count the text's n-grams of words, for each order."""
    words = text.split()
    counters = []
    for order in _NGRAM_ORDERS:
        starts = range(len(words) - order + 1)
        counters.append(Counter(tuple(words[start : start + order]) for start in starts))
    return counters
