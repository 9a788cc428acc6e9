"""The gazetteer file, and which dictionary features a model can learn."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

import pyarrow as pa

from textmill.data.reading import ReadOptions, read_table
from textmill.data.reading.names import name_key
from textmill.data.sources import opened
from textmill.data.splits import values
from textmill.runtime.errors import UserError
from textmill.runtime.text import listed
from textmill.tasks.intent_slot.cells import parse_weight
from textmill.tasks.intent_slot.words import Gazetteer, parse_features, phrase_key

Entries = dict[str, dict[str, float]]


def read_gazetteer(source: str) -> Entries:
    """The features of each `phrase_key`, whatever the order of the file's rows."""
    with tempfile.TemporaryDirectory(prefix="textmill-gazetteer-") as scratch, opened(source, Path(scratch)) as local:
        table = read_table(local, ReadOptions(header=True, columns=("phrase", "feature")))
    rows = table.cells.rename_columns([name_key(name) for name in table.cells.column_names])
    if not {"phrase", "feature"} <= set(rows.column_names):
        raise UserError(
            f"data.gazetteer: {source} needs a header with phrase, feature and, if wanted, weight.\n"
            f"{table.describe_columns()}"
        )
    entries: Entries = {}
    for number, row in enumerate(rows.to_pylist()):
        key, feature = phrase_key(row["phrase"] or ""), (row["feature"] or "").strip()
        try:
            if not key or not feature:
                raise ValueError("the phrase or the feature is empty.\nFill in both, or remove the row.")
            given = parse_weight(row.get("weight") or "", "weight")
            weight = 1.0 if given is None else given
            if entries.setdefault(key, {}).setdefault(feature, weight) != weight:
                raise ValueError("an earlier row gives this phrase and feature another weight.\nKeep one of them.")
        except ValueError as error:
            raise UserError(f"data.gazetteer: {table.where(number)}: {error}") from None
    return {key: dict(sorted(entries[key].items())) for key in sorted(entries)}


def learnable_features(splits: Mapping[str, pa.Table], entries: Entries) -> tuple[list[str], list[str]]:
    """The features that training rows have, and a warning of the others: their vectors would be noise."""
    gazetteer = Gazetteer(entries)
    found = {
        split: {
            name
            for text, cell in zip(values(rows["text"]), values(rows["features"]), strict=True)
            for _, _, weights in gazetteer.marks(text, parse_features(cell))
            for name in weights
        }
        for split, rows in splits.items()
    }
    unused = sorted(set().union(*found.values(), *entries.values()) - found["train"])
    warnings = [f"No training row has the dictionary features {listed(unused)}, so they are ignored."] if unused else []
    return sorted(found["train"]), warnings
