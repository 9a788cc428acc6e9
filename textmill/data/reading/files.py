"""Reads a source's files whole, a block at a time, with their cells on disk. A large text file is parsed only once."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields, replace
from itertools import accumulate
from pathlib import Path

import numpy as np
import pyarrow as pa

from textmill import __version__
from textmill.data import spill
from textmill.data.changing_sources import SourceChangedError
from textmill.data.reading import limits
from textmill.data.reading.blocks import BLOCK_BYTES, Reader, document_blocks
from textmill.data.reading.columnar import as_user_error
from textmill.data.reading.documents import Document
from textmill.data.reading.expansion import parquet_group_bytes
from textmill.data.reading.formats import read_document, stated_format
from textmill.data.reading.joining import match_names
from textmill.data.reading.table import Origin, Part, ReadOptions
from textmill.runtime.privacy import hides_cells

_LOGIC = 2  # raise it when a file is read differently, so that no stored rows are reused
LEAST_CACHED_BYTES = 2**20
"""A smaller file is parsed faster than it is looked up."""
_DESCRIBING_FIELDS = ("format", "has_header", "notes", "class_names", "partition")


def read_files(documents: Sequence[Document], options: ReadOptions, read: Reader = read_document) -> list[Part]:
    """Return a part for each file."""
    return whole_files(_blocks(document, options, read) for document in documents)


def whole_files(files: Iterable[Iterable[Part]]) -> list[Part]:
    """Return a part for each file that has any blocks. Their cells are moved to disk as they come."""
    headings: list[list[Part]] = []

    def cells() -> Iterator[pa.Table]:
        for blocks in files:
            headings.append([])
            for block in blocks:
                headings[-1].append(replace(block, cells=pa.table({}), typed={}))
                yield block.cells

    kept = iter(spill.keep(cells()))
    return [_joined([replace(block, cells=next(kept)) for block in blocks]) for blocks in headings if blocks]


def _joined(blocks: list[Part]) -> Part:
    """Return the blocks of one file as one part."""
    filled = [block for block in blocks if block.cells.num_rows and block.cells.num_columns] or blocks[:1]
    notes = [note for block in blocks for note in block.notes]
    if len(filled) == 1:
        return replace(filled[0], notes=notes)
    spellings: dict[str, str] = {}
    cells = pa.concat_tables([_respelled(block.cells, spellings) for block in filled], promote_options="default")
    lines = [origin.lines for block in filled for origin in block.origins if origin.lines is not None]
    origin = Origin(filled[0].file, len(cells), np.concatenate(lines) if lines else None)
    return replace(filled[0], cells=cells, origins=[origin], notes=notes)


def _respelled(cells: pa.Table, spellings: dict[str, str]) -> pa.Table:
    """Return a block's cells under the names that earlier blocks had for them, as JSON's keys may vary."""
    return cells.rename_columns(match_names(cells.column_names, spellings))


def _blocks(document: Document, options: ReadOptions, read: Reader) -> Iterator[Part]:
    """Yield a file's blocks: from the cache, if it is large enough and not columnar, which needs no parsing."""
    file = document.file
    is_cached = file and file.stat().st_size >= LEAST_CACHED_BYTES and not _is_columnar(document, options)
    # The cache has every column, which a config that hides cells would not want kept.
    if not (file and options.cache and is_cached) or hides_cells():
        _check_unpacked_size(document, options)
        yield from document_blocks(document, options, read)
        return
    content = _content_hash(file)

    def build(folder: Path) -> None:
        _check_unpacked_size(document, options)
        for number, block in enumerate(document_blocks(document, options, read)):
            _save_block(folder / f"{number:06}.arrow", block)
        if _content_hash(file) != content:  # the rows must not be stored under another content's name
            raise SourceChangedError(document.name)

    settings = [getattr(options, field.name) for field in fields(options) if field.compare]
    reader = f"{read.__module__}.{read.__name__}"
    determinants = [_LOGIC, __version__, content, document.name, reader, settings]
    paths = sorted(options.cache.parsed(determinants, build).glob("*.arrow"))
    # In early releases of Python 3.11, `np.load` can fail when two threads call it.
    for path, table in zip(paths, spill.in_threads(_load_table, paths), strict=True):
        yield _load_block(path, table)


def _is_columnar(document: Document, options: ReadOptions) -> bool:
    return _format_of(document, options) in ("parquet", "arrow")


def _format_of(document: Document, options: ReadOptions) -> str | None:
    return stated_format(next(document.chunks(16), b""), document.suffix, options)


def _check_unpacked_size(document: Document, options: ReadOptions) -> None:
    """Raise UserError, before any of it fills the disk, if a file unpacks to too much."""
    if document.file is None:  # it was measured when its archive was opened
        return
    packed = document.file.stat().st_size
    if document.packing:
        for size in accumulate(map(len, document.chunks(BLOCK_BYTES))):
            limits.check_streamed(size, packed, document.name)
    elif _format_of(document, options) == "parquet":
        with as_user_error(document.name, "Parquet"):
            for size in accumulate(parquet_group_bytes(document.file)):
                limits.check_streamed(size, packed, document.name)


def _content_hash(file: Path) -> str:
    from xxhash import xxh3_128  # a bare training image lacks it

    with file.open("rb") as content:
        return hashlib.file_digest(content, xxh3_128).hexdigest()


def _save_block(path: Path, block: Part) -> None:
    """Write a block as an Arrow file with all but its cells as JSON in its metadata, and its lines beside that."""
    described = {name: getattr(block, name) for name in _DESCRIBING_FIELDS}
    described["origins"] = [[origin.file, origin.rows, origin.split] for origin in block.origins]
    table = block.cells.replace_schema_metadata({"block": json.dumps(described)})
    with pa.ipc.new_file(str(path), table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_table(table)
    lines = {str(number): origin.lines for number, origin in enumerate(block.origins) if origin.lines is not None}
    np.savez(path.with_suffix(".npz"), allow_pickle=False, **lines)


def _load_table(path: Path) -> pa.Table:
    with pa.OSFile(str(path)) as file:
        return pa.ipc.open_file(file).read_all()


def _load_block(path: Path, table: pa.Table) -> Part:
    """Return the block that `_save_block` wrote to `path`, given the table in that file."""
    described = json.loads(table.schema.metadata[b"block"])
    with np.load(path.with_suffix(".npz"), allow_pickle=False) as lines:
        origins = [
            Origin(name, rows, lines.get(str(number)), split)
            for number, (name, rows, split) in enumerate(described.pop("origins"))
        ]
    return Part(table.replace_schema_metadata(), origins, **described)
