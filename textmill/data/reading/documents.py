"""Opens files and archives as plain bytes, whatever they are packed in."""

import bz2
import gzip
import io
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import BinaryIO

import pyarrow as pa

from textmill.data.reading import limits
from textmill.data.reading.sources import (
    DELTA_LOG,
    delta_table_error,
    is_side_file,
    source_files,
    source_root,
    unreadable_error,
)
from textmill.runtime.errors import UserError

# For each: a pattern for its first bytes, and what opens it.
_COMPRESSIONS: dict[str, tuple[bytes, Callable[[BinaryIO], io.BufferedIOBase]]] = {
    "gzip": (rb"\x1f\x8b", lambda packed: gzip.GzipFile(fileobj=packed)),
    "bzip2": (rb"BZh[1-9](1AY&SY|\x17rE8P)", bz2.BZ2File),
    "xz": (rb"\xfd7zXZ\x00", lzma.LZMAFile),
    "zstd": (rb"\x28\xb5\x2f\xfd", partial(pa.input_stream, compression="zstd")),
}
_PACKED_SUFFIXES = frozenset({".gz", ".gzip", ".bz2", ".xz", ".zst"})
_WORKBOOK_MEMBERS = frozenset({"xl/workbook.xml", "xl/workbook.bin", "content.xml"})
# zipfile raises RuntimeError for a password or an unknown method, and ValueError for bad offsets.
_UNPACKING_ERRORS = (
    OSError,
    EOFError,
    RuntimeError,
    ValueError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    tarfile.TarError,
)
_HEAD_BYTES = 512
_UNMEASURED_BYTES = 64 * 2**20


@dataclass(frozen=True)
class Document:
    """One file's content. It is loaded on demand, so that a folder is never in memory twice over."""

    path: PurePosixPath
    """Relative to the source. An archive counts as a folder."""
    load: Callable[[], bytes]
    packing: tuple[str, ...] = ()
    file: Path | None = None
    """The file on disk, if it holds nothing else and is at most compressed."""
    first_line: int = 1
    """More than 1 for a block from further down in a file."""

    def chunks(self, size: int) -> Iterator[bytes]:
        """Yield the content, `size` bytes at a time."""
        if self.file is None:
            yield from iter(partial(io.BytesIO(self.load()).read, size), b"")
        else:
            yield from _read_chunks(self.file, self.name, self.packing, size)

    @property
    def name(self) -> str:
        """The path as messages show it."""
        return str(self.path)

    @property
    def suffix(self) -> str:
        """The extension that tells the format: ".csv" for "reviews.CSV.gz"."""
        suffixes = [suffix.lower() for suffix in self.path.suffixes]
        return next((suffix for suffix in reversed(suffixes) if suffix not in _PACKED_SUFFIXES), "")


def open_documents(source: str) -> list[Document]:
    """Return a document for each data file of a local source, those inside archives included."""
    files = source_files(source)
    root = source_root(source)
    documents: list[Document] = []
    for file in files:
        documents += _open_file(file, PurePosixPath(file.relative_to(root).as_posix()))
    if not documents:
        raise UserError(f"{source} is an archive with no data files in it. Check that it is the right one.")
    # `source_files` has refused Delta tables on disk, but does not look into archives.
    for document in documents:
        folder = document.path.parent
        if folder.name == DELTA_LOG:
            raise delta_table_error(folder.parent)
    return documents


def _open_file(file: Path, path: PurePosixPath) -> list[Document]:
    """Return the documents in one file. An archive is unpacked now; any other file is loaded on demand."""

    def unpacked() -> list[Document]:
        return list(_Unpacker(str(path)).unpack(path, _read(file), ()))

    # A pipe can be read only once, so it is not peeked at.
    if not file.is_file():
        return unpacked()
    kind = _find_packing(_read(file, _HEAD_BYTES))
    if kind is None:
        return [Document(path, partial(_read, file), (), file)]
    if kind in _COMPRESSIONS and not _find_packing(next(_read_chunks(file, str(path), (kind,), _HEAD_BYTES), b"")):
        return [Document(path, lambda: unpacked()[0].load(), (kind,), file)]
    return unpacked()


def _read_chunks(file: Path, name: str, packing: tuple[str, ...], size: int) -> Iterator[bytes]:
    try:
        with file.open("rb") as stream:
            if not packing:
                yield from iter(partial(stream.read, size), b"")
                return
            _, decompress = _COMPRESSIONS[packing[0]]
            with _as_user_error(name, packing[0]), decompress(stream) as packed:
                yield from iter(partial(packed.read, size), b"")
    except OSError as error:
        raise unreadable_error(error, str(file)) from error


@contextmanager
def _as_user_error(name: str, kind: str | None) -> Iterator[None]:
    try:
        yield
    except _UNPACKING_ERRORS as error:
        raise UserError(
            f"{name} cannot be unpacked as {kind}: {error}.\n"
            "It may be cut short or have a password. Copy it again, or unpack it yourself."
        ) from error


def _read(file: Path, size: int = -1) -> bytes:
    try:
        with file.open("rb") as stream:
            return stream.read(size)
    except OSError as error:
        raise unreadable_error(error, str(file)) from error


def _find_packing(head: bytes) -> str | None:
    """Return the kind of archive or compression that starts with these bytes, or None."""
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return "zip"
    if head[257:263] == b"ustar\0" or head[257:265] == b"ustar  \0":
        return "tar"
    return next((kind for kind, (magic, _) in _COMPRESSIONS.items() if re.match(magic, head)), None)


class _Unpacker:
    """Unpacks one file, with one size limit for all that is nested in it."""

    def __init__(self, file: str) -> None:
        self._file = file
        self._size = 0

    def unpack(self, path: PurePosixPath, data: bytes, packing: tuple[str, ...]) -> Iterator[Document]:
        """Yield the documents in `data`, through every layer. `packing` names the layers already removed."""
        kind = _find_packing(data[:_HEAD_BYTES])
        if kind and len(packing) >= limits.MAX_ARCHIVE_DEPTH:
            raise UserError(f"{path} is packed more than {limits.MAX_ARCHIVE_DEPTH} times over. Unpack it first.")
        with _as_user_error(str(path), kind):
            members = self._members(kind, path, data) if kind else None
        if kind is None or members is None:
            yield Document(path, lambda: data, packing)
            return
        for member, content in members:
            yield from self.unpack(member, content, (*packing, kind))

    def _members(self, kind: str, path: PurePosixPath, data: bytes) -> list[tuple[PurePosixPath, bytes]] | None:
        """Return the paths and contents inside, or None for a workbook: a zip file with a reader of its own."""
        if kind == "zip":
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                self._count_unpacked(sum(entry.file_size for entry in archive.infolist()))
                if _WORKBOOK_MEMBERS & set(archive.namelist()):
                    return None
                entries = [e for e in archive.infolist() if e.filename and not e.is_dir() and _is_data(e.filename)]
                return sorted((path / entry.filename.lstrip("/"), archive.read(entry)) for entry in entries)
        if kind == "tar":
            with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as tar:
                files = [member for member in tar if member.isfile() and _is_data(member.name)]
                # Sparse members are larger than the archive that holds them.
                limits.check_unpacked(sum(member.size for member in files), self._file)
                streams = ((path / member.name.lstrip("/"), tar.extractfile(member)) for member in files)
                return sorted((name, stream.read()) for name, stream in streams if stream)
        return [(path, self._decompress(kind, data))]

    def _decompress(self, kind: str, data: bytes) -> bytes:
        """Return the content. A large one is first only measured, so that refusing it takes little memory."""
        _, decompress = _COMPRESSIONS[kind]
        with decompress(io.BytesIO(data)) as packed:
            head = packed.read(_UNMEASURED_BYTES)
            size = len(head)
            self._count_unpacked(size)
            while block := packed.read(2**22):
                self._count_unpacked(len(block))
                size += len(block)
        if size == len(head):
            return head
        with decompress(io.BytesIO(data)) as packed:
            return packed.read(size)

    def _count_unpacked(self, size: int) -> None:
        self._size += size
        limits.check_unpacked(self._size, self._file)


def _is_data(member: str) -> bool:
    return not is_side_file(PurePosixPath(member))
