"""Reads a text's named spans: from tags, or from offsets that count characters or, as browsers do, UTF-16 units.

`noun` is what a task's messages call a span, such as `slot`.
"""

import ast
import json
import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import pyarrow as pa

from textmill.data.reading import Table
from textmill.data.reading.conll import is_tag
from textmill.data.splits import iter_values
from textmill.runtime.errors import UserError
from textmill.runtime.privacy import quoted
from textmill.runtime.text import counted
from textmill.tasks.tagging.words import word_spans

SERVED_SPAN = {"label": str, "start": int, "end": int, "text": str, "score": float}
"""The fields of a span in a prediction."""

_NAME_KEYS = ("label", "slot", "name", "entity", "type")
_PYTEXT_SPAN = re.compile(r"\s*([0-9]+):([0-9]+):(.+)")
_SPAN_CELL = re.compile(r"\s*(\[\s*[\[({]|\d+:\d+:)")
_TWO_UNITS = re.compile("[\U00010000-\U0010ffff]")


class Span(NamedTuple):
    """A named span of a text. `start` and `end` count characters, and the end is excluded."""

    start: int
    end: int
    name: str


WrittenSpans = dict[Span, str | None]
"""Spans with their offsets as written, each with the text that it says it covers, if it does."""


def spans_in(column: pa.ChunkedArray) -> Iterator[list[Span]]:
    """Yield the spans of each parsed row, which holds them as JSON."""
    for cell in iter_values(column):
        yield [Span(*span) for span in json.loads(cell)]


def trimmed(text: str, spans: Iterable[Span]) -> list[Span]:
    """Return the distinct spans in order, without the white space at their edges, which no prediction has."""
    found = set()
    for span in spans:
        covered = text[span.start : span.end]
        start = span.start + len(covered) - len(covered.lstrip())
        found.add(Span(start, start + len(covered.strip()), span.name))
    return sorted(found)


def fault_of(text: str, spans: Sequence[Span], noun: str) -> str | None:
    """Return the reason why a text with these spans can't be trained on, or None."""
    tight = trimmed(text, spans)
    if any(span.end > len(text) for span in spans):
        return f"a_{noun}_outside_the_text"
    if any(span.start == span.end for span in tight):
        return f"an_empty_{noun}"
    if any(left.end > right.start for left, right in pairwise(tight)):
        return f"overlapping_{noun}s"
    return None


def partial_word_notes(rows: pa.Table, column: str, table: Table, noun: str) -> list[str]:
    """Return a note if some span in a column of parsed rows starts or ends inside a word."""
    places = []
    for text, spans, number in zip(
        iter_values(rows["text"]), spans_in(rows[column]), iter_values(rows["source_row"]), strict=True
    ):
        if not spans:
            continue
        edges = {edge for word in word_spans(text) for edge in word}
        if any(span.start not in edges or span.end not in edges for span in spans):
            places.append(number)
    if not places:
        return []
    return [
        f"A {noun} starts or ends inside a word in {counted(len(places), 'row')}, such as {table.where(places[0])}. "
        "The model marks whole words, so it can't get those right. Offsets count characters, and exclude the end."
    ]


# From tags


def spans_from_tags(tokens: Sequence[tuple[int, int]], tags: Sequence[str]) -> list[Span]:
    """Return the spans that tags of IOB1, IOB2, BIOES or BILUO mark, given each token's start and end.

    As in conlleval, a tag that has nothing to continue begins a span. Raise a ValueError that says what to write.
    """
    if len(tokens) != len(tags):
        raise ValueError(f"{counted(len(tags), 'tag')} for {counted(len(tokens), 'word')}.\nGive each word one tag.")
    spans: list[Span] = []
    for (start, end), tag, before in zip(tokens, tags, ["O", *tags], strict=False):
        if not is_tag(tag):
            raise ValueError(f"{quoted(tag)} is no tag.\nWrite O, B-name or I-name.")
        if tag[0] in "IEL" and before[0] in "BI" and before[2:] == tag[2:]:
            spans[-1] = spans[-1]._replace(end=end)
        elif tag != "O":
            spans.append(Span(start, end, tag[2:]))
    return spans


# From offsets


def read_spans(
    table: Table, texts: Callable[[], Iterable[str]], column: str, noun: str, notes: list[str]
) -> Iterator[tuple[str, list[Span]]]:
    """Yield each row's text and its spans, with offsets that count characters. Raise UserError for a bad cell.

    `texts()` gives each row's text, and is called twice. After the last row, what is odd is added to `notes`.
    """

    def written_rows() -> Iterator[tuple[str, WrittenSpans]]:
        for number, (text, cell) in enumerate(zip(texts(), iter_values(table.cells[column]), strict=True)):
            try:
                yield text, parse_spans(cell or "", noun)
            except ValueError as error:
                raise UserError(f"{table.where(number)}: {error}") from None

    is_utf16 = _counts_utf16(written_rows())
    moved = []
    missed = []
    for number, (text, written) in enumerate(written_rows()):
        spans = _in_characters(text, written, is_utf16)
        if spans != written:
            moved.append(number)
        if _misses_stated_text(text, spans):
            missed.append(number)
        yield text, list(spans)

    if moved:
        notes.append(
            "Offsets count UTF-16 units, in which an emoji is two, and were converted in "
            f"{counted(len(moved), 'row')}, such as {table.where(moved[0])}."
        )
    if missed:
        notes.append(
            f"A {noun}'s offsets don't cover the text that it states in {counted(len(missed), 'row')}, such as "
            f"{table.where(missed[0])}. The offsets were used: they should count characters, and exclude the end."
        )


def is_span_cell(cell: str) -> bool:
    """Return whether a cell starts as a list of spans does, and so holds no tags."""
    return _SPAN_CELL.match(cell) is not None


def parse_spans(cell: str, noun: str) -> WrittenSpans:
    """Return the spans in a cell of JSON or of PyText's form. Raise a ValueError that says what to write."""
    cell = cell.strip()
    try:
        if cell.startswith(("[(", "[{'")) or cell.endswith("']]"):  # as pandas writes a list into a CSV file
            items = ast.literal_eval(cell)
        else:
            items = json.loads(cell) if cell.startswith("[") else [part for part in cell.split(",") if part.strip()]
        return {_parse_span(item): _stated_text(item) for item in items}
    except (ValueError, TypeError, KeyError, SyntaxError, RecursionError, MemoryError):
        raise ValueError(
            f"the {noun}s can't be read.\n"
            'Write them as 0:5:city,9:14:date or [{"start": 0, "end": 5, "label": "city"}], with each end after its '
            "start."
        ) from None


def _parse_span(item: Any) -> Span:
    if isinstance(item, dict):
        start = item["start"]
        end = item["end"]
        name = next((item[key] for key in _NAME_KEYS if key in item), None)
    elif isinstance(item, str) and (parts := _PYTEXT_SPAN.fullmatch(item)):
        start = int(parts[1])
        end = int(parts[2])
        name = parts[3]
    else:
        start, end, name = item
    if not (type(start) is type(end) is int and 0 <= start < end and isinstance(name, str) and name.strip()):
        raise ValueError
    return Span(start, end, name.strip())


def _stated_text(item: Any) -> str | None:
    return item["text"] if isinstance(item, dict) and isinstance(item.get("text"), str) else None


def _counts_utf16(rows: Iterable[tuple[str, WrittenSpans]]) -> bool:
    """Return whether more of the texts' spans fit as UTF-16 offsets than as offsets of characters."""
    return sum(_lead_of_utf16(text, spans) for text, spans in rows) > 0


def _in_characters(text: str, spans: WrittenSpans, source_counts_utf16: bool) -> WrittenSpans:
    """Return the spans with offsets that count characters. A row that shows another unit than its source keeps it."""
    lead = _lead_of_utf16(text, spans)
    states_its_texts = any(spans.values())
    is_utf16 = lead >= 0 if source_counts_utf16 else lead > 0 and states_its_texts
    return _from_utf16(text, spans) if is_utf16 else spans


def _misses_stated_text(text: str, spans: WrittenSpans) -> bool:
    """Return whether some span covers another text than it says, other than by case or white space."""
    return any(
        stated and stated.casefold().split() != text[span.start : span.end].casefold().split()
        for span, stated in spans.items()
    )


def _lead_of_utf16(text: str, spans: WrittenSpans) -> int:
    """Return how many more of the spans fit the text if their offsets count UTF-16 units."""
    if not _TWO_UNITS.search(text):
        return 0
    return _count_fitting(text, _from_utf16(text, spans)) - _count_fitting(text, spans)


def _count_fitting(text: str, spans: WrittenSpans) -> int:
    """Count the spans that cover the text they state, or whole words if they state none."""
    words = word_spans(text)
    starts = {start for start, _ in words}
    ends = {end for _, end in words}
    return sum(
        text[span.start : span.end].strip() == stated.strip() if stated else span.start in starts and span.end in ends
        for span, stated in spans.items()
    )


def _from_utf16(text: str, spans: WrittenSpans) -> WrittenSpans:
    """Return the spans with their UTF-16 offsets converted. One that is past the text's end stays past it."""
    units = list(accumulate((2 if _TWO_UNITS.match(char) else 1 for char in text), initial=0))
    return {
        Span(bisect_left(units, span.start), bisect_left(units, span.end), span.name): stated
        for span, stated in spans.items()
    }
