"""Parallel files, where line n of each belongs to row n: train_text.txt, train_labels.txt, and perhaps mapping.txt."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from textmill.data.reading.arrays import text_column
from textmill.data.reading.documents import Document
from textmill.data.reading.encoding import decode
from textmill.data.reading.names import split_named
from textmill.data.reading.table import Origin, Part, ReadOptions
from textmill.runtime.errors import UserError
from textmill.runtime.text import counted, listed

_COLUMN_WORDS = {
    **dict.fromkeys(["text", "texts", "sentences", "x"], "text"),
    **dict.fromkeys(["label", "labels", "y"], "label"),
}
_MAPPING_FILE = "mapping.txt"


def read_texts_and_labels(documents: Sequence[Document], options: ReadOptions) -> list[Part]:
    """Return a part for each pair of a file of texts and a file of labels, or none if there is no such pair."""
    pairs = _pairs(documents) if options.format is None and options.delimiter is None else []
    if not pairs:
        return []
    mappings = {file.path.parent: file for file in documents if file.path.name.lower() == _MAPPING_FILE}
    parts = []
    for files in pairs:
        part = read_columns(files, options)
        part.origins = [replace(part.origins[0], split=split_named(part.file))]
        if nearest := next((mappings[folder] for folder in files["label"].path.parents if folder in mappings), None):
            part.cells = _with_label_names(part.cells, files["label"].name, _read_mapping(nearest, options), options)
        parts.append(part)
    used = {file.name for files in pairs for file in files.values()} | {file.name for file in mappings.values()}
    if unused := [document.name for document in documents if document.name not in used]:
        parts[0].notes.append(f"Not read, since they are no part of a pair of text and label files: {listed(unused)}.")
    return parts


def read_columns(files: Mapping[str, Document], options: ReadOptions) -> Part:
    """Read each file as one column. Raise UserError if one has too few lines."""
    texts = {column: decode(file.load(), file.name, options.encoding) for column, file in files.items()}
    skipped = options.skip_rows or 0
    # Blank lines at the end of every file are no rows. Other blank lines stay, since they keep the files in step.
    line_counts = {column: len(text.data.rstrip().splitlines()[skipped:]) for column, text in texts.items()}
    longest = max(line_counts, key=line_counts.__getitem__)
    count = line_counts[longest]
    cells = {}
    for column, text in texts.items():
        lines = text.data.splitlines()[skipped:]
        if len(lines) < count:
            raise UserError(
                f"{text.file} has {counted(len(lines), 'line')}, but {texts[longest].file} has {count:,}.\n"
                "Parallel files need the same number of lines. Leave a line empty where a value is missing."
            )
        cells[column] = text_column([line.decode() for line in lines[:count]])
    first = next(iter(texts.values()))
    origin = Origin(first.file, count, np.arange(count) + skipped + 1)
    notes = [note for text in texts.values() for note in text.notes]
    return Part(pa.table(cells), [origin], f"parallel files, {first.encoding}", notes=notes)


def _pairs(documents: Sequence[Document]) -> list[dict[str, Document]]:
    """Return the files whose names differ only in a word such as `text` and `labels`, by column."""
    by_rest: dict[tuple[str, ...], dict[str, Document]] = defaultdict(dict)
    for document in documents:
        if document.suffix not in ("", ".txt") and document.suffix[1:] not in _COLUMN_WORDS:
            continue
        words = re.findall(r"[^\W_]+", document.path.name.lower())
        columns = [_COLUMN_WORDS[word] for word in words if word in _COLUMN_WORDS]
        # x_train.txt and y_train.txt are a pair, but x.txt and y.txt may be any two files.
        is_unclear = not {"x", "y"}.isdisjoint(words) and split_named(document.path.name) is None
        if len(columns) == 1 and not is_unclear:
            rest = (str(document.path.parent), *(word for word in words if word not in _COLUMN_WORDS))
            by_rest[rest][columns[0]] = document
    return [{"text": files["text"], "label": files["label"]} for files in by_rest.values() if len(files) == 2]


def _read_mapping(document: Document, options: ReadOptions) -> dict[str, str]:
    """Return the name of each label's number."""
    names = {}
    lines = decode(document.load(), document.name, options.encoding).data.splitlines()
    for number, line in enumerate(lines, 1):
        if entry := re.fullmatch(r"\s*(\d+)\s+(\S[^\t]*?)(\t.*|\s*)", line.decode()):
            names[entry[1]] = entry[2]
        elif line.strip():
            raise UserError(
                f"{document.name}:{number} does not name a label.\n"
                "Write a number, a tab and a name on each line, or move the file away."
            )
    return names


def _with_label_names(cells: pa.Table, file: str, names: Mapping[str, str], options: ReadOptions) -> pa.Table:
    """Return the cells with a name for each number in `label`. Raise UserError if one has none."""
    labels = [(cell or "").strip() for cell in cells["label"].to_pylist()]
    if not any(map(str.isdecimal, labels)):
        return cells
    for line, label in enumerate(labels, 1 + (options.skip_rows or 0)):
        if label and label not in names:
            raise UserError(f"{file}:{line} has a label that {_MAPPING_FILE} lacks.\nAdd it there, or mend the line.")
    return cells.set_column(1, "label", text_column([names.get(label) for label in labels]))
