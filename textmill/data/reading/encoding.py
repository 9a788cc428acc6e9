"""Turns a file's bytes into text: UTF-8 if they are valid as such, else what chardet takes them for."""

import codecs
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from textmill.runtime.errors import UserError
from textmill.runtime.privacy import quoted

# Each mark, its codec and its title. UTF-32 comes first because its little-endian mark begins with that of UTF-16.
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le", "UTF-32"),
    (codecs.BOM_UTF32_BE, "utf-32-be", "UTF-32"),
    (codecs.BOM_UTF8, "utf-8", "UTF-8 with BOM"),
    (codecs.BOM_UTF16_LE, "utf-16-le", "UTF-16"),
    (codecs.BOM_UTF16_BE, "utf-16-be", "UTF-16"),
)
# What chardet may choose from. With all that it knows, it takes English with the odd "café" for a rare DOS or Mac page.
_CANDIDATES = (
    "utf-8 utf-16-le utf-16-be utf-32-le utf-32-be cp1250 cp1251 cp1252 cp1253 cp1254 cp1255 cp1256 cp1257 cp1258 "
    "iso8859-2 iso8859-5 iso8859-7 koi8-r koi8-u cp866 mac-roman cp874 cp932 euc_jis_2004 gb18030 big5hkscs cp949"
)
_HEAD_BYTES = 8192
_CHUNK_BYTES = 2**16
_ACCIDENTAL_UTF8_SHARE = 0.2
_STRAY_NUL_SHARE = 0.02
_CURE = "Save it as UTF-8, or name its encoding, as in --set data.encoding=cp1252."


@dataclass(frozen=True)
class Text:
    """A file's text in UTF-8, which is what Arrow parses, without a byte-order mark."""

    file: str
    data: bytes
    encoding: str
    """The file's encoding as it is shown to people, such as "UTF-8 with BOM"."""
    notes: tuple[str, ...] = ()
    codec: str | None = None
    """The encoding of all its lines, unless that is UTF-8 for want of any other sign."""
    first_line: int = 1


@dataclass(frozen=True)
class WideEncoding:
    """A file's UTF-16 or UTF-32."""

    codec: str
    title: str
    notes: tuple[str, ...] = ()


def decode(data: bytes, file: str, encoding: str | None, first_line: int = 1) -> Text:
    """Return the text of a file, with a note if its encoding was guessed. `encoding` is data.encoding.

    Raise UserError if the file is binary, mixes encodings, or has a byte that its encoding lacks.
    """
    _check_codec_exists(encoding)
    mark, marked_codec, title = _find_byte_order_mark(data)
    # The mark is proof, and lets one setting serve a folder in which only some files are legacy.
    codec = marked_codec or encoding
    if codec:
        return Text(file, _to_utf8(data[len(mark) :], codec, file, first_line), title or codec, (), codec, first_line)

    # UTF-8 is not left to chardet, which takes some valid UTF-8 for UTF-7, for binary, or for what a <meta> tag says.
    is_utf8 = _is_utf8(data)
    codec = "utf-8" if is_utf8 and not _may_be_wide_or_binary(data) else _detect(data)
    if codec is None:
        raise UserError(
            f"{file} is neither text nor a table format that textmill reads.\n"
            "Save the data as CSV, JSON Lines, Parquet or xlsx. In a folder, pick the data files with a glob."
        )
    if _is_wide(codec):
        wide = _guessed_wide(codec, file)
        return Text(file, _to_utf8(data, codec, file, first_line), wide.title, wide.notes, codec, first_line)
    if is_utf8:
        return Text(file, _remove_end_mark(data), "UTF-8", first_line=first_line)
    return _decode_legacy(data, codec, file, first_line)


def wide_encoding(head: bytes, file: str, encoding: str | None) -> WideEncoding | None:
    """Return the encoding of a file that starts with `head` if it is UTF-16 or UTF-32, and otherwise None."""
    _check_codec_exists(encoding)
    _, marked_codec, title = _find_byte_order_mark(head)
    if codec := marked_codec or encoding:
        return WideEncoding(codec, title or codec) if _is_wide(codec) else None
    codec = _detect(head) if b"\0" in head[:_HEAD_BYTES] else None
    return _guessed_wide(codec, file) if codec and _is_wide(codec) else None


def chunks_to_utf8(chunks: Iterable[bytes], codec: str, file: str) -> Iterator[bytes]:
    """Convert a stream to UTF-8. A character may span two chunks."""
    try:
        yield from (text.encode() for text in codecs.iterdecode(chunks, codec))
    except UnicodeError as error:
        raise UserError(f"{file} is not valid {codec}.\n{_CURE}") from error


def refuse_mixed_encodings(data: bytes, file: str, first_line: int, follows_legacy: bool = False) -> None:
    """Raise UserError at the first line that changes between UTF-8 and a legacy encoding.

    `follows_legacy` says that an earlier block of the file was in a legacy encoding.
    """
    lines = enumerate(data.splitlines(), first_line)
    is_utf8 = {number: _is_utf8(line) for number, line in lines if not line.isascii()}
    verdicts = list(is_utf8.values())
    if not verdicts:
        return
    # A short legacy line can be valid UTF-8 by accident. A joined file has many such lines, or has them at one end.
    if not (verdicts[0] or verdicts[-1] or verdicts.count(True) >= _ACCIDENTAL_UTF8_SHARE * len(verdicts)):
        return
    starts_as_utf8 = verdicts[0] and not follows_legacy
    for number, verdict in is_utf8.items():
        if verdict != starts_as_utf8:
            raise UserError(
                f"{file}:{number} is {'UTF-8' if verdict else 'not UTF-8'}, unlike earlier lines: the file mixes two "
                "encodings, as joined files can.\nSave each part as UTF-8, or keep the parts apart and name their "
                "folder. If the file has only one encoding, name it, as in --set data.encoding=cp1252."
            )


def _detect(data: bytes) -> str | None:
    """Return chardet's guess of the codec, or None if the data is not text."""
    import chardet  # UTF-8 needs none of it, and a bare training image lacks it

    # Line endings must not sway the guess: chardet takes lone CRs as a vote for Mac Roman.
    data = data.replace(b"\r", b"\n")
    # By default chardet stops at 200 kB, and would call a file ASCII whose only accent comes later.
    guess = chardet.detect(data, max_bytes=len(data), include_encodings=_CANDIDATES.split(), compat_names=False)
    codec = guess["encoding"]
    # Almost any bytes are valid UTF-16, but those of a binary file are still full of NULs when read so.
    if codec and _is_wide(codec) and _may_be_wide_or_binary(data[:_HEAD_BYTES].decode(codec, "replace").encode()):
        return None
    return codec


def _guessed_wide(codec: str, file: str) -> WideEncoding:
    note = f"{file} looks like {codec} without a byte-order mark. If it is not, set data.encoding."
    return WideEncoding(codec, codec.upper().removesuffix("-LE").removesuffix("-BE"), (note,))


def _decode_legacy(data: bytes, codec: str, file: str, first_line: int) -> Text:
    """Decode with a guessed code page, and note a word by which the user can check the guess."""
    refuse_mixed_encodings(data, file, first_line)
    converted = _to_utf8(data, codec, file, first_line)
    lines = enumerate(data.splitlines(), first_line)
    number, line = next((number, line) for number, line in lines if not line.isascii())
    words = re.split("[ \t,;|]", line.decode(codec, "replace"))
    example = next((word for word in words if not word.isascii()), "").strip()[:40]
    title = re.sub(r"^cp(125\d)$", r"Windows-\1", codec)
    note = (
        f"{file} is not UTF-8; it was read as {title}, as in {quoted(example)} on line {number}. "
        "If that looks wrong, set data.encoding."
    )
    return Text(file, converted, title, (note,), codec, first_line)


def _to_utf8(data: bytes, codec: str, file: str, first_line: int) -> bytes:
    """Decode strictly and encode as UTF-8, or raise UserError with the line of the first bad byte."""
    if codec == "utf-8" and _is_utf8(data):
        return _remove_end_mark(data)
    try:
        return _remove_end_mark(data.decode(codec).encode())
    except UnicodeDecodeError as error:
        before = data[: error.start].decode(codec, "replace")
        line = first_line + len(re.findall(r"\r\n|\r|\n", before))
        raise UserError(f"{file}:{line} is not valid {codec} (byte 0x{data[error.start]:02x}).\n{_CURE}") from error
    except UnicodeError as error:
        raise UserError(f"{file} is not valid {codec}: {error}.\n{_CURE}") from error


def _is_utf8(data: bytes) -> bool:
    """Return whether the data is valid UTF-8, without holding all its text in memory."""
    if data.isascii():
        return True
    decoder = codecs.getincrementaldecoder("utf-8")()
    try:
        for start in range(0, len(data), _CHUNK_BYTES):
            decoder.decode(data[start : start + _CHUNK_BYTES])
        decoder.decode(b"", final=True)
    except UnicodeDecodeError:
        return False
    return True


def _may_be_wide_or_binary(data: bytes) -> bool:
    """Return whether the data starts like UTF-16 or a binary file, either of which can be valid UTF-8 too."""
    head = data[:_HEAD_BYTES]
    return head.count(0) > max(4, _STRAY_NUL_SHARE * len(head)) or head.startswith(b"%PDF-")


def _is_wide(codec: str) -> bool:
    return codecs.lookup(codec).name.startswith(("utf-16", "utf-32"))


def _find_byte_order_mark(data: bytes) -> tuple[bytes, str, str]:
    """Return the mark that the data starts with, its codec and its title. All are empty if it has none."""
    return next((entry for entry in _BYTE_ORDER_MARKS if data.startswith(entry[0])), (b"", "", ""))


def _check_codec_exists(encoding: str | None) -> None:
    if encoding is None:
        return
    try:
        "a".encode(encoding)
    except (LookupError, ValueError) as error:
        raise UserError(
            f"data.encoding is {encoding!r}, which is no text encoding. Use a name such as utf-8 or cp1252."
        ) from error


def _remove_end_mark(data: bytes) -> bytes:
    """Remove the Ctrl-Z with which Windows' `copy a.csv+b.csv` ends its result."""
    return data.removesuffix(b"\x1a")
