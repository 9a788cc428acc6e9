"""Which tokens are hidden: a fresh choice for each training step, and fixed words for evaluation."""

import hashlib
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

IGNORED = -100
"""The label of a token that is not predicted."""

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
    """Inputs and labels for rows that are laid end to end. `is_special` is indexed by token.

    Of the chosen tokens, 80% become the mask token, 10% become any ordinary token, and 10% stay.
    """
    lots = np.where(is_special[tokens], np.inf, random.random(len(tokens)))
    # A row's lowest lot always wins, so that no short row goes through the model for nothing.
    lowest = np.repeat(np.minimum.reduceat(lots, np.cumsum(lengths) - lengths), lengths)
    chosen = ((lots < rate) | (lots == lowest)) & ~is_special[tokens]
    fates, others = random.random(len(tokens)), random.choice(np.flatnonzero(~is_special), len(tokens))
    shown = np.select([fates < 0.8, fates < 0.9], [mask_token, others], tokens)
    return np.where(chosen, shown, tokens), np.where(chosen, tokens, IGNORED)


def hidden_words(text: str) -> list[tuple[int, int]]:
    """The spans of the words that evaluation hides: at least one, and the same for any tokenizer, seed or length."""
    words = [word.span() for word in _WORD.finditer(text)]
    # Not numpy's generator, whose streams may change between its releases.
    lots = np.frombuffer(hashlib.shake_256(text.encode()).digest(4 * len(words)), ">u4") / 2**32
    return [words[number] for number in np.flatnonzero((lots < _EVALUATION_RATE) | (lots == lots.min(initial=1)))]


def overlapping(offsets: Sequence[tuple[int, int]], spans: Sequence[tuple[int, int]]) -> NDArray[Any]:
    """For each token, whether it has a character inside one of the spans, which are sorted and apart."""
    (starts, ends), (firsts, lasts) = (np.array(pairs, np.int64).reshape(-1, 2).T for pairs in (offsets, spans))
    return np.asarray(np.searchsorted(firsts, ends, side="left") > np.searchsorted(lasts, starts, side="right"))
