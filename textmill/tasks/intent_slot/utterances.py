"""From texts to the joint model's inputs. Registered models carry a copy of this source."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from textmill.tasks.arrays import Tensors, padded, padded_tokens
from textmill.tasks.intent_slot.features import Features, Gazetteer
from textmill.tasks.tagging.tags import align_words, text_tokens

Encoded = dict[str, Any]
"""One row, unpadded: `input_ids`, `feature_ids` and `feature_weights` by token; `word_starts`, `word_ends` and
`word_tokens`, the position of each word's first token; `length` and `truncated`."""


class UtteranceEncoder:
    """Tokenizes a text with its context and dictionary features, alike in training and serving."""

    def __init__(self, tokenizer: Any, max_length: int, options: Mapping[str, Any]) -> None:
        """`options` are the card's: `gazetteer` and `features`."""
        self._tokenizer = tokenizer
        self._max_length = max_length
        self._gazetteer = Gazetteer(options["gazetteer"])
        self._feature_ids = {name: number for number, name in enumerate(options["features"])}
        tokenizer.truncation_side = "right"

    def encode(self, text: str, context: str, features: Features) -> Encoded:
        """Return one row's unpadded inputs. `features` are those that the row itself gives."""
        tokens, truncated = self._tokenize(text, context)
        own_tokens = text_tokens(text, tokens["offset_mapping"], tokens.sequence_ids())
        length = len(tokens["input_ids"])
        weights: list[dict[int, float]] = [{} for _ in range(length)]
        for start, end, named in self._gazetteer.feature_spans(text, features):
            known = {self._feature_ids[name]: weight for name, weight in named.items() if name in self._feature_ids}
            for token in own_tokens:
                if token.start < end and start < token.end:
                    weights[token.position] |= known
        return {
            **{name: tokens[name] for name in ("input_ids", "token_type_ids") if name in tokens},
            **align_words(text, own_tokens),
            "feature_ids": [list(found) for found in weights],
            "feature_weights": [list(found.values()) for found in weights],
            "length": length,
            "truncated": truncated,
        }

    def _tokenize(self, text: str, context: str) -> tuple[Any, bool]:
        """Return the tokenizer's output, and whether it was truncated.

        The context gets the room that the text leaves, with the latest turn first so that the oldest is cut.
        """
        tokenize = self._tokenizer
        limit = self._max_length
        earlier = " ".join(reversed(context.splitlines())).strip()
        whole = tokenize(text, earlier or None, return_offsets_mapping=True, verbose=False)
        if len(whole["input_ids"]) <= limit:
            return whole, False
        cut = {"max_length": limit, "return_offsets_mapping": True}
        without_context = len(whole["input_ids"]) - whole.sequence_ids().count(1)
        if earlier and without_context < limit:
            return tokenize(text, earlier, truncation="only_second", **cut), True
        return tokenize(text, truncation=True, **cut), True


def model_inputs(rows: Sequence[Encoded], tokenizer: Any) -> Tensors:
    """Return a batch for `JointModel`. Features are (batch, tokens, features), their lengths (batch, tokens)."""
    lengths = padded([[len(ids) for ids in row["feature_ids"]] for row in rows])
    real = np.arange(max(1, lengths.max())) < lengths[..., None]
    tokens = {name: [row[name] for row in rows] for name in rows[0].keys() & {"input_ids", "token_type_ids"}}
    batch = padded_tokens(tokens, tokenizer)
    batch |= {"word_tokens": padded([row["word_tokens"] for row in rows]), "feature_lengths": lengths}
    for name, kind in (("feature_ids", np.int64), ("feature_weights", np.float32)):
        batch[name] = np.zeros(real.shape, dtype=kind)
        batch[name][real] = [value for row in rows for token in row[name] for value in token]
    return batch
