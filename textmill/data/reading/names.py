"""Recognises column names, numbers and dates, and says when two names are the same."""

import re
import unicodedata
from collections.abc import Sequence


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


TEXT_NAMES = _words(
    "text texts sentence review review_text comment comment_text message content body tweet utterance query "
    "question document description headline title phrase sms input prompt feedback"
)
LABEL_NAMES = _words(
    "label labels class category target sentiment intent rating stars polarity topic tag emotion answer "
    "label_text label_name label_id class_id class_index category_id intent_id score"
)
SPLIT_NAMES = {
    "train": ("train", "training"),
    "validation": ("validation", "valid", "val", "dev"),
    "test": ("test", "testing"),
}

_ID_NAME = re.compile(r"(.*_)?(id|idx|index|uuid|guid|key)|id_.*|#|no|nr|row|unnamed.*|index_level_\d+")
_NUMBER = re.compile(r"[+\-\u2212]?(\d+([.,]\d*)?|\.\d+)([eE][+-]?\d+)?")
_DAY = r"\d{4}[-/]\d\d[-/]\d\d|\d\d?[./]\d\d?[./]\d{2,4}|(\d\d?[ -]\w{3,9}|\w{3,9} \d\d?,)[ -]\d{4}"
_DATE = re.compile(rf"({_DAY})([ T]\d\d?:.{{0,22}})?|\w{{3}} \w{{3}} \d\d \d\d:\d\d:\d\d \S+ \d{{4}}")


def tidy_name(name: str) -> str:
    """Return the name without byte-order marks, and with its white space collapsed."""
    return " ".join(name.replace("\ufeff", "").split())


def name_key(name: str) -> str:
    """Return a key that is equal for names that differ only in case, spaces, hyphens or underscores."""
    return re.sub(r"[ _-]+", "_", tidy_name(unicodedata.normalize("NFKC", name)).casefold()).strip("_")


def is_id_name(name: str) -> bool:
    """Return whether the name is that of an id or a row number, such as `userId` or `Unnamed: 0`."""
    key = name_key(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name))
    return key not in LABEL_NAMES and _ID_NAME.fullmatch(key) is not None


def is_known_name(name: str) -> bool:
    """Return whether the name is a usual one for a text, label or id column."""
    key = name_key(name)
    return key in TEXT_NAMES or key in LABEL_NAMES or key in ("id", "idx", "index")


def split_named(name: str) -> str | None:
    """Return the one split that a word of the name stands for, as `val` in `oos_val` does, or None."""
    words = set(re.split(r"[^a-z]+", name.lower()))
    splits = [split for split, names in SPLIT_NAMES.items() if words.intersection(names)]
    return splits[0] if len(splits) == 1 else None


def is_number(cell: str) -> bool:
    """Return whether the cell is a number, with a decimal point or a decimal comma."""
    return _NUMBER.fullmatch(cell.strip()) is not None


def is_date(cell: str) -> bool:
    """Return whether the cell is a date in a common form, with or without a time."""
    return _DATE.fullmatch(cell.strip()) is not None


def named_hints(columns: Sequence[str | int]) -> set[str]:
    """Return the `name_key` of each column that the user gave by name rather than by number."""
    return {name_key(column) for column in columns if isinstance(column, str) and not column.isdecimal()}


def unique_names(header: Sequence[str]) -> list[str]:
    """Return distinct column names: an empty one becomes the column's number, and a repeat "name (2)"."""
    names: dict[str, None] = {}
    for number, cell in enumerate(header):
        # A JSON key can hold half of an emoji, which Arrow can't store.
        base = tidy_name(cell).encode(errors="replace").decode() or str(number)
        name = base
        repeat = 1
        while name in names:
            repeat += 1
            name = f"{base} ({repeat})"
        names[name] = None
    return list(names)
