"""Unlabelled text as a source: what counts as plain text, and which column a table's text is in."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from textmill.config.schema import Data
from textmill.data.columns import choose_text
from textmill.data.extras import extra_columns
from textmill.data.reading import ReadOptions, Table
from textmill.data.reading.blocks import read_blocks
from textmill.data.reading.documents import Document, open_documents
from textmill.data.reading.hub import is_dataset
from textmill.data.reading.table import Part

_TABLE_SUFFIXES = frozenset(
    {".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".arrow", ".feather", ".xlsx", ".xls", ".xlsb", ".ods"}
)


def plain_documents(source: str, data: Data) -> list[Document] | None:
    """Return the source's files if it is plain text, or None if it is a table.

    Names and keys decide, never the content: prose has commas and tabs that would pass for delimiters.
    """
    if is_dataset(source) or data.format not in (None, "lines") or data.delimiter or data.text not in (None, "text"):
        return None
    documents = open_documents(source)
    if data.format is None and any(document.suffix in _TABLE_SUFFIXES for document in documents):
        return None
    return documents


def read_text_inputs(source: str, data: Data, options: ReadOptions) -> Iterator[Part]:
    """Read a source to predict, a part at a time. Each line of plain text is one input."""
    if plain_documents(source, data) is not None:
        options = replace(options, format="lines")
    return read_blocks(source, options)


def text_columns(tables: Mapping[str, Table], data: Data) -> dict[str, str]:
    """Return the text column of each source: that of train if it has one of the name."""

    def choose_column(table: Table) -> str:
        if table.cells.num_columns == 1 and data.text in (None, "text"):
            return str(table.cells.column_names[0])
        return choose_text(table, data.text, extra_columns(table, data))

    in_train = choose_column(tables["train"])
    return {
        split: in_train if table.has_header and in_train in table.cells.column_names else choose_column(table)
        for split, table in tables.items()
    }
