"""Recognises a file's format, by its content before its name, and calls the reader for it."""

import json
import re
from dataclasses import replace
from urllib.parse import unquote

from textmill.data.reading.columnar import read_arrow, read_parquet
from textmill.data.reading.delimited import read_delimited
from textmill.data.reading.delimiter import find_delimiter
from textmill.data.reading.documents import Document
from textmill.data.reading.encoding import Text, decode
from textmill.data.reading.lines import is_fasttext, is_label_text, read_fasttext, read_label_text, read_lines
from textmill.data.reading.options import ReadOptions
from textmill.data.reading.records import is_line_by_line, read_json
from textmill.data.reading.spreadsheet import read_workbook
from textmill.data.reading.table import Part
from textmill.runtime.errors import UserError

_BINARY_MAGIC = {
    b"PAR1\x15": "parquet",
    b"ARROW1\0": "arrow",
    b"\xff\xff\xff\xff": "arrow",
    b"PK\x03\x04": "xlsx",
    b"\xd0\xcf\x11\xe0": "xlsx",
}
_LINE_READERS = {"fasttext": read_fasttext, "label-text": read_label_text, "lines": read_lines}
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_TABLE_SUFFIXES = (".csv", ".tsv")


def read_document(document: Document, options: ReadOptions) -> Part:
    data = document.load()
    kind = stated_format(data, document.suffix, options)
    if kind == "parquet":
        part = read_parquet(data, document.name)
    elif kind == "arrow":
        part = read_arrow(data, document.name)
    elif kind == "xlsx":
        part = read_workbook(data, document.name, options)
    else:
        text = decode(data, document.name, options.encoding, document.first_line)
        del data
        part = _read_text(text, document.suffix, options)
        part.notes[:0] = text.notes
    return placed(part, document)


def placed(part: Part, document: Document) -> Part:
    """The part with what the document's packing and folders say about it."""
    part.format = ", ".join([part.format, *reversed(document.packing)])
    folders = (re.fullmatch(r"(\w+)=(.*)", folder) for folder in document.path.parts[:-1])
    part.partition = {
        folder[1]: unquote(folder[2]).replace("__HIVE_DEFAULT_PARTITION__", "") for folder in folders if folder
    }
    return part


def stated_format(head: bytes, suffix: str, options: ReadOptions) -> str | None:
    """The format, if it is known without a look at the text."""
    return options.format or binary_format(head) or ("parquet" if head and suffix == ".parquet" else None)


def is_one_json_value(text: Text, suffix: str, options: ReadOptions) -> bool:
    kind = options.format or text_format(text, suffix, options)
    return kind == "json" and not is_line_by_line(text.data)


def binary_format(data: bytes) -> str | None:
    return next((kind for magic, kind in _BINARY_MAGIC.items() if data.startswith(magic)), None)


def text_format(text: Text, suffix: str, options: ReadOptions) -> str:
    """Which of the text formats this is."""
    if options.delimiter is not None and suffix not in _JSON_SUFFIXES:
        return "csv"
    if _is_json(text.data, suffix):
        return "json"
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
        _refuse_stand_ins(text)
    kind = options.format or text_format(text, suffix, options)
    if kind in ("json", "jsonl"):
        return read_json(text, options)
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


def _refuse_stand_ins(text: Text) -> None:
    """A failed download leaves a page or a pointer under the data's name."""
    head = text.data[:200].lstrip().lower()
    if head.startswith(b"version https://git-lfs"):
        raise UserError(f"{text.file} is a Git LFS pointer, not the data.\nFetch the file with `git lfs pull`.")
    if head.startswith((b"<!doctype html", b"<html", b"<table", b"<?xml")):
        raise UserError(
            f"{text.file} is a web page or XML, not a table.\nDownload the raw file, or save the data as CSV."
        )
