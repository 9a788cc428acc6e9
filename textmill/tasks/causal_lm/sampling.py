"""Continuing a prompt. Its source is copied into each registered model, so it imports nothing of textmill."""

from typing import Any

import torch


def opening_token(tokenizer: Any) -> int:
    """Return the token that stands before a text's first: the tokenizer's own mark, else a line break."""
    marks = (tokenizer.bos_token_id, tokenizer.eos_token_id, *tokenizer.encode("\n", add_special_tokens=False), 0)
    return int(next(mark for mark in marks if mark is not None))


def continue_prompt(
    model: Any, tokenizer: Any, prompt: str, context: int, *, temperature: float, top_k: int, seed: int, tokens: int
) -> str:
    """Return the text of up to `tokens` tokens that follow the prompt.

    It stops early at the end-of-text token, if the tokenizer has one. `context` is the most tokens that the model sees
    at once. A `temperature` of 0 is greedy, and a `top_k` of 0 allows every token.
    """
    random = torch.Generator().manual_seed(seed)
    end = tokenizer.eos_token_id
    banned = [token for token in tokenizer.all_special_ids if token != end]

    def draw(_: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        """Sample a token, and leave only it for greedy search: `generate` samples only from torch's global state."""
        logits = scores[0, : len(tokenizer)].cpu().double()
        logits[banned] = -torch.inf
        allowed = min(top_k or len(logits), len(logits))
        best, choices = logits.topk(allowed if temperature else 1)
        probabilities = ((best - best[0]) / (temperature or 1)).softmax(0)
        chosen = choices[torch.multinomial(probabilities, 1, generator=random)]
        return torch.full_like(scores, -torch.inf).index_fill(1, chosen.to(scores.device), 0)

    prompt_tokens = tokenizer.encode(prompt, verbose=False) or [opening_token(tokenizer)]
    generated: list[int] = []
    while len(generated) < tokens and generated[-1:] != [end]:
        # Positions are absolute, so a full window can't slide under its cache. It starts again from its last 3/4.
        seen = prompt_tokens + generated
        if len(seen) > context:
            seen = seen[-max(1, context * 3 // 4) :]
        inputs = torch.tensor([seen], device=model.device)
        output = model.generate(
            inputs,
            attention_mask=torch.ones_like(inputs),
            max_new_tokens=max(1, min(tokens - len(generated), context - len(seen))),
            do_sample=False,
            num_beams=1,
            logits_processor=[draw],
            eos_token_id=end,
            pad_token_id=tokenizer.pad_token_id,
        )
        generated += output[0, len(seen) :].tolist()
    # Decoded apart from the prompt, a first token could lose its leading space.
    options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
    whole = tokenizer.decode(prompt_tokens + generated, **options)
    decoded_prompt = tokenizer.decode(prompt_tokens, **options)
    return str(whole[len(decoded_prompt) :])
