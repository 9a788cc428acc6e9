"""Loads a pretrained model that predicts the next token."""

from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, PreTrainedModel, PreTrainedTokenizerBase

from textmill.runtime.errors import UserError
from textmill.training.pretrained import load_pretrained


def load_decoder(folder: Path, tokenizer: PreTrainedTokenizerBase) -> tuple[PreTrainedModel, frozenset[str]]:
    """Return a causal model and the weights that its files lack. Raise UserError if it sees the next token.

    transformers loads an encoder such as BERT as a causal model too. It would learn to copy, and score perfectly.
    """
    model, new_weights = load_pretrained(AutoModelForCausalLM, folder, tokenizer)
    if getattr(model.config, "max_position_embeddings", None) == 1:
        return model, new_weights
    with torch.no_grad():
        before_0 = model(input_ids=torch.tensor([[0, 0]]), use_cache=False).logits[0, 0]
        before_1 = model(input_ids=torch.tensor([[0, 1]]), use_cache=False).logits[0, 0]
    if not torch.allclose(before_0, before_1, rtol=1e-4, atol=1e-4, equal_nan=True):
        raise UserError(
            f"This {model.config.model_type} model sees the tokens that it should predict, as an encoder does.\n"
            "Name a decoder such as distilbert/distilgpt2 in model.name, or use task: masked-lm."
        )
    return model, new_weights
