"""The tagger itself: its encoding, batches and loss."""

import json
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from numpy.typing import NDArray
from torch.nn import functional
from transformers import AutoModelForTokenClassification, PreTrainedModel, PreTrainedTokenizerBase

from textmill.data.labels import label_key
from textmill.runtime.progress import warn
from textmill.tasks.card import ModelCard
from textmill.tasks.head import last_layer_weights, load_with_labels
from textmill.tasks.model import TaskModel, TrainSetup
from textmill.tasks.ner import OUTSIDE_PENALTIES
from textmill.tasks.ner.windows import Window, cut_into_windows, tag_window
from textmill.tasks.tagging.tags import NO_TAG, tag_names, word_tags
from textmill.training.encoding import load_tokenizer_with_offsets, pad, pad_lists
from textmill.training.learner import Batch, Reads, logits_of
from textmill.training.pretrained import load_pretrained

_ROWS_AT_ONCE = 2048
_FEW_UNREACHABLE = 0.01  # entities per row
_SCHEMA = pa.schema(
    {
        **dict.fromkeys(["input_ids", "word_tokens", "word_starts", "word_ends", "tags"], pa.large_list(pa.int32())),
        **dict.fromkeys(["is_first", "truncated"], pa.bool_()),
        **dict.fromkeys(["length", "unreachable"], pa.int32()),
        "row": pa.int64(),
    }
)


class EntityTagger(TaskModel):
    """Tags each word at its first token. Its loss is the cross-entropy, averaged over all words."""

    def __init__(
        self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, card: ModelCard, new_weights: frozenset[str]
    ) -> None:
        super().__init__(model, tokenizer, new_weights)
        tokenizer.padding_side = "right"
        self._tags_of_outputs = card.options.get("tags_of_outputs")

    @classmethod
    def build_tokenizer(cls, folder: Path, train_rows: pa.Table, card: ModelCard) -> PreTrainedTokenizerBase:
        return load_tokenizer_with_offsets(folder)

    @classmethod
    def tokenize(cls, tokenizer: PreTrainedTokenizerBase, rows: pa.Table, card: ModelCard, split: str) -> pa.Table:
        """Return the windows of all rows, in order. Each has the `tags` of its words, and its `row`."""
        numbers = {label_key(label): number for number, label in enumerate(card.labels)}
        parts = []
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            some = rows.slice(start, _ROWS_AT_ONCE)
            encoded = []
            by_text = cut_into_windows(tokenizer, some["text"].to_pylist(), card.max_length)
            for row, (windows, answer) in enumerate(zip(by_text, some["answer"].to_pylist(), strict=True), start):
                spans = [(first, end, numbers.get(key)) for first, end, key in json.loads(answer)]
                _add_tags(windows, spans)
                encoded += [window | {"row": row, "truncated": False} for window in windows]
            parts.append(pa.Table.from_pylist(encoded, _SCHEMA))
        return pa.concat_tables(parts)

    @classmethod
    def tokenize_settings(cls, card: ModelCard, split: str) -> Any:
        return card.labels

    @classmethod
    def complete(
        cls, tokenizer: PreTrainedTokenizerBase, tokens: pa.Table, rows: pa.Table, card: ModelCard, split: str
    ) -> pa.Table:
        unreachable = int(tokens["unreachable"].to_numpy().sum())
        if split == "train" and unreachable > _FEW_UNREACHABLE * len(rows):
            warn(
                f"{unreachable:,} training entities start or end inside a word or a token, so the model can't mark "
                "them exactly. If their offsets are right, try a model that splits signs apart, as BERT does."
            )
        return tokens

    @classmethod
    def load(
        cls, folder: Path, tokenizer: PreTrainedTokenizerBase, card: ModelCard, train: TrainSetup | None = None
    ) -> Self:
        if train is None:
            model, new_weights = load_pretrained(AutoModelForTokenClassification, folder, tokenizer)
        else:
            tags = tag_names(card.labels)
            model, new_weights = load_with_labels(AutoModelForTokenClassification, folder, tokenizer, tags)
        return cls(model, tokenizer, card, new_weights)

    def head(self) -> list[torch.nn.Parameter]:
        return super().head() + last_layer_weights(self.model)

    def collate(self, rows: pa.Table) -> Batch:
        """Pad the windows. `tags` are those of all their words, whose tokens `positions` finds in the flat batch."""
        batch = pad(rows, self.tokenizer)
        words = pc.list_value_length(rows["word_tokens"]).to_numpy()
        row_starts = np.arange(len(rows)) * batch["input_ids"].shape[1]
        return batch | {
            "positions": torch.from_numpy(row_starts.repeat(words) + pc.list_flatten(rows["word_tokens"]).to_numpy()),
            "tags": torch.tensor(pc.list_flatten(rows["tags"]).to_numpy(), dtype=torch.int64),
            "words": torch.tensor(words),
            **{name: pad_lists(rows[name], 0) for name in ("word_starts", "word_ends")},
            **{name: torch.tensor(rows[name].to_numpy()) for name in ("row", "is_first")},
        }

    def tokens_read_by_head(self, batch: Batch) -> Reads:
        return batch["positions"]

    def outputs_to_verify(self, outputs: Any, batch: Batch) -> list[torch.Tensor]:
        return [_word_logits(outputs, batch)]

    def loss_totals(self, rows: pa.Table) -> NDArray[Any]:
        return np.array([np.count_nonzero(pc.list_flatten(rows["tags"]).to_numpy() != NO_TAG)])

    def loss_sums(self, outputs: Any, batch: Batch) -> torch.Tensor:
        return functional.cross_entropy(_word_logits(outputs, batch), batch["tags"], reduction="sum").reshape(1)

    def eval_outputs(self, outputs: Any, batch: Batch) -> Batch:
        """Return each window's `row`, the start and end of its `words`, and their `tags` under each penalty.

        Zeros pad them. `nats` is the summed loss of the `known_words`, of which an imported model has none.
        """
        logits = _word_logits(outputs, batch).cpu()
        counts = batch["words"].tolist()
        tags = batch["tags"].cpu()
        if self._tags_of_outputs:
            tags = torch.full_like(tags, NO_TAG)
        losses = functional.cross_entropy(logits, tags, reduction="none")
        chosen = torch.zeros(*batch["word_starts"].shape, len(OUTSIDE_PENALTIES), dtype=torch.int16)
        columns = (batch[name].tolist() for name in ("word_starts", "word_ends", "is_first"))
        for window, (own, starts, ends, is_first) in enumerate(zip(logits.split(counts), *columns, strict=True)):
            for place, penalty in enumerate(OUTSIDE_PENALTIES):
                tagged = tag_window(own.numpy(), starts, ends, is_first, penalty, self._tags_of_outputs)
                chosen[window, : len(own), place] = torch.tensor([word.tag for word in tagged])
        return {
            "row": batch["row"],
            "words": torch.stack([batch["word_starts"], batch["word_ends"]], dim=-1).int(),
            "tags": chosen,
            "nats": torch.stack([own.sum() for own in losses.split(counts)]),
            "known_words": torch.stack([(own != NO_TAG).sum() for own in tags.split(counts)]),
        }


def _add_tags(windows: list[Window], spans: list[tuple[int, int, int | None]]) -> None:
    """Give each of a text's windows the `tags` of its words. The first counts the spans that words can't mark."""
    starts = [start for window in windows for start in window["word_starts"]]
    ends = [end for window in windows for end in window["word_ends"]]
    tags = iter(word_tags(spans, starts, ends))
    for window in windows:
        window["tags"] = list(islice(tags, len(window["word_starts"])))
        window["unreachable"] = 0
    bounds = {*starts, *ends}
    windows[0]["unreachable"] = sum(not bounds.issuperset(span[:2]) for span in spans)


def _word_logits(outputs: Any, batch: Batch) -> torch.Tensor:
    """Return the logits of each word's first token."""
    return logits_of(outputs).flatten(0, 1)[batch["positions"]].float()
