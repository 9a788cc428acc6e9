"""Unlabelled rows: one text a line, or a column of a table."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textmill.data.reading import ReadOptions, Table, read_table
from textmill.data.reading.formats import read_document
from textmill.data.reading.joining import join_parts
from textmill.data.spec import Parsed, Targets
from textmill.tasks.corpus import plain_documents, text_columns
from textmill.tasks.masked_lm.config import MaskedConfig


def read(source: str, data: Any, options: ReadOptions, split: str) -> Table:
    documents = plain_documents(source, data)
    if documents is None:
        return read_table(source, options, split)
    return join_parts(source, [read_document(document, replace(options, format="lines")) for document in documents])


def parse(config: MaskedConfig, tables: Mapping[str, Table], known: Targets) -> Parsed:
    columns = text_columns(tables, config.data)
    rows, dropped = {}, {}
    for split, table in tables.items():
        texts = table.cells[columns[split]].cast(pa.large_string())
        empty = pc.fill_null(pc.or_(pc.equal(texts, ""), pc.utf8_is_space(texts)), True).to_numpy()
        found = pa.table({"text": texts, "answer": pa.repeat("", len(texts)), "source_row": np.arange(len(texts))})
        rows[split] = found.filter(~empty)
        dropped[split] = {"no_text": np.flatnonzero(empty).tolist()} if empty.any() else {}
    return Parsed(rows, {"text": columns["train"]}, dropped, [])
