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
    """Return the start and end of each word.

    Words are runs of letters, runs of digits and single signs, so that a slot can end before `?` or `'s`.
    """
    return [word.span() for word in _WORD.finditer(text)]


def token_spans(text: str) -> list[tuple[int, int]]:
    """Return the start and end of each token in PyText's sense: what white space separates."""
    return [token.span() for token in re.finditer(r"\S+", text)]


def phrase_key(text: str) -> str:
    """Return a key that is equal for phrases that differ only in case, white space or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", word).casefold() for word in _WORD.findall(text))


def is_weight(value: Any) -> bool:
    """Return whether a value is a number, and small enough for a weight."""
    return type(value) in (int, float) and abs(value) <= _LARGEST_WEIGHT


def parse_features(cell: str) -> Features:
    """Return the features in a cell. Raise ValueError unless it is empty or in PyText's form."""
    features: Features = {}
    try:
        entries = json.loads(cell.strip() or "[]")
        if isinstance(entries, dict):
            entries = entries["tokenFeatList"]
        for entry in entries:
            token = entry["tokenIdx"]
            weights = entry["features"]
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
        """Yield the start, end and key of every match: from the left, and the longest first."""
        spans = word_spans(text) if self._keys else []
        words = [phrase_key(text[start:end]) for start, end in spans]
        for first in range(len(words)):
            for end in range(min(len(words), first + self._most_words), first, -1):
                if (key := " ".join(words[first:end])) in self._keys:
                    yield spans[first][0], spans[end - 1][1], key


class Gazetteer:
    """A dictionary that gives features to phrases, such as `drink` to "green tea"."""

    def __init__(self, entries: Mapping[str, Mapping[str, float]]) -> None:
        """`entries` holds the features of each `phrase_key`."""
        self._entries = entries
        self._phrases = Phrases(entries)

    def feature_spans(self, text: str, row_features: Features) -> list[tuple[int, int, Mapping[str, float]]]:
        """Return the start, end and features of each phrase that matches, and then of each token in `row_features`."""
        spans = [(start, end, self._entries[key]) for start, end, key in self._phrases.find(text)]
        if row_features:
            tokens = token_spans(text)
            spans += [(*tokens[token], weights) for token, weights in row_features.items()]
        return spans
