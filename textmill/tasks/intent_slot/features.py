"""Dictionary features on words. Registered models carry a copy of this source."""

import json
from collections.abc import Mapping
from typing import Any

from textmill.tasks.tagging.words import Phrases, token_spans

Features = dict[int, dict[str, float]]
"""Weights by name, for each token that has any. As in PyText, tokens are what white space separates."""

_LARGEST_WEIGHT = 1e6
FEATURES_EXAMPLE = '[{"tokenIdx": 1, "features": {"drink": 0.8}}]'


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
