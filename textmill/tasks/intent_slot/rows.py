"""Rows with an intent and slots: which are usable, and what can be learnt from them."""

import json
import math
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import Any

import pyarrow as pa

from textmill.data import spill
from textmill.data.columns import choose_text
from textmill.data.extras import extra_columns
from textmill.data.label_cells import check_not_nested, find_joined_labels, parse_list
from textmill.data.labels import LabelMap, check_class_count, label_key, name_classes_of_splits, order_classes
from textmill.data.reading import ReadOptions, Table, read_table
from textmill.data.reading.names import name_key
from textmill.data.sources import open_source
from textmill.data.spec import Parsed, Targets
from textmill.data.splits import iter_values, value_counts, with_columns
from textmill.runtime.errors import UserError
from textmill.runtime.privacy import listed_cells, quoted
from textmill.tasks.intent_slot.config import IntentSlotConfig, IntentSlotData
from textmill.tasks.intent_slot.features import Features, Gazetteer, is_weight, parse_features
from textmill.tasks.tagging.spans import Span, fault_of, partial_word_notes, read_spans, spans_in, trimmed
from textmill.tasks.tagging.words import phrase_key, token_spans
from textmill.tasks.weights import unknown_weight_warnings

SLOT_COLUMNS = ("slots", "spans", "entities")
_WEIGHTS = ("doc_weight", "word_weight")
_OPTIONAL = ("context", "features", *_WEIGHTS)
_SCHEMA = pa.schema(
    {
        **dict.fromkeys(["text", "label", "slots", "context", "features", "answer"], pa.large_string()),
        **dict.fromkeys(_WEIGHTS, pa.float64()),
        "source_row": pa.int64(),
    }
)

_GazetteerEntries = dict[str, dict[str, float]]


class _UnusableRowError(Exception):
    """A row that is well written and still can't be trained on. It holds the reason."""


def parse_rows(config: IntentSlotConfig, tables: Mapping[str, Table], known: Targets) -> Parsed:
    """Choose the columns of each split's table, and return its usable rows, with each intent in one spelling."""
    columns = {split: _choose_columns(table, config.data) for split, table in tables.items()}
    rows = {}
    dropped: dict[str, dict[str, list[int]]] = {}
    offset_notes: list[str] = []
    for split, table in tables.items():
        label = columns[split]["label"]
        check_not_nested(table.cells[label], label, table.where, "Name the column of intents in data.label.")
        texts = partial(_last_turns, table.cells[columns[split]["text"]])
        slots = (spans for _, spans in read_spans(table, texts, columns[split]["slots"], "slot", offset_notes))
        dropped[split] = {}
        records = _usable_rows(table, columns[split], slots, LabelMap(config.data.label_map), dropped[split])
        rows[split] = spill.from_records(records, _SCHEMA)

    counts = {split: value_counts(found["label"]) for split, found in rows.items()}
    names, notes = name_classes_of_splits(counts, known.labels, config.data.label_map)
    notes += offset_notes
    if joined := find_joined_labels(counts["train"]):
        notes.append(
            f"Intents such as {listed_cells(joined[1][:2])} join others, and each counts as an intent of its own."
        )
    for split, found in rows.items():
        labels = ({"label": names[label]} for label in iter_values(found["label"]))
        rows[split] = with_columns(found, spill.from_records(labels, pa.schema({"label": pa.large_string()})))
        notes += partial_word_notes(found, "slots", tables[split], "slot")
    return Parsed(rows, columns["train"], dropped, notes)


def choose_targets(
    config: IntentSlotConfig, parsed: Parsed, splits: Mapping[str, pa.Table]
) -> tuple[Targets, list[str]]:
    """Return the intents, slots and dictionary features that training has, and warnings about the others."""
    intents = {split: set(value_counts(rows["label"])) for split, rows in splits.items()}
    slots = {split: slot_names(rows) for split, rows in splits.items()}
    labels = order_classes(intents["train"])
    names = sorted(slots["train"])
    check_class_count(len(labels), parsed.columns["label"])
    check_class_count(len(names), parsed.columns["slots"])
    if labels and not names:
        raise UserError(
            f"No training row has a slot in the column {parsed.columns['slots']!r}.\n"
            "Name the column of spans in data.slots, or for intents alone use task: classify."
        )
    warnings = _unseen_warnings("intents", intents) + _unseen_warnings("slots", slots)
    warnings += unknown_weight_warnings(config, "label_weights", labels)
    warnings += unknown_weight_warnings(config, "slot_weights", ["O", *names])
    gazetteer = _read_gazetteer(config.data.gazetteer) if config.data.gazetteer else {}
    features, feature_warnings = _learnable_features(splits, gazetteer)
    unseen = order_classes(set().union(*intents.values()) - intents["train"])
    options = {"slots": names, "features": features, "gazetteer": gazetteer}
    return Targets(labels, unseen=unseen, options=options), warnings + feature_warnings


def slot_names(rows: pa.Table) -> set[str]:
    """Return the names of the slots that parsed rows have."""
    return {slot.name for slots in spans_in(rows["slots"]) for slot in slots}


def _unseen_warnings(kind: str, names: Mapping[str, set[str]]) -> list[str]:
    """Return a warning for each split that has intents or slots which training lacks. `names` are by split."""
    return [
        f"The {split} split has the {kind} {listed_cells(sorted(unseen))}, which training lacks: they count as missed."
        for split in names
        if (unseen := names[split] - names["train"])
    ]


def _choose_columns(table: Table, data: IntentSlotData) -> dict[str, str]:
    """Return the column of `text`, `label`, `slots` and each optional one that the table has."""
    by_key: dict[str, str] = {name_key(name): name for name in table.cells.column_names}

    taken = {by_key["text"]} if "text" in by_key and data.text is None else set()

    def required(key: str, given: str | int | None, usual: Sequence[str]) -> str:
        if given is not None:
            return table.column(given, f"data.{key}")
        offered = [name for name in table.candidates.get(key, []) if name not in taken]
        if len(offered) == 1:
            return offered[0]
        if found := [by_key[name] for name in usual if name in by_key and by_key[name] not in taken]:
            return found[0]
        raise UserError(
            f"{table.source} has no column called {' or '.join(usual)}.\n{table.describe_columns()}\n"
            f"Name the right one in data.{key}."
        )

    columns = {
        "label": required("label", data.label, ("intent", "label")),
        "slots": required("slots", data.slots, SLOT_COLUMNS),
        **{name: by_key[name] for name in _OPTIONAL if name in by_key},
    }
    wanted_text = by_key.get("text") if data.text is None else data.text
    text = choose_text(table, wanted_text, [*columns.values(), *extra_columns(table, data)])
    if len({text, columns["label"], columns["slots"]}) < 3:
        raise UserError("Two of data.text, data.label and data.slots are the same column. Change one of them.")
    return {"text": text, **columns}


def _usable_rows(
    table: Table,
    columns: Mapping[str, str],
    slots: Iterable[list[Span]],
    rename: LabelMap,
    dropped: dict[str, list[int]],
) -> Iterator[dict[str, Any]]:
    """Yield the rows that can be trained on, and add the numbers of the others to `dropped`, by reason.

    Raise UserError for a cell that can't be read.
    """
    keys = ("text", "label", *_OPTIONAL)
    cells_by_column = [iter_values(table.cells[columns[key]]) if key in columns else repeat("") for key in keys]
    for number, (written, *line) in enumerate(zip(slots, *cells_by_column, strict=False)):
        cells = {key: cell or "" for key, cell in zip(keys, line, strict=True)}
        try:
            yield _parse_row(cells, written, rename) | {"source_row": number}
        except _UnusableRowError as reason:
            dropped.setdefault(str(reason), []).append(number)
        except ValueError as error:
            raise UserError(f"{table.where(number)}: {error}") from None


def _parse_row(cells: Mapping[str, str], written: list[Span], rename: LabelMap) -> dict[str, Any]:
    """Return the values of one row. Raise _UnusableRowError if it can't be trained on."""
    text, context = split_last_turn(cells["text"], cells["context"])
    listed_intents = parse_list(cells["label"].strip())
    intents = [cells["label"]] if listed_intents is None else listed_intents
    label = rename(intents[0]) if intents else ""
    features = parse_features(cells["features"])
    weights = {name: _parse_weight(cells[name], name) for name in _WEIGHTS}
    renamed = [slot._replace(name=rename(slot.name)) for slot in written]
    slots = trimmed(text, renamed)
    # A list of turns can spell a lone surrogate. Failing on it here gives a message with its line.
    (context + text).encode()
    faults = {"no_text": not text.strip(), "no_label": not label.strip(), "several_intents": len(intents) > 1}
    if fault := next((reason for reason in faults if faults[reason]), None) or fault_of(text, renamed, "slot"):
        raise _UnusableRowError(fault)
    if max(features, default=-1) >= len(token_spans(text)):
        raise _UnusableRowError("a_feature_past_the_last_token")
    features_cell = _format_features(features)
    return {
        "text": text,
        "label": label,
        "slots": json.dumps(slots),
        "context": context,
        "features": features_cell,
        "answer": json.dumps([label_key(label), slots, context, features_cell, *weights.values()]),
        **weights,
    }


# Cells. One that can't be read raises a ValueError that says why, and what to write.


def split_last_turn(cell: str, context: str) -> tuple[str, str]:
    """Return the last turn of a text cell, and the context with the cell's earlier turns added."""
    *earlier, text = _parse_turns(cell)
    return text, "\n".join(turn for turn in [context, *earlier] if turn.strip())


def _last_turns(cells: pa.ChunkedArray) -> Iterator[str]:
    return (_parse_turns(cell or "")[-1] for cell in iter_values(cells))


def _parse_turns(cell: str) -> list[str]:
    """Return the turns in a cell. A JSON list of strings is a conversation. Anything else is one turn."""
    try:
        turns = json.loads(cell) if cell.lstrip().startswith("[") else None
    except (ValueError, RecursionError):
        turns = None
    if isinstance(turns, list) and all(isinstance(turn, str) for turn in turns):
        return turns or [""]
    return [cell]


def _parse_weight(cell: str, name: str) -> float | None:
    """Return the weight in a cell of the column `name`, or None if the cell is empty."""
    if not cell.strip():
        return None
    try:
        weight = float(cell)
    except ValueError:
        weight = math.nan
    if not is_weight(weight) or weight < 0:
        raise ValueError(
            f"{name} is {quoted(cell[:30])}.\nWrite a number from 0 to a million, or nothing for the default."
        )
    return weight


def _format_features(features: Features) -> str:
    """Return features as JSON in one fixed spelling, which `parse_features` reads back."""
    entries = [{"tokenIdx": token, "features": features[token]} for token in sorted(features)]
    return json.dumps(entries, sort_keys=True) if entries else ""


# Dictionary features


def _read_gazetteer(source: str) -> _GazetteerEntries:
    """Return the features of each `phrase_key`, whatever the order of the file's rows."""
    with (
        tempfile.TemporaryDirectory(prefix="textmill-gazetteer-") as scratch,
        open_source(source, Path(scratch)) as local,
    ):
        table = read_table(local, ReadOptions(header=True, columns=("phrase", "feature")))
    rows = table.cells.rename_columns([name_key(name) for name in table.cells.column_names])
    if not {"phrase", "feature"} <= set(rows.column_names):
        raise UserError(
            f"data.gazetteer: {source} needs a header with phrase, feature and, if wanted, weight.\n"
            f"{table.describe_columns()}"
        )
    entries: _GazetteerEntries = {}
    for number, row in enumerate(rows.to_pylist()):
        key = phrase_key(row["phrase"] or "")
        feature = (row["feature"] or "").strip()
        try:
            if not key or not feature:
                raise ValueError("the phrase or the feature is empty.\nFill in both, or remove the row.")
            given = _parse_weight(row.get("weight") or "", "weight")
            weight = 1.0 if given is None else given
            if entries.setdefault(key, {}).setdefault(feature, weight) != weight:
                raise ValueError("an earlier row gives this phrase and feature another weight.\nKeep one of them.")
        except ValueError as error:
            raise UserError(f"data.gazetteer: {table.where(number)}: {error}") from None
    return {key: dict(sorted(entries[key].items())) for key in sorted(entries)}


def _learnable_features(splits: Mapping[str, pa.Table], entries: _GazetteerEntries) -> tuple[list[str], list[str]]:
    """Return the features that training rows have, and a warning of the others: their vectors would be noise."""
    gazetteer = Gazetteer(entries)
    names = {split: _feature_names(rows, gazetteer) for split, rows in splits.items()}
    unused = sorted(set().union(*names.values(), *entries.values()) - names["train"])
    warnings = (
        [f"No training row has the dictionary features {listed_cells(unused)}, so they are ignored."] if unused else []
    )
    return sorted(names["train"]), warnings


def _feature_names(rows: pa.Table, gazetteer: Gazetteer) -> set[str]:
    """Return the names of the features that some row has, by itself or from the gazetteer."""
    names: set[str] = set()
    for text, cell in zip(iter_values(rows["text"]), iter_values(rows["features"]), strict=True):
        for _, _, weights in gazetteer.feature_spans(text, parse_features(cell)):
            names.update(weights)
    return names
