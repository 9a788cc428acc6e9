"""Rows as windows of tokens. A row that is longer than the model's input gives several, so no text is lost."""

import math
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from transformers import PreTrainedTokenizerBase

from textmill.data import spill
from textmill.runtime.errors import UserError
from textmill.tasks.masked_lm.masking import IGNORED, hidden_words, overlapping

_ROWS_AT_ONCE = 2048


def special_tokens(tokenizer: PreTrainedTokenizerBase) -> NDArray[Any]:
    """Return, for each token of the vocabulary, whether it is special."""
    return np.isin(np.arange(len(tokenizer)), tokenizer.all_special_ids)


def encode_windows(tokenizer: PreTrainedTokenizerBase, texts: pa.ChunkedArray, max_length: int, split: str) -> pa.Table:
    """Cut each text into windows of tokens, which have the number of their `row`.

    Held-out windows are masked, and have `labels`, and their row's `unknown_bytes` once.
    """
    if tokenizer.mask_token_id is None:
        raise UserError("The model's tokenizer has no mask token. Name an encoder such as BERT in model.name.")
    cutter = _WindowCutter(tokenizer, max_length)
    is_held_out = split != "train"
    parts = []
    for first in range(0, len(texts), _ROWS_AT_ONCE):
        chunk = texts.slice(first, _ROWS_AT_ONCE).to_pylist()
        encoded = tokenizer(chunk, add_special_tokens=False, return_offsets_mapping=is_held_out, verbose=False)
        windows = []
        for number, text in enumerate(chunk):
            tokens = np.array(encoded["input_ids"][number], np.int32)
            if is_held_out:
                is_special = cutter.is_special[tokens]
                predicted, unknown_bytes = _fixed_mask(text, encoded["offset_mapping"][number], is_special)
                windows += cutter.masked_windows(tokens, predicted, first + number, unknown_bytes)
            else:
                windows += cutter.plain_windows(tokens, first + number)
        parts.append(_to_table(windows))
    return pa.concat_tables(parts)


def require_something_to_predict(tokenizer: PreTrainedTokenizerBase, windows: pa.Table, split: str) -> None:
    """Raise UserError if a split's windows have no token that could be predicted."""
    column = windows["input_ids" if split == "train" else "labels"]
    never = [IGNORED, *tokenizer.all_special_ids]
    if all(np.isin(pc.list_flatten(block).to_numpy(), never).all() for block in spill.blocks(column)):
        raise UserError(
            f"The model's tokenizer knows none of the words to predict in the {split} rows.\n"
            "Name a model for the text's language in model.name."
        )


class _WindowCutter:
    """Cuts a row's tokens into windows, each between the special tokens that the model expects around a text."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase, max_length: int) -> None:
        self._tokenizer = tokenizer
        self.is_special = special_tokens(tokenizer)
        framed = tokenizer.encode(str(tokenizer.mask_token))
        middle = framed.index(tokenizer.mask_token_id)
        self._before = [token for token in framed[:middle] if self.is_special[token]]
        self._after = [token for token in framed[middle + 1 :] if self.is_special[token]]
        self._room = max_length - len(self._before) - len(self._after)

    def plain_windows(self, tokens: NDArray[Any], row: int) -> list[dict[str, Any]]:
        """Return a training row's windows, which each step masks afresh."""
        return [{"input_ids": self._frame(part), "row": row} for part in self._split(tokens)]

    def masked_windows(
        self, tokens: NDArray[Any], predicted: NDArray[Any], row: int, unknown_bytes: int
    ) -> list[dict[str, Any]]:
        """Return a held-out row's windows, with the `predicted` tokens masked. The first has the `unknown_bytes`."""
        shown = np.where(predicted, self._tokenizer.mask_token_id, tokens)
        hidden = np.where(predicted, tokens, IGNORED)
        windows: list[dict[str, Any]] = []
        for shown_part, hidden_part in zip(self._split(shown), self._split(hidden), strict=True):
            input_ids = self._frame(shown_part)
            labels = [IGNORED] * len(input_ids)
            labels[len(self._before) : len(self._before) + len(hidden_part)] = hidden_part
            windows.append({"input_ids": input_ids, "labels": labels, "row": row, "unknown_bytes": 0})
        windows[0]["unknown_bytes"] = unknown_bytes
        return windows

    def _split(self, tokens: NDArray[Any]) -> list[NDArray[Any]]:
        """Split tokens into parts that fit. They are of equal size, as a short last one would have little context."""
        return np.array_split(tokens, max(1, math.ceil(len(tokens) / self._room)))

    def _frame(self, tokens: NDArray[Any]) -> list[int]:
        """Return the tokens between the special ones, or one padding token in place of an empty window."""
        return [*self._before, *tokens.tolist(), *self._after] or [self._tokenizer.pad_token_id]


def _fixed_mask(text: str, offsets: list[tuple[int, int]], special: NDArray[Any]) -> tuple[NDArray[Any], int]:
    """Return which tokens evaluation predicts, and the size of the hidden text that only special tokens stand for.

    That is mostly the unknown token.
    """
    hidden = overlapping(offsets, hidden_words(text))
    unknown = (text[slice(*offsets[place])] for place in np.flatnonzero(hidden & special))
    return hidden & ~special, len("".join(unknown).encode())


def _to_table(windows: list[dict[str, Any]]) -> pa.Table:
    """Return the windows as encoded rows, with `length` and `truncated`."""
    rows = [window | {"length": len(window["input_ids"]), "truncated": False} for window in windows]
    types = dict.fromkeys(("input_ids", "labels"), pa.large_list(pa.int32()))
    return pa.table({name: pa.array([row[name] for row in rows], types.get(name)) for name in rows[0]})
