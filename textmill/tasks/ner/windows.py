"""Tags a text of any length, in windows that overlap. Test and the registered model share this source.

Each word is tagged in one window: the one in which it has most context on both sides.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import Any

from numpy.typing import NDArray

from textmill.tasks.arrays import log_softmax
from textmill.tasks.tagging.tags import TaggedWord, align_words, best_tags, tagged_words, text_tokens

Window = dict[str, Any]
"""Its `input_ids` and `length`, and whether it `is_first` in its text. Of the words that it tags, `word_tokens` has
the place of each one's first token, and `word_starts` and `word_ends` their characters in the whole text."""

_CONTEXT_SHARE = 6  # one part in this many of a window, on each side, is only context


def cut_into_windows(tokenizer: Any, texts: list[str], max_length: int) -> Iterator[list[Window]]:
    """Yield the windows of each text."""
    encoded = tokenizer(texts, return_offsets_mapping=True, verbose=False)
    for row, text in enumerate(texts):
        segments = encoded.sequence_ids(row)
        words = align_words(text, text_tokens(text, encoded["offset_mapping"][row], segments))
        yield list(_windows(encoded["input_ids"][row], segments, words, max_length))


def _windows(
    ids: list[int], segments: list[int | None], words: dict[str, list[int]], max_length: int
) -> Iterator[Window]:
    """Yield the windows of one tokenized text. Each has the special tokens that stand around the whole."""
    first = segments.index(0) if 0 in segments else 0
    last = first + segments.count(0)
    room = max_length - (len(ids) - segments.count(0))
    context = room // _CONTEXT_SHARE
    tagged_to = first
    while True:
        start = max(first, min(tagged_to - context, last - room))
        end = min(start + room, last)
        tags_to = last if end == last else end - context
        own = slice(bisect_left(words["word_tokens"], tagged_to), bisect_left(words["word_tokens"], tags_to))
        inputs = ids[:first] + ids[start:end] + ids[last:]
        yield {
            "input_ids": inputs,
            "length": len(inputs),
            "is_first": tagged_to == first,
            "word_tokens": [token - start + first for token in words["word_tokens"][own]],
            "word_starts": words["word_starts"][own],
            "word_ends": words["word_ends"][own],
        }
        if end == last:
            return
        tagged_to = tags_to


def tag_window(
    logits: NDArray[Any],
    starts: Sequence[int],
    ends: Sequence[int],
    is_first: bool,
    outside_penalty: float,
    tags_of_outputs: list[int] | None,
) -> list[TaggedWord]:
    """Return a window's words with their tags, given the logits of each one's first token.

    `outside_penalty` is taken off the log-probability of being in no entity. A model that was trained elsewhere has
    `tags_of_outputs`. Its scheme may let any tag begin an entity, so each word gets its likeliest.
    """
    log_probabilities = log_softmax(logits)
    if tags_of_outputs:
        words = tagged_words(log_probabilities, log_probabilities.argmax(axis=1).tolist(), starts, ends)
        return [word._replace(tag=tags_of_outputs[word.tag]) for word in words]
    penalized = log_probabilities.copy()
    penalized[:, 0] -= outside_penalty
    return tagged_words(log_probabilities, best_tags(penalized, not is_first), starts, ends)
