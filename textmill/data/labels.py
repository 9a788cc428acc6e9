"""Turns the spellings in a label column into classes."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal

from textmill.runtime.errors import UserError
from textmill.runtime.privacy import quoted

MAX_CLASSES = 10_000

# Only whole numbers without leading zeros: "007" is a code, and "1.10" may be a section beside "1.1".
_WHOLE_NUMBER = re.compile(r"([+-]?)(0|[1-9][0-9]*)(?:\.0+)?")
# As numpy's savetxt writes numbers. The exponent's sign tells it from a code such as "1e3".
_SCIENTIFIC = re.compile(r"[+-]?[0-9](?:\.[0-9]+)?[eE]\+0[0-9]")
_NUMBER = re.compile(r"[+-]?[0-9]+(?:\.[0-9]+)?")
_LOOKALIKES = str.maketrans({"\ufeff": None, "\u200b": None, "\u2212": "-"})
_NEGATIVE_POSITIVE = (
    ("0", "1"),
    ("-1", "1"),
    ("no", "yes"),
    ("n", "y"),
    ("false", "true"),
    ("neg", "pos"),
    ("negative", "positive"),
)


def label_key(spelling: str) -> str:
    """Return the key that all spellings of one class share. Stored fingerprints depend on it, so it never changes."""
    return _tidy(unicodedata.normalize("NFKC", spelling).casefold())


class LabelMap:
    """Gives a label, however it is spelled, its name under data.label_map."""

    def __init__(self, renames: Mapping[str, str]) -> None:
        # A new name stands for itself, so that it also decides how the class is spelled.
        self._names = {label_key(new): new for new in renames.values()}
        self._names |= {label_key(old): new for old, new in renames.items()}

    def __call__(self, label: str) -> str:
        """Return the label's new name, or the label itself if it has none."""
        return self._names.get(label_key(label), label) if self._names else label


def name_classes(counts: Mapping[str, int], known: Sequence[str] = ()) -> tuple[dict[str, str], list[str]]:
    """Return the class name of each spelling, and notes on the spellings that were merged.

    A class takes its name from `known`, the previous model's labels, or else from its commonest spelling.
    """
    known_names = {label_key(name): name for name in known}
    classes: dict[str, list[str]] = {}
    for spelling in sorted(counts):
        classes.setdefault(label_key(spelling), []).append(spelling)

    names: dict[str, str] = {}
    notes = []
    for key, spellings in sorted(classes.items()):
        name = known_names.get(key) or _commonest({spelling: counts[spelling] for spelling in spellings})
        names.update(dict.fromkeys(spellings, name))
        if len(spellings) > 1:
            merged = ", ".join(f"{quoted(spelling)} ({counts[spelling]:,})" for spelling in spellings)
            notes.append(f"The labels {merged} count as one class, {quoted(name)}.")
    return names, notes


def name_classes_of_splits(
    counts: Mapping[str, Mapping[str, int]], known: Sequence[str], label_map: Mapping[str, str]
) -> tuple[dict[str, str], list[str]]:
    """Return `name_classes` of all splits, after data.label_map.

    Training's spellings name the classes, so a test file can't rename one.
    """
    names_in_train, notes = name_classes(counts["train"], known)
    spellings = sum(map(Counter, counts.values()), Counter[str]())
    names, all_notes = name_classes(spellings, sorted(set(names_in_train.values())))
    rename = LabelMap(label_map)
    return {spelling: rename(name) for spelling, name in names.items()}, all_notes or notes


def order_classes(names: Iterable[str]) -> list[str]:
    """Return the distinct names in class-id order: numbers by value, then words regardless of case."""

    def rank(name: str) -> tuple[bool, Decimal, str, str]:
        key = label_key(name)
        is_number = _NUMBER.fullmatch(key) is not None
        return not is_number, Decimal(key if is_number else 0), key, name

    return sorted(set(names), key=rank)


def guess_positive(counts: Mapping[str, int]) -> str:
    """Return the positive one of two classes: by convention, else the rarer, else the later in class order."""
    by_key = {label_key(name): name for name in counts}
    for negative, positive in _NEGATIVE_POSITIVE:
        if by_key.keys() == {negative, positive}:
            return by_key[positive]
    return min(reversed(order_classes(counts)), key=counts.__getitem__)


def check_class_count(count: int, column: str) -> None:
    """Raise UserError if a column has so many values that it can hardly be the label."""
    if count > MAX_CLASSES:
        raise UserError(
            f"The column {column!r} has {count:,} different labels; the limit is {MAX_CLASSES:,} classes.\n"
            "If that is not the label column, name the right one with --set data.label=COLUMN."
        )


def _tidy(spelling: str) -> str:
    """Return the spelling with its white space collapsed, and a whole number in its plainest form."""
    text = " ".join(unicodedata.normalize("NFC", spelling.translate(_LOOKALIKES)).split())
    plain = f"{Decimal(text):f}" if _SCIENTIFIC.fullmatch(text) else text
    if number := _WHOLE_NUMBER.fullmatch(plain):
        sign, digits = number.groups()
        return f"-{digits}" if sign == "-" and digits != "0" else digits
    return text


def _commonest(counts: Mapping[str, int]) -> str:
    totals = Counter[str]()
    for spelling, count in counts.items():
        totals[_tidy(spelling)] += count
    # Lower case sorts last, so it wins a tie.
    return max(totals, key=lambda name: (totals[name], name))
