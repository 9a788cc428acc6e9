"""Runs a registered model's weights on PyTorch. The model carries a copy of this source."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import transformers

from textmill.tasks.arrays import Tensors
from textmill.tasks.end_tokens import allow_end_tokens_in_texts


class TorchNetwork:
    """A Hugging Face model with its tokenizer, on a GPU if there is one."""

    model_class: Any
    """What loads the weights."""
    batch_size = 32

    def __init__(self, folder: Path, card: Mapping[str, Any]) -> None:
        trusted = card["trust_remote_code"]
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=trusted)
        self.model = self.model_class.from_pretrained(
            folder, dtype=torch.float32, use_safetensors=True, trust_remote_code=trusted
        )
        self.model.to("cuda" if torch.cuda.is_available() else "cpu").eval()

    def __call__(self, inputs: Tensors) -> Tensors:
        """Return the logits of one batch, under the names that the model gives them."""
        tensors = {name: torch.from_numpy(values).to(self.model.device) for name, values in inputs.items()}
        with torch.inference_mode():
            outputs = self.model(**tensors)
        return {name: values.cpu().numpy() for name, values in outputs.items() if name.endswith("logits")}


class SequenceNetwork(TorchNetwork):
    """Gives logits for a whole text."""

    model_class = transformers.AutoModelForSequenceClassification

    def __init__(self, folder: Path, card: Mapping[str, Any]) -> None:
        super().__init__(folder, card)
        allow_end_tokens_in_texts(self.model)


class TokenNetwork(TorchNetwork):
    """Gives logits for each token."""

    model_class = transformers.AutoModelForTokenClassification


class MaskedNetwork(TorchNetwork):
    """Predicts masked tokens."""

    model_class = transformers.AutoModelForMaskedLM


class CausalNetwork(TorchNetwork):
    """Predicts the next token."""

    model_class = transformers.AutoModelForCausalLM


class Seq2SeqNetwork(TorchNetwork):
    """Predicts the next token of an output, given an input."""

    model_class = transformers.AutoModelForSeq2SeqLM
