"""Words, and the dictionary features on them. Registered models carry a copy of this source."""

import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

Features = dict[int, dict[str, float]]
"""Weights by name, for each token that has any. As in PyText, tokens are what white space separates."""

_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"  # Thai, Lao, kana and Han: any character may start a word
_WORD = re.compile(rf"\d+|(?:[^\W\d_{_UNSPACED}][\u0300-\u036f]*)+|\S")
_LARGEST_WEIGHT = 1e6
FEATURES_EXAMPLE = '[{"tokenIdx": 1, "features": {"drink": 0.8}}]'


def word_spans(text: str) -> list[tuple[int, int]]:
    """Runs of letters, runs of digits and single signs, so that a slot can end before `?` or `'s`."""
    return [word.span() for word in _WORD.finditer(text)]


def token_spans(text: str) -> list[tuple[int, int]]:
    return [token.span() for token in re.finditer(r"\S+", text)]


def phrase_key(text: str) -> str:
    """Equal for phrases that differ only in case, white space or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", word).casefold() for word in _WORD.findall(text))


def is_weight(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) <= _LARGEST_WEIGHT


def parse_features(cell: str) -> Features:
    """Raises ValueError unless the cell is empty or in PyText's form."""
    features: Features = {}
    try:
        entries = json.loads(cell.strip() or "[]")
        for entry in entries["tokenFeatList"] if isinstance(entries, dict) else entries:
            token, weights = entry["tokenIdx"], entry["features"]
            if type(token) is not int or token < 0 or not all(map(is_weight, weights.values())):
                raise ValueError
            features.setdefault(token, {}).update({name: float(weight) for name, weight in weights.items()})
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        raise ValueError(
            f"the dictionary features can't be read.\nWrite them as {FEATURES_EXAMPLE}, with weights up to a million."
        ) from None
    return {token: weights for token, weights in features.items() if weights}


class Phrases:
    """Finds known phrases, given by their `phrase_key`, as whole words of a text."""

    def __init__(self, keys: Iterable[str]) -> None:
        self._keys = set(keys)
        self._most_words = max((key.count(" ") + 1 for key in self._keys), default=0)

    def find(self, text: str) -> Iterator[tuple[int, int, str]]:
        """The start, end and key of every match: from the left, and the longest first."""
        spans = word_spans(text) if self._keys else []
        words = [phrase_key(text[start:end]) for start, end in spans]
        for first in range(len(words)):
            for end in range(min(len(words), first + self._most_words), first, -1):
                if (key := " ".join(words[first:end])) in self._keys:
                    yield spans[first][0], spans[end - 1][1], key


class Gazetteer:
    def __init__(self, entries: Mapping[str, Mapping[str, float]]) -> None:
        """`entries` holds the features of each `phrase_key`."""
        self._entries, self._phrases = entries, Phrases(entries)

    def marks(self, text: str, own: Features) -> list[tuple[int, int, Mapping[str, float]]]:
        """Stretches of the text with their features: its matches, and then the row's own."""
        found = [(start, end, self._entries[key]) for start, end, key in self._phrases.find(text)]
        tokens = token_spans(text) if own else []
        return [*found, *((*tokens[token], weights) for token, weights in own.items())]
