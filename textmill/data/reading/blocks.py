"""Reads a source a block at a time, so that its size sets no bound on memory.

The first block of a large text file is read like any file, and settles the dialect. Each later block is read in
that dialect, under a copy of the header.
"""

import heapq
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, dropwhile

import numpy as np

from textmill.data.reading import limits
from textmill.data.reading.columnar import parquet_blocks
from textmill.data.reading.dialect import DELIMITER_NAMES, Quotes, classify_quotes
from textmill.data.reading.documents import Document, open_documents
from textmill.data.reading.encoding import Text, chunks_to_utf8, decode, refuse_mixed_encodings, wide_encoding
from textmill.data.reading.exports.parallel import read_texts_and_labels
from textmill.data.reading.formats import (
    is_class_tree,
    needs_whole_file,
    read_class_tree,
    read_document,
    stated_format,
    with_path_details,
)
from textmill.data.reading.hub import is_dataset, read_dataset
from textmill.data.reading.table import Part, ReadOptions

BLOCK_BYTES = 8 * 2**20

# What lies between the quotes of a cell.
_WITH_DOUBLED_QUOTES = rb'(?:[^"]++|"")*+'
_WITH_BACKSLASH_ESCAPES = rb'(?:[^"\\]++|\\.)*+\\?'

Reader = Callable[[Document, ReadOptions], Part]


def read_blocks(source: str, options: ReadOptions, read: Reader = read_document) -> Iterator[Part]:
    """Yield the parts that `read_table` would join, with large text and Parquet files in several."""
    if is_dataset(source):
        yield read_dataset(source, "train")
        return
    documents = open_documents(source)
    if parts := read_texts_and_labels(documents, options):
        yield from parts
        return
    if is_class_tree(documents, options):
        yield read_class_tree(documents, options)
        return
    for document in documents:
        yield from document_blocks(document, options, read)


def document_blocks(document: Document, options: ReadOptions, read: Reader) -> Iterator[Part]:
    """Yield the rows of one file: in several parts if it is large, and text or Parquet."""
    head = next(document.chunks(BLOCK_BYTES), b"")
    kind = stated_format(head, document.suffix, options)
    if kind == "parquet" and document.file and not document.packing:
        yield from (
            with_path_details(part, document) for part in parquet_blocks(document.file, document.name, BLOCK_BYTES)
        )
    elif len(head) < BLOCK_BYTES:
        yield read(_with_content(document, head), options)
    elif kind in ("parquet", "arrow", "xlsx", "spacy"):
        yield read(document, options)
    else:
        yield from _text_blocks(document, options, read)


def plain_blocks(document: Document, encoding: str | None) -> Iterator[Text]:
    """Yield a file's text in blocks of whole lines."""
    head = next(document.chunks(BLOCK_BYTES), b"")
    if len(head) < BLOCK_BYTES:
        yield decode(head, document.name, encoding)
        return
    wide = wide_encoding(head, document.name, encoding)
    for block, line, codec in _text_pieces(document, encoding, lambda data: _row_end(data, [])):
        text = decode(block, document.name, codec, line)
        yield replace(text, encoding=wide.title, notes=wide.notes) if wide else text


def _text_blocks(document: Document, options: ReadOptions, read: Reader) -> Iterator[Part]:
    """Yield the parts of a text file that is larger than a block."""
    pieces = _table_pieces(document, options)
    first, _, encoding = next(pieces)
    text = decode(first, document.name, encoding)
    if needs_whole_file(text, document.suffix, options):
        yield read(document, options)
        return
    broken: list[limits.BrokenRows] = []
    start = _with_content(document, first)
    part = read(start, replace(options, encoding=encoding, broken_in_blocks=broken))
    assert part.dialect is not None
    if _turns_out_literal(document, text, replace(part.dialect, encoding=options.encoding)):
        broken.clear()
        part = read(start, replace(options, encoding=encoding, broken_in_blocks=broken, quoting=False))
    if wide := wide_encoding(next(document.chunks(BLOCK_BYTES)), document.name, options.encoding):
        part.format = re.sub(r"(?i)utf-8( with BOM)?", wide.title, part.format)  # the reader was given UTF-8
        part.notes[:0] = wide.notes

    assert part.dialect is not None
    header = _header_lines(first, part)
    dialect = replace(part.dialect, header=bool(header), skip_rows=0)
    total = len(part.cells)
    for block, line, encoding in pieces:
        yield part
        content = _with_content(document, header + block, line - _count_lines(header))
        part = read(content, replace(dialect, encoding=encoding))
        total += len(part.cells)
    if broken:
        part.notes.append(replace(broken[0], lines=[line for some in broken for line in some.lines]).note(total))
    yield part


def _turns_out_literal(document: Document, first: Text, dialect: ReadOptions) -> bool:
    """Return whether a later block shows that quotes are ordinary characters, where the first leaves that open."""
    delimiter = dialect.delimiter
    if delimiter is None or dialect.format != "csv" or dialect.quoting is not None:
        return False
    if classify_quotes(first.data, delimiter, None)[1] not in (Quotes.LITERAL, Quotes.PROBABLY_CSV):
        return False
    for block, _, _ in _table_pieces(document, dialect):
        _, quotes = classify_quotes(block, delimiter, None)
        if quotes in (Quotes.CSV, Quotes.PROBABLY_LITERAL):
            return quotes is Quotes.PROBABLY_LITERAL
    return False


def _table_pieces(document: Document, options: ReadOptions) -> Iterator[tuple[bytes, int, str | None]]:
    return _text_pieces(document, options.encoding, partial(_table_row_end, options.delimiter, document.name))


def _text_pieces(
    document: Document, encoding: str | None, find_end: Callable[[bytes], int | None]
) -> Iterator[tuple[bytes, int, str | None]]:
    """Yield each block of a text file, its first line, and its encoding if that is known.

    The first block that is not ASCII settles the encoding of those after it.
    """
    rest = document.chunks(BLOCK_BYTES)
    head = next(rest, b"")
    chunks: Iterable[bytes] = chain([head], rest)
    if wide := wide_encoding(head, document.name, encoding):
        chunks = chunks_to_utf8(chunks, wide.codec, document.name)
        encoding = "utf-8"
    line = 1
    is_guessed = False
    for block in _cut_into_blocks(chunks, find_end):
        if is_guessed:
            refuse_mixed_encodings(block, document.name, line, follows_legacy=True)
        yield block, line, encoding
        if line == 1 or (encoding is None and not block.isascii()):
            text = decode(block, document.name, encoding, line)
            encoding = text.codec or (None if block.isascii() else "utf-8")
            is_guessed = bool(text.notes)
        line += _count_lines(block)


def _with_content(document: Document, data: bytes, first_line: int = 1) -> Document:
    return replace(document, load=lambda: data, first_line=first_line)


def _header_lines(block: bytes, part: Part) -> bytes:
    """Return the lines from the header up to the first row, or nothing if there is no header."""
    if part.header_line is None:
        return b""
    lines = part.origins[0].lines
    end = lines[0] - 1 if lines is not None and len(lines) else None
    return b"".join(block.splitlines(keepends=True)[part.header_line - 1 : end])


def _count_lines(data: bytes) -> int:
    lone_returns = data.count(b"\r") - data.count(b"\r\n") if b"\r" in data else 0
    # numpy counts faster than `bytes.count`.
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n"))) + lone_returns


def _cut_into_blocks(chunks: Iterable[bytes], find_end: Callable[[bytes], int | None]) -> Iterator[bytes]:
    """Yield blocks that end where `find_end` says. The last is a full one too, with rows enough to judge by."""
    pending = b""
    for chunk in chunks:
        pending += chunk
        if len(pending) >= 2 * BLOCK_BYTES and (end := find_end(pending)):
            yield pending[:end]
            pending = pending[end:]
    yield pending


def _table_row_end(delimiter: str | None, file: str, data: bytes) -> int | None:
    """Return the end of the first row past the size of a block, or None if that needs more data."""
    end = _row_end(data, _quoted_spans(data, delimiter))
    if end is None and len(data) > BLOCK_BYTES + limits.MAX_CELL_BYTES:
        # No cell is that long, so the quote that seemed to open one is a stray.
        end = _row_end(data, [])
        if end is None:
            limits.check_cell(len(data) - BLOCK_BYTES, file)
    return end


def _quoted_spans(data: bytes, delimiter: str | None) -> Iterator[tuple[int, int]]:
    """Yield where quoted cells past the size of a block may lie, whatever the delimiter and escapes turn out to be."""
    edge = re.escape((delimiter or "".join(DELIMITER_NAMES)).encode()) + rb"\r\n"
    # A quote opens a cell after an edge, padding or a byte-order mark. It comes first, which makes the search fast.
    opening = rb'"(?:(?<![^%s]")|(?<![^%s ] ")(?<= ")|(?<=\A\xef\xbb\xbf"))' % (edge, edge)
    closing = rb'(?:" *+(?![^%s])|\Z)' % edge
    contents = [_WITH_DOUBLED_QUOTES]
    if b"\\" in data and b'\\"' in data:  # one byte is found much faster than two
        contents.append(_WITH_BACKSLASH_ESCAPES)
    cells = (re.finditer(opening + content + closing, data, re.DOTALL) for content in contents)
    late = (dropwhile(lambda cell: cell.end() <= BLOCK_BYTES, found) for found in cells)
    return heapq.merge(*(map(re.Match.span, found) for found in late))


def _row_end(data: bytes, spans: Iterable[tuple[int, int]]) -> int | None:
    """Return the end of the first line break past the size of a block that lies outside the sorted spans."""
    # A carriage return at the very end may be half of a line break.
    line_break = re.compile(rb"\r\n|\n|\r(?!\Z)")
    found = line_break.search(data, BLOCK_BYTES)
    for start, end in spans:
        if found is None or start > found.start():
            break
        if end > found.start():
            found = line_break.search(data, end)
    return found.end() if found else None
