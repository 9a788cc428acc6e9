"""Recognises a file's format, by its content before its name, and calls the reader for it.

The one format that spans files is read here too: a folder per class, with a file per text.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from urllib.parse import unquote

import pyarrow as pa

from textmill.data.reading.arrays import text_column
from textmill.data.reading.columnar import read_arrow, read_parquet
from textmill.data.reading.conll import is_conll, read_conll
from textmill.data.reading.delimited import read_delimited
from textmill.data.reading.dialect import find_delimiter
from textmill.data.reading.documents import Document
from textmill.data.reading.encoding import Text, decode
from textmill.data.reading.exports import rasa, spacy
from textmill.data.reading.json_records import is_line_by_line, read_json, read_records
from textmill.data.reading.lines import is_fasttext, is_label_text, read_fasttext, read_label_text, read_lines
from textmill.data.reading.sources import YAML_SUFFIXES, is_rasa_yaml
from textmill.data.reading.spreadsheet import read_workbook
from textmill.data.reading.table import Origin, Part, ReadOptions
from textmill.runtime.errors import UserError

_BINARY_MAGIC = {
    b"PAR1\x15": "parquet",
    b"ARROW1\0": "arrow",
    b"\xff\xff\xff\xff": "arrow",
    b"PK\x03\x04": "xlsx",
    b"\xd0\xcf\x11\xe0": "xlsx",
}
_LINE_READERS = {"fasttext": read_fasttext, "label-text": read_label_text, "lines": read_lines}
_RASA_READERS = {"YAML": rasa.read_yaml, "Markdown": rasa.read_markdown}
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_TABLE_SUFFIXES = (".csv", ".tsv")

_DATA_SUFFIXES = frozenset({".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".arrow", ".xlsx", ".spacy"})
_FILES_TO_PROBE = 9


def read_document(document: Document, options: ReadOptions) -> Part:
    """Return the rows of one file, read in the format that it turns out to have."""
    data = document.load()
    kind = stated_format(data, document.suffix, options)
    if kind == "parquet":
        part = read_parquet(data, document.name)
    elif kind == "arrow":
        part = read_arrow(data, document.name)
    elif kind == "xlsx":
        part = read_workbook(data, document.name, options)
    elif kind == "spacy":
        part = read_records(spacy.read_doc_bin(data, document.name), document.name, f"{spacy.TOOL}, DocBin")
    else:
        text = decode(data, document.name, options.encoding, document.first_line)
        del data
        part = _read_text(text, document.suffix, options)
        part.notes[:0] = text.notes
    return with_path_details(part, document)


def with_path_details(part: Part, document: Document) -> Part:
    """Add the file's packing and the values of folders such as `label=spam/` to the part, and return it."""
    part.format = ", ".join([part.format, *reversed(document.packing)])
    part.partition = {}
    for folder in document.path.parts[:-1]:
        if match := re.fullmatch(r"(\w+)=(.*)", folder):
            column, value = match.groups()
            part.partition[column] = unquote(value).replace("__HIVE_DEFAULT_PARTITION__", "")
    return part


def stated_format(head: bytes, suffix: str, options: ReadOptions) -> str | None:
    """Return the format if data.format, the first bytes or the name give it, and None if only the text can."""
    if kind := options.format or binary_format(head):
        return kind
    return suffix[1:] if head and suffix in (".parquet", ".spacy") else None


def needs_whole_file(text: Text, suffix: str, options: ReadOptions) -> bool:
    """Return whether the text is in a format that can't be read a block at a time, such as one JSON list."""
    kind = options.format or text_format(text, suffix, options)
    return kind in (*_RASA_READERS, "conll") or (kind == "json" and not is_line_by_line(text.data))


def binary_format(data: bytes) -> str | None:
    """Return "parquet", "arrow" or "xlsx" if the data starts like such a file, and otherwise None."""
    return next((kind for magic, kind in _BINARY_MAGIC.items() if data.startswith(magic)), None)


def text_format(text: Text, suffix: str, options: ReadOptions) -> str:
    """Return which format the text has: json, conll, fasttext, label-text, csv, lines, or one of Rasa's."""
    if options.delimiter is not None and suffix not in _JSON_SUFFIXES:
        return "csv"
    if _is_json(text.data, suffix):
        return "json"
    if suffix in YAML_SUFFIXES and is_rasa_yaml(text.data):
        return "YAML"
    if suffix == ".md" and rasa.is_markdown(text.data):
        return "Markdown"
    if is_conll(text.data, suffix):
        return "conll"
    if is_fasttext(text.data):
        return "fasttext"
    delimiter = find_delimiter(text.data, suffix, options)
    if delimiter and not delimiter.in_prose:
        return "csv"
    if is_label_text(text.data):
        return "label-text"
    return "csv" if delimiter or suffix in _TABLE_SUFFIXES else "lines"


def _read_text(text: Text, suffix: str, options: ReadOptions) -> Part:
    if options.format is None:
        _refuse_failed_download(text)
    kind = options.format or text_format(text, suffix, options)
    if kind in ("json", "jsonl"):
        return read_json(text, options)
    if kind == "conll":
        return read_conll(text, options)
    if kind in _RASA_READERS:
        records = _RASA_READERS[kind](text.data.decode(), text.file)
        return read_records(records, text.file, f"{rasa.TOOL}, {kind}, {text.encoding}")
    if kind not in _LINE_READERS:
        return read_delimited(text, suffix, options)
    part = _LINE_READERS[kind](text, options)
    part.dialect = replace(options, format=kind)
    return part


def _is_json(data: bytes, suffix: str) -> bool:
    head = data[: 2**20].lstrip()
    if not head.startswith((b"{", b"[")):
        return suffix in _JSON_SUFFIXES and bool(head)
    if suffix in _JSON_SUFFIXES:
        return True
    # Text can begin with a bracket too, and a table with a JSON cell: "[1, 2]<tab>spam".
    try:
        first = head.splitlines()[0].decode(errors="replace").rstrip()
        return json.JSONDecoder().raw_decode(first)[1] == len(first)
    except (ValueError, RecursionError):
        return re.match(rb'(\[\s*)?\{\s*"[^"]*"\s*:|\[\s*\n\s*[\["]', head) is not None


def _refuse_failed_download(text: Text) -> None:
    """Raise UserError for the web page or Git LFS pointer that a failed download leaves under the data's name."""
    head = text.data[:200].lstrip().lower()
    if head.startswith(b"version https://git-lfs"):
        raise UserError(f"{text.file} is a Git LFS pointer, not the data.\nFetch the file with `git lfs pull`.")
    if head.startswith((b"<!doctype html", b"<html", b"<table", b"<?xml")):
        raise UserError(
            f"{text.file} is a web page or XML, not a table.\nDownload the raw file, or save the data as CSV."
        )


def is_class_tree(documents: Sequence[Document], options: ReadOptions) -> bool:
    """Return whether the files lie in one folder per class, and are running text rather than tables."""
    if options.format is not None:
        return options.format == "folders"
    inner = _in_class_folders(documents)
    if len({document.path.parent.name for document in inner}) < 2 or 2 * len(inner) <= len(documents):
        return False
    if options.delimiter is not None or any(document.suffix in _DATA_SUFFIXES for document in inner):
        return False
    probes = inner[:: len(inner) // _FILES_TO_PROBE + 1]
    return 2 * sum(_is_table(document, options) for document in probes) < len(probes)


def read_class_tree(documents: Sequence[Document], options: ReadOptions) -> Part:
    """Return a row for each file: its `text` without the final line break, and its folder's name as `label`."""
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
    """Return the files in folders that have no folders below them."""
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
