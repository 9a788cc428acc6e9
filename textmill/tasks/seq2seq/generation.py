"""Rewrites texts of any length. Test and the registered model share this source, so it imports nothing of textmill."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from transformers import GenerationConfig

_SENTENCE_BREAK = re.compile(r"((?<=[.!?])\s+|(?<=[。！？])\s*|\s*\n\s*)")
_SPECIAL_IDS = ("decoder_start_token_id", "bos_token_id", "forced_bos_token_id", "eos_token_id", "pad_token_id")
# Of one batch, in which each beam counts.
_MOST_SEQUENCES, _MOST_TOKENS = 64, 2048


@dataclass(frozen=True)
class Rewriting:
    output: str
    warnings: list[str]
    """Any of `split`, `unfinished` and `unknown_characters`."""


class Rewriter:
    def __init__(self, model: Any, tokenizer: Any, max_length: int, options: Mapping[str, Any]) -> None:
        self._model, self._tokenizer, self._max_length = model, tokenizer, max_length
        self._prefix, self._beams = options["prefix"], options["num_beams"]
        limit = options["max_new_tokens"] or 2 * max_length
        if positions := getattr(model.config, "max_position_embeddings", None):
            limit = min(limit, positions - 1)
        ids = {name: getattr(model.generation_config, name, None) for name in _SPECIAL_IDS}
        # What a model was published with, such as a summary's least length, would spoil the new task.
        model.generation_config = GenerationConfig(max_new_tokens=limit, num_beams=self._beams, do_sample=False, **ids)
        self._ends = {ids["eos_token_id"]} if isinstance(ids["eos_token_id"], int) else set(ids["eos_token_id"] or ())
        # The unknown token stays in the output, where it shows that something is missing.
        self._hidden = set(tokenizer.all_special_ids) - {tokenizer.unk_token_id}

    def rewrite(self, texts: list[str], on_progress: Callable[[float], None] = lambda share: None) -> list[Rewriting]:
        divided = [list(self.pieces(text.strip())) for text in texts]
        inputs = {piece: self._tokens(piece) for pieces in divided for piece, _ in pieces if piece}
        outputs, total, done = {"": ("", True)}, sum(map(len, inputs.values())), 0
        waiting = sorted(inputs, key=lambda piece: -len(inputs[piece]))
        while waiting:
            size = max(1, min(_MOST_SEQUENCES, _MOST_TOKENS // len(inputs[waiting[0]])) // self._beams)
            batch, waiting = waiting[:size], waiting[size:]
            outputs.update(zip(batch, self._generate([inputs[piece] for piece in batch]), strict=True))
            done += sum(len(inputs[piece]) for piece in batch)
            on_progress(done / total)

        found = []
        for pieces in divided:
            signs = {
                "split": len(pieces) > 1,
                "unfinished": not all(outputs[piece][1] for piece, _ in pieces),
                "unknown_characters": any(self._tokenizer.unk_token_id in inputs.get(piece, ()) for piece, _ in pieces),
            }
            output = "".join(outputs[piece][0] + space for piece, space in pieces)
            found.append(Rewriting(output, [name for name, applies in signs.items() if applies]))
        return found

    def pieces(self, text: str) -> Iterator[tuple[str, str]]:
        """Parts that fit the model, each with the white space after it. Joined, they are the text."""
        if self._fits(text):
            yield text, ""
            return
        parts = _SENTENCE_BREAK.split(text)
        for sentence, space in zip(parts[::2], [*parts[1::2], ""], strict=True):
            yield from self._halves(sentence, space)

    def _halves(self, text: str, space: str) -> Iterator[tuple[str, str]]:
        if len(text) <= 1 or self._fits(text):
            yield text, space
            return
        middle = len(text) // 2
        gaps = [gap.span() for gap in re.finditer(r"\s+", text)] or [(middle, middle)]
        start, end = min(gaps, key=lambda gap: abs(gap[0] - middle))
        yield from self._halves(text[:start], text[start:end])
        yield from self._halves(text[end:], space)

    def _fits(self, text: str) -> bool:
        return len(self._tokens(text)) <= self._max_length

    def _tokens(self, text: str) -> list[int]:
        return list(self._tokenizer(self._prefix + text, verbose=False)["input_ids"])

    def _generate(self, inputs: list[list[int]]) -> Iterator[tuple[str, bool]]:
        """Each output, and whether the model ended it by itself."""
        padded = self._tokenizer.pad({"input_ids": inputs}, return_attention_mask=True, return_tensors="pt")
        with torch.inference_mode():
            generated = self._model.generate(**padded.to(self._model.device))
        for tokens in generated[:, 1:].tolist():
            end = next((place for place, token in enumerate(tokens) if token in self._ends), None)
            shown = [token for token in tokens[:end] if token not in self._hidden]
            # Cleaning up would close the spaces of tokenized text, as in "do n't ."
            yield self._tokenizer.decode(shown, clean_up_tokenization_spaces=False).strip(), end is not None
