"""Reads the two formats that only this task has: PyText's TSV, and folders of seq.in, seq.out and label."""

import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import PurePosixPath

import numpy as np
import pyarrow as pa

from textmill.data.reading import ReadOptions, Table, read_table
from textmill.data.reading.arrays import text_column
from textmill.data.reading.blocks import read_blocks
from textmill.data.reading.documents import Document, open_documents
from textmill.data.reading.encoding import Text, decode
from textmill.data.reading.files import read_files
from textmill.data.reading.formats import read_document, stated_format
from textmill.data.reading.hub import is_dataset
from textmill.data.reading.joining import join_parts
from textmill.data.reading.names import SPLIT_NAMES, is_number, name_key
from textmill.data.reading.table import Origin, Part
from textmill.runtime.errors import UserError
from textmill.runtime.text import counted
from textmill.tasks.intent_slot.rows import SLOT_COLUMNS
from textmill.tasks.tagging.spans import spans_from_tags
from textmill.tasks.tagging.words import token_spans

_PYTEXT_COLUMNS = ("label", "slots", "text", "features", "doc_weight", "word_weight")
_PYTEXT_CURE = f"PyText's columns are {', '.join(_PYTEXT_COLUMNS)}, with tabs between; the last three are optional."
_DENSE = re.compile(r"\s*\[\s*[-+.\d][-+.\deE,\s]*\]\s*")
_SLOTS = re.compile(r"\s*(\[\s*[\[\]{].*|\d+:\d+:.*)?")
# Label Studio's TSV calls its column of slots whatever the labelling form does.
_HEADER_NAMES = frozenset({*SLOT_COLUMNS, "annotation_id"})
_TAGGED_FILES = ("seq.in", "seq.out", "label")
_HELD_OUT = frozenset(SPLIT_NAMES["validation"] + SPLIT_NAMES["test"])


def read_source(source: str, options: ReadOptions, split: str) -> Table:
    """Read one source as text cells: a folder of tagged files, PyText's TSV, or any usual table."""
    if is_dataset(source):
        return read_table(source, options, split)
    documents = open_documents(source)
    if tagged := _tagged_parts(source, documents, options):
        return join_parts(source, tagged)
    return join_parts(source, read_files(documents, options, _read_file))


def read_source_inputs(source: str, options: ReadOptions) -> Iterator[Part]:
    """Read a source to predict, a part at a time. Here seq.in needs no tags beside it."""
    documents = [] if is_dataset(source) else open_documents(source)
    if documents and all(document.path.name == "seq.in" for document in documents):
        return read_blocks(source, replace(options, format="lines", header=False))
    if tagged := _tagged_parts(source, documents, options):
        return iter(tagged)
    return read_blocks(source, options, partial(_read_file, labelled=False))


def _tagged_parts(source: str, documents: list[Document], options: ReadOptions) -> list[Part]:
    """Return a part for each folder that has a seq.in."""
    folders = [document.path.parent for document in documents if document.path.name == "seq.in"]
    if not folders:
        return []
    if len(folders) > 1 and _HELD_OUT & {folder.name.lower() for folder in folders}:
        raise UserError(
            f"{source} holds several splits: {', '.join(map(str, folders))}.\n"
            "Name one folder each in data.train, data.validation and data.test."
        )
    by_path = {document.path: document for document in documents}
    parts = [_read_tagged(source, folder, by_path, options) for folder in folders]
    if others := [str(path) for path in by_path if path.name not in _TAGGED_FILES or path.parent not in folders]:
        parts[0].notes.append(f"Only seq.in, seq.out and label are read from {source}, not {', '.join(others[:5])}.")
    return parts


def _read_file(document: Document, options: ReadOptions, labelled: bool = True) -> Part:
    """Read a file as PyText's TSV if it looks like one, or else as usual.

    A file that need not be `labelled` may well have other columns than PyText's, and no header that says so. It counts
    as PyText's only if its second column looks like slots.
    """
    data = document.load()
    may_be_pytext = options.format in (None, "tsv") and options.delimiter in (None, "\t") and not options.header
    if may_be_pytext and not options.quoting and not stated_format(data, document.suffix, ReadOptions()):
        text = decode(data, document.name, options.encoding, document.first_line)
        numbered = list(enumerate(_lines(text), text.first_line))[options.skip_rows :]
        rows = {number: line.split("\t") for number, line in numbered if line.strip()}
        if rows and _is_pytext(next(iter(rows.values())), options) and (labelled or _has_slots(rows.values())):
            return replace(_read_pytext(text, rows), dialect=replace(options, format="tsv", quoting=False))
    return read_document(replace(document, load=lambda: data), options)


def _is_pytext(first: list[str], options: ReadOptions) -> bool:
    """Return whether a file whose first row is this may be PyText's.

    It is not if the row is a header or JSON, or if the config numbers the columns in an order of its own.
    """
    named = {name_key(column) for column in options.columns if isinstance(column, str)}
    cells = {name_key(cell.strip('"')) for cell in first}
    is_header = options.header is None and bool(cells & (_HEADER_NAMES | named))
    is_numbered = any(isinstance(column, int) for column in options.columns)
    return len(first) > 1 and not (is_header or is_numbered or first[0].startswith(("{", "[")))


def _has_slots(rows: Collection[list[str]]) -> bool:
    """Return whether the second cell of most rows is empty or looks like slots."""
    with_slots = [cells for cells in rows if len(cells) > 1 and _SLOTS.fullmatch(cells[1])]
    return len(with_slots) > len(rows) / 2


def _read_pytext(text: Text, rows: Mapping[int, list[str]]) -> Part:
    """Return a part with all of PyText's columns. `rows` holds the cells of each line, by its number."""
    # A file without dictionary features has doc_weight in their place.
    has_features = not any(len(cells) > 3 and is_number(cells[3]) for cells in rows.values())
    table = []
    dense_lines = []
    for number, cells in rows.items():
        optional = cells[3:]
        while optional and not optional[-1].strip():
            optional.pop()
        if optional and _DENSE.fullmatch(optional[-1]):
            dense_lines.append(number)
            optional.pop()
        if not has_features:
            optional.insert(0, "")
        row = cells[:3] + optional
        if len(cells) < 3 or len(row) > len(_PYTEXT_COLUMNS):
            raise UserError(f"{text.file}:{number} has {counted(len(cells), 'column')}.\n{_PYTEXT_CURE}")
        table.append(row + [""] * (len(_PYTEXT_COLUMNS) - len(row)))
    notes = list(text.notes)
    if dense_lines:
        notes.append(
            f"Dense features, lists of bare numbers, are not used: {counted(len(dense_lines), 'row')} from "
            f"{text.file}:{dense_lines[0]} on."
        )
    return _build_part(text.file, table, list(rows), f"PyText TSV, {text.encoding}", notes)


def _read_tagged(
    source: str, folder: PurePosixPath, documents: Mapping[PurePosixPath, Document], options: ReadOptions
) -> Part:
    """Read the seq.in, seq.out and label of one folder."""
    paths = [folder / name for name in _TAGGED_FILES]
    if missing := [str(path) for path in paths if path not in documents]:
        raise UserError(f"{source} lacks {' and '.join(missing)}. Name a folder that holds seq.in, seq.out and label.")
    texts = [decode(documents[path].load(), str(path), options.encoding) for path in paths]
    columns = [_lines(text) for text in texts]
    if len({len(lines) for lines in columns}) > 1:
        sizes = ", ".join(f"{path} has {len(lines):,}" for path, lines in zip(paths, columns, strict=True))
        raise UserError(f"The files of {source} differ in their number of lines: {sizes}.\nGive each row one in each.")
    table = []
    numbers = []
    for number, (line, tags, label) in enumerate(zip(*columns, strict=True), 1):
        if (line + tags + label).strip():
            try:
                table.append([label, json.dumps(spans_from_tags(token_spans(line), tags.split())), line.rstrip()])
            except ValueError as error:
                raise UserError(f"{paths[1]}:{number} of {source}: {error}") from None
            numbers.append(number)
    notes = [note for text in texts for note in text.notes]
    return _build_part(str(paths[0]), table, numbers, f"seq.in, seq.out and label, {texts[0].encoding}", notes)


def _lines(text: Text) -> list[str]:
    """Return a file's lines, without the blank ones at its end."""
    # str.splitlines would also split at U+0085 and U+2028.
    lines = [line.decode() for line in text.data.splitlines()]
    while lines and not lines[-1].strip():
        lines.pop()
    return lines


def _build_part(file: str, rows: Sequence[list[str]], lines: list[int], description: str, notes: list[str]) -> Part:
    """Return a part of rows whose cells are the first of PyText's columns. `lines` has each row's line number."""
    columns = zip(_PYTEXT_COLUMNS, zip(*rows, strict=True), strict=False)
    cells = pa.table({name: text_column(list(values)) for name, values in columns})
    return Part(cells, [Origin(file, len(rows), np.array(lines, np.int64))], description, notes=notes)
