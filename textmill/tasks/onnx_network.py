"""Runs an exported model on ONNX Runtime, without torch or transformers. The model carries a copy of this source."""

import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnxruntime
from tokenizers import Encoding, Tokenizer

from textmill.tasks.arrays import Tensors

GRAPH_FILE = "onnx/model.onnx"
TOKENIZER_FILE = "onnx/tokenizer.json"


class OnnxNetwork:
    """An ONNX graph with its tokenizer, on the CPU."""

    def __init__(self, folder: Path, card: Mapping[str, Any], threads: int | None = None) -> None:
        """`threads` defaults to OMP_NUM_THREADS, as in torch, and then to one for each core."""
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads or int(os.environ.get("OMP_NUM_THREADS") or 0)
        self._session = onnxruntime.InferenceSession(folder / GRAPH_FILE, options, ["CPUExecutionProvider"])
        self._inputs = {value.name: value.shape for value in self._session.get_inputs()}
        self._outputs = [value.name for value in self._session.get_outputs()]
        rows = self._inputs["input_ids"][0]
        self.batch_size: int = rows if isinstance(rows, int) else 32
        self.tokenizer = PlainTokenizer(folder / TOKENIZER_FILE, with_segments="token_type_ids" in self._inputs)

    def __call__(self, inputs: Tensors) -> Tensors:
        """Return the logits of one batch, under the names that the model gives them."""
        outputs = self._session.run(None, {name: inputs[name] for name in self._inputs})
        return dict(zip(self._outputs, outputs, strict=True))


class PlainTokenizer:
    """A tokenizer.json on the `tokenizers` library, called as a tokenizer of transformers is."""

    def __init__(self, file: Path, with_segments: bool) -> None:
        self._file = file
        self._fields = {"input_ids": "ids", **({"token_type_ids": "type_ids"} if with_segments else {})}
        saved: Any = Tokenizer.from_file(str(file))
        self.pad_token_id = saved.padding["pad_id"]
        self.pad_token_type_id = saved.padding["pad_type_id"]
        self.padding_side = saved.padding["direction"]
        self.truncation_side = saved.truncation["direction"]
        # Truncation is a tokenizer's state. With a copy for each kind, threads can share them.
        self._truncating = functools.cache(self._load)

    def __call__(
        self,
        text: str | list[Any],
        text_pair: str | None = None,
        *,
        truncation: bool | str = False,
        max_length: int | None = None,
        return_offsets_mapping: bool = False,
        **without_effect: Any,
    ) -> "Tokens":
        """Tokenize a text or a pair, or a list of either, without padding."""
        tokenizer = self._truncating("longest_first" if truncation is True else truncation, max_length)
        fields = self._fields | ({"offset_mapping": "offsets"} if return_offsets_mapping else {})
        if isinstance(text, str):
            encoding = tokenizer.encode(text, text_pair)
            return Tokens({name: getattr(encoding, field) for name, field in fields.items()}, [encoding])
        # A batch wakes a pool of threads, which then compete with the graph's.
        is_one = len(text) == 1 and isinstance(text[0], str)
        encodings = [tokenizer.encode(text[0])] if is_one else tokenizer.encode_batch(text)
        return Tokens({name: [getattr(one, field) for one in encodings] for name, field in fields.items()}, encodings)

    def _load(self, strategy: bool | str, max_length: int | None) -> Any:
        tokenizer = Tokenizer.from_file(str(self._file))
        tokenizer.no_padding()
        tokenizer.no_truncation()
        if strategy and max_length:
            tokenizer.enable_truncation(max_length, strategy=strategy, direction=self.truncation_side)
        return tokenizer


class Tokens(dict[str, Any]):
    """A tokenizer's output, such as `input_ids`."""

    def __init__(self, values: Mapping[str, Any], encodings: list[Encoding]) -> None:
        super().__init__(values)
        self._encodings = encodings

    def sequence_ids(self, row: int = 0) -> list[int | None]:
        """Return for each token of a row which text of the pair it is from, or None for a special one."""
        return list(self._encodings[row].sequence_ids)
