"""Measures what a Parquet file or a workbook expands to, without expanding it.

Both store a repeated text once, and a workbook leaves out its empty cells, so a few kilobytes can fill any memory.
"""

import io
import posixpath
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

import pyarrow as pa
import pyarrow.compute as pc

from textmill.data.reading import limits

_BYTES_PER_VALUE = 8
_BLOCK_BYTES = 2**22
_STRING_TYPES = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
# A cell that is only formatted has no content, and its tag closes itself.
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c\s[^<>]*?\br="([A-Z]{1,3})(\d{1,7})"[^<>]*(?<!/)>\s*<[^/]')
_SHARED_STRING_CELL = re.compile(rb'\bt="s"[^<>]*>\s*<(?:\w+:)?v>(\d{1,10})<')
_SHARED_STRING_END = re.compile(rb"</(?:\w+:)?si>|<(?:\w+:)?si/>")


def decoded_bytes(array: pa.Array) -> int:
    """Return about how many bytes an array takes once each of its dictionaries is spelled out."""
    kind = array.type
    if pa.types.is_dictionary(kind) and array.dictionary.type in _STRING_TYPES:
        return int(pc.sum(pc.binary_length(array.dictionary).take(array.indices), min_count=0).as_py())
    if pa.types.is_struct(kind):
        return sum(map(decoded_bytes, array.flatten()))
    if pa.types.is_map(kind):
        return decoded_bytes(array.keys) + decoded_bytes(array.items)
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        return decoded_bytes(array.flatten())
    return int(array.nbytes)


def parquet_group_bytes(source: Path | pa.NativeFile) -> Iterator[int]:
    """Yield about how many bytes each row group of a Parquet file takes in memory.

    A group that its own header already puts past the limit is not read.
    """
    from pyarrow.parquet import ParquetFile

    metadata = ParquetFile(source).metadata
    for number in range(metadata.num_row_groups):
        group = metadata.row_group(number)
        chunks = [group.column(column) for column in range(group.num_columns)]
        size = 0
        by_dictionary = []
        by_prefix = []
        for column, chunk in enumerate(chunks):
            width = metadata.schema.column(column).length  # of a type with a fixed one
            least = chunk.num_values * max(_BYTES_PER_VALUE, width)
            if chunk.physical_type == "BYTE_ARRAY" and "DELTA_BYTE_ARRAY" in chunk.encodings:
                by_prefix.append(chunk.path_in_schema)
            elif chunk.physical_type == "BYTE_ARRAY" and chunk.has_dictionary_page:
                by_dictionary.append(chunk.path_in_schema)
            else:
                least = max(least, chunk.total_uncompressed_size)
            size += least
        if max(size, group.total_byte_size) <= limits.MAX_UNPACKED_BYTES:
            parquet = ParquetFile(source, metadata=metadata, read_dictionary=by_dictionary, pre_buffer=False)
            # Texts that share their beginnings can only be read spelled out, so they are read a few at a time.
            for columns, rows in ((by_dictionary, 65_536), (by_prefix, 64)):
                for batch in parquet.iter_batches(rows, [number], columns) if columns else ():
                    size += sum(map(decoded_bytes, batch.columns))
        yield max(size, group.total_byte_size)


def check_xlsx_sheets(data: bytes, names: list[str], file: str) -> None:
    """Raise UserError if one of these sheets spans too many cells, or repeats too much text.

    Any other kind of workbook, and a damaged one, is left to its reader.
    """
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as workbook:
            members = _sheet_members(workbook)
            lengths = _shared_string_lengths(workbook)
            for name in names:
                _check_sheet(_blocks(workbook, members[name]), lengths, file)
    except (zipfile.BadZipFile, ElementTree.ParseError, LookupError):
        return


def _sheet_members(workbook: zipfile.ZipFile) -> dict[str, str]:
    """Return the path in the archive of each sheet, by name."""
    links = ElementTree.fromstring(workbook.read("xl/_rels/workbook.xml.rels"))
    paths = {link.attrib["Id"]: posixpath.join("/xl", link.attrib["Target"]).lstrip("/") for link in links}
    members = {}
    for sheet in ElementTree.fromstring(workbook.read("xl/workbook.xml")).iterfind(".//{*}sheet"):
        for key, value in sheet.attrib.items():
            if key.endswith("}id"):
                members[sheet.attrib["name"]] = paths[value]
    return members


def _shared_string_lengths(workbook: zipfile.ZipFile) -> list[int]:
    """Return the bytes of each shared string, with its markup."""
    if "xl/sharedStrings.xml" not in workbook.namelist():
        return []
    lengths = [0]
    for block in _blocks(workbook, "xl/sharedStrings.xml"):
        rest_of_last, *others = map(len, _SHARED_STRING_END.split(block))
        lengths[-1] += rest_of_last
        lengths += others
    return lengths


def _check_sheet(blocks: Iterator[bytes], shared_lengths: list[int], file: str) -> None:
    rows = 0
    columns = 0
    size = 0
    for block in blocks:
        if cells := _FILLED_CELL.findall(block):
            rows = max(rows, *(int(row) for _, row in cells))
            columns = max(columns, *map(_column_number, {letters for letters, _ in cells}))
        size += sum(shared_lengths[int(number)] for number in _SHARED_STRING_CELL.findall(block))
        limits.check_sheet(rows * columns, file)
        limits.check_unpacked(size, file)


def _column_number(letters: bytes) -> int:
    """Return 1 for A, and 27 for AA."""
    number = 0
    for letter in letters:
        number = 26 * number + letter - ord("A") + 1
    return number


def _blocks(workbook: zipfile.ZipFile, member: str) -> Iterator[bytes]:
    """Yield a member's XML in blocks that cut no cell's address and no shared string's end tag in two."""
    pending = b""
    with workbook.open(member) as stream:
        while block := stream.read(_BLOCK_BYTES):
            pending += block
            end = max(pending.rfind(b"</c>"), pending.rfind(b"<si>"))
            end = end if end > 0 else len(pending)
            yield pending[:end]
            pending = pending[end:]
    yield pending
