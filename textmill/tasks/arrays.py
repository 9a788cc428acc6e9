"""Padding and probabilities in numpy. Registered models carry a copy of this source."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Tensors = dict[str, NDArray[Any]]
"""A network's inputs or outputs, by name."""


def padded(lines: Sequence[Sequence[int]], filler: int = 0, side: str = "right") -> NDArray[np.int64]:
    """Return lists of numbers as one array, padded to the longest of them and at least one wide."""
    width = max(1, *map(len, lines))
    array = np.full((len(lines), width), filler, dtype=np.int64)
    for row, line in enumerate(lines):
        start = width - len(line) if side == "left" else 0
        array[row, start : start + len(line)] = line
    return array


def padded_tokens(tokens: Mapping[str, Sequence[Sequence[int]]], tokenizer: Any, side: str = "right") -> Tensors:
    """Return the `input_ids` of several rows as a batch, with their mask and any `token_type_ids`."""
    fillers = {"input_ids": tokenizer.pad_token_id, "token_type_ids": tokenizer.pad_token_type_id}
    batch = {name: padded(tokens[name], filler, side) for name, filler in fillers.items() if name in tokens}
    return batch | {"attention_mask": padded([[1] * len(ids) for ids in tokens["input_ids"]], 0, side)}


def log_softmax(logits: NDArray[Any]) -> NDArray[Any]:
    """Return the log-probabilities of the logits along their last axis."""
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True)))
