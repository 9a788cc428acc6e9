"""The next-token model itself: its batches and loss."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch.nn import functional
from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedModel, PreTrainedTokenizerBase

from textmill.data.splits import exact_ids
from textmill.evaluation.metrics import Arrays
from textmill.tasks.card import ModelCard
from textmill.tasks.causal_lm import windows
from textmill.tasks.causal_lm.metrics import character_counts
from textmill.tasks.causal_lm.sampling import continue_prompt
from textmill.tasks.decoder import load_decoder
from textmill.tasks.model import TaskModel, TrainSetup
from textmill.training.encoding import load_tokenizer, pad_lists
from textmill.training.learner import Batch

if TYPE_CHECKING:
    from textmill.tasks.causal_lm.config import Scratch

_FILLERS = {"input_ids": 0, "labels": -100, "pieces": 0, "unknown_bytes": 0}
# The samples of the report: how many, from how long a prompt, and how far they go on.
_SAMPLES = 3
_PROMPT_CHARACTERS = 40
_SAMPLE_SUBWORDS = 60
_SAMPLE_CHARACTERS = 240


class CausalLanguageModel(TaskModel):
    """Predicts the next token. Its loss is the cross-entropy, averaged over all predicted tokens."""

    language_model = "CLM"

    def __init__(
        self,
        model: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase,
        sampler: windows.WindowSampler | None = None,
        new_weights: frozenset[str] = frozenset(),
    ) -> None:
        """Only a model that is trained needs a `sampler`."""
        super().__init__(model, tokenizer, new_weights)
        self.sampler = sampler

    @classmethod
    def build_tokenizer(cls, folder: Path, train_rows: pa.Table, card: ModelCard) -> PreTrainedTokenizerBase:
        if card.options["pretrained"]:
            return load_tokenizer(folder)
        return windows.character_tokenizer(character_counts(train_rows))

    @classmethod
    def tokenize(cls, tokenizer: PreTrainedTokenizerBase, rows: pa.Table, card: ModelCard, split: str) -> pa.Table:
        return windows.piece_tokens(tokenizer, rows["text"])

    @classmethod
    def tokenize_settings(cls, card: ModelCard, split: str) -> Any:
        return None

    @classmethod
    def tokenize_keys(cls, rows: pa.Table) -> pa.ChunkedArray:
        """Return a hash of each piece's text alone, since its position changes when text is added before it."""
        return pa.chunked_array([exact_ids(rows["text"])])

    @classmethod
    def complete(
        cls, tokenizer: PreTrainedTokenizerBase, tokens: pa.Table, rows: pa.Table, card: ModelCard, split: str
    ) -> pa.Table:
        if split == "train":
            return windows.training_windows(tokens, card.max_length)
        return windows.scoring_windows(tokenizer, tokens, rows["text"], card.max_length)

    @classmethod
    def load(
        cls, folder: Path, tokenizer: PreTrainedTokenizerBase, card: ModelCard, train: TrainSetup | None = None
    ) -> Self:
        if train is None:
            model, new_weights = load_decoder(folder, tokenizer)
            return cls(model, tokenizer, new_weights=new_weights)
        if card.options["pretrained"]:
            model, _ = load_decoder(folder, tokenizer)
        else:
            model = _new_gpt(train.config.model.shape, len(tokenizer))
        sampler = windows.WindowSampler(windows.token_array(train.rows), train.config.train.batch_size, card.max_length)
        return cls(model, tokenizer, sampler)

    def sample(self, rows: pa.Table, random: np.random.Generator) -> pa.Table:
        """Return a full batch of windows that start anywhere in the text, whatever the rows."""
        assert self.sampler is not None
        return self.sampler.sample(random)

    def infer(self, rows: pa.Table, card: ModelCard, activity: str, *, fast: bool = True) -> Arrays:
        """Return the loss of each token, and `samples` of the model's writing as JSON."""
        outputs = super().infer(rows, card, activity, fast=fast)
        samples = _write_samples(self.model, self.tokenizer, rows, card) if np.isfinite(outputs["losses"]).all() else []
        return {**outputs, "samples": np.array([json.dumps(samples)])}

    def collate(self, rows: pa.Table) -> Batch:
        """Pad the rows on the right, where no real token looks, so there is no attention mask."""
        return {name: pad_lists(rows[name], _FILLERS[name]) for name in _FILLERS.keys() & rows.column_names}

    def forward(self, model: torch.nn.Module, batch: Batch) -> Any:
        return model(input_ids=batch["input_ids"], use_cache=False)

    def outputs_to_verify(self, outputs: Any, batch: Batch) -> list[torch.Tensor]:
        return [outputs["logits"][batch["labels"] != _FILLERS["labels"]]]

    def loss_totals(self, rows: pa.Table) -> NDArray[Any]:
        return np.array([rows["length"].to_numpy().sum()])

    def loss_sums(self, outputs: Any, batch: Batch) -> torch.Tensor:
        logits = outputs["logits"].flatten(0, 1).float()
        return functional.cross_entropy(logits, batch["labels"].flatten(), reduction="sum").reshape(1)

    def eval_outputs(self, outputs: Any, batch: Batch) -> Batch:
        # Window by window, since the softmax makes a copy of the logits. Results that were allocated between those
        # copies would keep the heap from reusing them.
        losses = torch.empty_like(batch["labels"], dtype=torch.float32)
        for window, logits in enumerate(outputs["logits"]):
            losses[window] = functional.cross_entropy(logits.float(), batch["labels"][window], reduction="none")
        return {"losses": losses, **{name: batch[name].int() for name in ("pieces", "unknown_bytes")}}


def _write_samples(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, rows: pa.Table, card: ModelCard
) -> list[tuple[str, str]]:
    """Return the openings of a few pieces, each with the model's continuation."""
    samples = []
    tokens = _SAMPLE_SUBWORDS if card.options["pretrained"] else _SAMPLE_CHARACTERS
    for row in sorted({number * len(rows) // _SAMPLES for number in range(_SAMPLES)}):
        prompt = rows["text"][row].as_py().lstrip()[:_PROMPT_CHARACTERS].rsplit(" ", 1)[0]
        text = continue_prompt(
            model, tokenizer, prompt, card.max_length, temperature=0.8, top_k=0, seed=row, tokens=tokens
        )
        samples.append((prompt, text))
    return samples


def _new_gpt(shape: Scratch, vocabulary_size: int) -> PreTrainedModel:
    """Return a randomly initialised GPT-2 of this shape."""
    settings: dict[str, Any] = {
        **shape.model_dump(include={"n_layer", "n_head", "n_embd"}),
        **dict.fromkeys(("embd_pdrop", "attn_pdrop", "resid_pdrop"), shape.dropout),
        "vocab_size": vocabulary_size,
        "n_positions": shape.block_size,
        "activation_function": "gelu",
        "bos_token_id": None,
        "eos_token_id": None,
    }
    return GPT2LMHeadModel(GPT2Config(**settings))
