"""What the trainer needs from a task."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from transformers import PreTrainedModel, PreTrainedTokenizerBase

Batch = dict[str, torch.Tensor]
Reads = Literal["all", "first"] | torch.Tensor
"""Tokens of a batch: all, the first of each row, or those at these positions of the flattened batch."""


class Learner(ABC):
    """A model with its batches and loss.

    The loss is a sum of weighted means, given as numerators and denominators. The trainer divides
    each micro-batch's numerators by the whole batch's denominators, so the gradient is the same
    however a batch is spread over forward passes and devices.
    """

    language_model: str | None = None
    """`MLM` or `CLM` if the loss is a mean over predicted tokens, which makes the trainer report perplexity."""
    max_rows: int | None = None
    """The most rows that the model takes at once, if it has such a limit."""

    def __init__(
        self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, new_weights: frozenset[str] = frozenset()
    ) -> None:
        """`new_weights` names the weights that were not pretrained."""
        self.model = model
        self.tokenizer = tokenizer
        self.new_weights = new_weights
        # The learner computes the loss. Given labels, the model would compute it a second time.
        self._accepted = set(inspect.signature(model.forward).parameters) - {"labels"}

    @abstractmethod
    def collate(self, rows: pa.Table) -> Batch:
        """Turn encoded rows into tensors, padded to the longest of them."""

    @abstractmethod
    def loss_sums(self, outputs: Any, batch: Batch) -> torch.Tensor:
        """Return the numerator of each term of the loss."""

    @abstractmethod
    def loss_totals(self, rows: pa.Table) -> NDArray[Any]:
        """Return the denominator of each term of the loss, for a whole batch of encoded rows."""

    def forward(self, model: torch.nn.Module, batch: Batch) -> Any:
        """Call `model`, which may be a wrapper of `self.model`, with the tensors that it accepts."""
        return model(**self.model_inputs(batch))

    def model_inputs(self, batch: Batch) -> Batch:
        """Return the tensors of a batch that the model accepts."""
        return {name: tensor for name, tensor in batch.items() if name in self._accepted}

    def eval_outputs(self, outputs: Any, batch: Batch) -> Batch:
        """Return only what the metrics need of the outputs, with one line per row."""
        return {"logits": logits_of(outputs).float()}

    def sample(self, rows: pa.Table, random: np.random.Generator) -> pa.Table:
        """Return what one step makes of its rows, such as fresh masks. Every rank samples the same."""
        return rows

    def backbone(self) -> list[torch.nn.Parameter]:
        """Return the pretrained weights, which `freeze_backbone` holds still."""
        inside = set(self.model.base_model.parameters())
        named = self.model.named_parameters()
        return [weight for name, weight in named if weight in inside and name not in self.new_weights]

    def head(self) -> list[torch.nn.Parameter]:
        """Return the weights that learn at `head_learning_rate`: by default those that were not pretrained."""
        return [weight for name, weight in self.model.named_parameters() if name in self.new_weights]

    def tokens_read_by_head(self, batch: Batch) -> Reads:
        """Return the tokens whose last states a BERT-like model's head looks at. The fast path finishes no others."""
        return "all"

    def outputs_to_verify(self, outputs: Any, batch: Batch) -> list[torch.Tensor]:
        """Return what the fast path has to get right of the outputs: all but those for padding."""
        return [logits_of(outputs)]


def logits_of(outputs: Any) -> torch.Tensor:
    """Return the logits of a ModelOutput, a dict or a tuple."""
    if isinstance(outputs, Mapping) and "logits" not in outputs:
        raise ValueError("The metrics need `logits`: take it out of ignore_keys or keys_to_ignore_at_inference.")
    logits: torch.Tensor = outputs["logits"] if isinstance(outputs, Mapping) else outputs[0]
    return logits
