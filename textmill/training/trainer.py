"""The training loop, which every task shares. Start at `Trainer.train`."""

import functools
import math
import time
from collections.abc import Callable, Iterable
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch.optim.lr_scheduler import LambdaLR

from textmill.data import spill
from textmill.evaluation.metrics import Arrays
from textmill.runtime.errors import UserError
from textmill.training.backpropagation import Backpropagation
from textmill.training.batches import Rows, rank_share, step_batches
from textmill.training.distributed import all_gather, rank, restored_share, world_size, wrap_model
from textmill.training.fast.forward import stand_in_for
from textmill.training.fast.guard import choose_forward
from textmill.training.forward import Forward
from textmill.training.hardware import (
    allowing_tf32,
    best_device,
    choose_precision,
    keep_freed_memory,
    seed_generators,
    to_device,
)
from textmill.training.learner import Learner
from textmill.training.lora import Adapters
from textmill.training.loss_scale import LossScale
from textmill.training.optimizer import UsedRows, build_optimizer
from textmill.training.recipe import Recipe
from textmill.training.scoring import score_rows
from textmill.training.state import State
from textmill.training.token_counts import TokenCounts

_CURVE_POINTS = 200
_FORWARD_SHARE = 1 / 3  # of the work of a step that trains the backbone
_GUARD_ROWS = 256
_SAMPLE_STREAM = 2**31  # keeps what a step samples apart from the order of batches and from dropout


class DivergedError(Exception):
    """The loss is no longer a number."""


class Callbacks:
    """What the loop calls after each step, in this order. Every rank gets the same values."""

    def on_step(self, step: int) -> None:
        """The weights have been updated."""

    def on_log(self, step: int, values: dict[str, float]) -> None:
        """The step adds a point to the training curves. Up to 200 steps do, and each that is evaluated."""

    def maybe_checkpoint(self, step: int) -> None:
        """The step is logged and not yet evaluated: the one moment at which to take `Trainer.state`."""

    def on_evaluation(self, step: int, scores: dict[str, float], outputs: Arrays) -> bool:
        """The validation rows have been scored. Return whether training should stop."""
        return False


class Trainer:
    """Trains a learner by a recipe, on this rank's device.

    Batches, masks, dropout and the freeze stage all follow from the seed and the step. So a run that resumes gives
    the same weights as one that never stopped.
    """

    def __init__(
        self,
        learner: Learner,
        recipe: Recipe,
        train_rows: pa.Table,
        validation_rows: pa.Table,
        scorer: Callable[[Arrays], dict[str, float]],
        callbacks: Callbacks | None = None,
    ) -> None:
        """`scorer` turns the learner's `eval_outputs` on the validation rows into scores."""
        self.learner = learner
        self.recipe = recipe
        self.train_rows = train_rows
        self._picker = spill.RowPicker(train_rows)
        self.device = best_device()
        self.precision = choose_precision(recipe.precision, self.device, learner.model.config.model_type)
        self._loss_scale = LossScale(self.device) if self.precision == "fp16" else None
        self.model: torch.nn.Module = learner.model
        self.adapters = Adapters(learner, recipe.lora, self.precision) if recipe.lora else None
        if recipe.gradient_checkpointing:
            _checkpoint_layers(learner.model.base_model)
        self.model.to(self.device)
        learner.model.config.use_cache = False  # only generation needs the cache, and it costs memory
        self.step = 0
        self.planned_steps = recipe.total_steps(len(train_rows))
        self.total_steps = self.planned_steps
        """The schedule's last step. `on_step` may move it, to any later step up to `planned_steps`."""
        self._validation_rows = validation_rows
        self._scorer = scorer
        self._callbacks = callbacks or Callbacks()
        self._backpropagation = Backpropagation(self.precision, recipe.micro_batch_size, self._loss_scale)

        self._frozen_steps = recipe.frozen_steps(len(train_rows))
        self._backbone = learner.backbone() if self._frozen_steps else []
        # A backbone that thaws later must be known to the optimizer and to DDP from the start.
        self._thaws = 0 < self._frozen_steps < self.total_steps
        for weight in self._backbone:
            weight.requires_grad_(self._thaws)

        self._logged_step = 0
        self._unlogged_loss = torch.zeros((), device=self.device)
        self._tokens = 0
        self._seconds = 0.0
        self._token_counts = TokenCounts(self.device) if learner.language_model else None

    def train(self, checkpoint: State | None = None, *, batches: Iterable[Rows] | None = None) -> None:
        """Train until the last step, or until a callback stops it. Raise DivergedError if the loss is no number.

        `checkpoint` is a `state` to go on from, which may come from another device or number of ranks.
        `batches` has the row numbers of each step, in place of the recipe's.
        """
        keep_freed_memory()
        _ = self.forward  # its check must run before DDP watches the gradients
        self._set_up_optimizer(checkpoint)
        model = wrap_model(self.model, self.device)
        model.train()
        if batches is None:
            lengths = self.train_rows["length"].to_numpy()
            steps = range(self.step, self.planned_steps)
            batches = step_batches(lengths, self.recipe.batch_size, self.recipe.seed, steps)

        with allowing_tf32(self.device, self.precision):
            # A checkpoint is taken before its step is evaluated.
            if checkpoint and self.evaluates_after(self.step) and self._validate():
                return
            for batch in batches:
                if self.step >= self.total_steps:
                    return
                started = time.perf_counter()
                self._unlogged_loss += self.compute_gradients(model, batch)
                learning_rate = float(self.schedule.get_last_lr()[0])
                self.optimizer.step()
                self.schedule.step()
                model.zero_grad()
                self.step += 1

                evaluates = self.evaluates_after(self.step)
                logs = evaluates or self.step % math.ceil(self.total_steps / _CURVE_POINTS) == 0
                if logs:
                    self.optimizer.gradient_norm.item()  # logging waits for a GPU anyway, and that is training time
                self._add_seconds(time.perf_counter() - started)
                self._callbacks.on_step(self.step)
                if logs:
                    self._log(learning_rate)
                self._callbacks.maybe_checkpoint(self.step)
                if evaluates and self._validate():
                    return

    def compute_gradients(self, model: torch.nn.Module, batch: Rows) -> torch.Tensor:
        """Leave the gradient of the whole batch on the weights, and return this rank's share of the loss.

        `model` is the learner's, or its DDP wrapper. `batch` has the numbers of the training rows.
        """
        for weight in self._backbone:
            weight.requires_grad_(self._thaws and self.step >= self._frozen_steps * self._shortened_to)
        random = np.random.default_rng([self.recipe.seed, self.step, _SAMPLE_STREAM])
        rows = self.learner.sample(self._picker.take(batch), random)
        # Ranks get different dropout masks, and a step's masks don't depend on what ran before it.
        entropy = np.random.SeedSequence([self.recipe.seed, self.step, rank()])
        seed_generators(int(entropy.generate_state(1)[0]), self.device)

        # Every pass on every rank is divided by the whole batch's denominators. DDP then averages the ranks'
        # gradients, where their shares have to add up.
        ranks = world_size()
        totals = self.learner.loss_totals(rows)
        scale = torch.tensor([ranks / total if total > 0 else 0.0 for total in totals], dtype=torch.float32)
        rank_rows = rows.take(rank_share(np.arange(len(rows)), rank(), ranks))
        if len(rank_rows):
            loss = self._backpropagation.run(model, self.forward, rank_rows, to_device(scale, self.device))
        else:  # an idle rank still has to take part in the backward pass
            last_row = rows.take([len(rows) - 1])
            loss = self._backpropagation.run(model, self.forward, last_row, to_device(scale * 0, self.device))

        self._tokens += _count_tokens(rows)
        if self._token_counts:
            predicted = float(self.learner.loss_totals(rank_rows)[0]) if len(rank_rows) else 0.0
            self._token_counts.add_batch(loss * (totals[0] / ranks), predicted, _count_tokens(rank_rows))
        return loss

    def evaluate(self, ignore_keys: list[str] | None = None) -> tuple[dict[str, float], Arrays]:
        """Return the scores of the validation rows, and the outputs that they come from.

        `ignore_keys` overrides the model config's `keys_to_ignore_at_inference`; `[]` ignores none.
        """
        outputs = score_rows(
            self.forward,
            self._validation_rows,
            self.precision,
            ignore_keys=ignore_keys,
            max_rows=self._backpropagation.most_rows,
        )
        return self._scorer(outputs), outputs

    def evaluates_after(self, step: int) -> bool:
        """Return whether the validation rows are scored after this step."""
        every = self.recipe.steps_between_evaluations(len(self.train_rows))
        return step % every == 0 or step == self.total_steps

    def weights(self) -> dict[str, torch.Tensor]:
        """Return the weights that a checkpoint holds: with LoRA only those that train, and otherwise all."""
        return self.adapters.trained_weights() if self.adapters else self.model.state_dict()

    def state(self) -> State:
        """Return all that `train` needs to go on from here. Every rank must call it, in `maybe_checkpoint`.

        The keys are part of the stored format.
        """
        return State.of(
            {
                "step": self.step,
                "total_steps": self.total_steps,
                "weights": self.weights(),
                "optimizer": self.optimizer.state_dict(),
                "schedule": self.schedule.state_dict(),
                "logged_step": self._logged_step,
                "unlogged_loss": all_gather(self._unlogged_loss.item()),
                "speed": (self._tokens, self._seconds),
                "token_counts": self._token_counts.state() if self._token_counts else None,
                "loss_scale": self._loss_scale.state() if self._loss_scale else None,
            }
        )

    @functools.cached_property
    def validation_steps(self) -> float:
        """About how many training steps take as long as scoring the validation rows."""
        tokens_per_step = _count_tokens(self.train_rows) / self.recipe.steps_per_epoch(len(self.train_rows))
        forward_share = 1 if self._frozen_steps else _FORWARD_SHARE
        return forward_share * _count_tokens(self._validation_rows) / tokens_per_step

    @functools.cached_property
    def forward(self) -> Forward:
        """The fastest forward pass that gives the model's own results. Each rank checks its own device."""
        count = len(self.train_rows)
        spread = self._picker.take(np.linspace(0, count - 1, min(count, _GUARD_ROWS)).astype(int))
        rows = self.learner.sample(spread, np.random.default_rng(self.recipe.seed))
        return choose_forward(self.learner, rows, self.precision, fast=self.recipe.fast, trains=True)

    def _set_up_optimizer(self, checkpoint: State | None) -> None:
        """Build the optimizer and its schedule, and restore a checkpoint."""
        saved = checkpoint.take_values() if checkpoint else None
        if saved:  # first, since `UsedRows` copies the embeddings
            self.model.load_state_dict(saved["weights"], strict=self.adapters is None)
        self.optimizer = build_optimizer(self.model, self.recipe, self._used_words(), self.learner.head())
        self.optimizer.loss_scale = self._loss_scale
        self.schedule = LambdaLR(
            self.optimizer, lambda step: self.recipe.rate_factor(step, self.total_steps, self._shortened_to)
        )
        if not saved:
            return
        self.optimizer.load_state_dict(saved["optimizer"])
        self.schedule.load_state_dict(saved["schedule"])
        self.step = saved["step"]
        self.total_steps = saved.get("total_steps", self.planned_steps)
        self._logged_step = saved["logged_step"]
        self._unlogged_loss.fill_(restored_share(saved["unlogged_loss"], rank(), world_size(), summed=False))
        self._tokens, self._seconds = saved["speed"]
        if self._token_counts:
            self._token_counts.restore(saved["token_counts"])
        if self._loss_scale and saved.get("loss_scale"):
            self._loss_scale.restore(saved["loss_scale"])

    @property
    def _shortened_to(self) -> float:
        """The share of the planned steps that will be taken. The warm-up and the frozen stage shrink with it."""
        return self.total_steps / self.planned_steps

    def _used_words(self) -> UsedRows | None:
        """Return the word embeddings that the training rows reach, if it pays to optimize only those.

        This depends neither on the device nor on the fast path's check, so that a checkpoint resumes anywhere.
        """
        learner = self.learner
        # A language model's table is its output layer too, where every row has a gradient.
        if not self.recipe.fast or learner.language_model or stand_in_for(learner) is None:
            return None
        words = cast(Any, learner.model.base_model).get_input_embeddings()
        in_blocks = [pc.unique(pc.list_flatten(block)) for block in spill.blocks(self.train_rows["input_ids"])]
        tokens = np.concatenate([*in_blocks, [learner.tokenizer.pad_token_id]])
        used = UsedRows.if_few(words.weight, torch.from_numpy(np.unique(tokens).astype(np.int64)))
        # NCCL can't reduce a sparse gradient, and on a GPU a dense one costs little.
        words.sparse = bool(used) and self.device.type == "cpu" and world_size() == 1
        return used

    def _add_seconds(self, seconds: float) -> None:
        self._seconds += seconds
        if self._token_counts:
            self._token_counts.add_seconds(seconds)

    def _log(self, learning_rate: float) -> None:
        """Report the mean loss since the last report, and the speed so far."""
        summed = torch.tensor(all_gather(self._unlogged_loss.item())).mean().item()
        loss = summed / (self.step - self._logged_step)
        if not math.isfinite(loss):
            hint = ", in fp16, which train.precision=fp32 avoids" if self._loss_scale else ""
            raise DivergedError(f"the loss became {loss} at step {self.step}{hint}")
        self._unlogged_loss.zero_()
        self._logged_step = self.step
        values = {
            "loss": loss,
            "learning_rate": learning_rate,
            "grad_norm": self.optimizer.gradient_norm.item(),
            "tokens_per_second": self._tokens / self._seconds,
        }
        if self._token_counts:
            values |= self._token_counts.report()
        self._callbacks.on_log(self.step, values)

    def _validate(self) -> bool:
        """Evaluate, and return whether training should stop."""
        scores, outputs = self.evaluate()
        return self._callbacks.on_evaluation(self.step, scores, outputs)


def _checkpoint_layers(base: Any) -> None:
    """Make the base model keep only each layer's input for the backward pass."""
    if not base.supports_gradient_checkpointing:
        raise UserError("The model has no gradient checkpointing. Leave train.gradient_checkpointing out.")
    base.activation_checkpointing_enable()


def _count_tokens(rows: pa.Table) -> int:
    return int(rows["length"].to_numpy().sum())
