"""A text's words, and known phrases among them. Registered models carry a copy of this source."""

import re
import unicodedata
from collections.abc import Iterable, Iterator

_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"  # Thai, Lao, kana and Han: any character may start a word
_WORD = re.compile(rf"\d+|(?:[^\W\d_{_UNSPACED}][\u0300-\u036f]*)+|\S")


def word_spans(text: str) -> list[tuple[int, int]]:
    """Return the start and end of each word.

    Words are runs of letters, runs of digits and single signs, so that a span can end before `?` or `'s`.
    """
    return [word.span() for word in _WORD.finditer(text)]


def token_spans(text: str) -> list[tuple[int, int]]:
    """Return the start and end of each token in PyText's sense: what white space separates."""
    return [token.span() for token in re.finditer(r"\S+", text)]


def phrase_key(text: str) -> str:
    """Return a key that is equal for phrases that differ only in case, white space or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", word).casefold() for word in _WORD.findall(text))


class Phrases:
    """Finds known phrases, given by their `phrase_key`, as whole words of a text."""

    def __init__(self, keys: Iterable[str]) -> None:
        self._keys = set(keys)
        self._beginnings = {key[: space.start()] for key in self._keys for space in re.finditer(" ", key)}

    def find(self, text: str) -> Iterator[tuple[int, int, str]]:
        """Yield the start, end and key of every match: from the left, and the longest first."""
        spans = word_spans(text) if self._keys else []
        words = [phrase_key(text[start:end]) for start, end in spans]
        for first in range(len(words)):
            keys = [words[first]]
            while keys[-1] in self._beginnings and first + len(keys) < len(words):
                keys.append(f"{keys[-1]} {words[first + len(keys)]}")
            for more_words, key in reversed(list(enumerate(keys))):
                if key in self._keys:
                    yield spans[first][0], spans[first + more_words][1], key
