"""Rewrites texts of any length. Test and the registered model share this source, so it imports nothing of textmill."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from transformers import GenerationConfig

_SENTENCE_BREAK = re.compile(r"((?<=[.!?])\s+|(?<=[。！？])\s*|\s*\n\s*)")
_SPECIAL_IDS = ("decoder_start_token_id", "bos_token_id", "forced_bos_token_id", "eos_token_id", "pad_token_id")
# The limits of one batch, in which each beam counts.
_MOST_SEQUENCES = 64
_MOST_TOKENS = 2048


@dataclass(frozen=True)
class Rewriting:
    """What the model made of one text."""

    output: str
    warnings: list[str]
    """Any of `split`, `unfinished` and `unknown_characters`."""


class _Generated(NamedTuple):
    text: str
    finished: bool
    """Whether the model ended the text by itself, before the limit of tokens."""


class Rewriter:
    """Generates a model's output for texts. One that is too long for the model is rewritten in pieces."""

    def __init__(self, model: Any, tokenizer: Any, max_length: int, options: Mapping[str, Any]) -> None:
        """`options` are the card's: `prefix`, `num_beams` and `max_new_tokens`."""
        self._model = model
        self._tokenizer = tokenizer
        self._max_length = max_length
        self._prefix = options["prefix"]
        self._beams = options["num_beams"]
        limit = options["max_new_tokens"] or 2 * max_length
        if positions := getattr(model.config, "max_position_embeddings", None):
            limit = min(limit, positions - 1)
        ids = {name: getattr(model.generation_config, name, None) for name in _SPECIAL_IDS}
        # What a model was published with, such as a summary's least length, would spoil the new task.
        model.generation_config = GenerationConfig(max_new_tokens=limit, num_beams=self._beams, do_sample=False, **ids)
        end_ids = ids["eos_token_id"]
        self._end_ids = {end_ids} if isinstance(end_ids, int) else set(end_ids or ())
        # The unknown token stays in the output, where it shows that something is missing.
        self._hidden_ids = set(tokenizer.all_special_ids) - {tokenizer.unk_token_id}

    def rewrite(self, texts: list[str], on_progress: Callable[[float], None] = lambda share: None) -> list[Rewriting]:
        """Return the rewriting of each text. `on_progress` is told the share of the work that is done."""
        pieces_by_text = [list(self.pieces(text.strip())) for text in texts]
        inputs = {piece: self._tokens(piece) for pieces in pieces_by_text for piece, _ in pieces if piece}
        generated = self._generate_all(inputs, on_progress)

        rewritings = []
        for pieces in pieces_by_text:
            warnings = []
            if len(pieces) > 1:
                warnings.append("split")
            if not all(generated[piece].finished for piece, _ in pieces):
                warnings.append("unfinished")
            if any(self._tokenizer.unk_token_id in inputs.get(piece, ()) for piece, _ in pieces):
                warnings.append("unknown_characters")
            output = "".join(generated[piece].text + space for piece, space in pieces)
            rewritings.append(Rewriting(output, warnings))
        return rewritings

    def pieces(self, text: str) -> Iterator[tuple[str, str]]:
        """Yield parts that fit the model, each with the white space after it. Joined, they are the text."""
        if self._fits(text):
            yield text, ""
            return
        parts = _SENTENCE_BREAK.split(text)
        for sentence, space in zip(parts[::2], [*parts[1::2], ""], strict=True):
            yield from self._halves(sentence, space)

    def _halves(self, text: str, space: str) -> Iterator[tuple[str, str]]:
        """Halve a text at the white space nearest to its middle, until every part fits."""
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

    def _generate_all(
        self, inputs: Mapping[str, list[int]], on_progress: Callable[[float], None]
    ) -> dict[str, _Generated]:
        """Return the output for each piece, given its tokens. Batches hold pieces of like length, the longest first."""
        generated = {"": _Generated("", finished=True)}
        total_tokens = sum(map(len, inputs.values()))
        done_tokens = 0
        waiting = sorted(inputs, key=lambda piece: -len(inputs[piece]))
        while waiting:
            sequences = min(_MOST_SEQUENCES, _MOST_TOKENS // len(inputs[waiting[0]]))
            size = max(1, sequences // self._beams)
            batch = waiting[:size]
            waiting = waiting[size:]
            generated.update(zip(batch, self._generate([inputs[piece] for piece in batch]), strict=True))
            done_tokens += sum(len(inputs[piece]) for piece in batch)
            on_progress(done_tokens / total_tokens)
        return generated

    def _generate(self, inputs: list[list[int]]) -> Iterator[_Generated]:
        """Yield the output for each input of one batch."""
        padded = self._tokenizer.pad({"input_ids": inputs}, return_attention_mask=True, return_tensors="pt")
        with torch.inference_mode():
            generated = self._model.generate(**padded.to(self._model.device))
        for tokens in generated[:, 1:].tolist():
            end = next((place for place, token in enumerate(tokens) if token in self._end_ids), None)
            shown = [token for token in tokens[:end] if token not in self._hidden_ids]
            # Cleaning up would close the spaces of tokenized text, as in "do n't ."
            text = self._tokenizer.decode(shown, clean_up_tokenization_spaces=False).strip()
            yield _Generated(text, finished=end is not None)
