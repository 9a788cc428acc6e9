"""Rows with an intent and slots: which are usable, and what can be learnt from them."""

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise, repeat
from typing import Any

import pyarrow as pa

from textmill.data.columns import choose_text
from textmill.data.extras import extra_columns
from textmill.data.labels import check_class_count, label_key, name_classes_of_splits, order_classes
from textmill.data.reading import Table
from textmill.data.reading.names import name_key
from textmill.data.spec import Parsed, Targets
from textmill.data.splits import value_counts, values
from textmill.runtime.errors import UserError
from textmill.runtime.text import counted, listed
from textmill.tasks.intent_slot import cells
from textmill.tasks.intent_slot.cells import Slot
from textmill.tasks.intent_slot.config import IntentSlotConfig, IntentSlotData
from textmill.tasks.intent_slot.dictionary import learnable_features, read_gazetteer
from textmill.tasks.intent_slot.words import parse_features, token_spans, word_spans
from textmill.tasks.weights import unknown_weight_warnings

_WEIGHTS = ("doc_weight", "word_weight")
_OPTIONAL = ("context", "features", *_WEIGHTS)
_SCHEMA = pa.schema(
    {
        **dict.fromkeys(["text", "label", "slots", "context", "features", "answer"], pa.large_string()),
        **dict.fromkeys(_WEIGHTS, pa.float64()),
        "source_row": pa.int64(),
    }
)


class _UnusableError(Exception):
    """A row that is well written and still can't be trained on. It holds the reason."""


def slots_of(rows: pa.Table) -> Iterator[list[Slot]]:
    return ([Slot(*slot) for slot in json.loads(cell)] for cell in values(rows["slots"]))


def parse(config: IntentSlotConfig, tables: Mapping[str, Table], known: Targets) -> Parsed:
    columns = {split: _columns(table, config.data) for split, table in tables.items()}
    rows, dropped = {}, {}
    for split, table in tables.items():
        rows[split], dropped[split] = _usable(table, columns[split])

    counts = {split: value_counts(found["label"]) for split, found in rows.items()}
    names, notes = name_classes_of_splits(counts, known.labels)
    for split, found in rows.items():
        labels = pa.array([names[label] for label in values(found["label"])], pa.large_string())
        rows[split] = found.drop_columns("label").append_column("label", labels)
        notes += _inside_words(found, tables[split])
    return Parsed(rows, columns["train"], dropped, notes)


def targets(
    config: IntentSlotConfig, parsed: Parsed, splits: Mapping[str, pa.Table], known: Targets
) -> tuple[Targets, list[str]]:
    intents = {split: set(value_counts(rows["label"])) for split, rows in splits.items()}
    slots = {split: {slot.name for row in slots_of(rows) for slot in row} for split, rows in splits.items()}
    labels, names = order_classes(intents["train"]), sorted(slots["train"])
    check_class_count(len(labels), parsed.columns["label"])
    check_class_count(len(names), parsed.columns["slots"])
    if labels and not names:
        raise UserError(
            f"No training row has a slot in the column {parsed.columns['slots']!r}.\n"
            "Name the column of spans in data.slots, or for intents alone use task: classify."
        )
    warnings = [
        f"The {split} split has the {kind} {listed(sorted(strange))}, which training lacks: they count as missed."
        for kind, found in (("intents", intents), ("slots", slots))
        for split in splits
        if (strange := found[split] - found["train"])
    ]
    warnings += unknown_weight_warnings(config, "label_weights", labels)
    warnings += unknown_weight_warnings(config, "slot_weights", ["O", *names])
    gazetteer = read_gazetteer(config.data.gazetteer) if config.data.gazetteer else {}
    features, of_features = learnable_features(splits, gazetteer)
    unseen = order_classes(set().union(*intents.values()) - intents["train"])
    options = {"slots": names, "features": features, "gazetteer": gazetteer}
    return Targets(labels, unseen=unseen, options=options), warnings + of_features


def _columns(table: Table, data: IntentSlotData) -> dict[str, str]:
    by_key: dict[str, str] = {name_key(name): name for name in table.cells.column_names}

    def required(key: str, given: str | int | None, usual: Sequence[str]) -> str:
        if given is not None:
            return table.column(given, f"data.{key}")
        if found := [by_key[name] for name in usual if name in by_key]:
            return found[0]
        raise UserError(
            f"{table.source} has no column called {' or '.join(usual)}.\n{table.describe_columns()}\n"
            f"Name the right one in data.{key}."
        )

    columns = {
        "label": required("label", data.label, ("intent", "label")),
        "slots": required("slots", data.slots, cells.SLOT_COLUMNS),
        **{name: by_key[name] for name in _OPTIONAL if name in by_key},
    }
    text = choose_text(
        table, by_key.get("text") if data.text is None else data.text, [*columns.values(), *extra_columns(table, data)]
    )
    if len({text, columns["label"], columns["slots"]}) < 3:
        raise UserError("Two of data.text, data.label and data.slots are the same column. Change one of them.")
    return {"text": text, **columns}


def _usable(table: Table, columns: Mapping[str, str]) -> tuple[pa.Table, dict[str, list[int]]]:
    keys = ("text", "label", "slots", *_OPTIONAL)
    lines = (values(table.cells[columns[key]]) if key in columns else repeat("") for key in keys)
    rows, dropped = [], dict[str, list[int]]()
    for number, line in enumerate(zip(*lines, strict=False)):
        try:
            rows.append(_row({key: cell or "" for key, cell in zip(keys, line, strict=True)}) | {"source_row": number})
        except _UnusableError as reason:
            dropped.setdefault(str(reason), []).append(number)
        except ValueError as error:
            raise UserError(f"{table.where(number)}: {error}") from None
    return pa.Table.from_pylist(rows, _SCHEMA), dropped


def _row(written: Mapping[str, str]) -> dict[str, Any]:
    text, context = cells.last_turn(written["text"], written["context"])
    given, features = cells.parse_slots(written["slots"]), parse_features(written["features"])
    weights = {name: cells.parse_weight(written[name], name) for name in _WEIGHTS}
    slots = sorted({cells.trimmed(slot, text) for slot in given})
    (context + text).encode()  # a lone surrogate, escaped inside a list of turns, fails here by line
    faults = {
        "no_text": not text.strip(),
        "no_label": not written["label"].strip(),
        "a_slot_outside_the_text": any(slot.end > len(text) for slot in given),
        "an_empty_slot": any(slot.start == slot.end for slot in slots),
        "overlapping_slots": any(left.end > right.start for left, right in pairwise(slots)),
        "a_feature_past_the_last_token": max(features, default=-1) >= len(token_spans(text)),
    }
    if reason := next((name for name, found in faults.items() if found), None):
        raise _UnusableError(reason)
    row = {"slots": json.dumps(slots), "context": context, "features": cells.spelled_features(features), **weights}
    answer = json.dumps([label_key(written["label"]), slots, context, row["features"], *weights.values()])
    return row | {"text": text, "label": written["label"], "answer": answer}


def _inside_words(rows: pa.Table, table: Table) -> list[str]:
    places = []
    for text, slots, number in zip(values(rows["text"]), slots_of(rows), values(rows["source_row"]), strict=True):
        edges = {edge for word in word_spans(text) for edge in word} if slots else set()
        if any(slot.start not in edges or slot.end not in edges for slot in slots):
            places.append(number)
    if not places:
        return []
    return [
        f"A slot starts or ends inside a word in {counted(len(places), 'row')}, such as {table.where(places[0])}. "
        "The model marks whole words, so it can't get those right. Offsets count characters, and exclude the end."
    ]
