"""From a model's intents and spans to per-row statistics, and from those to metrics and tables.

`truth` and `predicted` number the intents in labels + unseen. `true_spans` and `found_spans` hold start, end and
slot number, padded with zeros, and `hits` marks the found spans that are true. An intent or slot that the targets
lack gets the one number past them.
"""

import math
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from textmill.data.labels import label_key
from textmill.data.spec import Targets
from textmill.evaluation.figures import Confusion, Figures
from textmill.evaluation.metrics import Arrays, Metric, MetricSet
from textmill.runtime.text import listed
from textmill.tasks.card import ModelCard
from textmill.tasks.intent_slot.cells import Slot
from textmill.tasks.intent_slot.rows import slots_of
from textmill.tasks.task import Answers

MAJORITY = "majority baseline"
_OTHER = "(not in training)"


def statistics(outputs: Arrays, rows: pa.Table, card: ModelCard, targets: Targets) -> Arrays:
    intents = [card.labels[number] for number in outputs["intent"]]
    found = [_named(spans, card.options["slots"]) for spans in outputs["spans"]]
    return compared(intents, found, rows, targets) | {name: outputs[name] for name in ("confidence", "loss")}


def compared(intents: Sequence[str], found: Sequence[list[Slot]], rows: pa.Table, targets: Targets) -> Arrays:
    """Against the raw rows, so a slot that was cut off, or that the model has no tag for, is missed."""
    numbers = {label_key(label): number for number, label in enumerate(targets.labels + targets.unseen)}
    truth, predicted = (
        np.array([numbers.get(label_key(label), len(numbers)) for label in labels])
        for labels in (rows["label"].to_pylist(), intents)
    )
    true = list(slots_of(rows))
    true_spans, found_spans = (_numbered(slots, targets.options["slots"]) for slots in (true, found))
    hits = np.zeros(found_spans.shape[:2], dtype=bool)
    for row, slots in enumerate(found):
        hits[row, : len(slots)] = [slot in true[row] for slot in slots]
    true_slots, found_slots, right_slots = np.array([*map(len, true)]), np.array([*map(len, found)]), hits.sum(axis=1)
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


def metrics(targets: Targets) -> MetricSet:
    found = {
        "frame_accuracy": Metric(partial(_mean, "right_frame")),
        "intent_accuracy": Metric(partial(_mean, "right_intent")),
        "slot_f1": Metric(partial(_of_slots, "f1"), can_judge=_has_slots),
        "slot_precision": Metric(partial(_of_slots, "precision"), can_judge=_has_slots),
        "slot_recall": Metric(partial(_of_slots, "recall"), can_judge=_has_slots),
        "loss": Metric(partial(_mean, "loss"), higher_is_better=False),
    }
    return MetricSet(
        found,
        select="frame_accuracy",
        gate="frame_accuracy",
        headline=["frame_accuracy", "intent_accuracy", "slot_f1"],
        baseline=MAJORITY,
        baseline_metric="frame_accuracy",
    )


def answers(statistics: Arrays, rows: pa.Table, targets: Targets) -> Answers:
    intents, names = [*targets.labels, *targets.unseen, _OTHER], [*targets.options["slots"], _OTHER]
    texts = rows["text"].to_pylist()
    found = (_named(spans, names) for spans in statistics["found_spans"])
    expected = map(spelled_frame, texts, rows["label"].to_pylist(), slots_of(rows))
    given = map(spelled_frame, texts, (intents[number] for number in statistics["predicted"]), found)
    spelled = (np.array(list(frames), dtype=object) for frames in (expected, given))
    return Answers(next(spelled), next(spelled), statistics["right_frame"])


def spelled_frame(text: str, intent: str, slots: Iterable[Slot]) -> str:
    return " ".join([intent, *(f"[{name}: {text[start:end]}]" for start, end, name in slots)])


def figures(statistics: Arrays, targets: Targets) -> Figures:
    intents, names = targets.labels + targets.unseen, [*targets.options["slots"], _OTHER]
    matrix = np.zeros((len(intents), len(intents)), dtype=int)
    np.add.at(matrix, (statistics["truth"], statistics["predicted"]), 1)
    true, found = statistics["true_spans"], statistics["found_spans"]
    chosen = found[statistics["hits"]], true[true[..., 1] > 0], found[found[..., 1] > 0]
    by_slot = [np.bincount(spans[:, 2], minlength=len(names)) for spans in chosen]
    tallies = {
        "intent": zip(intents, matrix.diagonal(), matrix.sum(axis=1), matrix.sum(axis=0), strict=True),
        "slot": zip(names, *by_slot, strict=True),
    }
    per_class = {
        f"{kind} {name}": _scores(right, wanted, given) | {"rows": float(wanted)}
        for kind, tally in tallies.items()
        for name, right, wanted, given in tally
        if wanted or given
    }
    return Figures(Confusion(intents, matrix.tolist()), per_class)


def mismatch(card: ModelCard, targets: Targets) -> str | None:
    if not set(map(label_key, card.labels)) & set(map(label_key, targets.labels)):
        return f"its intents are {listed(card.labels)}, while the data's are {listed(targets.labels)}"
    if not set(card.options["slots"]) & set(targets.options["slots"]):
        return f"its slots are {listed(card.options['slots'])}, while the data's are {listed(targets.options['slots'])}"
    return None


def _named(spans: NDArray[Any], names: Sequence[str]) -> list[Slot]:
    return [Slot(start, end, names[number]) for start, end, number in spans.tolist() if end]


def _numbered(slots: Sequence[list[Slot]], names: list[str]) -> NDArray[Any]:
    numbers = {name: number for number, name in enumerate(names)}
    spans = np.zeros((len(slots), max(map(len, slots)), 3), dtype=np.int32)
    for row, found in enumerate(slots):
        for place, (start, end, name) in enumerate(found):
            spans[row, place] = start, end, numbers.get(name, len(numbers))
    return spans


def _mean(name: str, statistics: Arrays, counts: NDArray[Any]) -> float:
    """The baselines have no loss."""
    return float(counts @ statistics[name] / counts.sum()) if name in statistics else math.nan


def _has_slots(statistics: Arrays) -> bool:
    return bool(statistics["true_slots"].any())


def _of_slots(name: str, statistics: Arrays, counts: NDArray[Any]) -> float:
    return _scores(*(counts @ statistics[f"{kind}_slots"] for kind in ("right", "true", "found")))[name]


def _scores(right: float, true: float, found: float) -> dict[str, float]:
    wholes = {"precision": found, "recall": true, "f1": (true + found) / 2}
    return {name: float(right / whole) if whole else 0.0 for name, whole in wholes.items()}
