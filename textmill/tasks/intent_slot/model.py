"""The joint model's encoding, batches and loss."""

import json
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file
from torch.nn import functional
from transformers import AutoModel, PreTrainedModel, PreTrainedTokenizerBase

from textmill.data.labels import label_key
from textmill.runtime.errors import UserError
from textmill.runtime.progress import say
from textmill.tasks.arrays import padded
from textmill.tasks.card import ModelCard
from textmill.tasks.intent_slot.features import parse_features
from textmill.tasks.intent_slot.joint import HEADS_FILE, JointModel
from textmill.tasks.intent_slot.utterances import UtteranceEncoder, model_inputs
from textmill.tasks.model import TaskModel, TrainSetup
from textmill.tasks.tagging.tags import NO_TAG, best_spans, tag_names, word_tags
from textmill.tasks.weights import label_weights
from textmill.training.encoding import load_tokenizer_with_offsets
from textmill.training.learner import Batch
from textmill.training.pretrained import load_pretrained
from textmill.training.remote_code import is_trusted

_ROWS_AT_ONCE = 2048
_NUMBERS = pa.large_list(pa.int32())
_COLUMNS = {
    **dict.fromkeys(["input_ids", "token_type_ids", "word_tokens", "word_starts", "word_ends", "tags"], _NUMBERS),
    "feature_ids": pa.large_list(_NUMBERS),
    "feature_weights": pa.large_list(pa.large_list(pa.float32())),
    "length": pa.int32(),
    "truncated": pa.bool_(),
    "intent": pa.int64(),
    "doc_weight": pa.float64(),
    "word_weight": pa.float64(),
}


class IntentSlotModel(TaskModel):
    """Trains a `JointModel`.

    Its loss is mean(doc_weight * intent loss) + mean(word_weight * slot loss), both over rows.
    A row's slot loss is the mean over its words. Label weights multiply the cross-entropies.
    """

    def __init__(
        self,
        model: JointModel,
        tokenizer: PreTrainedTokenizerBase,
        row_weights: tuple[float, float] = (1.0, 1.0),
        class_weights: tuple[NDArray[Any], NDArray[Any]] | None = None,
        new_weights: frozenset[str] = frozenset(),
    ) -> None:
        """`row_weights` are the defaults for doc_weight and word_weight. `class_weights` are by intent and by tag."""
        super().__init__(cast(PreTrainedModel, model), tokenizer, new_weights)
        self._row_weights = dict(zip(("doc_weight", "word_weight"), row_weights, strict=True))
        self._label_weights = [torch.tensor(weights, dtype=torch.float32) for weights in class_weights or ()]

    @classmethod
    def build_tokenizer(cls, folder: Path, train_rows: pa.Table, card: ModelCard) -> PreTrainedTokenizerBase:
        return load_tokenizer_with_offsets(folder)

    @classmethod
    def tokenize(cls, tokenizer: PreTrainedTokenizerBase, rows: pa.Table, card: ModelCard, split: str) -> pa.Table:
        encoder = UtteranceEncoder(tokenizer, card.max_length, card.options)
        intents = {label_key(label): number for number, label in enumerate(card.labels)}
        slots = {name: number for number, name in enumerate(card.options["slots"])}

        def encode_row(row: dict[str, Any]) -> dict[str, Any]:
            inputs = encoder.encode(row["text"], row["context"], parse_features(row["features"]))
            spans = [(start, end, slots.get(name)) for start, end, name in json.loads(row["slots"])]
            return inputs | {
                "tags": word_tags(spans, inputs["word_starts"], inputs["word_ends"]),
                "intent": intents.get(label_key(row["label"]), NO_TAG),
                "doc_weight": row["doc_weight"],
                "word_weight": row["word_weight"],
            }

        parts = []
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            found = [encode_row(row) for row in rows.slice(start, _ROWS_AT_ONCE).to_pylist()]
            parts.append(pa.Table.from_pylist(found, pa.schema({name: _COLUMNS[name] for name in found[0]})))
        return pa.concat_tables(parts)

    @classmethod
    def load(
        cls, folder: Path, tokenizer: PreTrainedTokenizerBase, card: ModelCard, train: TrainSetup | None = None
    ) -> Self:
        if train is None:
            options = {"dtype": torch.float32, "use_safetensors": True, "trust_remote_code": is_trusted()}
            return cls(JointModel.from_pretrained(folder, **options), tokenizer)
        encoder, new_weights = load_pretrained(AutoModel, folder, tokenizer)
        if encoder.config.is_encoder_decoder:
            raise UserError("model.name is an encoder with a decoder. Name an encoder alone, such as a BERT.")
        unused = _unused_weights(encoder, train.rows["input_ids"][0].as_py())
        for name in unused:
            encoder.get_parameter(name).requires_grad_(False)
        tag_count = 2 * len(card.options["slots"]) + 1
        model = JointModel(encoder, len(card.labels), tag_count, len(card.options["features"]))
        _keep_heads_by_name(model, folder, card)
        row_weights = train.config.train.doc_weight, train.config.train.word_weight
        # Left out of the backbone, the unused weights stay frozen when it thaws.
        not_backbone = frozenset(f"base_model.{name}" for name in (*new_weights, *unused))
        return cls(model, tokenizer, row_weights, _class_weights(card, train), not_backbone)

    def head(self) -> list[torch.nn.Parameter]:
        return list(cast(JointModel, self.model).heads.parameters())

    def collate(self, rows: pa.Table) -> Batch:
        found = rows.to_pylist()
        arrays = {
            **model_inputs(found, self.tokenizer),
            **{name: padded([row[name] for row in found]) for name in ("word_starts", "word_ends")},
            "tags": padded([row["tags"] for row in found], NO_TAG),
            "intent": np.array([row["intent"] for row in found]),
        }
        for name, default in self._row_weights.items():
            arrays[name] = rows[name].fill_null(default).to_numpy().astype(np.float32)
        return {name: torch.from_numpy(values) for name, values in arrays.items()}

    def outputs_to_verify(self, outputs: Any, batch: Batch) -> list[torch.Tensor]:
        return [outputs["intent_logits"], outputs["slot_logits"]]

    def loss_totals(self, rows: pa.Table) -> NDArray[Any]:
        return np.array([len(rows), len(rows)])

    def loss_sums(self, outputs: Any, batch: Batch) -> torch.Tensor:
        self._label_weights = [weights.to(self.model.device) for weights in self._label_weights]
        intent, slot = _losses(outputs, batch, *self._label_weights)
        return torch.stack([(batch["doc_weight"] * intent).sum(), (batch["word_weight"] * slot).sum()])

    def eval_outputs(self, outputs: Any, batch: Batch) -> Batch:
        """Return each row's `intent`, `confidence`, `loss` and `spans`.

        `spans` holds the start, end and number of each slot found, padded with zeros.
        """
        confidence, intent = outputs["intent_logits"].float().softmax(dim=-1).max(dim=-1)
        by_row = outputs["slot_logits"].float().log_softmax(dim=-1).cpu().numpy()
        all_starts = batch["word_starts"].tolist()
        all_ends = batch["word_ends"].tolist()
        found = []
        for log_probabilities, starts, ends in zip(by_row, all_starts, all_ends, strict=True):
            words = np.count_nonzero(ends)  # padding ends at 0
            found.append(best_spans(log_probabilities, starts[:words], ends[:words]))
        spans = np.zeros((len(found), max(1, *map(len, found)), 3), dtype=np.int32)
        for row, slots in enumerate(found):
            for place, slot in enumerate(slots):
                spans[row, place] = slot.start, slot.end, slot.number
        intent_loss, slot_loss = _losses(outputs, batch)
        loss = intent_loss + slot_loss
        return {"intent": intent, "confidence": confidence, "spans": torch.from_numpy(spans), "loss": loss}


def _keep_heads_by_name(model: JointModel, folder: Path, card: ModelCard) -> None:
    """If `folder` holds a registered joint model, copy its row for each intent, slot and feature that it knows."""
    if not ((folder / HEADS_FILE).exists() and (folder / "textmill.json").exists()):
        return
    stored = load_file(folder / HEADS_FILE)
    stored_names = _row_names(ModelCard.load(folder))
    kept = {}
    for head, names in _row_names(card).items():
        stored_rows = {name: row for row, name in enumerate(stored_names[head])}
        kept[head] = {row: stored_rows[name] for row, name in enumerate(names) if name in stored_rows}
    with torch.no_grad():
        for key, weight in model.heads.named_parameters():
            if rows := kept[key.partition(".")[0]]:
                weight[list(rows)] = stored[key][list(rows.values())]
    say(
        f"The starting model's heads know {len(kept['intent']):,} of the {len(card.labels):,} intents and "
        f"{len(kept['slot']) // 2:,} of the {len(card.options['slots']):,} slots by name"
    )


def _row_names(card: ModelCard) -> dict[str, list[str]]:
    """Return what each row of each head stands for."""
    tags = tag_names(card.options["slots"])
    return {"intent": list(map(label_key, card.labels)), "slot": tags, "features": card.options["features"]}


def _class_weights(card: ModelCard, train: TrainSetup) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the weight of each intent and of each tag."""
    rows_by_intent = np.bincount(train.rows["intent"].to_numpy(), minlength=len(card.labels))
    by_intent = label_weights(train.config.train.label_weights, card.labels, rows_by_intent)
    slots = ["O", *card.options["slots"]]
    slot_of_word = (pc.list_flatten(train.rows["tags"]).to_numpy() + 1) // 2
    by_slot = label_weights(train.config.train.slot_weights, slots, np.bincount(slot_of_word, minlength=len(slots)))
    # Each slot has two tags, and O has one.
    return by_intent, by_slot.repeat(2)[1:]


def _losses(
    outputs: Any, batch: Batch, by_intent: torch.Tensor | None = None, by_tag: torch.Tensor | None = None
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return each row's intent loss and slot loss."""
    tags = batch["tags"]
    intent = functional.cross_entropy(outputs["intent_logits"].float(), batch["intent"], by_intent, reduction="none")
    words = functional.cross_entropy(
        outputs["slot_logits"].float().flatten(0, 1), tags.flatten(), by_tag, reduction="none"
    )
    return intent, words.view_as(tags).sum(dim=1) / (tags != NO_TAG).sum(dim=1).clamp(min=1)


def _unused_weights(encoder: PreTrainedModel, input_ids: list[int]) -> list[str]:
    """Return the names of the weights that the token states don't depend on, such as BERT's pooler.

    DDP would wait for their gradients.
    """
    named = {name: weight for name, weight in encoder.named_parameters() if weight.requires_grad}
    states = encoder(input_ids=torch.tensor([input_ids])).last_hidden_state
    gradients = torch.autograd.grad(states.sum(), list(named.values()), allow_unused=True)
    return [name for name, gradient in zip(named, gradients, strict=True) if gradient is None]
