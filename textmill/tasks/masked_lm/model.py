"""The masked language model itself: its batches and loss."""

from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from numpy.typing import NDArray
from torch.nn import functional
from transformers import AutoModelForMaskedLM, PreTrainedModel, PreTrainedTokenizerBase

from textmill.runtime.progress import warn
from textmill.tasks.card import ModelCard
from textmill.tasks.masked_lm import windows
from textmill.tasks.masked_lm.masking import IGNORED, fresh_mask
from textmill.tasks.model import TaskModel, TrainSetup
from textmill.tasks.projection import projecting_only, summed_losses
from textmill.training.encoding import pad
from textmill.training.learner import Batch, Reads
from textmill.training.pretrained import load_pretrained


class MaskedLanguageModel(TaskModel):
    """Predicts hidden tokens. Its loss is the cross-entropy, averaged over all predicted tokens."""

    language_model = "MLM"

    def __init__(
        self,
        model: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase,
        mask_rate: float = 0.15,
        new_weights: frozenset[str] = frozenset(),
    ) -> None:
        super().__init__(model, tokenizer, new_weights)
        self._mask_rate = mask_rate
        self._is_special = windows.special_tokens(tokenizer)

    @classmethod
    def tokenize(cls, tokenizer: PreTrainedTokenizerBase, rows: pa.Table, card: ModelCard, split: str) -> pa.Table:
        return windows.encode_windows(tokenizer, rows["text"], card.max_length, split)

    @classmethod
    def tokenize_settings(cls, card: ModelCard, split: str) -> Any:
        return split == "train"

    @classmethod
    def complete(
        cls, tokenizer: PreTrainedTokenizerBase, tokens: pa.Table, rows: pa.Table, card: ModelCard, split: str
    ) -> pa.Table:
        windows.require_something_to_predict(tokenizer, tokens, split)
        return tokens

    @classmethod
    def load(
        cls, folder: Path, tokenizer: PreTrainedTokenizerBase, card: ModelCard, train: TrainSetup | None = None
    ) -> Self:
        if train is None:
            with torch.random.fork_rng(devices=[]):  # a starting model without a head gets the same new one each time
                torch.default_generator.manual_seed(0)
                model, new_weights = load_pretrained(AutoModelForMaskedLM, folder, tokenizer)
            return cls(model, tokenizer, new_weights=new_weights)
        model, new_weights = load_pretrained(AutoModelForMaskedLM, folder, tokenizer)
        if new_weights:
            name = train.config.model.name
            warn(f"{name} has no masked-LM head, so a new one is trained, and its own scores are chance.")
        return cls(model, tokenizer, train.config.train.mask_rate, new_weights)

    def sample(self, rows: pa.Table, random: np.random.Generator) -> pa.Table:
        """Return the rows with a fresh mask, and its `labels`."""
        tokens = pc.list_flatten(rows["input_ids"]).to_numpy()
        lengths = rows["length"].to_numpy()
        mask_token = self.tokenizer.mask_token_id
        inputs, labels = fresh_mask(tokens, lengths, self._mask_rate, mask_token, self._is_special, random)
        offsets = np.append(0, np.cumsum(lengths))
        return pa.table(
            {
                "input_ids": pa.LargeListArray.from_arrays(offsets, inputs),
                "labels": pa.LargeListArray.from_arrays(offsets, labels),
                "length": lengths,
            }
        )

    def collate(self, rows: pa.Table) -> Batch:
        """Pad the rows.

        `labels` are those of the predicted tokens only, which `positions` finds in the flattened batch.
        """
        batch = pad(rows, self.tokenizer)
        labels = pc.list_flatten(rows["labels"]).to_numpy()
        predicted = labels != IGNORED
        batch["positions"] = torch.from_numpy(np.flatnonzero(batch["attention_mask"].numpy())[predicted])
        batch["labels"] = torch.from_numpy(labels[predicted].astype(np.int64))
        held_out = {"row", "unknown_bytes"} & set(rows.column_names)
        return batch | {name: torch.tensor(rows[name].to_numpy()) for name in held_out}

    def forward(self, model: torch.nn.Module, batch: Batch) -> Any:
        with projecting_only(self.model, batch["positions"]):
            return super().forward(model, batch)

    def tokens_read_by_head(self, batch: Batch) -> Reads:
        return batch["positions"]

    def loss_totals(self, rows: pa.Table) -> NDArray[Any]:
        return np.array([np.count_nonzero(pc.list_flatten(rows["labels"]).to_numpy() != IGNORED)])

    def loss_sums(self, outputs: Any, batch: Batch) -> torch.Tensor:
        return functional.cross_entropy(outputs["logits"][0].float(), batch["labels"], reduction="sum").reshape(1)

    def eval_outputs(self, outputs: Any, batch: Batch) -> Batch:
        """Return each window's summed loss, its predicted and correct tokens, and its row."""
        return summed_losses(outputs["logits"][0], batch) | {name: batch[name] for name in ("unknown_bytes", "row")}
