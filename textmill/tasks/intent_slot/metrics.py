"""From a model's intents and spans to per-row statistics, and from those to metrics and tables; the baselines.

`truth` and `predicted` number the intents in labels + unseen. `true_spans` and `found_spans` hold start, end and
slot number, padded with zeros, and `hits` marks the found spans that are true. An intent or slot that the targets
lack gets the one number past them.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from textmill.data.labels import label_key
from textmill.data.spec import Targets
from textmill.data.splits import sample, value_counts
from textmill.evaluation.classes import ClassCounts
from textmill.evaluation.figures import Confusion, Figures
from textmill.evaluation.metrics import Arrays, Metric, MetricSet
from textmill.tasks.card import ModelCard
from textmill.tasks.intent_slot.rows import slot_names, slots_of
from textmill.tasks.intent_slot.slots import Slot
from textmill.tasks.intent_slot.words import Phrases, phrase_key
from textmill.tasks.task import Answers

MAJORITY = "majority baseline"
_SPANS = ("true_spans", "found_spans")
_OTHER = "(not in training)"
# These keep the lookup baseline to seconds on any data.
_MOST_ROWS = 20_000
_MOST_WEIGHTS = 1_000_000


def row_statistics(outputs: Arrays, rows: pa.Table, card: ModelCard, targets: Targets) -> Arrays:
    """Return each row's statistics, from the model's `eval_outputs`.

    A slot that the data no longer has is left out of its answers, or dropping a slot would pass for a gain.
    """
    intents = [card.labels[number] for number in outputs["intent"]]
    current = {*targets.options["slots"], *slot_names(rows)}
    found = [
        [slot for slot in _array_to_slots(spans, card.options["slots"]) if slot.name in current]
        for spans in outputs["spans"]
    ]
    return _compare(intents, found, rows, targets) | {name: outputs[name] for name in ("confidence", "loss")}


def _compare(intents: Sequence[str], found: Sequence[list[Slot]], rows: pa.Table, targets: Targets) -> Arrays:
    """Compare predicted intents and slots with those of the raw rows, and return each row's statistics.

    So a slot that was cut off, or that the model has no tag for, counts as missed.
    """
    truth = _intent_numbers(rows["label"].to_pylist(), targets)
    predicted = _intent_numbers(intents, targets)
    true = list(slots_of(rows))
    true_spans = _slots_to_array(true, targets.options["slots"])
    found_spans = _slots_to_array(found, targets.options["slots"])
    hits = np.zeros(found_spans.shape[:2], dtype=bool)
    for row, slots in enumerate(found):
        hits[row, : len(slots)] = [slot in true[row] for slot in slots]
    true_slots = np.array([len(slots) for slots in true])
    found_slots = np.array([len(slots) for slots in found])
    right_slots = hits.sum(axis=1)
    return {
        "truth": truth,
        "predicted": predicted,
        "right_intent": truth == predicted,
        "right_frame": (truth == predicted) & (right_slots == true_slots) & (right_slots == found_slots),
        "true_slots": true_slots,
        "found_slots": found_slots,
        "right_slots": right_slots,
        "true_spans": true_spans,
        "found_spans": found_spans,
        "hits": hits,
    }


def build_metrics() -> MetricSet:
    """Return the task's metrics. A frame is a row's intent with all of its slots."""
    metrics = {
        "frame_accuracy": Metric(partial(_mean, "right_frame")),
        "intent_accuracy": Metric(partial(_mean, "right_intent")),
        "slot_f1": Metric(partial(_slot_score, "f1"), can_judge=_has_slots),
        "slot_precision": Metric(partial(_slot_score, "precision"), can_judge=_has_slots),
        "slot_recall": Metric(partial(_slot_score, "recall"), can_judge=_has_slots),
        "loss": Metric(partial(_mean, "loss"), higher_is_better=False),
    }
    return MetricSet(
        metrics,
        select="frame_accuracy",
        gate="frame_accuracy",
        headline=["frame_accuracy", "intent_accuracy", "slot_f1"],
        baseline=MAJORITY,
        baseline_metric="frame_accuracy",
    )


def build_answers(statistics: Arrays, rows: pa.Table, targets: Targets) -> Answers:
    """Return each row's true and predicted frame, as text."""
    intent_names = [*targets.labels, *targets.unseen, _OTHER]
    names = [*targets.options["slots"], _OTHER]
    texts = rows["text"].to_pylist()
    intents = [intent_names[number] for number in statistics["predicted"]]
    found = [_array_to_slots(spans, names) for spans in statistics["found_spans"]]
    expected = list(map(_format_frame, texts, rows["label"].to_pylist(), slots_of(rows)))
    given = list(map(_format_frame, texts, intents, found))
    return Answers(np.array(expected, dtype=object), np.array(given, dtype=object), statistics["right_frame"])


def _format_frame(text: str, intent: str, slots: Iterable[Slot]) -> str:
    return " ".join([intent, *(f"[{name}: {text[start:end]}]" for start, end, name in slots)])


def build_figures(statistics: Arrays, targets: Targets) -> Figures:
    """Return the intents' confusion matrix, and the precision, recall and F1 of each intent and each slot."""
    intents = targets.labels + targets.unseen
    truth = statistics["truth"]
    predicted = statistics["predicted"]
    counts = (np.bincount(numbers, minlength=len(intents)) for numbers in (truth[truth == predicted], truth, predicted))
    by_intent = _class_scores("intent", intents, *counts)

    names = [*targets.options["slots"], _OTHER]
    right = _count_by_slot(statistics["found_spans"][statistics["hits"]], len(names))
    true = _count_by_slot(statistics["true_spans"], len(names))
    found = _count_by_slot(statistics["found_spans"], len(names))
    by_slot = _class_scores("slot", names, right, true, found)
    return Figures(Confusion.of(intents, truth, predicted), by_intent | by_slot)


def count_classes(statistics: Arrays, targets: Targets) -> list[ClassCounts]:
    """Return each row's outcome on each intent, and on each slot."""
    intents = targets.labels + targets.unseen
    true, found = (np.where(statistics[name][..., 1] > 0, statistics[name][..., 2], -1) for name in _SPANS)
    return [
        ClassCounts.of_one_per_row("intent", intents, statistics["truth"], statistics["predicted"]),
        ClassCounts.of("slot", targets.options["slots"], true, found, np.where(statistics["hits"], found, -1)),
    ]


def _count_by_slot(spans: NDArray[Any], slot_count: int) -> NDArray[Any]:
    """Count the spans of each slot number. Padding, whose end is 0, is left out."""
    ends = spans[..., 1]
    numbers = spans[..., 2]
    return np.bincount(numbers[ends > 0], minlength=slot_count)


def _class_scores(
    kind: str, names: list[str], right: NDArray[Any], true: NDArray[Any], found: NDArray[Any]
) -> dict[str, dict[str, float]]:
    """Return the scores of each intent or slot that occurs, given how often each was right, true and found."""
    return {
        f"{kind} {name}": _scores(right[number], true[number], found[number]) | {"rows": float(true[number])}
        for number, name in enumerate(names)
        if true[number] or found[number]
    }


def _intent_numbers(intents: Sequence[str], targets: Targets) -> NDArray[Any]:
    numbers = {label_key(label): number for number, label in enumerate(targets.labels + targets.unseen)}
    return np.array([numbers.get(label_key(intent), len(numbers)) for intent in intents])


def _array_to_slots(spans: NDArray[Any], names: Sequence[str]) -> list[Slot]:
    """Return the slots in one row's padded spans."""
    return [Slot(start, end, names[number]) for start, end, number in spans.tolist() if end]


def _slots_to_array(slots: Sequence[list[Slot]], names: list[str]) -> NDArray[Any]:
    """Return the start, end and number of each row's slots, padded with zeros."""
    numbers = {name: number for number, name in enumerate(names)}
    spans = np.zeros((len(slots), max(map(len, slots)), 3), dtype=np.int32)
    for row, found in enumerate(slots):
        for place, (start, end, name) in enumerate(found):
            spans[row, place] = start, end, numbers.get(name, len(numbers))
    return spans


def _mean(name: str, statistics: Arrays, counts: NDArray[Any]) -> float:
    """Return the mean of a statistic, or NaN if it is missing, as the baselines' loss is."""
    return float(counts @ statistics[name] / counts.sum()) if name in statistics else math.nan


def _has_slots(statistics: Arrays) -> bool:
    return bool(statistics["true_slots"].any())


def _slot_score(name: str, statistics: Arrays, counts: NDArray[Any]) -> float:
    right = counts @ statistics["right_slots"]
    true = counts @ statistics["true_slots"]
    found = counts @ statistics["found_slots"]
    return _scores(right, true, found)[name]


def _scores(right: float, true: float, found: float) -> dict[str, float]:
    """Return precision, recall and F1."""
    wholes = {"precision": found, "recall": true, "f1": (true + found) / 2}
    return {name: float(right / whole) if whole else 0.0 for name, whole in wholes.items()}


# Baselines


def score_baselines(train: pa.Table, test: pa.Table, targets: Targets) -> dict[str, Arrays]:
    """Return the statistics of the commonest intent without slots, and of naive Bayes with slots looked up."""
    counts = value_counts(train["label"])
    commonest = max(sorted(counts), key=counts.__getitem__)
    rows = sample(train, _MOST_ROWS, "label")
    texts = test["text"].to_pylist()
    intents = _naive_bayes_intents(rows, texts, len(counts))
    return {
        MAJORITY: _compare([commonest] * len(test), [[]] * len(test), test, targets),
        "lookup baseline": _compare(intents, _look_up_slots(rows, texts), test, targets),
    }


def _naive_bayes_intents(train: pa.Table, texts: list[str], classes: int) -> list[str]:
    """Fit naive Bayes on the words of the training rows, and return its intent for each text."""
    # scikit-learn is slow to import, and only this needs it.
    from sklearn.feature_extraction.text import CountVectorizer
    from sklearn.naive_bayes import MultinomialNB
    from sklearn.pipeline import make_pipeline

    words = CountVectorizer(token_pattern=r"\w+|\S", max_features=_MOST_WEIGHTS // classes)
    model = make_pipeline(words, MultinomialNB(alpha=0.1)).fit(train["text"].to_pylist(), train["label"].to_pylist())
    return [str(label) for label in model.predict(texts)]


def _look_up_slots(train: pa.Table, texts: list[str]) -> list[list[Slot]]:
    """Return each text's longest phrases that were a slot in most of their training rows, by their commonest name."""
    seen = train["text"].to_pylist()
    names: dict[str, Counter[str]] = {}
    for text, slots in zip(seen, slots_of(train), strict=True):
        for start, end, name in slots:
            names.setdefault(phrase_key(text[start:end]), Counter())[name] += 1
    candidates = Phrases(names)
    occurrences = Counter(key for text in seen for _, _, key in candidates.find(text))
    phrases = Phrases(key for key, found in names.items() if 2 * found.total() > occurrences[key])

    def look_up(text: str) -> list[Slot]:
        slots: list[Slot] = []
        for start, end, key in phrases.find(text):
            if not slots or slots[-1].end <= start:
                slots.append(Slot(start, end, names[key].most_common(1)[0][0]))
        return slots

    return [look_up(text) for text in texts]
