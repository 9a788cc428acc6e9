"""The regressor itself: its encoding, batches and loss."""

from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from transformers import AutoModelForSequenceClassification, PreTrainedTokenizerBase

from textmill.data import spill
from textmill.tasks.card import ModelCard
from textmill.tasks.end_tokens import allow_end_tokens_in_texts
from textmill.tasks.head import last_layer_weights
from textmill.tasks.model import TaskModel, TrainSetup
from textmill.training.encoding import encode_texts, pad
from textmill.training.learner import Batch, Reads, logits_of
from textmill.training.pretrained import load_pretrained


class Regressor(TaskModel):
    """Gives each row one scaled number. Its loss is the mean squared error."""

    @classmethod
    def tokenize(cls, tokenizer: PreTrainedTokenizerBase, rows: pa.Table, card: ModelCard, split: str) -> pa.Table:
        pairs = rows["text_pair"] if card.options.get("text_pair") else None
        return encode_texts(tokenizer, rows["text"], card.max_length, pairs)

    @classmethod
    def tokenize_settings(cls, card: ModelCard, split: str) -> Any:
        return card.options.get("text_pair")

    @classmethod
    def complete(
        cls, tokenizer: PreTrainedTokenizerBase, tokens: pa.Table, rows: pa.Table, card: ModelCard, split: str
    ) -> pa.Table:
        values = spill.per_row(lambda answers: answers.cast(pa.float64()), rows["answer"])
        return tokens.append_column("target", pa.array((values - card.options["mean"]) / card.options["scale"]))

    @classmethod
    def load(
        cls, folder: Path, tokenizer: PreTrainedTokenizerBase, card: ModelCard, train: TrainSetup | None = None
    ) -> Self:
        settings = {"num_labels": 1, "problem_type": "regression", "pad_token_id": tokenizer.pad_token_id}
        model, new_weights = load_pretrained(
            AutoModelForSequenceClassification, folder, tokenizer, **(settings if train else {})
        )
        allow_end_tokens_in_texts(model)
        return cls(model, tokenizer, new_weights)

    def head(self) -> list[torch.nn.Parameter]:
        return super().head() + last_layer_weights(self.model)

    def collate(self, rows: pa.Table) -> Batch:
        return {**pad(rows, self.tokenizer), "target": torch.tensor(rows["target"].to_numpy(), dtype=torch.float32)}

    def tokens_read_by_head(self, batch: Batch) -> Reads:
        return "first"

    def loss_totals(self, rows: pa.Table) -> NDArray[Any]:
        return np.array([len(rows)])

    def loss_sums(self, outputs: Any, batch: Batch) -> torch.Tensor:
        return (logits_of(outputs)[:, 0].float() - batch["target"]).square().sum().reshape(1)
