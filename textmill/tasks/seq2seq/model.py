"""The encoder-decoder itself: its encoding, batches and loss."""

from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from numpy.typing import NDArray
from torch.nn import functional
from transformers import AutoModelForSeq2SeqLM, PreTrainedTokenizerBase

from textmill.evaluation.metrics import Arrays
from textmill.runtime.errors import UserError
from textmill.runtime.progress import Meter, warn
from textmill.runtime.text import counted
from textmill.tasks.card import ModelCard
from textmill.tasks.model import TaskModel, TrainSetup
from textmill.tasks.seq2seq.generation import Rewriter
from textmill.training.encoding import encode_texts, pad, pad_lists
from textmill.training.learner import Batch
from textmill.training.pretrained import load_pretrained
from textmill.training.scoring import score_test_rows

_IGNORED = -100
_TARGETS_AT_ONCE = 2048


class RewritingModel(TaskModel):
    """An encoder-decoder that learns to write a text's references.

    Its loss is the model's own: the mean cross-entropy of the target tokens.
    """

    @classmethod
    def tokenize(cls, tokenizer: PreTrainedTokenizerBase, rows: pa.Table, card: ModelCard, split: str) -> pa.Table:
        return encode_pairs(tokenizer, rows, card)

    @classmethod
    def tokenize_settings(cls, card: ModelCard, split: str) -> Any:
        return card.options["prefix"]

    @classmethod
    def complete(
        cls, tokenizer: PreTrainedTokenizerBase, tokens: pa.Table, rows: pa.Table, card: ModelCard, split: str
    ) -> pa.Table:
        if cut := int(tokens["truncated"].to_numpy().sum()):
            warn(
                f"The loss sees only the first {card.max_length} tokens of {counted(cut, f'{split} pair')} of "
                f"{len(tokens):,}. Raise model.max_length, or split long rows into sentences."
            )
        return tokens

    @classmethod
    def load(
        cls, folder: Path, tokenizer: PreTrainedTokenizerBase, card: ModelCard, train: TrainSetup | None = None
    ) -> Self:
        model, new_weights = load_pretrained(AutoModelForSeq2SeqLM, folder, tokenizer)
        return cls(model, tokenizer, new_weights)

    def infer(self, rows: pa.Table, card: ModelCard, activity: str, *, fast: bool = True) -> Arrays:
        """Return the loss of each pair of a text and a reference, and the text generated for each row."""
        pairs = encode_pairs(self.tokenizer, rows, card)
        losses = score_test_rows(self, pairs, f"{activity}: loss", fast=fast, keep=self.eval_outputs_by_row)
        meter = Meter(f"{activity}: generating", len(rows))
        rewriter = Rewriter(self.model, self.tokenizer, card.max_length, card.options)
        rewritings = rewriter.rewrite(rows["text"].to_pylist(), lambda share: meter.update(round(share * len(rows))))
        unfinished = np.array(["unfinished" in rewriting.warnings for rewriting in rewritings])
        if unfinished.any():
            warn(
                f"{activity}: generation reached its limit in {counted(int(unfinished.sum()), 'row')}. "
                "Raise model.max_new_tokens, or train longer if the model repeats itself."
            )
        outputs = np.array([rewriting.output for rewriting in rewritings], dtype=np.str_)
        return losses | {"output": outputs, "unfinished": unfinished}

    def backbone(self) -> list[torch.nn.Parameter]:
        """Return the encoder's weights. There is no new head, so the decoder takes its place."""
        return list(self.model.get_encoder().parameters())

    def collate(self, rows: pa.Table) -> Batch:
        sources = rows.select(["input_ids"])
        row = torch.tensor(rows["row"].to_numpy())
        return {**pad(sources, self.tokenizer), "labels": pad_lists(rows["labels"], _IGNORED), "row": row}

    def forward(self, model: torch.nn.Module, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the loss and the logits, as a tuple so that no list of ignored keys can take the loss away."""
        outputs = model(**{name: batch[name] for name in ("input_ids", "attention_mask", "labels")}, use_cache=False)
        return outputs.loss, outputs.logits

    def loss_totals(self, rows: pa.Table) -> NDArray[Any]:
        return np.array([pc.list_value_length(rows["labels"]).to_numpy().sum()])

    def loss_sums(self, outputs: Any, batch: Batch) -> torch.Tensor:
        loss: torch.Tensor = outputs[0]
        return (loss.float() * (batch["labels"] != _IGNORED).sum()).reshape(1)

    def eval_outputs(self, outputs: Any, batch: Batch) -> Batch:
        """Return the batch's loss, shared out by tokens. Validation needs only the total, and that is exact."""
        tokens = (batch["labels"] != _IGNORED).sum(dim=1)
        return {"loss_sum": outputs[0] * tokens, "tokens": tokens, "row": batch["row"]}

    def eval_outputs_by_row(self, outputs: Any, batch: Batch) -> Batch:
        """Return each pair's own loss, which test rows need since they are resampled and sliced."""
        pairs = zip(outputs[1], batch["labels"], strict=True)
        losses = [functional.cross_entropy(logits, labels, reduction="sum") for logits, labels in pairs]
        return self.eval_outputs(outputs, batch) | {"loss_sum": torch.stack(losses)}


def encode_pairs(tokenizer: PreTrainedTokenizerBase, rows: pa.Table, card: ModelCard) -> pa.Table:
    """Return an encoded pair for each distinct reference of each `row`. Its `length` counts both sides' tokens."""
    prefix = card.options["prefix"]
    limit = card.max_length
    if len(tokenizer(prefix)["input_ids"]) >= limit:
        raise UserError(f"data.prefix leaves no room for text in {limit} tokens. Shorten it or raise model.max_length.")
    references = [list(dict.fromkeys(found)) for found in rows["references"].to_pylist()]
    row_of_pair = np.repeat(np.arange(len(rows)), [len(found) for found in references])
    texts = pa.chunked_array([[prefix + text for text in rows["text"].to_pylist()]], pa.large_string())
    sources = encode_texts(tokenizer, texts, limit).take(row_of_pair)

    targets = [target for found in references for target in found]
    labels = []
    too_long = []
    for start in range(0, len(targets), _TARGETS_AT_ONCE):
        encoded = tokenizer(text_target=targets[start : start + _TARGETS_AT_ONCE], verbose=False)["input_ids"]
        # A cut target loses its end token too, or the model would learn to stop in mid-sentence.
        labels.append(pa.array([ids[:limit] for ids in encoded], pa.large_list(pa.int32())))
        too_long += [len(ids) > limit for ids in encoded]
    column = pa.chunked_array(labels)
    return pa.table(
        {
            "input_ids": sources["input_ids"],
            "labels": column,
            "row": row_of_pair,
            "length": sources["length"].to_numpy() + pc.list_value_length(column).to_numpy(),
            "truncated": sources["truncated"].to_numpy() | np.array(too_long),
        }
    )
