"""Reads parallel files, such as dev.src, dev.ref0 and dev.ref1: line n of each belongs to row n."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa

from textmill.data.reading import ReadOptions, Table, read_table
from textmill.data.reading.arrays import text_column
from textmill.data.reading.blocks import read_blocks
from textmill.data.reading.documents import Document, open_documents
from textmill.data.reading.encoding import decode
from textmill.data.reading.hub import is_dataset
from textmill.data.reading.joining import join_parts
from textmill.data.reading.table import Origin, Part
from textmill.runtime.errors import UserError
from textmill.runtime.text import counted, listed
from textmill.tasks.seq2seq.columns import named_targets, named_texts
from textmill.tasks.seq2seq.config import Seq2SeqData

_NAME = re.compile(r"(?P<stem>.*?)(?P<column>[^./]+)(\.txt)?(\.(gz|gzip|bz2|xz|zst))?", re.DOTALL)


def read(source: str, data: Seq2SeqData, options: ReadOptions, split: str) -> Table:
    """Parallel files as a table whose columns are their endings. Any other source is read as usual."""
    documents = _documents(source, options)
    if parts := _parallel_parts(documents, data, options):
        return join_parts(source, parts)
    if lone := [document.name for document in documents if document.suffix == ".src"]:
        raise UserError(
            f"{source} has {listed(lone)} but no file of targets with the same stem.\nName a folder or a glob "
            "such as 'dev.*' that also takes in the .tgt or .ref files, or give their ending in data.target."
        )
    return read_table(source, options, split)


def read_inputs(source: str, data: Seq2SeqData, options: ReadOptions) -> Iterator[Part]:
    """As `read`, but a file of texts needs no targets beside it."""
    documents = _documents(source, options)
    if parts := _parallel_parts(documents, data, options):
        return iter(parts)
    if documents and all(document.suffix == ".src" for document in documents):
        return (_part({"src": document}, options) for document in documents)
    return read_blocks(source, options)


def _documents(source: str, options: ReadOptions) -> list[Document]:
    return [] if is_dataset(source) or options.format not in (None, "lines") else open_documents(source)


def _parallel_parts(documents: list[Document], data: Seq2SeqData, options: ReadOptions) -> list[Part]:
    stems: dict[str, dict[str, Document]] = defaultdict(dict)
    for document in documents:
        if name := _NAME.fullmatch(document.name):
            stems[name["stem"]][name["column"]] = document

    chosen = [found for files in stems.values() if (found := _columns(files, data))]
    if not chosen:
        return []
    parts = [_part(files, options) for files in chosen]
    used = {document.name for files in chosen for document in files.values()}
    if unused := [document.name for document in documents if document.name not in used]:
        parts[0].notes.append(f"Not read, since they are no part of a pair of text and target files: {listed(unused)}.")
    return parts


def _columns(files: Mapping[str, Document], data: Seq2SeqData) -> dict[str, Document]:
    """Those of one stem's files that the config has a use for, the text first. Empty if they are no pair."""
    texts, targets = named_texts(files, data.text), named_targets(files, data.target)
    extras = [column for column in files if column in (data.group, *data.slices)]
    return {column: files[column] for column in (*texts, *targets, *extras)} if texts and targets else {}


def _part(files: Mapping[str, Document], options: ReadOptions) -> Part:
    texts = {column: decode(file.load(), file.name, options.encoding) for column, file in files.items()}
    skipped = options.skip_rows or 0
    # Empty lines stay, since they keep the files in step.
    lines = {column: text.data.rstrip().splitlines()[skipped:] for column, text in texts.items()}
    count = max(map(len, lines.values()))
    for column, text in texts.items():
        if len(whole := text.data.splitlines()[skipped:]) < count:
            longest = texts[max(lines, key=lambda name: len(lines[name]))]
            raise UserError(
                f"{text.file} has {counted(len(whole), 'line')}, but {longest.file} has {count:,}.\n"
                "Parallel files need the same number of lines. Leave a line empty where a target is missing."
            )
        lines[column] = whole[:count]
    first = next(iter(texts.values()))
    cells = pa.table({column: text_column([line.decode() for line in found]) for column, found in lines.items()})
    origin = Origin(first.file, count, np.arange(count) + skipped + 1)
    notes = [note for text in texts.values() for note in text.notes]
    return Part(cells, [origin], f"parallel files, {first.encoding}", notes=notes)
