"""What the cells of one row mean. A cell that can't be read raises ValueError with cause and cure."""

import json
import math
import re
from typing import Any, NamedTuple

from textmill.tasks.intent_slot.words import Features, is_weight

SLOT_COLUMNS = ("slots", "spans", "entities")
_NAME_KEYS = ("label", "slot", "name", "entity", "type")
_PYTEXT_SLOT = re.compile(r"\s*([0-9]+):([0-9]+):(.+)")


class Slot(NamedTuple):
    """In characters, the end excluded."""

    start: int
    end: int
    name: str


def parse_slots(cell: str) -> list[Slot]:
    cell = cell.strip()
    try:
        items = json.loads(cell) if cell.startswith("[") else [part for part in cell.split(",") if part.strip()]
        return sorted(set(map(_slot, items)))
    except (ValueError, TypeError, KeyError, RecursionError):
        raise ValueError(
            "the slots can't be read.\n"
            'Write them as 0:5:city,9:14:date or [{"start": 0, "end": 5, "label": "city"}], with each end after its '
            "start."
        ) from None


def _slot(item: Any) -> Slot:
    if isinstance(item, dict):
        item = item["start"], item["end"], next((item[key] for key in _NAME_KEYS if key in item), None)
    elif isinstance(item, str) and (parts := _PYTEXT_SLOT.fullmatch(item)):
        item = int(parts[1]), int(parts[2]), parts[3]
    start, end, name = item
    if not (type(start) is type(end) is int and 0 <= start < end and isinstance(name, str) and name.strip()):
        raise ValueError
    return Slot(start, end, name.strip())


def trimmed(slot: Slot, text: str) -> Slot:
    """Without the white space at its edges, which no prediction has."""
    covered = text[slot.start : slot.end]
    start = slot.start + len(covered) - len(covered.lstrip())
    return Slot(start, start + len(covered.strip()), slot.name)


def last_turn(cell: str, context: str) -> tuple[str, str]:
    """The text of a text cell, and the context with the cell's earlier turns."""
    *earlier, text = parse_turns(cell)
    return text, "\n".join(turn for turn in [context, *earlier] if turn.strip())


def parse_turns(cell: str) -> list[str]:
    """A JSON list of strings is a conversation. Anything else is one turn."""
    try:
        turns = json.loads(cell) if cell.lstrip().startswith("[") else None
    except (ValueError, RecursionError):
        turns = None
    if isinstance(turns, list) and all(isinstance(turn, str) for turn in turns):
        return turns or [""]
    return [cell]


def parse_weight(cell: str, name: str) -> float | None:
    if not cell.strip():
        return None
    try:
        weight = float(cell)
    except ValueError:
        weight = math.nan
    if not is_weight(weight) or weight < 0:
        raise ValueError(f"{name} is {cell[:30]!r}.\nWrite a number from 0 to a million, or nothing for the default.")
    return weight


def spelled_features(features: Features) -> str:
    """In one spelling, which `parse_features` reads back."""
    entries = [{"tokenIdx": token, "features": features[token]} for token in sorted(features)]
    return json.dumps(entries, sort_keys=True) if entries else ""
