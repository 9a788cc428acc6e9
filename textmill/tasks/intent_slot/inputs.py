"""From an utterance to the model's tensors, alike in training and serving, which carries a copy of this source."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from textmill.tasks.intent_slot.words import Features, Gazetteer, word_spans

Encoded = dict[str, Any]
"""One row, unpadded: `input_ids`, `feature_ids` and `feature_weights` by token; `word_starts`, `word_ends` and
`word_tokens`, the place of each word's first token; `length` and `truncated`."""


class UtteranceEncoder:
    def __init__(self, tokenizer: Any, max_length: int, options: Mapping[str, Any]) -> None:
        self._tokenizer, self._max_length = tokenizer, max_length
        self._gazetteer = Gazetteer(options["gazetteer"])
        self._feature_ids = {name: number for number, name in enumerate(options["features"])}
        tokenizer.truncation_side = "right"

    def encode(self, text: str, context: str, features: Features) -> Encoded:
        tokens, truncated = self._tokenize(text, context)
        # Offsets in the context count from its own start, and are no places in the text.
        places = [
            (place, start, end)
            for place, (segment, (start, end)) in enumerate(zip(tokens.sequence_ids(), tokens["offset_mapping"]))  # noqa: B905
            if segment == 0 and text[start:end].strip()
        ]
        length = len(tokens["input_ids"])
        weights: list[dict[int, float]] = [{} for _ in range(length)]
        for first, last, named in self._gazetteer.marks(text, features):
            known = {self._feature_ids[name]: weight for name, weight in named.items() if name in self._feature_ids}
            for place, start, end in places:
                if start < last and first < end:
                    weights[place] |= known
        return {
            **{name: tokens[name] for name in ("input_ids", "token_type_ids") if name in tokens},
            **_words(text, places),
            "feature_ids": [list(found) for found in weights],
            "feature_weights": [list(found.values()) for found in weights],
            "length": length,
            "truncated": truncated,
        }

    def _tokenize(self, text: str, context: str) -> tuple[Any, bool]:
        """The context gets the room that the text leaves, with the latest turn first so that the oldest is cut."""
        tokenize, limit = self._tokenizer, self._max_length
        earlier = " ".join(reversed(context.splitlines())).strip()
        whole = tokenize(text, earlier or None, return_offsets_mapping=True, verbose=False)
        if len(whole["input_ids"]) <= limit:
            return whole, False
        cut = {"max_length": limit, "return_offsets_mapping": True}
        if earlier and len(whole["input_ids"]) - whole.sequence_ids().count(1) < limit:
            return tokenize(text, earlier, truncation="only_second", **cut), True
        return tokenize(text, truncation=True, **cut), True


def _words(text: str, places: list[tuple[int, int, int]]) -> Encoded:
    """Words that share their first token count as one. Those that have no token, being cut off, are left out."""
    token_ends = [end for _, _, end in places]
    words: dict[int, tuple[int, int]] = {}
    for start, end in word_spans(text):
        first = bisect_right(token_ends, start)
        if first < len(places) and places[first][1] < end:
            place = places[first][0]
            words[place] = (words[place][0] if place in words else start, end)
    return {
        "word_tokens": list(words),
        "word_starts": [start for start, _ in words.values()],
        "word_ends": [end for _, end in words.values()],
    }


def padded(lines: Sequence[Sequence[int]], filler: int = 0) -> torch.Tensor:
    array = np.full((len(lines), max(1, *map(len, lines))), filler, dtype=np.int64)
    for row, line in enumerate(lines):
        array[row, : len(line)] = line
    return torch.from_numpy(array)


def model_inputs(rows: Sequence[Encoded], pad_token_id: int) -> dict[str, torch.Tensor]:
    """What `JointModel` takes. Features are (batch, tokens, features), and their lengths (batch, tokens)."""
    lengths = padded([[len(ids) for ids in row["feature_ids"]] for row in rows])
    real = torch.arange(max(1, int(lengths.max()))) < lengths[..., None]
    tensors = {
        "input_ids": padded([row["input_ids"] for row in rows], pad_token_id),
        "attention_mask": padded([[1] * row["length"] for row in rows]),
        "word_tokens": padded([row["word_tokens"] for row in rows]),
        "feature_lengths": lengths,
    }
    for name, kind in (("feature_ids", torch.int64), ("feature_weights", torch.float32)):
        values = torch.tensor([value for row in rows for token in row[name] for value in token], dtype=kind)
        tensors[name] = torch.zeros(real.shape, dtype=kind).masked_scatter(real, values)
    if "token_type_ids" in rows[0]:
        tensors["token_type_ids"] = padded([row["token_type_ids"] for row in rows])
    return tensors
