"""Reads a cell of slots, and finds out whether its offsets count characters or, as browsers do, UTF-16 units."""

import json
import re
from bisect import bisect_left
from collections.abc import Iterable
from itertools import accumulate
from typing import Any, NamedTuple

from textmill.tasks.intent_slot.words import word_spans

_NAME_KEYS = ("label", "slot", "name", "entity", "type")
_PYTEXT_SLOT = re.compile(r"\s*([0-9]+):([0-9]+):(.+)")
_TWO_UNITS = re.compile("[\U00010000-\U0010ffff]")


class Slot(NamedTuple):
    """A named span of a text. `start` and `end` count characters, and the end is excluded."""

    start: int
    end: int
    name: str


WrittenSlots = dict[Slot, str | None]
"""Slots with their offsets as written, each with the text that it says it covers, if it does."""


def parse_slots(cell: str) -> WrittenSlots:
    """Return the slots in a cell of JSON or of PyText's form. Raise a ValueError that says what to write."""
    cell = cell.strip()
    try:
        items = json.loads(cell) if cell.startswith("[") else [part for part in cell.split(",") if part.strip()]
        return {_parse_slot(item): _stated_text(item) for item in items}
    except (ValueError, TypeError, KeyError, RecursionError):
        raise ValueError(
            "the slots can't be read.\n"
            'Write them as 0:5:city,9:14:date or [{"start": 0, "end": 5, "label": "city"}], with each end after its '
            "start."
        ) from None


def _parse_slot(item: Any) -> Slot:
    if isinstance(item, dict):
        start = item["start"]
        end = item["end"]
        name = next((item[key] for key in _NAME_KEYS if key in item), None)
    elif isinstance(item, str) and (parts := _PYTEXT_SLOT.fullmatch(item)):
        start = int(parts[1])
        end = int(parts[2])
        name = parts[3]
    else:
        start, end, name = item
    if not (type(start) is type(end) is int and 0 <= start < end and isinstance(name, str) and name.strip()):
        raise ValueError
    return Slot(start, end, name.strip())


def _stated_text(item: Any) -> str | None:
    return item["text"] if isinstance(item, dict) and isinstance(item.get("text"), str) else None


def counts_utf16(rows: Iterable[tuple[str, WrittenSlots]]) -> bool:
    """Return whether more of the texts' slots fit as UTF-16 offsets than as offsets of characters."""
    return sum(_lead_of_utf16(text, slots) for text, slots in rows) > 0


def in_characters(text: str, slots: WrittenSlots, source_counts_utf16: bool) -> WrittenSlots:
    """Return the slots with offsets that count characters. A row that shows another unit than its source keeps it."""
    lead = _lead_of_utf16(text, slots)
    states_its_texts = any(slots.values())
    is_utf16 = lead >= 0 if source_counts_utf16 else lead > 0 and states_its_texts
    return _from_utf16(text, slots) if is_utf16 else slots


def misses_stated_text(text: str, slots: WrittenSlots) -> bool:
    """Return whether some slot covers another text than it says, other than by case or white space."""
    return any(
        stated and stated.casefold().split() != text[slot.start : slot.end].casefold().split()
        for slot, stated in slots.items()
    )


def _lead_of_utf16(text: str, slots: WrittenSlots) -> int:
    """Return how many more of the slots fit the text if their offsets count UTF-16 units."""
    if not _TWO_UNITS.search(text):
        return 0
    return _count_fitting(text, _from_utf16(text, slots)) - _count_fitting(text, slots)


def _count_fitting(text: str, slots: WrittenSlots) -> int:
    """Count the slots that cover the text they state, or whole words if they state none."""
    words = word_spans(text)
    starts = {start for start, _ in words}
    ends = {end for _, end in words}
    return sum(
        text[slot.start : slot.end].strip() == stated.strip() if stated else slot.start in starts and slot.end in ends
        for slot, stated in slots.items()
    )


def _from_utf16(text: str, slots: WrittenSlots) -> WrittenSlots:
    """Return the slots with their UTF-16 offsets converted. One that is past the text's end stays past it."""
    units = list(accumulate((2 if _TWO_UNITS.match(char) else 1 for char in text), initial=0))
    return {
        Slot(bisect_left(units, slot.start), bisect_left(units, slot.end), slot.name): stated
        for slot, stated in slots.items()
    }
