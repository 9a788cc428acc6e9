"""The half of a task that needs torch. It must import with only torch, transformers, numpy and pyarrow."""

from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
from transformers import PreTrainedTokenizerBase

from textmill.data.spec import TaskConfig
from textmill.evaluation.metrics import Arrays
from textmill.tasks.card import ModelCard
from textmill.training.encoding import load_tokenizer
from textmill.training.hardware import best_device
from textmill.training.learner import Learner
from textmill.training.scoring import score_test_rows


@dataclass(frozen=True)
class TrainSetup:
    """What a model is about to be trained on."""

    rows: pa.Table
    """The encoded training rows."""
    config: TaskConfig


class TaskModel(Learner):
    """A model has to give `tokenize` and `load`, and `Learner`'s `collate`, `loss_sums` and `loss_totals`."""

    @classmethod
    @abstractmethod
    def tokenize(cls, tokenizer: PreTrainedTokenizerBase, rows: pa.Table, card: ModelCard, split: str) -> pa.Table:
        """Turn a block of raw rows into unpadded model inputs and targets, with `length` and `truncated`.

        The store keeps the result row by row, so what one row gives must not depend on the others. Where it may give
        other than one line, the column `row` has each line's number among `rows`, in ascending order.
        """

    @classmethod
    @abstractmethod
    def load(
        cls, folder: Path, tokenizer: PreTrainedTokenizerBase, card: ModelCard, train: TrainSetup | None = None
    ) -> Self:
        """Load the model in `folder`: with `train` a starting model to train, and without it one to score.

        The folder of a model that is trained from scratch is empty.
        """

    @classmethod
    def tokenize_settings(cls, card: ModelCard, split: str) -> Any:
        """Return all that `tokenize` reads of the card and the split but `max_length`. Less spares more work."""
        return [card.labels, card.options, split]

    @classmethod
    def tokenize_keys(cls, rows: pa.Table) -> pa.ChunkedArray:
        """Return a hash of all that `tokenize` reads of each row."""
        return rows["row_id"]

    @classmethod
    def complete(
        cls, tokenizer: PreTrainedTokenizerBase, tokens: pa.Table, rows: pa.Table, card: ModelCard, split: str
    ) -> pa.Table:
        """Return the encoded rows of a whole split, given its `tokens`. This runs each time, and should be cheap."""
        return tokens

    @classmethod
    def encode(cls, tokenizer: PreTrainedTokenizerBase, rows: pa.Table, card: ModelCard, split: str) -> pa.Table:
        """Return the encoded rows of a whole split, without the store."""
        return cls.complete(tokenizer, cls.tokenize(tokenizer, rows, card, split), rows, card, split)

    @classmethod
    def build_tokenizer(cls, folder: Path, train_rows: pa.Table, card: ModelCard) -> PreTrainedTokenizerBase:
        """Return the tokenizer to train with, given the starting model's folder and the raw training rows."""
        return load_tokenizer(folder)

    @classmethod
    def open(cls, folder: Path, card: ModelCard) -> Self:
        """Load a model for scoring, with its own tokenizer, on the best device."""
        loaded = cls.load(folder, load_tokenizer(folder), card)
        loaded.model.to(best_device())
        return loaded

    def name_outputs(self, card: ModelCard) -> None:
        """Write the names that an imported model's card gives its outputs into its config, if that has a place."""

    def infer(self, rows: pa.Table, card: ModelCard, activity: str, *, fast: bool = True) -> Arrays:
        """Return the model's outputs on raw test rows. `activity` titles the progress bar; `fast` is train.fast."""
        return score_test_rows(self, self.encode(self.tokenizer, rows, card, "test"), activity, fast=fast)
