"""Works out how a file's bytes spell its text, judging by the whole file."""

import codecs
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from textmill.data.reading.limits import name_lines
from textmill.runtime.errors import UserError

# UTF-32 comes first because its little-endian mark begins with that of UTF-16.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le", "UTF-32"),
    (codecs.BOM_UTF32_BE, "utf-32-be", "UTF-32"),
    (codecs.BOM_UTF8, "utf-8", "UTF-8 with BOM"),
    (codecs.BOM_UTF16_LE, "utf-16-le", "UTF-16"),
    (codecs.BOM_UTF16_BE, "utf-16-be", "UTF-16"),
)
# charset-normalizer mixes up the Latin code pages when accents are few, as in English with the odd "café".
# So a code page wins outright, in this order, if it yields nothing but the letters of its own languages.
_WESTERN = "àáâãäåæçèéêëìíîïñòóôõöøùúûüßœ"
_ALPHABETS = (
    ("cp1252", _WESTERN),
    ("cp1254", "çğıöşüâîûİ"),
    ("cp1250", "ąćęłńóśźż"),
    ("cp1250", "áäčďéěíĺľňóôŕřšťúůýž"),
    ("cp1250", "čćđšž"),
    ("cp1250", "ăâîşţ"),
    ("iso8859_2", "ąćęłńóśźż"),
    ("iso8859_2", "áäčďéěíĺľňóôŕřšťúůýž"),
    ("cp1257", "ąčęėįšųūž"),
    ("cp1257", "āčēģīķļņšūž"),
    ("cp1252", "áðéíóúýþæö"),
    ("mac_roman", _WESTERN),
    ("cp850", _WESTERN),
)
_SIGNS = "‘’“”„–—…•€£¥¢©®™°±×·«»§´½¼¾²ºªµ\xa0\xad"
_SIGN_IN_WORD = re.compile(r"(?<=[^\W\d_])[‘„•€£¥¢©®™°±×«»§½¼¾²ºªµ¡¿](?=[^\W\d_])")
_ACCENT_RUN = re.compile(r"[À-ɏ]{4,}|[a-z][À-ÖØ-Þ]")
_CODE_PAGES = (
    "cp1252 cp1250 cp1251 cp1253 cp1254 cp1255 cp1256 cp1257 cp1258 cp874 cp866 koi8_r iso8859_2 "
    "cp932 euc_jp gb18030 big5 cp949"
)
_SAMPLE_BYTES = 200_000
_CURE = "Save it as UTF-8, or name its encoding, as in --set data.encoding=cp1252."


@dataclass(frozen=True)
class Text:
    """A file's text in UTF-8, which is what Arrow parses, without a byte-order mark."""

    file: str
    data: bytes
    encoding: str
    notes: tuple[str, ...] = ()
    codec: str | None = None
    """The encoding of all its lines, unless that is UTF-8 for want of any other sign."""
    first_line: int = 1


def decode(data: bytes, file: str, encoding: str | None, first_line: int = 1) -> Text:
    mark, marked, title = _mark(data)
    if encoding is not None:
        _check_known(encoding)
    # The mark is proof, and lets one setting serve a folder in which only some files are legacy.
    if codec := marked or encoding:
        return Text(file, _convert(data[len(mark) :], codec, file, first_line), title or codec, (), codec, first_line)
    if wide := _unmarked_utf16(data):
        note = f"{file} looks like {wide} without a byte-order mark. If it is not, set data.encoding."
        return Text(file, _convert(data, wide, file, first_line), "UTF-16", (note,), wide, first_line)
    _refuse_binary(data, file)
    if _decodes(data, "utf-8"):
        return Text(file, _without_end_mark(data), "UTF-8", first_line=first_line)
    return _decode_legacy(data, file, first_line)


def wide_codec(head: bytes, encoding: str | None) -> str | None:
    """The encoding of a file that starts so, if its line breaks take more than one byte."""
    if encoding is not None:
        _check_known(encoding)
    codec = _mark(head)[1] or encoding or _unmarked_utf16(head)
    return codec if codec and codecs.lookup(codec).name.startswith(("utf-16", "utf-32")) else None


def as_utf8(chunks: Iterable[bytes], codec: str, file: str) -> Iterator[bytes]:
    try:
        yield from (text.encode() for text in codecs.iterdecode(chunks, codec))
    except UnicodeError as error:
        raise UserError(f"{file} is not valid {codec}.\n{_CURE}") from error


def has_utf8_lines(data: bytes) -> bool:
    """Whether so many lines are UTF-8, beyond ASCII, that the data is not all in one legacy encoding."""
    return _accented_lines(data.splitlines())[2]


def _mark(data: bytes) -> tuple[bytes, str, str]:
    return next((entry for entry in _MARKS if data.startswith(entry[0])), (b"", "", ""))


def _check_known(encoding: str) -> None:
    try:
        "a".encode(encoding)
    except (LookupError, ValueError) as error:
        raise UserError(
            f"data.encoding is {encoding!r}, which is no text encoding. Use a name such as utf-8 or cp1252."
        ) from error


def _convert(data: bytes, encoding: str, file: str, first_line: int) -> bytes:
    try:
        return _without_end_mark(data.decode(encoding).encode())
    except UnicodeDecodeError as error:
        line = first_line - 1 + len((data[: error.start].decode(encoding, "replace") + ".").encode().splitlines())
        raise UserError(f"{file}:{line} is not valid {encoding} (byte 0x{data[error.start]:02x}).\n{_CURE}") from error
    except UnicodeError as error:
        raise UserError(f"{file} is not valid {encoding}: {error}.\n{_CURE}") from error


def _without_end_mark(data: bytes) -> bytes:
    # Windows' `copy a.csv+b.csv` ends its result with Ctrl-Z.
    return data.removesuffix(b"\x1a")


def _decodes(data: bytes, encoding: str) -> bool:
    if data.isascii():
        return True
    decoder = codecs.getincrementaldecoder(encoding)()
    try:
        for start in range(0, len(data), 2**16):
            decoder.decode(data[start : start + 2**16])
        decoder.decode(b"", final=True)
    except UnicodeDecodeError:
        return False
    return True


def _unmarked_utf16(data: bytes) -> str | None:
    head = data[:8192]
    even, odd = head[::2].count(0), head[1::2].count(0)
    if len(data) % 2 or max(even, odd) < max(3, len(head) / 100) or min(even, odd) > max(even, odd) / 4:
        return None
    encoding = "utf-16-le" if odd > even else "utf-16-be"
    return encoding if max(even, odd) > len(head) / 4 or "\n".encode(encoding) in head else None


def _refuse_binary(data: bytes, file: str) -> None:
    head = data[:8192]
    controls = len(re.findall(rb"[\x00\x02-\x08\x0e-\x19]", head))
    if controls > max(4, len(head) / 50) or head.startswith((b"%PDF-", b"\x89PNG", b"\xff\xd8\xff")):
        raise UserError(
            f"{file} is neither text nor a table format that textmill reads.\n"
            "Save the data as CSV, JSON Lines, Parquet or xlsx. In a folder, pick the data files with a glob."
        )


def _accented_lines(lines: list[bytes]) -> tuple[list[int], list[int], bool]:
    """The lines that are not ASCII, those of them that are not UTF-8, and whether the others are UTF-8 on purpose."""
    accented = [index for index, line in enumerate(lines) if not line.isascii()]
    legacy = [index for index in accented if not _decodes(lines[index], "utf-8")]
    # Legacy text is valid UTF-8 only by rare accident, so many valid lines mean that two files were joined.
    return accented, legacy, bool(accented) and len(legacy) <= 0.8 * len(accented)


def _decode_legacy(data: bytes, file: str, first_line: int) -> Text:
    lines = data.splitlines(keepends=True)
    accented, legacy, mixed = _accented_lines(lines)
    chosen = legacy if mixed else accented
    evidence = b"".join(lines[index] for index in chosen)
    encoding = _guess_code_page(evidence)
    if encoding is None:
        raise UserError(f"{file}:{legacy[0] + first_line} is not UTF-8, and its encoding is not clear.\n{_CURE}")

    words = re.split("[ \t,;|]", lines[legacy[0]].decode(encoding, "replace"))
    example = next((word for word in words if not word.isascii()), "").strip()[:40]
    for index in chosen:
        lines[index] = _convert(lines[index], encoding, file, first_line + index)
    title = re.sub(r"^cp(125\d)$", r"Windows-\1", encoding)
    if mixed:
        places = name_lines(file, [index + first_line for index in legacy])
        note = f"{places}: not UTF-8, unlike other lines; read as {title}, as in {example!r}. Save it as UTF-8."
        title = f"UTF-8 and {title}"
    else:
        note = (
            f"{file} is not UTF-8; it was read as {title}, as in {example!r} on line {legacy[0] + first_line}. "
            "If that looks wrong, set data.encoding."
        )
    return Text(file, _without_end_mark(b"".join(lines)), title, (note,), None if mixed else encoding, first_line)


def _guess_code_page(evidence: bytes) -> str | None:
    lines = evidence.splitlines(keepends=True)
    sample = b"".join(lines[:: len(evidence) // _SAMPLE_BYTES + 1])
    fits = [(_misfit(sample, page, letters), page) for page, letters in _ALPHABETS if _decodes(evidence, page)]
    misfit, page = min(fits, key=lambda fit: fit[0], default=(1.0, ""))
    if misfit <= 0.05:
        return page

    candidates = [candidate for candidate in _CODE_PAGES.split() if _decodes(evidence, candidate)]
    # Short Japanese text passes for Korean with charset-normalizer, but hiragana leave no doubt.
    for japanese in {"cp932", "euc_jp"}.intersection(candidates):
        wide = re.findall(r"[^\x00-\x7f]", sample.decode(japanese))
        if sum("ぁ" <= char <= "ん" for char in wide) > 0.3 * len(wide):
            return japanese

    import charset_normalizer

    best = charset_normalizer.from_bytes(sample, cp_isolation=candidates).best() if candidates else None
    if best is not None:
        return best.encoding
    return page if misfit <= 0.5 else None


def _misfit(sample: bytes, page: str, letters: str) -> float:
    """The share of non-ASCII characters that text in this alphabet would not have."""
    text = sample.decode(page)
    counts = Counter(re.findall(r"[^\x00-\x7f]", text))
    expected = letters + letters.upper() + _SIGNS + "¡¿"
    strange = sum(count for char, count in counts.items() if char not in expected)
    strange += len(_SIGN_IN_WORD.findall(text)) + sum(map(len, _ACCENT_RUN.findall(text)))
    return strange / max(counts.total(), 1)
