"""Measures whether a tokenizer knows the language of some texts."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_MOST_WORDS = 20_000
_FEWEST_WORDS = 200
# A smaller vocabulary is meant to spell words out, and a larger one is multilingual already.
_ONE_LANGUAGE = range(1000, 100_000)
# An English tokenizer cuts English into 1.0 to 1.4 tokens a word, and French, the nearest language, into 1.7.
_MOST_UNKNOWN = 0.1
_MOST_TOKENS_PER_WORD = 1.5
_FEWEST_CHARACTERS_PER_TOKEN = 3.3


@dataclass(frozen=True)
class TokenizerFit:
    """How a tokenizer cuts the words of a text. The defaults are those of one that fits."""

    unknown_share: float = 0.0
    """Of the tokens."""
    tokens_per_word: float = 1.0
    characters_per_token: float = 4.0

    def fault(self) -> str | None:
        """Return what shows that the tokenizer was made for another language, or None if nothing does."""
        if self.unknown_share > _MOST_UNKNOWN:
            return f"{self.unknown_share:.0%} of the tokens are unknown to it"
        # Long words alone, as in Finnish, are no sign: a tokenizer that knows them cuts them into long pieces.
        if self.tokens_per_word > _MOST_TOKENS_PER_WORD and self.characters_per_token < _FEWEST_CHARACTERS_PER_TOKEN:
            return f"it cuts a word into {self.tokens_per_word:.1f} pieces on average"
        return None


def measure_fit(tokenizer: "PreTrainedTokenizerBase", texts: Iterable[str]) -> TokenizerFit:
    """Return how the tokenizer cuts the first words of these texts. Numbers, links, handles and codes don't count."""
    words: list[str] = []
    for text in texts:
        words += _plain_words(text)
        if len(words) >= _MOST_WORDS:
            break
    del words[_MOST_WORDS:]
    joined = " ".join(words)
    # Chinese and Japanese put no spaces between words, so each of their characters counts as one.
    word_count = sum(max(1, _wide_characters(word)) for word in words)
    tokens = tokenizer(joined, add_special_tokens=False, verbose=False)["input_ids"]
    if word_count < _FEWEST_WORDS or not tokens or len(tokenizer) not in _ONE_LANGUAGE:
        return TokenizerFit()
    return TokenizerFit(
        unknown_share=tokens.count(tokenizer.unk_token_id) / len(tokens),
        tokens_per_word=len(tokens) / word_count,
        characters_per_token=sum(map(len, words)) / len(tokens),
    )


def _plain_words(text: str) -> list[str]:
    """Return the text's words that are all letters, in lower case and without the punctuation around them."""
    parts = re.split(r"[\s\u3000-\u303f\uff01-\uff0f\uff1a-\uff1f]+", text.lower())  # spaces and CJK punctuation
    words = (part.strip(".,;:!?\"'()«»“”") for part in parts)
    return [word for word in words if word and all(unicodedata.category(sign)[0] in "LM" for sign in word)]


def _wide_characters(word: str) -> int:
    return sum(unicodedata.east_asian_width(sign) == "W" for sign in word)
