"""Rows with entities, which are written as a tag for each token or as character spans.

Either way a row has its `text`, and `spans` as JSON. Tokens that come without their text are joined by spaces.
"""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pyarrow as pa

from textmill.data import spill
from textmill.data.columns import choose_text
from textmill.data.extras import extra_columns
from textmill.data.label_cells import parse_list
from textmill.data.labels import check_class_count, label_key, name_classes_of_splits, order_classes
from textmill.data.reading import Table
from textmill.data.reading.conll import is_tag
from textmill.data.reading.names import name_key
from textmill.data.spec import Parsed, Targets
from textmill.data.splits import iter_values, with_columns
from textmill.runtime.errors import UserError
from textmill.runtime.privacy import listed_cells, quoted
from textmill.tasks.ner.config import NerConfig, NerData
from textmill.tasks.tagging.spans import (
    Span,
    fault_of,
    is_span_cell,
    partial_word_notes,
    read_spans,
    spans_from_tags,
    spans_in,
    trimmed,
)

_TOKEN_NAMES = ("tokens", "words")
# The first of these that a table has is taken.
_LABEL_NAMES = ("ner_tags", "entities", "ents", "spans", "slots", "tags", "ner", "labels", "label")
_SCHEMA = pa.schema({**dict.fromkeys(["text", "spans"], pa.large_string()), "source_row": pa.int64()})

_Marked = tuple[str, list[Span]]


def parse_rows(config: NerConfig, tables: Mapping[str, Table], known: Targets) -> Parsed:
    """Choose the columns of each split's table, and return its usable rows, with each entity type in one spelling."""
    columns = {}
    usable = {}
    dropped: dict[str, dict[str, list[int]]] = {}
    notes: list[str] = []
    for split, table in tables.items():
        columns[split], marked = _read_table(table, config.data, notes)
        dropped[split] = {}
        usable[split] = spill.from_records(_usable_rows(marked, dropped[split]), _SCHEMA)

    counts = {
        split: Counter(span.name for spans in spans_in(rows["spans"]) for span in spans)
        for split, rows in usable.items()
    }
    names, merged = name_classes_of_splits(counts, known.labels, config.data.label_map)
    rows = {}
    for split, found in usable.items():
        records = (_named(spans, names) for spans in spans_in(found["spans"]))
        named = spill.from_records(records, pa.schema(dict.fromkeys(["spans", "answer"], pa.large_string())))
        rows[split] = with_columns(found, named).select(["text", "spans", "answer", "source_row"])
        notes += partial_word_notes(rows[split], "spans", tables[split], "span")
    return Parsed(rows, columns["train"], dropped, merged + notes)


def count_types(rows: pa.Table) -> dict[str, int]:
    """Count the rows that have each entity type."""
    return dict(Counter(name for spans in spans_in(rows["spans"]) for name in {span.name for span in spans}))


def choose_targets(parsed: Parsed, splits: Mapping[str, pa.Table]) -> tuple[Targets, list[str]]:
    """Return the entity types that training has, and warnings of the others. Raise UserError if a split has none."""
    types = {split: set(count_types(rows)) for split, rows in splits.items()}
    column = parsed.columns["label"]
    check_class_count(len(types["train"]), column)
    for split in splits:
        if len(splits[split]) and not types[split]:
            cure = "Name the column of tags or spans in data.label" if split == "train" else f"Give a data.{split}"
            raise UserError(f"No {split} row has an entity in the column {column!r}.\n{cure}, or add rows with some.")
    warnings = [
        f"The {split} split has the entity types {listed_cells(sorted(unseen))}, which training lacks: they count as "
        "missed."
        for split in types
        if (unseen := types[split] - types["train"])
    ]
    unseen_types = order_classes(set().union(*types.values()) - types["train"])
    return Targets(order_classes(types["train"]), unseen=unseen_types), warnings


def token_column(table: Table) -> str | None:
    """Return the column that is named as lists of tokens are, or None."""
    return _first_named(table, _TOKEN_NAMES)


def _read_table(table: Table, data: NerData, notes: list[str]) -> tuple[dict[str, str], Iterator[_Marked]]:
    """Return the columns of `text` and `label`, and each row's text with its spans as written. It adds to `notes`."""
    label = _label_column(table, data)
    has_spans = any(is_span_cell(cell) for cell in iter_values(table.cells[label]) if cell)
    has_tags = not has_spans and any(map(_items, iter_values(table.cells[label])))
    # Rows that have no entity at all, as a short test file may, read alike either way.
    prefers_tokens = has_tags or _first_named(table, ("text",)) is None
    tokens = token_column(table) if prefers_tokens and data.text is None else None
    text = tokens or choose_text(table, data.text, [label, *extra_columns(table, data)])
    if text == label:
        raise UserError(f"data.text and data.label are both the column {text!r}. Change one of them.")
    columns = {"text": text, "label": label}
    if has_tags:
        return columns, _from_tags(table, columns, data.tag_names)
    return columns, read_spans(
        table, lambda: (cell or "" for cell in iter_values(table.cells[text])), label, "span", notes
    )


def _label_column(table: Table, data: NerData) -> str:
    if data.label is not None:
        return table.column(data.label, "data.label")
    if len(offered := table.candidates.get("slots", [])) == 1 and "ner_tags" not in table.cells.column_names:
        return offered[0]
    if column := _first_named(table, _LABEL_NAMES):
        return column
    raise UserError(
        f"{table.source} has no column of tags or spans, such as ner_tags or entities.\n{table.describe_columns()}\n"
        "Name it in data.label. If the file has a line for each token, set data.format=conll."
    )


def _first_named(table: Table, usual: tuple[str, ...]) -> str | None:
    by_key = {name_key(name): name for name in table.cells.column_names}
    return next((by_key[name] for name in usual if name in by_key), None)


def _from_tags(table: Table, columns: Mapping[str, str], tag_names: list[str]) -> Iterator[_Marked]:
    """Yield each row's text and spans. Raise UserError, with its line, if its tags don't fit its tokens."""
    raw_column = _first_named(table, ("text",)) or columns["text"]
    lines = zip(*(iter_values(table.cells[name]) for name in (*columns.values(), raw_column)), strict=True)
    for number, (tokens_cell, tags_cell, raw) in enumerate(lines):
        text, places = _locate(_items(tokens_cell), "" if parse_list(raw or "") else raw or "")
        try:
            tags = [_tag_name(tag, tag_names) for tag in _items(tags_cell)]
            yield text, spans_from_tags(places, tags) if text.strip() else []
        except ValueError as error:
            raise UserError(f"{table.where(number)}: {error}") from None


def _items(cell: str | None) -> list[str]:
    """Return the tokens or tags in a cell: a list, or words between spaces."""
    listed_items = parse_list((cell or "").strip())
    return (cell or "").split() if listed_items is None else listed_items


def _locate(tokens: list[str], text: str) -> tuple[str, list[tuple[int, int]]]:
    """Return a text, and each token's start and end in it. That is `text` if it consists of these tokens."""
    if "".join(text.split()) != "".join("".join(tokens).split()) or not all(token in text for token in tokens):
        text = " ".join(tokens)
    places = []
    end = 0
    for token in tokens:
        start = max(text.find(token, end), end)
        end = start + len(token)
        places.append((start, end))
    return text, places


def _tag_name(tag: str, tag_names: list[str]) -> str:
    """Return a tag as IOB or BIOES spell it. A bare type continues an entity, and `_` is CoNLL-U's word for none."""
    if tag.isdecimal():
        if int(tag) >= len(tag_names):
            raise ValueError(
                f"nothing says what the tag {quoted(tag)} stands for.\n"
                "List the names of the tags, from 0 on, as in --set 'data.tag_names=[O, B-PER, I-PER]'."
            )
        tag = tag_names[int(tag)]
    if tag in ("O", "o", "_"):
        return "O"
    if len(tag) == 1 and is_tag(untyped := f"{tag.upper()}-entity"):  # as data with a single type may have them
        return untyped
    if tag[1:2] in ("-", "_"):
        return f"{tag[0].upper()}-{tag[2:]}"
    return f"I-{tag}" if tag.replace("_", "").isalpha() else tag


def _usable_rows(marked: Iterable[_Marked], dropped: dict[str, list[int]]) -> Iterator[dict[str, Any]]:
    """Yield the rows that can be trained on, and add the numbers of the others to `dropped`, by reason."""
    for number, (text, spans) in enumerate(marked):
        if fault := fault_of(text, spans, "span") if text.strip() else "no_text":
            dropped.setdefault(fault, []).append(number)
            continue
        # Half of an emoji, which a list of tokens can spell, becomes one character too.
        encodable = text.encode(errors="replace").decode()
        yield {"text": encodable, "spans": json.dumps(trimmed(text, spans)), "source_row": number}


def _named(spans: list[Span], names: Mapping[str, str]) -> dict[str, str]:
    """Return a row's `spans` under the names of their types, and its `answer`."""
    named = [span._replace(name=names[span.name]) for span in spans]
    keys = [span._replace(name=label_key(span.name)) for span in named]
    return {"spans": json.dumps(named), "answer": json.dumps(keys)}
