"""Finds the columns of the text, its pair and the label in each source, and the rows that have them all."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pydantic import field_validator

from textmill.config.schema import Column, Data, Text
from textmill.data import spill
from textmill.data.columns import choose_columns
from textmill.data.extras import extra_columns
from textmill.data.labels import LabelMap, label_key
from textmill.data.reading import Table
from textmill.data.reading.arrays import is_blank
from textmill.data.spec import Targets
from textmill.runtime.errors import UserError
from textmill.tasks.card import ModelCard


class RenamingData(Data):
    """The `data` keys of a task whose labels can be renamed."""

    label_map: dict[Text, Text] = {}
    """`{old: new}`: [renames and merges](gate.md#changed-labels) of labels, intents or slots, for the rows and for the
    champion's answers alike."""

    @field_validator("label_map")
    @classmethod
    def _check_label_map(cls, label_map: dict[str, str]) -> dict[str, str]:
        """Refuse a map that does more when it is applied again: the champion may have been trained by it."""
        rename = LabelMap(label_map)
        for old, new in label_map.items():
            if not label_key(new):
                raise ValueError(f"gives {old!r} an empty name.")
            if label_key(rename(old)) != label_key(new):
                raise ValueError(f"gives {old!r} two names, {new!r} and {rename(old)!r}. Keep one.")
            if label_key(rename(new)) != label_key(new):
                raise ValueError(f"renames {old!r} to {new!r}, and that again. Give each old label its final name.")
        return label_map

    def renames(self) -> Mapping[str, str]:
        return self.label_map


class LabelledData(Data):
    """The `data` keys of a task whose rows have a text, perhaps a second one, and a label."""

    column_keys = (*Data.column_keys, "text_pair", "label")

    label: Column | None = None
    """The label column, likewise."""
    text_pair: Column | None = None
    """The column of a second text that the model reads with the first, such as a hypothesis. Never guessed."""


@dataclass(frozen=True)
class Source:
    """One split's table, with the columns that were chosen in it."""

    table: Table
    columns: dict[str, str]
    """The column of `text`, of `text_pair` if there is one, and of `label`."""

    def cells(self, key: str) -> pa.ChunkedArray:
        """Return the cells of `text`, `text_pair` or `label`, as strings."""
        return self.table.cells[self.columns[key]].cast(pa.large_string())

    def usable(self, needs_label: bool = True) -> tuple[pa.Table, dict[str, list[int]]]:
        """Return the rows that have every cell, and the numbers of the others by the first cell that they lack."""
        cells = {key: self.cells(key) for key in self.columns}
        kept = np.ones(len(self.table.cells), dtype=bool)
        dropped = {}
        for key, column in cells.items():
            blank = kept & is_blank(column)
            if blank.any() and (needs_label or key != "label"):
                dropped[f"no_{key}"] = np.flatnonzero(blank).tolist()
                kept &= ~blank
        if not needs_label:
            cells["label"] = spill.map_blocks(lambda block: pa.table({"label": block.fill_null("")}), cells["label"])[0]
        return spill.select(pa.table({**cells, "source_row": spill.on_disk(np.arange(len(kept)))}), kept), dropped


def find_sources(data: LabelledData, tables: Mapping[str, Table]) -> dict[str, Source]:
    """Choose the columns of each split's table, and return the sources by split."""
    train = _choose_columns(tables["train"], data)
    return {
        split: Source(table, train if split == "train" else _columns_like_train(table, train, data))
        for split, table in tables.items()
    }


def pair_option(has_pairs: bool) -> dict[str, bool]:
    """Return the option of targets and cards that says that a row has a second text, if it has."""
    return {"text_pair": True} if has_pairs else {}


def pair_mismatch(card: ModelCard, targets: Targets) -> str | None:
    """Return why a model can't read the data, if only one of them has pairs of texts."""
    own, wanted = (
        "pairs of texts" if holder.options.get("text_pair") else "single texts" for holder in (card, targets)
    )
    return None if own == wanted else f"it reads {own}, while the data has {wanted}"


def example_inputs(card: ModelCard) -> dict[str, list[str]]:
    """Return an input frame for a registered model."""
    example = {"text": ["Any text, of any length."]}
    return example | {"text_pair": ["The text that goes with it."]} if card.options.get("text_pair") else example


def _choose_columns(table: Table, data: LabelledData) -> dict[str, str]:
    """Return the column of each key: the one that the config names, or else a guess."""
    pair = {} if data.text_pair is None else {"text_pair": table.column(data.text_pair, "data.text_pair")}
    text, label = choose_columns(table, data.text, data.label, [*extra_columns(table, data), *pair.values()])
    for key, column in (("text", text), ("label", label)):
        if column in pair.values():
            raise UserError(f"data.{key} and data.text_pair are both the column {column!r}. Change one of them.")
    return {"text": text, **pair, "label": label}


def _columns_like_train(table: Table, train: Mapping[str, str], data: LabelledData) -> dict[str, str]:
    """Return the columns of a validation or test source: those of train if it has them."""
    train_has_header = not train["text"].isdigit()
    if table.has_header == train_has_header:
        with contextlib.suppress(UserError):
            return {key: table.column(column, f"data.{key}") for key, column in train.items()}
    return _choose_columns(table, data)
