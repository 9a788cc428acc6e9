"""Answers chats in batches. Test and the registered model share this source."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from textmill.data.chats import Message
from textmill.tasks.instruct.template import ChatTemplate
from textmill.tasks.projection import logits_only_at

# The limits of one batch.
_MOST_ROWS = 64
_MOST_PROMPT_TOKENS = 4096


@dataclass(frozen=True)
class Reply:
    """What the model answered to one chat."""

    output: str
    warnings: list[str]
    """Any of `shortened` and `unfinished`."""


class Assistant:
    """Generates a model's answers. Settings that it was published with, such as a repetition penalty, are ignored."""

    def __init__(self, model: Any, tokenizer: Any, max_length: int, options: Mapping[str, Any]) -> None:
        """`options` are the card's: `system_prompt` and `max_new_tokens`."""
        self._model = model
        self._template = ChatTemplate(tokenizer, options["system_prompt"])
        self._max_length = max_length
        self._max_new_tokens = options["max_new_tokens"]
        self._positions = getattr(model.config.get_text_config(), "max_position_embeddings", None) or 2**31
        self._end_ids = {self._template.end_of_turn, tokenizer.eos_token_id}

    def reply(
        self,
        chats: list[list[Message]],
        max_new_tokens: int = 0,
        temperature: float = 0.0,
        seed: int = 0,
        on_progress: Callable[[int], None] = lambda done: None,
    ) -> list[Reply]:
        """Return the answer to each chat: at temperature 0 the greedy one. `on_progress` is told the chats done."""
        limit = max_new_tokens or self._max_new_tokens
        room = min(self._max_length, self._positions - min(limit, self._positions // 2))
        prompts = [self._template.prompt(chat, room) for chat in chats]
        replies: dict[int, Reply] = {}
        waiting = sorted(range(len(chats)), key=lambda row: -len(prompts[row][0]))
        while waiting:
            size = max(1, min(_MOST_ROWS, _MOST_PROMPT_TOKENS // len(prompts[waiting[0]][0])))
            batch = waiting[:size]
            waiting = waiting[size:]
            answers = self._generate([prompts[row][0] for row in batch], limit, temperature, seed)
            for row, tokens in zip(batch, answers, strict=True):
                is_finished = tokens[-1] in self._end_ids
                warnings = {"shortened": prompts[row][1], "unfinished": not is_finished}
                output = self._template.decode(tokens[:-1] if is_finished else tokens)
                replies[row] = Reply(output, [name for name, applies in warnings.items() if applies])
            on_progress(len(replies))
        return [replies[row] for row in range(len(chats))]

    @torch.inference_mode()
    def _generate(self, prompts: list[list[int]], limit: int, temperature: float, seed: int) -> list[list[int]]:
        """Return the tokens that follow each prompt. Unlike in transformers' `generate`, a row that ends leaves."""
        device = self._model.device
        padded = self._template.tokenizer.pad(
            {"input_ids": prompts}, padding_side="left", return_attention_mask=True, return_tensors="pt"
        )
        tokens = padded["input_ids"].to(device)
        mask = padded["attention_mask"].to(device)
        limits = [min(limit, self._positions - len(prompt)) for prompt in prompts]
        # Each row draws by itself, so that its answer doesn't depend on the rows beside it.
        draws = [torch.Generator().manual_seed(seed) for _ in prompts]
        answers: list[list[int]] = [[] for _ in prompts]
        rows = list(range(len(prompts)))
        cache = None
        while rows:
            logits, cache = self._next_logits(tokens, mask, cache)
            for row, own in zip(rows, logits, strict=True):
                answers[row].append(_choose(own, temperature, draws[row]))
            kept = [
                place
                for place, row in enumerate(rows)
                if answers[row][-1] not in self._end_ids and len(answers[row]) < limits[row]
            ]
            if 0 < len(kept) < len(rows):
                cache.reorder_cache(torch.tensor(kept, device=device))
            rows = [rows[place] for place in kept]
            tokens = torch.tensor([answers[row][-1:] for row in rows], device=device)
            mask = torch.nn.functional.pad(mask[kept], (0, 1), value=1)
        return answers

    def _next_logits(self, tokens: torch.Tensor, mask: torch.Tensor, cache: Any) -> tuple[torch.Tensor, Any]:
        """Return each row's logits after these tokens, and the cache with them. `mask` covers the cached ones too."""
        rows, width = tokens.shape
        positions = (mask.cumsum(dim=1) - 1).clamp(min=0)[:, -width:]
        last_of_each_row = torch.arange(width - 1, rows * width, width, device=tokens.device)
        with logits_only_at(self._model, last_of_each_row):
            outputs = self._model(
                input_ids=tokens, attention_mask=mask, position_ids=positions, cache=cache, use_cache=True
            )
        return outputs.logits[0].float().cpu(), outputs.cache


def _choose(logits: torch.Tensor, temperature: float, draw: torch.Generator) -> int:
    if not temperature:
        return int(logits.argmax())
    return int(torch.multinomial(((logits - logits.max()) / temperature).softmax(dim=0), 1, generator=draw))
