"""Lets encoder-decoder classifiers take texts with `</s>` in them. Registered models carry a copy of this source."""

import functools
from typing import Any

import torch
from transformers.modeling_outputs import SequenceClassifierOutput


def allow_end_tokens_in_texts(model: Any) -> None:
    """Make the model take a batch in groups of rows with equally many end tokens, if it is an encoder-decoder.

    BART and T5 classify a row by its last end token, and refuse a batch whose rows differ in their number.
    """
    if not model.config.is_encoder_decoder or not isinstance(getattr(model.config, "eos_token_id", None), int):
        return
    forward = model.forward

    @functools.wraps(forward)
    def forward_in_groups(**inputs: torch.Tensor) -> Any:
        counts = (inputs["input_ids"] == model.config.eos_token_id).sum(dim=1)
        groups = [torch.nonzero(counts == count).flatten() for count in counts.unique()]
        logits = [forward(**{name: values[rows] for name, values in inputs.items()}).logits for rows in groups]
        return SequenceClassifierOutput(logits=torch.cat(logits)[torch.cat(groups).argsort()])

    model.forward = forward_in_groups
