"""Text to unpadded Arrow rows, and Arrow rows to padded tensors."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from numpy.typing import NDArray
from transformers import AutoTokenizer, PreTrainedTokenizerBase, PreTrainedTokenizerFast

from textmill.data import spill
from textmill.runtime.errors import UserError
from textmill.training.remote_code import is_trusted

_ROWS_AT_ONCE = 2048
_FIELDS = {"input_ids": "ids", "token_type_ids": "type_ids"}
_TYPES = {"token_type_ids": pa.int8()}


def load_tokenizer(folder: Path) -> PreTrainedTokenizerBase:
    """Load the folder's tokenizer, and give it a padding token. Raise UserError if there is no usable one."""
    try:
        tokenizer: PreTrainedTokenizerBase = AutoTokenizer.from_pretrained(folder, trust_remote_code=is_trusted())
    except (OSError, ValueError, ImportError) as error:
        raise UserError(
            f"The model's tokenizer can't be loaded: {str(error).strip().splitlines()[0]}\n"
            "Name a model that comes with its tokenizer in model.name."
        ) from error
    # Without its files, transformers builds a tokenizer that turns every word into the unknown token.
    if len(tokenizer) <= len(tokenizer.all_special_tokens):
        raise UserError("The model has no tokenizer files. Save its tokenizer into the same folder.")
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token or tokenizer.unk_token
    return tokenizer


def load_tokenizer_with_offsets(folder: Path) -> PreTrainedTokenizerBase:
    """Load the folder's tokenizer. Raise UserError unless it says which characters each token stands for."""
    tokenizer = load_tokenizer(folder)
    if not tokenizer.is_fast:
        raise UserError(
            "The model's tokenizer can't say which characters a token stands for, and spans need that.\n"
            "Name a model with a tokenizer.json in model.name."
        )
    return tokenizer


def encode_texts(
    tokenizer: PreTrainedTokenizerBase, texts: pa.ChunkedArray, max_length: int, pairs: pa.ChunkedArray | None = None
) -> pa.Table:
    """Tokenize texts into `input_ids`, `token_type_ids` where the tokenizer has them, `length` and `truncated`.

    `pairs` holds a second text for each row. The longer of the two is cut first.
    """
    parts = []
    for start in range(0, len(texts), _ROWS_AT_ONCE):
        chunk = texts.slice(start, _ROWS_AT_ONCE).to_pylist()
        if pairs is not None:
            chunk = list(zip(chunk, pairs.slice(start, _ROWS_AT_ONCE).to_pylist(), strict=True))
        encoded, truncated = _tokenize(tokenizer, chunk, max_length)
        columns = {
            name: pa.array(values, pa.large_list(_TYPES.get(name, pa.int32()))) for name, values in encoded.items()
        }
        lengths = pc.list_value_length(columns["input_ids"]).cast(pa.int32())
        parts.append(pa.table({**columns, "length": lengths, "truncated": pa.array(truncated, pa.bool_())}))
    return pa.concat_tables(parts)


def _tokenize(
    tokenizer: PreTrainedTokenizerBase, texts: list[Any], max_length: int
) -> tuple[Mapping[str, list[list[int]]], list[bool]]:
    """Return each of the model's inputs for these texts or pairs, and which were cut."""
    call = partial(tokenizer.__call__, truncation=True, max_length=max_length, return_attention_mask=False)
    if not isinstance(tokenizer, PreTrainedTokenizerFast):
        encoded = call(texts)
        # A row of the full length was cut only if it grows when it is given more room.
        return encoded, [
            len(ids) == max_length and len(call([text], max_length=max_length + 1)["input_ids"][0]) > max_length
            for text, ids in zip(texts, encoded["input_ids"], strict=True)
        ]
    # One call sets the backend up. The backend itself then skips the offsets, which are a third of the work.
    names = call(texts[:1]).keys()
    encodings = tokenizer.backend_tokenizer.encode_batch_fast(texts)
    columns = {name: [getattr(encoding, _FIELDS[name]) for encoding in encodings] for name in names}
    return columns, [bool(encoding.overflowing) for encoding in encodings]


def pad(rows: pa.Table, tokenizer: PreTrainedTokenizerBase) -> dict[str, torch.Tensor]:
    """Return the rows' tokens, padded to the longest on the side that the tokenizer pads, with their mask."""
    fillers = {"input_ids": tokenizer.pad_token_id, "token_type_ids": tokenizer.pad_token_type_id}
    side = tokenizer.padding_side
    tensors = {name: pad_lists(rows[name], fillers[name], side) for name in fillers.keys() & rows.column_names}
    return tensors | {"attention_mask": torch.from_numpy(_token_mask(rows["input_ids"], side).astype(np.int64))}


def pad_lists(column: pa.ChunkedArray, filler: int, side: str = "right") -> torch.Tensor:
    """Return a column of lists as one tensor, padded with `filler` to the longest."""
    real = _token_mask(column, side)
    padded = np.full(real.shape, filler, dtype=np.int64)
    padded[real] = pc.list_flatten(column).to_numpy()
    return torch.from_numpy(padded)


def _token_mask(column: pa.ChunkedArray, side: str) -> NDArray[np.bool_]:
    """Return a mask of the padded column that is true where there is no padding."""
    lengths = pc.list_value_length(column).to_numpy()
    places = np.arange(max(1, lengths.max()))
    return np.asarray((places[::-1] if side == "left" else places) < lengths[:, None])


def spread_by_length(rows: pa.Table, count: int, shift: int = 0) -> pa.Table:
    """Return at most `count` encoded rows, at even steps from the shortest to the longest.

    With a `shift`, each gives way to the row that is so many places further on, where there is one.
    """
    order = np.argsort(rows["length"].to_numpy(), kind="stable")
    places = np.linspace(0, len(order) - 1, count).astype(int) + shift
    return spill.take(rows, order[np.unique(np.minimum(places, len(order) - 1))])
