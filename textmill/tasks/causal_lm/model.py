"""The next-token model itself: its batches and loss."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch.nn import functional
from transformers import AutoModelForCausalLM, GPT2Config, GPT2LMHeadModel, PreTrainedModel, PreTrainedTokenizerBase

from textmill.errors import UserError
from textmill.tasks.causal_lm import windows
from textmill.tasks.causal_lm.sampling import continuation
from textmill.tasks.causal_lm.statistics import character_counts
from textmill.tasks.protocol import ModelCard, Modelling
from textmill.training.encoding import load_tokenizer, pad_lists
from textmill.training.hardware import best_device
from textmill.training.learner import Batch, Learner, load_pretrained
from textmill.training.scoring import score_test_rows

if TYPE_CHECKING:
    from textmill.tasks.causal_lm.config import CausalConfig, Scratch
    from textmill.tasks.protocol import Arrays

_FILLERS = {"input_ids": 0, "labels": -100, "pieces": 0, "unknown_bytes": 0}
_SAMPLES, _PROMPT_CHARACTERS = 3, 40


class NextToken(Learner):
    """Its loss is the cross-entropy, averaged over all predicted tokens."""

    language_model = "CLM"

    def collate(self, rows: pa.Table) -> Batch:
        """Padding is on the right, where no real token looks, so there is no attention mask."""
        return {name: pad_lists(rows[name], _FILLERS[name]) for name in _FILLERS.keys() & rows.column_names}

    def forward(self, model: torch.nn.Module, batch: Batch) -> Any:
        return model(input_ids=batch["input_ids"], use_cache=False)

    def compared(self, outputs: Any, batch: Batch) -> list[torch.Tensor]:
        return [outputs["logits"][batch["labels"] != _FILLERS["labels"]]]

    def loss_totals(self, rows: pa.Table) -> NDArray[Any]:
        return np.array([rows["length"].to_numpy().sum()])

    def loss_sums(self, outputs: Any, batch: Batch) -> torch.Tensor:
        logits = outputs["logits"].flatten(0, 1).float()
        return functional.cross_entropy(logits, batch["labels"].flatten(), reduction="sum").reshape(1)

    def keep(self, outputs: Any, batch: Batch) -> Batch:
        # Window by window, since the softmax makes a copy of the logits. Results that were allocated between those
        # copies would keep the heap from reusing them.
        losses = torch.empty_like(batch["labels"], dtype=torch.float32)
        for window, logits in enumerate(outputs["logits"]):
            losses[window] = functional.cross_entropy(logits.float(), batch["labels"][window], reduction="none")
        return {"losses": losses, **{name: batch[name].int() for name in ("pieces", "unknown_bytes")}}


class RandomWindows(NextToken):
    """Every step trains on a full batch of windows that start anywhere in the text."""

    def __init__(
        self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, tokens: NDArray[Any], count: int, block: int
    ) -> None:
        super().__init__(model, tokenizer)
        self.tokens, self._count, self._block = tokens, count, block

    def draw(self, rows: pa.Table, random: np.random.Generator) -> pa.Table:
        return windows.random_windows(self.tokens, self._count, self._block, random)


class CausalModelling(Modelling):
    def tokenizer(self, base: Path | None, train: pa.Table, card: ModelCard) -> PreTrainedTokenizerBase:
        return load_tokenizer(base) if base else windows.character_tokenizer(character_counts(train))

    def encode(self, tokenizer: PreTrainedTokenizerBase, rows: pa.Table, card: ModelCard, split: str) -> pa.Table:
        cut = windows.training_windows if split == "train" else windows.scoring_windows
        return cut(tokenizer, rows["text"], card.max_length)

    def learner(
        self,
        base: Path | None,
        tokenizer: PreTrainedTokenizerBase,
        rows: pa.Table,
        card: ModelCard,
        config: CausalConfig,
    ) -> RandomWindows:
        model = _load(base) if base else _new_gpt(config.model.shape, len(tokenizer))
        return RandomWindows(model, tokenizer, windows.token_array(rows), config.train.batch_size, card.max_length)

    def infer(self, folder: Path, rows: pa.Table, card: ModelCard, activity: str, *, fast: bool = True) -> Arrays:
        tokenizer, model = load_tokenizer(folder), _load(folder).to(best_device())
        outputs = score_test_rows(
            NextToken(model, tokenizer), self.encode(tokenizer, rows, card, "test"), activity, fast=fast
        )
        samples = _samples(model, tokenizer, rows, card) if np.isfinite(outputs["losses"]).all() else []
        return {**outputs, "samples": np.array([json.dumps(samples)])}


def _samples(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, rows: pa.Table, card: ModelCard
) -> list[tuple[str, str]]:
    """The openings of a few pieces, each with what the model makes of it."""
    samples, tokens = [], 60 if card.options["pretrained"] else 240
    for row in sorted({number * len(rows) // _SAMPLES for number in range(_SAMPLES)}):
        prompt = rows["text"][row].as_py().lstrip()[:_PROMPT_CHARACTERS].rsplit(" ", 1)[0]
        text = continuation(
            model, tokenizer, prompt, card.max_length, temperature=0.8, top_k=0, seed=row, tokens=tokens
        )
        samples.append((prompt, text))
    return samples


def _new_gpt(shape: Scratch, vocabulary_size: int) -> PreTrainedModel:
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


def _load(folder: Path) -> PreTrainedModel:
    """transformers loads an encoder such as BERT as a causal model too. It would learn to copy, and score perfectly."""
    model, _ = load_pretrained(AutoModelForCausalLM, folder)
    if getattr(model.config, "max_position_embeddings", None) == 1:
        return model
    with torch.no_grad():
        one, other = (model(input_ids=torch.tensor([[0, last]]), use_cache=False).logits[0, 0] for last in (0, 1))
    if not torch.allclose(one, other, rtol=1e-4, atol=1e-4, equal_nan=True):
        raise UserError(
            f"This {model.config.model_type} model sees the tokens that it should predict, as an encoder does.\n"
            "Name a decoder such as distilbert/distilgpt2 in model.name, or use task: masked-lm."
        )
    return model
