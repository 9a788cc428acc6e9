"""Continuing a prompt. Its source is copied into each registered model, so it imports nothing of textmill."""

from typing import Any

import torch


def opening_token(tokenizer: Any) -> int:
    """What stands before a text's first token: the tokenizer's own mark, else a line break."""
    marks = (tokenizer.bos_token_id, tokenizer.eos_token_id, *tokenizer.encode("\n", add_special_tokens=False), 0)
    return int(next(mark for mark in marks if mark is not None))


def continuation(
    model: Any, tokenizer: Any, prompt: str, context: int, *, temperature: float, top_k: int, seed: int, tokens: int
) -> str:
    """Up to `tokens` more tokens. It stops early at the end-of-text token, if the tokenizer has one."""
    random, end = torch.Generator().manual_seed(seed), tokenizer.eos_token_id
    never = [token for token in tokenizer.all_special_ids if token != end]

    def draw(_: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        """Leaves one token for greedy search to take: `generate` itself samples only from torch's global state."""
        logits = scores[0, : len(tokenizer)].cpu().double()
        logits[never] = -torch.inf
        best, choices = logits.topk(min(top_k or len(logits), len(logits)) if temperature else 1)
        chosen = choices[torch.multinomial(((best - best[0]) / (temperature or 1)).softmax(0), 1, generator=random)]
        return torch.full_like(scores, -torch.inf).index_fill(1, chosen.to(scores.device), 0)

    given = tokenizer.encode(prompt, verbose=False) or [opening_token(tokenizer)]
    made: list[int] = []
    while len(made) < tokens and made[-1:] != [end]:
        # Positions are absolute, so a full window can't slide under its cache. It starts again from its last 3/4.
        seen = given + made
        seen = seen if len(seen) <= context else seen[-max(1, context * 3 // 4) :]
        inputs = torch.tensor([seen], device=model.device)
        output = model.generate(
            inputs,
            attention_mask=torch.ones_like(inputs),
            max_new_tokens=max(1, min(tokens - len(made), context - len(seen))),
            do_sample=False,
            num_beams=1,
            logits_processor=[draw],
            eos_token_id=end,
            pad_token_id=tokenizer.pad_token_id,
        )
        made += output[0, len(seen) :].tolist()
    # Decoded apart from the prompt, a first token could lose its leading space.
    options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
    return str(tokenizer.decode(given + made, **options)[len(tokenizer.decode(given, **options)) :])
