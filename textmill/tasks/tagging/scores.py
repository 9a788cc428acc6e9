"""Compares the spans that a model found with the true ones. One is right if its start, end and name are, as in seqeval.

Of a row's statistics, `true_spans` and `found_spans` hold start, end and the name's number, padded with zeros, and
`hits` marks the found spans that are true. A name that is not listed gets the one number past them. The counts of
true, found and right spans are named for their `kind`, such as `true_slots`.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from textmill.evaluation.classes import ClassCounts
from textmill.evaluation.metrics import Arrays, Metric
from textmill.tasks.tagging.spans import Span
from textmill.tasks.tagging.words import Phrases, phrase_key

LOOKUP = "lookup baseline"
OTHER = "(not in training)"


def compare_spans(true: Sequence[list[Span]], found: Sequence[list[Span]], names: list[str], kind: str) -> Arrays:
    """Return each row's statistics, and whether `all_spans_right`."""
    found_spans = _to_array(found, names)
    hits = np.zeros(found_spans.shape[:2], dtype=bool)
    for row, spans in enumerate(found):
        wanted = set(true[row])
        hits[row, : len(spans)] = [span in wanted for span in spans]
    true_count = np.array([len(spans) for spans in true])
    found_count = np.array([len(spans) for spans in found])
    right_count = hits.sum(axis=1)
    return {
        f"true_{kind}": true_count,
        f"found_{kind}": found_count,
        f"right_{kind}": right_count,
        "all_spans_right": (right_count == true_count) & (right_count == found_count),
        "true_spans": _to_array(true, names),
        "found_spans": found_spans,
        "hits": hits,
    }


def from_array(spans: NDArray[Any], names: Sequence[str]) -> list[Span]:
    """Return the spans in one row's padded array."""
    return [Span(start, end, names[number]) for start, end, number in spans.tolist() if end]


def span_metrics(kind: str) -> dict[str, Metric]:
    """Return `f1`, `precision` and `recall` over all spans."""

    def compute(name: str, statistics: Arrays, counts: NDArray[Any]) -> float:
        right, true, found = (counts @ statistics[f"{count}_{kind}"] for count in ("right", "true", "found"))
        return _scores(right, true, found)[name]

    def has_spans(statistics: Arrays) -> bool:
        return bool(statistics[f"true_{kind}"].any())

    return {name: Metric(partial(compute, name), can_judge=has_spans) for name in ("f1", "precision", "recall")}


def count_spans(kind: str, names: list[str], statistics: Arrays) -> ClassCounts:
    """Return each row's outcome on each name."""

    def numbers(spans: NDArray[Any]) -> NDArray[Any]:
        return np.where(spans[..., 1] > 0, spans[..., 2], -1)

    found = numbers(statistics["found_spans"])
    return ClassCounts.of(
        kind, names, numbers(statistics["true_spans"]), found, np.where(statistics["hits"], found, -1)
    )


def class_scores(counts: ClassCounts, prefix: str = "") -> dict[str, dict[str, float]]:
    """Return the precision, recall, F1 and true count of each class that occurs, by its name."""
    right, true, found = (matrix.sum(axis=0) for matrix in (counts.correct, counts.true, counts.predicted))
    return {
        prefix + name: _scores(right[number], true[number], found[number]) | {"rows": float(true[number])}
        for number, name in enumerate(counts.names)
        if true[number] or found[number]
    }


def look_up_spans(seen: list[str], spans_of_seen: Iterable[list[Span]], texts: list[str]) -> list[list[Span]]:
    """Return each text's longest phrases that were a span most times that they were seen, by their commonest name."""
    names: dict[str, Counter[str]] = {}
    for text, spans in zip(seen, spans_of_seen, strict=True):
        for start, end, name in spans:
            names.setdefault(phrase_key(text[start:end]), Counter())[name] += 1
    candidates = Phrases(names)
    occurrences = Counter(key for text in seen for _, _, key in candidates.find(text))
    phrases = Phrases(key for key, found in names.items() if 2 * found.total() > occurrences[key])

    def look_up(text: str) -> list[Span]:
        spans: list[Span] = []
        for start, end, key in phrases.find(text):
            if not spans or spans[-1].end <= start:
                spans.append(Span(start, end, names[key].most_common(1)[0][0]))
        return spans

    return [look_up(text) for text in texts]


def format_spans(text: str, spans: Iterable[Span]) -> list[str]:
    """Return each span as `[name: its text]`."""
    return [f"[{name}: {text[start:end]}]" for start, end, name in spans]


def _to_array(rows: Sequence[list[Span]], names: list[str]) -> NDArray[Any]:
    numbers = {name: number for number, name in enumerate(names)}
    array = np.zeros((len(rows), max(map(len, rows)), 3), dtype=np.int32)
    for row, spans in enumerate(rows):
        for place, (start, end, name) in enumerate(spans):
            array[row, place] = start, end, numbers.get(name, len(numbers))
    return array


def _scores(right: float, true: float, found: float) -> dict[str, float]:
    wholes = {"precision": found, "recall": true, "f1": (true + found) / 2}
    return {name: float(right / whole) if whole else 0.0 for name, whole in wholes.items()}
