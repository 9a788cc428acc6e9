"""The half of a task that needs torch. It must import with only torch, transformers, numpy and pyarrow."""

from abc import abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Self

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
    """A model has to give `encode` and `load`, and `Learner`'s `collate`, `loss_sums` and `loss_totals`."""

    @classmethod
    @abstractmethod
    def encode(cls, tokenizer: PreTrainedTokenizerBase, rows: pa.Table, card: ModelCard, split: str) -> pa.Table:
        """Turn raw rows into any number of unpadded model inputs and targets, with `length` and `truncated`."""

    @classmethod
    @abstractmethod
    def load(
        cls, folder: Path, tokenizer: PreTrainedTokenizerBase, card: ModelCard, train: TrainSetup | None = None
    ) -> Self:
        """Load the model in `folder`: with `train` a starting model to train, and without it one to score.

        The folder of a model that is trained from scratch is empty.
        """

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
