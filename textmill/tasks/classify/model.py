"""The classifier itself: its encoding, batches and loss."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch.nn import functional
from transformers import AutoModelForSequenceClassification, PreTrainedModel, PreTrainedTokenizerBase

from textmill.data.labels import label_key
from textmill.tasks.protocol import ModelCard, Modelling
from textmill.training.encoding import encode_texts, load_tokenizer, pad
from textmill.training.hardware import best_device
from textmill.training.learner import Batch, Learner, load_pretrained
from textmill.training.scoring import score_rows

if TYPE_CHECKING:
    from textmill.tasks.classify.config import ClassifyConfig
    from textmill.tasks.protocol import Arrays


class Classifier(Learner):
    """Its loss is the cross-entropy, averaged with each row's label weight."""

    def __init__(
        self,
        model: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase,
        weights: NDArray[Any] | None = None,
        new_weights: frozenset[str] = frozenset(),
    ) -> None:
        super().__init__(model, tokenizer, new_weights)
        self._weights = np.ones(len(model.config.id2label or ())) if weights is None else weights

    def collate(self, rows: pa.Table) -> Batch:
        labels = rows["labels"].to_numpy()
        weights = np.where(labels >= 0, self._weights[labels], 0)
        return {
            **pad(rows, self.tokenizer),
            "labels": torch.tensor(labels),
            "row_weights": torch.tensor(weights, dtype=torch.float32),
        }

    def loss_totals(self, rows: pa.Table) -> NDArray[Any]:
        return np.array([self._weights[rows["labels"].to_numpy()].sum()])

    def loss_sums(self, outputs: Any, batch: Batch) -> torch.Tensor:
        losses = functional.cross_entropy(_logits(outputs).float(), batch["labels"], reduction="none")
        return (losses * batch["row_weights"]).sum().reshape(1)

    def keep(self, outputs: Any, batch: Batch) -> Batch:
        return {"logits": _logits(outputs).float()}


class ClassifyModelling(Modelling):
    def encode(self, tokenizer: PreTrainedTokenizerBase, rows: pa.Table, card: ModelCard, split: str) -> pa.Table:
        numbers = {label_key(label): number for number, label in enumerate(card.labels)}
        labels = pa.array([numbers.get(answer, -1) for answer in rows["answer"].to_pylist()], pa.int64())
        return encode_texts(tokenizer, rows["text"], card.max_length).append_column("labels", labels)

    def learner(
        self,
        base: Path | None,
        tokenizer: PreTrainedTokenizerBase,
        rows: pa.Table,
        card: ModelCard,
        config: ClassifyConfig,
    ) -> Classifier:
        assert base is not None
        model, new_weights = load_pretrained(
            AutoModelForSequenceClassification,
            base,
            id2label=dict(enumerate(card.labels)),
            label2id={label: number for number, label in enumerate(card.labels)},
            problem_type="single_label_classification",
            pad_token_id=tokenizer.pad_token_id,
        )
        counts = np.bincount(rows["labels"].to_numpy(), minlength=len(card.labels))
        weights = label_weights(config.train.label_weights, card.labels, counts)
        return Classifier(model, tokenizer, weights, new_weights)

    def infer(self, folder: Path, rows: pa.Table, card: ModelCard, activity: str) -> Arrays:
        tokenizer = load_tokenizer(folder)
        model, _ = load_pretrained(AutoModelForSequenceClassification, folder)
        learner = Classifier(model.to(best_device()), tokenizer)
        return score_rows(learner, self.encode(tokenizer, rows, card, "test"), activity=activity)


def label_weights(wanted: str | Mapping[str, float] | None, labels: list[str], counts: NDArray[Any]) -> NDArray[Any]:
    if isinstance(wanted, str):
        return np.asarray(counts.sum() / (np.count_nonzero(counts) * np.maximum(counts, 1)))
    by_key = {label_key(label): weight for label, weight in (wanted or {}).items()}
    return np.array([by_key.get(label_key(label), 1.0) for label in labels])


def _logits(outputs: Any) -> torch.Tensor:
    if isinstance(outputs, Mapping) and "logits" not in outputs:
        raise ValueError("The metrics need `logits`: take it out of ignore_keys or keys_to_ignore_at_inference.")
    logits: torch.Tensor = outputs["logits"] if isinstance(outputs, Mapping) else outputs[0]
    return logits
