"""A running text as one array of tokens, and the windows that are cut from it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from tokenizers import Tokenizer, decoders, models
from transformers import PreTrainedTokenizerBase, PreTrainedTokenizerFast

from textmill.runtime.errors import UserError
from textmill.runtime.text import counted
from textmill.tasks.causal_lm.sampling import opening_token

_UNKNOWN = "<unk>"
_PIECES_AT_ONCE = 1024


def character_tokenizer(characters: Iterable[str]) -> PreTrainedTokenizerBase:
    """Return a tokenizer of the characters in sorted order, and then the unknown token."""
    vocabulary = {token: number for number, token in enumerate([*sorted(characters), _UNKNOWN])}
    # BPE without merges, a normalizer or a pre-tokenizer takes each code point as it is.
    backend = Tokenizer(models.BPE(vocabulary, [], unk_token=_UNKNOWN))
    backend.decoder = decoders.Fuse()
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, unk_token=_UNKNOWN, split_special_tokens=True, clean_up_tokenization_spaces=False
    )


def training_windows(tokenizer: PreTrainedTokenizerBase, texts: pa.ChunkedArray, block: int) -> pa.Table:
    """Cut the training text into consecutive windows.

    They only measure out an epoch: their values are the array that training draws from.
    """
    tokens, _ = _token_stream(tokenizer, texts)
    if len(tokens) <= block:
        raise UserError(
            f"The corpus is shorter than a block: it leaves {counted(len(tokens), 'token')} to train on, and a block "
            f"of {block:,} needs {block + 1:,}.\nAdd text, or lower model.max_length."
        )
    return _cut_windows(block, input_ids=tokens)


def token_array(windows: pa.Table) -> NDArray[Any]:
    """Return the tokens of `training_windows`, without a copy: those of a memory-mapped table stay in its file."""
    (column,) = windows["input_ids"].chunks
    return np.asarray(column.flatten().to_numpy(zero_copy_only=True))


@dataclass(frozen=True)
class WindowSampler:
    """Draws batches of windows that start anywhere in a text."""

    tokens: NDArray[Any]
    batch_size: int
    block: int

    def sample(self, random: np.random.Generator) -> pa.Table:
        """Return one batch of windows, with the next token of each place in `labels`."""
        starts = random.integers(len(self.tokens) - self.block, size=self.batch_size)
        places = (starts[:, None] + np.arange(self.block)).ravel()
        return _cut_windows(self.block, input_ids=self.tokens[places], labels=self.tokens[places + 1])


def scoring_windows(tokenizer: PreTrainedTokenizerBase, texts: pa.ChunkedArray, block: int) -> pa.Table:
    """Cut held-out text into consecutive windows in which every token is a label once.

    `pieces` numbers its piece from 1.
    """
    tokens, counts = _token_stream(tokenizer, texts)
    if not len(tokens):
        raise UserError("The model's tokenizer finds no token in the held-out text. Name another in model.name.")
    pieces = np.repeat(np.arange(1, len(counts) + 1, dtype=np.int32), counts)
    unknown_bytes = np.zeros(len(tokens), np.int32)
    firsts = np.cumsum(counts) - counts
    # GPT-2 has a token for every byte, and calls its end-of-text token unknown.
    unknown = tokenizer.unk_token_id
    if unknown not in (None, tokenizer.eos_token_id):
        for piece in np.unique(pieces[tokens == unknown]) - 1:
            text = texts[int(piece)].as_py()
            spans = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
            for place, (start, end) in enumerate(spans["offset_mapping"], firsts[piece]):
                unknown_bytes[place] = len(text[start:end].encode()) if tokens[place] == unknown else 0
    inputs = np.insert(tokens[:-1], 0, opening_token(tokenizer))
    return _cut_windows(block, input_ids=inputs, labels=tokens, pieces=pieces, unknown_bytes=unknown_bytes)


def _token_stream(tokenizer: PreTrainedTokenizerBase, texts: pa.ChunkedArray) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return all tokens, and how many each piece has."""
    parts = []
    counts: list[int] = []
    for start in range(0, len(texts), _PIECES_AT_ONCE):
        chunk = texts.slice(start, _PIECES_AT_ONCE).to_pylist()
        encoded = tokenizer(chunk, add_special_tokens=False, return_attention_mask=False, verbose=False)["input_ids"]
        parts.append(np.concatenate([np.array(ids, np.int32) for ids in encoded]))
        counts += map(len, encoded)
    return np.concatenate(parts), np.array(counts)


def _cut_windows(block: int, **streams: NDArray[Any]) -> pa.Table:
    """Cut equally long streams into rows of `block` values, one column for each."""
    size = len(streams["input_ids"])
    edges = np.append(np.arange(0, size, block), size)
    columns = {name: pa.LargeListArray.from_arrays(edges, stream) for name, stream in streams.items()}
    return pa.table({**columns, "length": np.diff(edges), "truncated": np.zeros(len(edges) - 1, bool)})
