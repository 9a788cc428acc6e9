"""Finds the columns of the text, its pair and the label in each source, and the rows that have them all."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textmill.config.schema import Column, Data
from textmill.data.columns import choose_columns
from textmill.data.extras import extra_columns
from textmill.data.reading import Table
from textmill.runtime.errors import UserError


class LabelledData(Data):
    """The `data` keys of a task whose rows have a text, perhaps a second one, and a label."""

    column_keys = (*Data.column_keys, "text_pair", "label")

    label: Column | None = None
    """The label column, likewise."""
    text_pair: Column | None = None
    """The column of a second text that the model reads with the first, such as a hypothesis. Never guessed."""


@dataclass(frozen=True)
class Source:
    table: Table
    columns: dict[str, str]
    """The column of `text`, of `text_pair` if there is one, and of `label`."""

    def cells(self, key: str) -> pa.ChunkedArray:
        return self.table.cells[self.columns[key]].cast(pa.large_string())

    def usable(self, needs_label: bool = True) -> tuple[pa.Table, dict[str, list[int]]]:
        """The rows that have every cell, and the numbers of the others by the first that they lack."""
        cells = {key: self.cells(key).fill_null("") for key in self.columns}
        kept, dropped = np.ones(len(self.table.cells), dtype=bool), {}
        for key, column in cells.items():
            blank = kept & pc.or_(pc.equal(column, ""), pc.utf8_is_space(column)).to_numpy()
            if blank.any() and (needs_label or key != "label"):
                dropped[f"no_{key}"] = np.flatnonzero(blank).tolist()
                kept &= ~blank
        return pa.table({**cells, "source_row": np.arange(len(kept))}).filter(kept), dropped


def find_sources(data: LabelledData, tables: Mapping[str, Table]) -> dict[str, Source]:
    train = _chosen(tables["train"], data)
    return {
        split: Source(table, train if split == "train" else _like_train(table, train, data))
        for split, table in tables.items()
    }


def _chosen(table: Table, data: LabelledData) -> dict[str, str]:
    pair = {} if data.text_pair is None else {"text_pair": table.column(data.text_pair, "data.text_pair")}
    text, label = choose_columns(table, data.text, data.label, [*extra_columns(table, data), *pair.values()])
    for key, column in (("text", text), ("label", label)):
        if column in pair.values():
            raise UserError(f"data.{key} and data.text_pair are both the column {column!r}. Change one of them.")
    return {"text": text, **pair, "label": label}


def _like_train(table: Table, train: Mapping[str, str], data: LabelledData) -> dict[str, str]:
    """The columns of a validation or test source: those of train if it has them."""
    try:
        if table.has_header != train["text"].isdigit():
            return {key: table.column(column, f"data.{key}") for key, column in train.items()}
    except UserError:
        pass
    return _chosen(table, data)
