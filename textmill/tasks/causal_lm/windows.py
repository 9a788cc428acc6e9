"""A running text as one array of tokens, and the windows that are cut from it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from tokenizers import Tokenizer, decoders, models
from transformers import PreTrainedTokenizerBase, PreTrainedTokenizerFast

from textmill.data import spill
from textmill.runtime.errors import UserError
from textmill.runtime.text import counted
from textmill.tasks.causal_lm.sampling import opening_token

_UNKNOWN = "<unk>"
_PIECES_AT_ONCE = 1024
_TOKENS_AT_ONCE = 2**20


def character_tokenizer(characters: Iterable[str]) -> PreTrainedTokenizerBase:
    """Return a tokenizer of the characters in sorted order, and then the unknown token."""
    vocabulary = {token: number for number, token in enumerate([*sorted(characters), _UNKNOWN])}
    # BPE without merges, a normalizer or a pre-tokenizer takes each code point as it is.
    backend = Tokenizer(models.BPE(vocabulary, [], unk_token=_UNKNOWN))
    backend.decoder = decoders.Fuse()
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, unk_token=_UNKNOWN, split_special_tokens=True, clean_up_tokenization_spaces=False
    )


def piece_tokens(tokenizer: PreTrainedTokenizerBase, texts: pa.ChunkedArray) -> pa.Table:
    """Return the `input_ids` of each piece of a text."""
    parts = []
    for start in range(0, len(texts), _PIECES_AT_ONCE):
        chunk = texts.slice(start, _PIECES_AT_ONCE).to_pylist()
        encoded = tokenizer(chunk, add_special_tokens=False, return_attention_mask=False, verbose=False)
        parts.append(pa.array(encoded["input_ids"], pa.large_list(pa.int32())))
    return pa.table({"input_ids": pa.chunked_array(parts)})


def training_windows(pieces: pa.Table, block: int) -> pa.Table:
    """Cut the tokens of the training text's pieces into consecutive windows.

    They only measure out an epoch: their values are the array that training draws from.
    """
    tokens = token_array(pieces)
    if len(tokens) <= block:
        raise UserError(
            f"The corpus is shorter than a block: it leaves {counted(len(tokens), 'token')} to train on, and a block "
            f"of {block:,} needs {block + 1:,}.\nAdd text, or lower model.max_length."
        )
    return _windows_of(pa.table({"input_ids": tokens}), block)


def token_array(rows: pa.Table) -> pa.ChunkedArray:
    """Return the tokens of all pieces or windows, without a copy: those of a memory-mapped table stay in its file."""
    return pa.chunked_array([chunk.flatten() for chunk in rows["input_ids"].chunks], pa.int32())


@dataclass(frozen=True)
class WindowSampler:
    """Draws batches of windows that start anywhere in a text."""

    tokens: pa.ChunkedArray
    batch_size: int
    block: int

    def sample(self, random: np.random.Generator) -> pa.Table:
        """Return one batch of windows, with the next token of each place in `labels`."""
        starts = random.integers(len(self.tokens) - self.block, size=self.batch_size)
        drawn = np.stack([self.tokens.slice(start, self.block + 1).to_numpy() for start in starts.tolist()])
        return _cut_windows(self.block, input_ids=drawn[:, :-1].ravel(), labels=drawn[:, 1:].ravel())


def scoring_windows(
    tokenizer: PreTrainedTokenizerBase, pieces: pa.Table, texts: pa.ChunkedArray, block: int
) -> pa.Table:
    """Cut the tokens of held-out text into consecutive windows in which every token is a label once.

    The windows' `pieces` numbers each label's piece from 1.
    """
    tokens = token_array(pieces)
    if not len(tokens):
        raise UserError("The model's tokenizer finds no token in the held-out text. Name another in model.name.")
    numbered = pa.table({"input_ids": pieces["input_ids"], "text": texts, "number": np.arange(1, len(texts) + 1)})
    described = spill.map_blocks(partial(_describe_tokens, tokenizer), numbered)
    inputs = pa.chunked_array([pa.array([opening_token(tokenizer)], pa.int32()), *tokens[:-1].chunks])
    return _windows_of(described.add_column(0, "input_ids", inputs).add_column(1, "labels", tokens), block)


def _describe_tokens(tokenizer: PreTrainedTokenizerBase, pieces: pa.Table) -> pa.Table:
    """Return for each token of these pieces the number of its piece, and its size if it is the unknown token."""
    tokens = token_array(pieces).to_numpy()
    counts = pc.list_value_length(pieces["input_ids"]).to_numpy()
    piece_of_token = np.repeat(np.arange(len(pieces)), counts)
    unknown_bytes = np.zeros(len(tokens), np.int32)
    firsts = np.cumsum(counts) - counts
    # GPT-2 has a token for every byte, and calls its end-of-text token unknown.
    unknown = tokenizer.unk_token_id
    if unknown not in (None, tokenizer.eos_token_id):
        for piece in np.unique(piece_of_token[tokens == unknown]):
            text = pieces["text"][int(piece)].as_py()
            spans = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
            for place, (start, end) in enumerate(spans["offset_mapping"], firsts[piece]):
                unknown_bytes[place] = len(text[start:end].encode()) if tokens[place] == unknown else 0
    numbers = pieces["number"].to_numpy().astype(np.int32)
    return pa.table({"pieces": numbers[piece_of_token], "unknown_bytes": unknown_bytes})


def _windows_of(streams: pa.Table, block: int) -> pa.Table:
    """Return `_cut_windows` of a table with a row for each token, which may be larger than memory."""
    size = block * max(1, _TOKENS_AT_ONCE // block)

    def windows() -> Iterator[pa.Table]:
        for start in range(0, len(streams), size):
            yield _cut_windows(
                block, **{name: streams[name].slice(start, size).to_numpy() for name in streams.schema.names}
            )
            spill.release()

    return spill.collect(windows())


def _cut_windows(block: int, **streams: NDArray[Any]) -> pa.Table:
    """Cut equally long streams into rows of `block` values, one column for each."""
    size = len(streams["input_ids"])
    edges = np.append(np.arange(0, size, block), size)
    columns = {name: pa.LargeListArray.from_arrays(edges, stream) for name, stream in streams.items()}
    return pa.table({**columns, "length": np.diff(edges), "truncated": np.zeros(len(edges) - 1, bool)})
