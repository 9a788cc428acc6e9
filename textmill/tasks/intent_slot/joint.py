"""The joint model. Registered models carry a copy of this source."""

import inspect
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import nn
from transformers import AutoModel

from textmill.tasks.torch_network import TorchNetwork

HEADS_FILE = "heads.safetensors"


class JointModel(nn.Module):
    """One encoder with an intent head and a slot head.

    Its folder is the encoder as `AutoModel` loads it, with the new weights in a file beside it.
    """

    def __init__(self, encoder: Any, intents: int, tags: int, features: int) -> None:
        super().__init__()
        self.base_model = encoder
        self.config = encoder.config
        self._takes_segments = "token_type_ids" in inspect.signature(encoder.forward).parameters
        width = encoder.config.get_text_config().hidden_size
        self.heads = nn.ModuleDict({"intent": nn.Linear(width, intents), "slot": nn.Linear(width, tags)})
        if features:
            words = encoder.get_input_embeddings().weight.detach()
            # Half the size of a word's vector: enough to count from the first step, without hiding the word.
            vectors = torch.randn(features, words.shape[1]) * float(words.std()) / 2
            self.heads["features"] = nn.Embedding(*vectors.shape, _weight=vectors)  # type: ignore[misc]

    @property
    def device(self) -> torch.device:
        """The device that the weights are on."""
        return next(self.parameters()).device

    def forward(
        self,
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor,
        word_tokens: torch.Tensor,
        feature_ids: torch.Tensor,
        feature_weights: torch.Tensor,
        feature_lengths: torch.Tensor,
        token_type_ids: torch.Tensor | None = None,
    ) -> dict[str, torch.Tensor]:
        """Return `intent_logits` by row, and `slot_logits` by row and word."""
        inputs = {"input_ids": input_ids}
        if "features" in self.heads:
            # Added below the encoder, a feature informs the intent and the neighbouring words too.
            weighted = self.heads["features"](feature_ids) * feature_weights[..., None]
            pooled = weighted.sum(dim=2) / feature_lengths.clamp(min=1)[..., None]
            inputs = {"inputs_embeds": self.base_model.get_input_embeddings()(input_ids) + pooled}
        if token_type_ids is not None and self._takes_segments:
            inputs["token_type_ids"] = token_type_ids
        states = self.base_model(attention_mask=attention_mask, **inputs).last_hidden_state
        real = attention_mask[..., None]
        document = (states * real).sum(dim=1) / real.sum(dim=1).clamp(min=1)
        words = states.take_along_dim(word_tokens[..., None], dim=1)
        return {"intent_logits": self.heads["intent"](document), "slot_logits": self.heads["slot"](words)}

    def save_pretrained(self, folder: Path) -> None:
        """Write the encoder and the heads into a folder."""
        self.base_model.save_pretrained(folder)
        save_file(self.heads.state_dict(), folder / HEADS_FILE)

    @classmethod
    def from_pretrained(cls, folder: Path, **options: Any) -> "JointModel":
        """Load a model that `save_pretrained` wrote. `options` go to `AutoModel.from_pretrained`."""
        heads = load_file(folder / HEADS_FILE)
        sizes = (len(heads.get(f"{name}.weight", ())) for name in ("intent", "slot", "features"))
        model = cls(AutoModel.from_pretrained(folder, **options), *sizes)
        model.heads.load_state_dict(heads)
        return model


class JointNetwork(TorchNetwork):
    """Gives logits for a text's intent and for each word's slot."""

    model_class = JointModel
