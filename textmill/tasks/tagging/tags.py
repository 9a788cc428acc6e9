"""Between a text's spans and the tags of its words. Registered models carry a copy of this source.

A word's tag is read at its first token. Tag 0 is outside any span. A span with the name number n begins with tag 2n + 1
and continues with tag 2n + 2.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from textmill.tasks.tagging.words import word_spans

NO_TAG = -100
"""The tag of padding, and of words in a span whose name training never saw. The loss ignores them."""


class Token(NamedTuple):
    """A token that stands for the characters from `start` to `end`. `position` is its place among all tokens."""

    position: int
    start: int
    end: int


class TaggedWord(NamedTuple):
    """A word's characters, the tag that a model gave it, and that tag's probability."""

    start: int
    end: int
    tag: int
    score: float


class FoundSpan(NamedTuple):
    """A span that a model found: its characters, the number of its name, and its least certain tag's probability."""

    start: int
    end: int
    number: int
    score: float


def tag_names(names: Iterable[str]) -> list[str]:
    """Return what IOB2 calls each tag."""
    return ["O", *(f"{place}-{name}" for name in names for place in "BI")]


def text_tokens(text: str, offsets: Sequence[tuple[int, int]], segments: Sequence[int | None]) -> list[Token]:
    """Return the tokens that stand for characters of the text, other than white space.

    Offsets in a second segment count from its own start, and so are no places in the text.
    """
    return [
        Token(position, start, end)
        for position, (start, end) in enumerate(offsets)
        if segments[position] == 0 and text[start:end].strip()
    ]


def align_words(text: str, tokens: list[Token]) -> dict[str, list[int]]:
    """Return each word's first token, start and end, as `word_tokens`, `word_starts` and `word_ends`.

    Words that share their first token count as one. Those that have no token, being cut off, are left out.
    """
    token_ends = [token.end for token in tokens]
    words: dict[int, tuple[int, int]] = {}
    for start, end in word_spans(text):
        first = bisect_right(token_ends, start)
        if first < len(tokens) and tokens[first].start < end:
            position = tokens[first].position
            first_start = words[position][0] if position in words else start
            words[position] = (first_start, end)
    return {
        "word_tokens": list(words),
        "word_starts": [start for start, _ in words.values()],
        "word_ends": [end for _, end in words.values()],
    }


def word_tags(spans: Iterable[tuple[int, int, int | None]], starts: Sequence[int], ends: Sequence[int]) -> list[int]:
    """Return the tag of each word, given each span's start, end and number, or None for an unknown name.

    A word belongs to the span that it overlaps.
    """
    tags = [0] * len(starts)
    for start, end, number in spans:
        inside = range(bisect_right(ends, start), bisect_left(starts, end))
        for word in inside:
            if number is None:
                tags[word] = NO_TAG
            elif word == inside[0]:
                tags[word] = 2 * number + 1
            else:
                tags[word] = 2 * number + 2
    return tags


def best_tags(log_probabilities: NDArray[Any], starts_inside: bool = False) -> list[int]:
    """Return the likeliest tags by Viterbi, under the one rule that only a span that has begun can continue.

    With `starts_inside`, the first word may continue one.
    """
    words, size = log_probabilities.shape
    beginning = np.arange(1, size - 1, 2)
    continuing = beginning + 1
    best = np.zeros(size)
    if not starts_inside:
        best[1:] = -np.inf
    came_from = np.zeros((words, size), dtype=np.int64)
    for word in range(words):
        came_from[word] = best.argmax()
        came_from[word, continuing] = np.where(best[beginning] >= best[continuing], beginning, continuing)
        best = best[came_from[word]] + log_probabilities[word]
    tags = []
    tag = int(best.argmax())
    for word in reversed(range(words)):
        tags.append(tag)
        tag = int(came_from[word, tag])
    return tags[::-1]


def tagged_words(
    log_probabilities: NDArray[Any], tags: Sequence[int], starts: Sequence[int], ends: Sequence[int]
) -> list[TaggedWord]:
    """Return each word with the tag that was chosen for it."""
    scores = np.exp(log_probabilities[np.arange(len(tags)), np.array(tags, dtype=int)]).tolist()
    return list(map(TaggedWord, starts, ends, tags, scores))


def join_words(words: Iterable[TaggedWord]) -> list[FoundSpan]:
    """Return the spans that tagged words make. As in conlleval, a tag that has nothing to continue begins one."""
    found: list[FoundSpan] = []
    before = 0
    for word in words:
        if word.tag and word.tag % 2 == 0 and before in (word.tag - 1, word.tag):
            found[-1] = found[-1]._replace(end=word.end, score=min(word.score, found[-1].score))
        elif word.tag:
            found.append(FoundSpan(word.start, word.end, (word.tag - 1) // 2, word.score))
        before = word.tag
    return found


def best_spans(log_probabilities: NDArray[Any], starts: Sequence[int], ends: Sequence[int]) -> list[FoundSpan]:
    """Return the spans of the likeliest valid tagging of these words. The probabilities may go on, for padding."""
    tags = best_tags(log_probabilities[: len(starts)])
    return join_words(tagged_words(log_probabilities, tags, starts, ends))


def named_spans(text: str, found: Iterable[FoundSpan], names: Sequence[str]) -> list[dict[str, Any]]:
    """Return spans as a registered model gives them."""
    return [
        {"label": names[number], "start": start, "end": end, "text": text[start:end], "score": score}
        for start, end, number, score in found
    ]
