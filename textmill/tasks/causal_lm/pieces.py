"""Cuts a running text into the pieces that stand for rows.

The cuts follow the content, so text that was there before gives the same pieces after the corpus has grown, and the
gate can tell what the champion saw. Like a row's hash, they must never change between releases.
"""

import re
import zlib
from collections.abc import Iterator

_SHORTEST, _USUAL_REST, _LONGEST = 48, 80, 1024
# A line with the white space before it. A cut ahead of white space leaves a subword tokenizer's tokens as they are.
_LINE = re.compile(r"\s*\S(?:[^\n]*\S)?")


def piece_starts(text: str) -> list[int]:
    starts = [0]
    for start, end in _lines(text):
        size = end - starts[-1]
        # The chance of a cut grows with the line's length, which gives verse and prose pieces of similar size.
        chosen = zlib.crc32(text[start:end].lstrip().encode()) % _USUAL_REST < end - start
        if (chosen and size >= _SHORTEST) or size >= _LONGEST:
            starts.append(end)
    if len(starts) > 1 and not text[starts[-1] :].strip():
        starts.pop()
    return starts


def _lines(text: str) -> Iterator[tuple[int, int]]:
    """Very long lines come in parts, cut before a space where there is one."""
    for line in _LINE.finditer(text.rstrip()):
        start, end = line.span()
        while end - start > _LONGEST:
            space = text.rfind(" ", start + _SHORTEST, start + _LONGEST // 4)
            cut = space if space >= 0 else start + _LONGEST // 4
            yield start, cut
            start = cut
        yield start, end
