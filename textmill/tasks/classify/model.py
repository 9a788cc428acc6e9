"""The classifiers themselves: their encoding, batches and loss."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from numpy.typing import NDArray
from torch.nn import functional
from transformers import AutoModelForSequenceClassification, PreTrainedModel, PreTrainedTokenizerBase

from textmill.data import spill
from textmill.data.labels import label_key
from textmill.evaluation.metrics import Arrays
from textmill.tasks.card import ModelCard
from textmill.tasks.classify.shortlist import MOST_CLASSES_IN_FULL, row_areas, shortlisted
from textmill.tasks.head import load_with_labels
from textmill.tasks.model import TrainSetup
from textmill.tasks.row_model import RowModel
from textmill.tasks.weights import label_weights
from textmill.training.encoding import pad
from textmill.training.learner import Batch, logits_of
from textmill.training.pretrained import load_pretrained
from textmill.training.scoring import score_test_rows


class Classifier(RowModel):
    """Gives each row one label. Its loss is the cross-entropy, averaged with each row's label weight."""

    problem_type = "single_label_classification"

    def __init__(
        self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, new_weights: frozenset[str] = frozenset()
    ) -> None:
        super().__init__(model, tokenizer, new_weights)
        self._weights: NDArray[Any] = np.ones(len(model.config.id2label or ()))

    @classmethod
    def complete(
        cls, tokenizer: PreTrainedTokenizerBase, tokens: pa.Table, rows: pa.Table, card: ModelCard, split: str
    ) -> pa.Table:
        numbers = {label_key(label): number for number, label in enumerate(card.labels)}

        def labels_of(answers: pa.ChunkedArray) -> pa.Table:
            coded = answers.combine_chunks().dictionary_encode()
            return pa.table({"labels": cls.encode_labels(coded.dictionary.to_pylist(), numbers).take(coded.indices)})

        return tokens.append_column("labels", spill.map_blocks(labels_of, rows["answer"])["labels"])

    @classmethod
    def load(
        cls, folder: Path, tokenizer: PreTrainedTokenizerBase, card: ModelCard, train: TrainSetup | None = None
    ) -> Self:
        if train is None:
            model, new_weights = load_pretrained(AutoModelForSequenceClassification, folder, tokenizer)
            return cls(model, tokenizer, new_weights)
        settings = {"problem_type": cls.problem_type, "pad_token_id": tokenizer.pad_token_id}
        model, new_weights = load_with_labels(
            AutoModelForSequenceClassification, folder, tokenizer, card.labels, **settings
        )
        classifier = cls(model, tokenizer, new_weights)
        classifier.set_label_weights(train.rows, card.labels, train.config.train.label_weights)
        return classifier

    def infer(self, rows: pa.Table, card: ModelCard, activity: str, *, fast: bool = True) -> Arrays:
        """Return each row's logits, or with very many classes and one label per row only its shortlist."""
        if len(card.labels) <= MOST_CLASSES_IN_FULL or card.options.get("multi_label"):
            return super().infer(rows, card, activity, fast=fast)

        encoded = self.encode(self.tokenizer, rows, card, "test")
        # All logits wait on disk, in the order in which they come, for the areas of each class.
        all_logits = spill.zeros((len(rows), len(card.labels)), np.float32)
        truths: list[int] = []

        def keep(outputs: Any, batch: Batch) -> Batch:
            logits = logits_of(outputs).float().cpu().numpy()
            truth = batch["labels"].cpu().numpy()
            arrivals = np.arange(len(truths), len(truths) + len(truth))
            all_logits[arrivals] = logits
            truths.extend(truth.tolist())
            spill.release()
            kept = shortlisted(logits, truth, card) | {"arrivals": arrivals}
            return {name: torch.from_numpy(values) for name, values in kept.items()}

        shortlists = score_test_rows(self, encoded, activity, fast=fast, keep=keep)
        arrivals = shortlists.pop("arrivals")
        return shortlists | {"areas": row_areas(all_logits, np.array(truths), card)[arrivals]}

    @staticmethod
    def encode_labels(answers: list[str], numbers: Mapping[str, int]) -> pa.Array:
        """Return the `labels` column for these answers. `numbers` has each label's number; any other gets -1."""
        return pa.array([numbers.get(answer, -1) for answer in answers], pa.int64())

    def set_label_weights(self, rows: pa.Table, labels: list[str], wanted: str | Mapping[str, float] | None) -> None:
        """Set the label weights for training on these encoded rows. `wanted` is train.label_weights."""
        self._weights = label_weights(wanted, labels, np.bincount(rows["labels"].to_numpy(), minlength=len(labels)))

    def collate(self, rows: pa.Table) -> Batch:
        labels = rows["labels"].to_numpy()
        weights = np.where(labels >= 0, self._weights[labels], 0)
        return {
            **pad(rows, self.tokenizer),
            "labels": torch.tensor(labels),
            "row_weights": torch.tensor(weights, dtype=torch.float32),
        }

    def name_outputs(self, card: ModelCard) -> None:
        self.model.config.id2label = dict(enumerate(card.labels))
        self.model.config.label2id = {label: number for number, label in enumerate(card.labels)}

    def loss_totals(self, rows: pa.Table) -> NDArray[Any]:
        return np.array([self._weights[rows["labels"].to_numpy()].sum()])

    def loss_sums(self, outputs: Any, batch: Batch) -> torch.Tensor:
        losses = functional.cross_entropy(logits_of(outputs).float(), batch["labels"], reduction="none")
        return (losses * batch["row_weights"]).sum().reshape(1)


class MultiLabelClassifier(Classifier):
    """Gives each row any number of labels.

    Its loss is the binary cross-entropy, averaged over rows and labels. A label's weight is on the rows with it.
    """

    problem_type = "multi_label_classification"

    @staticmethod
    def encode_labels(answers: list[str], numbers: Mapping[str, int]) -> pa.Array:
        known = [[numbers[key] for key in json.loads(answer) if key in numbers] for answer in answers]
        return pa.array(known, pa.large_list(pa.int64()))

    def set_label_weights(self, rows: pa.Table, labels: list[str], wanted: str | Mapping[str, float] | None) -> None:
        counts = np.bincount(pc.list_flatten(rows["labels"]).to_numpy(), minlength=len(labels))
        if isinstance(wanted, str):
            self._weights = np.maximum(len(rows) - counts, 1) / np.where(counts > 0, counts, len(rows))
        else:
            self._weights = label_weights(wanted, labels, counts)
        # A new head starts at each label's odds. From even odds, it takes many steps to learn that most are rare.
        name, bias = list(self.model.named_parameters())[-1]
        if name in self.new_weights and name.endswith("bias") and bias.shape == counts.shape:
            odds = (self._weights * counts + 0.5) / (len(rows) - counts + 0.5)
            with torch.no_grad():
                bias.copy_(torch.from_numpy(np.log(odds)))

    def collate(self, rows: pa.Table) -> Batch:
        labels = np.zeros((len(rows), len(self._weights)), dtype=np.float32)
        row_numbers = np.repeat(np.arange(len(rows)), pc.list_value_length(rows["labels"]).to_numpy())
        labels[row_numbers, pc.list_flatten(rows["labels"]).to_numpy()] = 1
        return {
            **pad(rows, self.tokenizer),
            "labels": torch.from_numpy(labels),
            "label_weights": torch.tensor(self._weights, dtype=torch.float32),
        }

    def loss_totals(self, rows: pa.Table) -> NDArray[Any]:
        return np.array([len(rows) * len(self._weights)])

    def loss_sums(self, outputs: Any, batch: Batch) -> torch.Tensor:
        return functional.binary_cross_entropy_with_logits(
            logits_of(outputs).float(), batch["labels"], pos_weight=batch["label_weights"], reduction="sum"
        ).reshape(1)
