"""From a model's intents and spans to per-row statistics, and from those to metrics and tables; the baselines.

`truth` and `predicted` number the intents in labels + unseen. One that the targets lack gets the one number past
them. The slots' statistics are those of `tagging/scores.py`.
"""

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
from textmill.evaluation.metrics import Arrays, Metric, MetricSet, mean_of
from textmill.tasks.answers import Answers
from textmill.tasks.card import ModelCard
from textmill.tasks.intent_slot.rows import slot_names
from textmill.tasks.tagging.scores import (
    LOOKUP,
    OTHER,
    class_scores,
    compare_spans,
    count_spans,
    format_spans,
    from_array,
    look_up_spans,
    span_metrics,
)
from textmill.tasks.tagging.spans import Span, spans_in

MAJORITY = "majority baseline"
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
        [slot for slot in from_array(spans, card.options["slots"]) if slot.name in current]
        for spans in outputs["spans"]
    ]
    return _compare(intents, found, rows, targets) | {name: outputs[name] for name in ("confidence", "loss")}


def _compare(intents: Sequence[str], found: Sequence[list[Span]], rows: pa.Table, targets: Targets) -> Arrays:
    """Compare predicted intents and slots with those of the raw rows, and return each row's statistics.

    So a slot that was cut off, or that the model has no tag for, counts as missed.
    """
    truth = _intent_numbers(rows["label"].to_pylist(), targets)
    predicted = _intent_numbers(intents, targets)
    slots = compare_spans(list(spans_in(rows["slots"])), found, targets.options["slots"], "slots")
    right_frame = (truth == predicted) & slots["all_spans_right"]
    return {
        "truth": truth,
        "predicted": predicted,
        "right_intent": truth == predicted,
        "right_frame": right_frame,
    } | slots


def build_metrics() -> MetricSet:
    """Return the task's metrics. A frame is a row's intent with all of its slots."""
    metrics = {
        "frame_accuracy": Metric(partial(mean_of, "right_frame")),
        "intent_accuracy": Metric(partial(mean_of, "right_intent")),
        **{f"slot_{name}": metric for name, metric in span_metrics("slots").items()},
        "loss": Metric(partial(mean_of, "loss"), higher_is_better=False),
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
    intent_names = [*targets.labels, *targets.unseen, OTHER]
    names = [*targets.options["slots"], OTHER]
    texts = rows["text"].to_pylist()
    intents = [intent_names[number] for number in statistics["predicted"]]
    found = [from_array(spans, names) for spans in statistics["found_spans"]]
    expected = list(map(_format_frame, texts, rows["label"].to_pylist(), spans_in(rows["slots"])))
    given = list(map(_format_frame, texts, intents, found))
    return Answers(np.array(expected, dtype=object), np.array(given, dtype=object), statistics["right_frame"])


def _format_frame(text: str, intent: str, slots: Iterable[Span]) -> str:
    return " ".join([intent, *format_spans(text, slots)])


def build_figures(statistics: Arrays, targets: Targets) -> Figures:
    """Return the intents' confusion matrix, and the precision, recall and F1 of each intent and each slot."""
    by_intent, _ = count_classes(statistics, targets)
    by_slot = count_spans("slot", [*targets.options["slots"], OTHER], statistics)
    confusion = Confusion.of(by_intent.names, statistics["truth"], statistics["predicted"])
    return Figures(confusion, class_scores(by_intent, "intent ") | class_scores(by_slot, "slot "))


def count_classes(statistics: Arrays, targets: Targets) -> list[ClassCounts]:
    """Return each row's outcome on each intent, and on each slot."""
    intents = targets.labels + targets.unseen
    return [
        ClassCounts.of_one_per_row("intent", intents, statistics["truth"], statistics["predicted"]),
        count_spans("slot", targets.options["slots"], statistics),
    ]


def _intent_numbers(intents: Sequence[str], targets: Targets) -> NDArray[Any]:
    numbers = {label_key(label): number for number, label in enumerate(targets.labels + targets.unseen)}
    return np.array([numbers.get(label_key(intent), len(numbers)) for intent in intents])


# Baselines


def score_baselines(train: pa.Table, test: pa.Table, targets: Targets) -> dict[str, Arrays]:
    """Return the statistics of the commonest intent without slots, and of naive Bayes with slots looked up."""
    counts = value_counts(train["label"])
    commonest = max(sorted(counts), key=counts.__getitem__)
    rows = sample(train, _MOST_ROWS, "label")
    texts = test["text"].to_pylist()
    intents = _naive_bayes_intents(rows, texts, len(counts))
    slots = look_up_spans(rows["text"].to_pylist(), spans_in(rows["slots"]), texts)
    return {
        MAJORITY: _compare([commonest] * len(test), [[]] * len(test), test, targets),
        LOOKUP: _compare(intents, slots, test, targets),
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
