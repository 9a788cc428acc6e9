"""The joint model and its inputs. Registered models carry a copy of this source."""

import inspect
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import nn
from transformers import AutoModel

from textmill.tasks.intent_slot.features import Features, Gazetteer
from textmill.tasks.tagging.tags import align_words, text_tokens

HEADS_FILE = "heads.safetensors"

Encoded = dict[str, Any]
"""One row, unpadded: `input_ids`, `feature_ids` and `feature_weights` by token; `word_starts`, `word_ends` and
`word_tokens`, the position of each word's first token; `length` and `truncated`."""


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


# From a text to tensors


class UtteranceEncoder:
    """Tokenizes a text with its context and dictionary features, alike in training and serving."""

    def __init__(self, tokenizer: Any, max_length: int, options: Mapping[str, Any]) -> None:
        """`options` are the card's: `gazetteer` and `features`."""
        self._tokenizer = tokenizer
        self._max_length = max_length
        self._gazetteer = Gazetteer(options["gazetteer"])
        self._feature_ids = {name: number for number, name in enumerate(options["features"])}
        tokenizer.truncation_side = "right"

    def encode(self, text: str, context: str, features: Features) -> Encoded:
        """Return one row's unpadded inputs. `features` are those that the row itself gives."""
        tokens, truncated = self._tokenize(text, context)
        own_tokens = text_tokens(text, tokens["offset_mapping"], tokens.sequence_ids())
        length = len(tokens["input_ids"])
        weights: list[dict[int, float]] = [{} for _ in range(length)]
        for start, end, named in self._gazetteer.feature_spans(text, features):
            known = {self._feature_ids[name]: weight for name, weight in named.items() if name in self._feature_ids}
            for token in own_tokens:
                if token.start < end and start < token.end:
                    weights[token.position] |= known
        return {
            **{name: tokens[name] for name in ("input_ids", "token_type_ids") if name in tokens},
            **align_words(text, own_tokens),
            "feature_ids": [list(found) for found in weights],
            "feature_weights": [list(found.values()) for found in weights],
            "length": length,
            "truncated": truncated,
        }

    def _tokenize(self, text: str, context: str) -> tuple[Any, bool]:
        """Return the tokenizer's output, and whether it was truncated.

        The context gets the room that the text leaves, with the latest turn first so that the oldest is cut.
        """
        tokenize = self._tokenizer
        limit = self._max_length
        earlier = " ".join(reversed(context.splitlines())).strip()
        whole = tokenize(text, earlier or None, return_offsets_mapping=True, verbose=False)
        if len(whole["input_ids"]) <= limit:
            return whole, False
        cut = {"max_length": limit, "return_offsets_mapping": True}
        without_context = len(whole["input_ids"]) - whole.sequence_ids().count(1)
        if earlier and without_context < limit:
            return tokenize(text, earlier, truncation="only_second", **cut), True
        return tokenize(text, truncation=True, **cut), True


def padded(lines: Sequence[Sequence[int]], filler: int = 0) -> torch.Tensor:
    """Return lists of numbers as one tensor, padded to the longest of them and at least one wide."""
    array = np.full((len(lines), max(1, *map(len, lines))), filler, dtype=np.int64)
    for row, line in enumerate(lines):
        array[row, : len(line)] = line
    return torch.from_numpy(array)


def model_inputs(rows: Sequence[Encoded], pad_token_id: int) -> dict[str, torch.Tensor]:
    """Return a batch for `JointModel`. Features are (batch, tokens, features), their lengths (batch, tokens)."""
    lengths = padded([[len(ids) for ids in row["feature_ids"]] for row in rows])
    real = torch.arange(max(1, int(lengths.max()))) < lengths[..., None]
    tensors = {
        "input_ids": padded([row["input_ids"] for row in rows], pad_token_id),
        "attention_mask": padded([[1] * row["length"] for row in rows]),
        "word_tokens": padded([row["word_tokens"] for row in rows]),
        "feature_lengths": lengths,
    }
    for name, kind in (("feature_ids", torch.int64), ("feature_weights", torch.float32)):
        values = torch.tensor([value for row in rows for token in row[name] for value in token], dtype=kind)
        tensors[name] = torch.zeros(real.shape, dtype=kind).masked_scatter(real, values)
    if "token_type_ids" in rows[0]:
        tensors["token_type_ids"] = padded([row["token_type_ids"] for row in rows])
    return tensors
