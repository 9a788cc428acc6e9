"""Rows as windows of tokens. A row that is longer than the model's input gives several, so no text is lost."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from transformers import PreTrainedTokenizerBase

from textmill.runtime.errors import UserError
from textmill.tasks.masked_lm.masking import IGNORED, hidden_words, overlapping

_ROWS_AT_ONCE = 2048


def special_tokens(tokenizer: PreTrainedTokenizerBase) -> NDArray[Any]:
    """For each token of the vocabulary, whether it is special."""
    return np.isin(np.arange(len(tokenizer)), tokenizer.all_special_ids)


def encode(tokenizer: PreTrainedTokenizerBase, texts: pa.ChunkedArray, max_length: int, split: str) -> pa.Table:
    """Held-out windows are masked, and have `labels`, the number of their `row`, and its `unknown_bytes` once."""
    if tokenizer.mask_token_id is None:
        raise UserError("The model's tokenizer has no mask token. Name an encoder such as BERT in model.name.")
    framed, is_special = tokenizer.encode(str(tokenizer.mask_token)), special_tokens(tokenizer)
    middle = framed.index(tokenizer.mask_token_id)
    before, after = ([token for token in side if is_special[token]] for side in (framed[:middle], framed[middle + 1 :]))
    room, masks = max_length - len(before) - len(after), split != "train"

    parts, predictable = [], False
    for first in range(0, len(texts), _ROWS_AT_ONCE):
        chunk = texts.slice(first, _ROWS_AT_ONCE).to_pylist()
        encoded = tokenizer(chunk, add_special_tokens=False, return_offsets_mapping=masks, verbose=False)
        windows = []
        for number, text in enumerate(chunk):
            tokens = np.array(encoded["input_ids"][number], np.int32)
            chosen, unknown_bytes = ~is_special[tokens], 0
            if masks:
                chosen, unknown_bytes = _fixed_mask(text, encoded["offset_mapping"][number], is_special[tokens])
            predictable |= bool(chosen.any())
            # Windows of equal size, since a short last one would have little context.
            for part in np.array_split(np.arange(len(tokens)), max(1, -(-len(tokens) // room))):
                shown = np.where(chosen[part] & masks, tokenizer.mask_token_id, tokens[part]).tolist()
                window: dict[str, Any] = {"input_ids": [*before, *shown, *after] or [tokenizer.pad_token_id]}
                if masks:
                    labels = [IGNORED] * len(window["input_ids"])
                    labels[len(before) : len(before) + len(part)] = np.where(chosen[part], tokens[part], IGNORED)
                    window |= {"labels": labels, "row": first + number, "unknown_bytes": unknown_bytes}
                    unknown_bytes = 0
                windows.append(window | {"length": len(window["input_ids"]), "truncated": False})
        types = {name: pa.large_list(pa.int32()) for name in ("input_ids", "labels")}
        parts.append(pa.table({name: pa.array([w[name] for w in windows], types.get(name)) for name in windows[0]}))
    if not predictable:
        raise UserError(
            f"The model's tokenizer knows none of the words to predict in the {split} rows.\n"
            "Name a model for the text's language in model.name."
        )
    return pa.concat_tables(parts)


def _fixed_mask(text: str, offsets: list[tuple[int, int]], special: NDArray[Any]) -> tuple[NDArray[Any], int]:
    """The tokens of the hidden words, and the size of their parts that are special tokens, such as the unknown one."""
    hidden = overlapping(offsets, hidden_words(text))
    unknown = (text[slice(*offsets[place])] for place in np.flatnonzero(hidden & special))
    return hidden & ~special, len("".join(unknown).encode())
