"""Between slots and the tags of words. Registered models carry a copy of this source.

Tag 0 is outside any slot. Slot n begins with tag 2n + 1 and goes on with tag 2n + 2.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

NO_TAG = -100
"""For padding, and for words of a slot that training never saw. The loss passes over them."""


class Found(NamedTuple):
    start: int
    end: int
    slot: int
    score: float


def tags_of(slots: Iterable[tuple[int, int, int | None]], starts: Sequence[int], ends: Sequence[int]) -> list[int]:
    """A word belongs to the slot that it overlaps."""
    tags = [0] * len(starts)
    for start, end, slot in slots:
        inside = [word for word in range(len(starts)) if starts[word] < end and start < ends[word]]
        for word in inside:
            tags[word] = NO_TAG if slot is None else 2 * slot + (1 if word == inside[0] else 2)
    return tags


def best_slots(log_probabilities: NDArray[Any], starts: Sequence[int], ends: Sequence[int]) -> list[Found]:
    """The slots of the likeliest valid tagging. A slot's score is the probability of its least certain tag."""
    found: list[Found] = []
    for word, tag in enumerate(_best_tags(log_probabilities[: len(starts)])):
        score = float(np.exp(log_probabilities[word, tag]))
        if tag % 2:
            found.append(Found(starts[word], ends[word], tag // 2, score))
        elif tag and found:
            found[-1] = found[-1]._replace(end=ends[word], score=min(score, found[-1].score))
    return found


def _best_tags(log_probabilities: NDArray[Any]) -> list[int]:
    """Viterbi, under the one rule that only a slot that has begun can go on."""
    words, size = log_probabilities.shape
    going_on = np.arange(2, size, 2)
    best = np.zeros(size)
    best[1:] = -np.inf
    came_from = np.zeros((words, size), dtype=np.int64)
    for word in range(words):
        came_from[word] = best.argmax()
        came_from[word, going_on] = going_on - (best[going_on - 1] >= best[going_on])
        best = best[came_from[word]] + log_probabilities[word]
    tags, tag = [], int(best.argmax())
    for word in reversed(range(words)):
        tags.append(tag)
        tag = int(came_from[word, tag])
    return tags[::-1]
