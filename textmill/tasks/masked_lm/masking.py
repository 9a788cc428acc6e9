"""Which tokens are hidden: a fresh choice for each training step, and fixed words for evaluation."""

import hashlib
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

IGNORED = -100
"""The label of a token that is not predicted."""

# Shares of the tokens that a training step predicts.
_MASKED = 0.8
_MASKED_OR_REPLACED = 0.9
_EVALUATION_RATE = 0.15
# In Thai, Chinese and Japanese, which have no spaces, each character is a word.
_UNSPACED = "\u0e00-\u0e7f\u3001-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\s{_UNSPACED}]+")


def fresh_mask(
    tokens: NDArray[Any],
    lengths: NDArray[Any],
    rate: float,
    mask_token: int,
    is_special: NDArray[Any],
    random: np.random.Generator,
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Hide random tokens of rows that are laid end to end, and return the inputs and labels.

    `is_special` is indexed by token.

    Of the chosen tokens, 80% become the mask token, 10% become any ordinary token, and 10% stay.
    """
    draws = np.where(is_special[tokens], np.inf, random.random(len(tokens)))
    # A row's lowest draw is always chosen, so that no short row goes through the model for nothing.
    lowest = np.repeat(np.minimum.reduceat(draws, np.cumsum(lengths) - lengths), lengths)
    chosen = ((draws < rate) | (draws == lowest)) & ~is_special[tokens]
    treatment = random.random(len(tokens))
    random_tokens = random.choice(np.flatnonzero(~is_special), len(tokens))
    shown = np.select([treatment < _MASKED, treatment < _MASKED_OR_REPLACED], [mask_token, random_tokens], tokens)
    return np.where(chosen, shown, tokens), np.where(chosen, tokens, IGNORED)


def hidden_words(text: str) -> list[tuple[int, int]]:
    """Return the spans of the words that evaluation hides.

    There is at least one, and they are the same for any tokenizer, seed or length.
    """
    words = [word.span() for word in _WORD.finditer(text)]
    # Not numpy's generator, whose streams may change between its releases.
    draws = np.frombuffer(hashlib.shake_256(text.encode()).digest(4 * len(words)), ">u4") / 2**32
    chosen = (draws < _EVALUATION_RATE) | (draws == draws.min(initial=1))
    return [words[number] for number in np.flatnonzero(chosen)]


def overlapping(offsets: Sequence[tuple[int, int]], spans: Sequence[tuple[int, int]]) -> NDArray[Any]:
    """Return, for each token, whether it has a character inside one of the spans, which are sorted and apart."""
    token_starts, token_ends = np.array(offsets, np.int64).reshape(-1, 2).T
    span_starts, span_ends = np.array(spans, np.int64).reshape(-1, 2).T
    begun_before_its_end = np.searchsorted(span_starts, token_ends, side="left")
    over_before_its_start = np.searchsorted(span_ends, token_starts, side="right")
    return np.asarray(begun_before_its_end > over_before_its_start)
