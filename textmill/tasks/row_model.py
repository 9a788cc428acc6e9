"""What the models share that give one answer for a whole text, or for a pair of texts."""

from typing import Any

import pyarrow as pa
import torch
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from textmill.tasks.card import ModelCard
from textmill.tasks.end_tokens import allow_end_tokens_in_texts
from textmill.tasks.head import last_layer_weights
from textmill.tasks.model import TaskModel
from textmill.training.encoding import encode_texts
from textmill.training.learner import Batch, Reads


class RowModel(TaskModel):
    """A model with a sequence classification head. Its tokens don't depend on the answers, which `complete` adds."""

    def __init__(
        self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, new_weights: frozenset[str] = frozenset()
    ) -> None:
        super().__init__(model, tokenizer, new_weights)
        allow_end_tokens_in_texts(model)

    @classmethod
    def tokenize(cls, tokenizer: PreTrainedTokenizerBase, rows: pa.Table, card: ModelCard, split: str) -> pa.Table:
        pairs = rows["text_pair"] if card.options.get("text_pair") else None
        return encode_texts(tokenizer, rows["text"], card.max_length, pairs)

    @classmethod
    def tokenize_settings(cls, card: ModelCard, split: str) -> Any:
        return card.options.get("text_pair")

    def head(self) -> list[torch.nn.Parameter]:
        return super().head() + last_layer_weights(self.model)

    def tokens_read_by_head(self, batch: Batch) -> Reads:
        return "first"
