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
from textmill.tasks.model import TrainSetup
from textmill.tasks.row_model import RowModel
from textmill.training.encoding import pad
from textmill.training.learner import Batch, logits_of
from textmill.training.pretrained import load_pretrained


class Regressor(RowModel):
    """Gives each row one scaled number. Its loss is the mean squared error."""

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
        return cls(model, tokenizer, new_weights)

    def collate(self, rows: pa.Table) -> Batch:
        return {**pad(rows, self.tokenizer), "target": torch.tensor(rows["target"].to_numpy(), dtype=torch.float32)}

    def loss_totals(self, rows: pa.Table) -> NDArray[Any]:
        return np.array([len(rows)])

    def loss_sums(self, outputs: Any, batch: Batch) -> torch.Tensor:
        return (logits_of(outputs)[:, 0].float() - batch["target"]).square().sum().reshape(1)
