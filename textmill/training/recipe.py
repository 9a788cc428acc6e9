"""How one trial trains, and what follows from that for each step."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Lora:
    """The keys of `model.lora`."""

    rank: int
    alpha: float
    dropout: float


@dataclass(frozen=True)
class Recipe:
    """The config's keys of the same names, with none left at `auto`, and free of pydantic."""

    epochs: float | None
    max_steps: int | None
    batch_size: int
    micro_batch_size: int | None
    learning_rate: float
    warmup: float
    decay: str
    floor: float
    weight_decay: float
    betas: tuple[float, float]
    max_grad_norm: float
    eval_steps: int | None
    precision: str
    fast: bool
    seed: int
    freeze_backbone: bool | float
    head_learning_rate: float | None = None
    """None: the head learns at `learning_rate`, like the rest."""
    layer_decay: float = 1.0
    eval_epochs: int = 1
    """The epochs between evaluations, unless `eval_steps` is set."""
    lora: Lora | None = None
    gradient_checkpointing: bool = False

    def steps_per_epoch(self, rows: int) -> int:
        """Return the optimizer steps that take in this many rows once."""
        return math.ceil(rows / self.batch_size)

    def total_steps(self, rows: int) -> int:
        """Return the steps of the whole trial, on this many training rows."""
        if self.max_steps:
            return self.max_steps
        assert self.epochs is not None
        return math.ceil(self.epochs * self.steps_per_epoch(rows))

    def steps_between_evaluations(self, rows: int) -> int:
        """Return every how many steps the validation rows are scored."""
        return self.eval_steps or self.eval_epochs * self.steps_per_epoch(rows)

    def frozen_steps(self, rows: int) -> int:
        """Return the steps for which the backbone is frozen, from the first on."""
        if self.freeze_backbone is True:
            return self.total_steps(rows)
        return math.ceil(self.freeze_backbone * self.steps_per_epoch(rows))

    def rate_factor(self, step: int, total: int, shortened_to: float = 1.0) -> float:
        """Return the share of the peak learning rate for the step after `step` finished ones.

        `shortened_to` is the share of the planned steps that `total` is.
        """
        warmup = math.ceil(self.warmup * total) if self.warmup < 1 else int(self.warmup * shortened_to)
        if step < warmup:
            return (step + 1) / warmup
        passed = min(1.0, (step - warmup) / max(1, total - warmup))
        left = 1 - passed if self.decay == "linear" else (1 + math.cos(math.pi * passed)) / 2
        return self.floor + (1 - self.floor) * left
