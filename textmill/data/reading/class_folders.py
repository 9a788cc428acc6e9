"""Reads a tree with one folder per class and one text per file."""

from collections.abc import Sequence

import pyarrow as pa

from textmill.data.reading.arrays import text_column
from textmill.data.reading.documents import Document
from textmill.data.reading.encoding import decode
from textmill.data.reading.formats import binary_format, read_document, text_format
from textmill.data.reading.options import ReadOptions
from textmill.data.reading.table import Origin, Part
from textmill.runtime.errors import UserError

_TABLE_SUFFIXES = frozenset({".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".arrow", ".xlsx"})
_PROBES = 9


def is_class_tree(documents: Sequence[Document], options: ReadOptions) -> bool:
    """Whether the files lie in several folders and are running text rather than tables."""
    if options.format is not None:
        return options.format == "folders"
    inner = _in_class_folders(documents)
    if len({document.path.parent.name for document in inner}) < 2 or 2 * len(inner) <= len(documents):
        return False
    if options.delimiter is not None or any(document.suffix in _TABLE_SUFFIXES for document in inner):
        return False
    probes = inner[:: len(inner) // _PROBES + 1]
    return 2 * sum(_is_table(document, options) for document in probes) < len(probes)


def read_class_tree(documents: Sequence[Document], options: ReadOptions) -> Part:
    """The columns `text`, without its final line break, and `label`, the name of the file's folder."""
    inner = _in_class_folders(documents)
    if not inner:
        raise UserError(
            f"data.format is 'folders', but {documents[0].name} is not in a class folder.\n"
            "Name the folder that holds one folder per class."
        )
    texts = [decode(document.load(), document.name, options.encoding) for document in inner]
    guesses = [note for text in texts for note in text.notes]
    notes = guesses[:3]
    if len(guesses) > 3:
        notes.append(f"The encodings of {len(guesses) - 3:,} more files were guessed.")
    if left_out := len(documents) - len(inner):
        kept = {document.path for document in inner}
        example = next(document.name for document in documents if document.path not in kept)
        notes.append(f"{left_out:,} file(s) outside the class folders were left out, such as {example}.")
    if len(parents := sorted({str(document.path.parent.parent) for document in inner})) > 1:
        notes.append(f"Class folders of the same name were merged across {', '.join(parents[:5])}.")

    columns = [
        text_column([text.data.decode().rstrip("\r\n") for text in texts]),
        text_column([document.path.parent.name for document in inner]),
    ]
    origins = [Origin(document.name, 1) for document in inner]
    return Part(pa.Table.from_arrays(columns, ["text", "label"]), origins, "one folder per class", notes=notes)


def _in_class_folders(documents: Sequence[Document]) -> list[Document]:
    """The files in folders that have no folders below them."""
    folders = {document.path.parent for document in documents}
    above = {parent for folder in folders for parent in folder.parents}
    return [document for document in documents if document.path.parent not in above and document.path.parent.name]


def _is_table(document: Document, options: ReadOptions) -> bool:
    data = document.load()
    if binary_format(data):
        return True
    try:
        kind = text_format(decode(data, document.name, options.encoding), document.suffix, options)
        if kind != "csv":
            return kind != "lines"
        return b"\t" in data or read_document(document, options).cells.num_rows > 1
    except UserError:
        return False
