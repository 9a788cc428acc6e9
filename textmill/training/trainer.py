"""The one Trainer subclass that every task trains through.

The stock Trainer supplies the loop and DDP. This class makes each item of
the loader a whole optimizer step and scales the loss itself: the stock gradient accumulation
scales it differently from one architecture to the next.
"""

from __future__ import annotations

import functools
import math
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from transformers import PrinterCallback, Trainer, TrainerCallback, TrainingArguments
from transformers.trainer_utils import PredictionOutput

from textmill.training.backpropagation import Backpropagation
from textmill.training.batches import share_of, step_batches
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
from textmill.training.learner import Batch, Learner
from textmill.training.optimizer import ClippingAdamW, UsedRows
from textmill.training.recipe import Recipe
from textmill.training.resume import State, of_every_rank, own_part
from textmill.training.scoring import score_rows
from textmill.training.token_counts import TokenCounts

if TYPE_CHECKING:
    from textmill.tasks.protocol import Arrays

_CURVE_POINTS = 200
_DRAW_STREAM = 2**31  # keeps what a step draws apart from the order of batches and from dropout


class DivergedError(Exception):
    """The loss is no longer a number."""


class Observer(Protocol):
    """Hears of a training run on every rank, with the same values on each."""

    def stepped(self, step: int) -> None: ...

    def logged(self, step: int, values: dict[str, float]) -> None: ...

    def settled(self, step: int) -> None:
        """The step is done and logged, and not yet evaluated: the one moment to take the trainer's `progress`."""

    def evaluated(self, step: int, scores: dict[str, float], outputs: Arrays) -> bool:
        """Returns whether training should stop."""


class MillTrainer(Trainer):
    def __init__(
        self,
        learner: Learner,
        recipe: Recipe,
        train_rows: pa.Table,
        validation_rows: pa.Table,
        scorer: Callable[[Arrays], dict[str, float]],
        scratch: Path,
        observer: Observer | None = None,
    ) -> None:
        self.learner, self.recipe, self.observer = learner, recipe, observer
        self._rows, self._validation_rows, self._scorer = train_rows, validation_rows, scorer
        self._lengths = train_rows["length"].to_numpy()
        self.total_steps = recipe.total_steps(len(train_rows))
        self._frozen_steps = recipe.frozen_steps(len(train_rows))
        self._backbone = learner.backbone() if self._frozen_steps else []
        # A backbone that thaws later must be known to the optimizer and to DDP from the start.
        thaws = 0 < self._frozen_steps < self.total_steps
        for weight in self._backbone:
            weight.requires_grad_(thaws)
        device = best_device()
        self.precision = choose_precision(recipe.precision, device)
        self._tokens, self._seconds, self._step_started = 0, 0.0, 0.0
        self._token_counts = TokenCounts(device) if learner.language_model else None
        self._backpropagation = Backpropagation(self.precision, recipe.micro_batch_size)
        self._restored: dict[str, Any] | None = None
        arguments = TrainingArguments(
            output_dir=str(scratch),
            max_steps=self.total_steps,
            max_grad_norm=0,  # the optimizer clips
            seed=recipe.seed,
            use_cpu=device.type == "cpu",
            logging_steps=math.ceil(self.total_steps / _CURVE_POINTS),
            logging_nan_inf_filter=False,
            eval_strategy="no",
            save_strategy="no",
            report_to=[],
            disable_tqdm=True,
            ddp_backend=torch.distributed.get_backend() if torch.distributed.is_initialized() else None,
            ddp_find_unused_parameters=thaws,
            ddp_broadcast_buffers=False,
        )
        # One process uses one device. Several GPUs mean several processes, never DataParallel.
        arguments._n_gpu = min(arguments.n_gpu, 1)
        super().__init__(model=learner.model, args=arguments, callbacks=[_Pace(self)])
        self.remove_callback(PrinterCallback)

    @functools.cached_property
    def forward(self) -> Forward:
        """The fastest path that passes its check. Each rank checks its own device."""
        rows = self._rows
        sample = rows.take(np.linspace(0, len(rows) - 1, min(len(rows), 256)).astype(int))
        drawn = self.learner.draw(sample, np.random.default_rng(self.recipe.seed))
        return choose_forward(self.learner, drawn, self.precision, fast=self.recipe.fast, trains=True)

    def train(self, *arguments: Any, **more: Any) -> Any:
        keep_freed_memory()
        _ = self.forward  # before DDP watches the gradients
        with allowing_tf32(self.args.device, self.precision):
            return super().train(*arguments, **more)

    def progress(self) -> State:
        """All that `train_from` needs. Every rank must call it, in `Observer.settled`.

        Batches, masks, dropout and the freeze stage follow from the seed and the step, so they have no state.
        """
        assert self.optimizer and self.lr_scheduler
        return State.of(
            {
                "step": self.state.global_step,
                "weights": self.learner.model.state_dict(),
                "optimizer": self.optimizer.state_dict(),
                "schedule": self.lr_scheduler.state_dict(),
                "logged_step": self._globalstep_last_logged,
                "unlogged_loss": of_every_rank(self._tr_loss.item()),
                "speed": (self._tokens, self._seconds),
                "token_counts": self._token_counts.state() if self._token_counts else None,
            }
        )

    def train_from(self, progress: State) -> None:
        """`train`, as if it had never stopped. The number of ranks and the device may have changed."""
        saved = progress.values()
        progress.tensors.clear()  # or a second copy of the weights would stay in memory
        self.learner.model.load_state_dict(saved.pop("weights"))
        self.state.global_step, self.is_in_train = saved["step"], True
        if self.evaluates_after(saved["step"]):
            self.evaluate()
        self.is_in_train = False
        if saved["step"] < self.total_steps and not self.control.should_training_stop:
            self._restored = saved
            self.train()

    def begin(self) -> None:
        """The stock loop has made its optimizer and zeroed its counters. Give them what `train_from` was given."""
        # A wrapper, such as DDP, claims to be training while the loaded model inside it is not.
        self.learner.model.train()
        saved, self._restored = self._restored, None
        if saved is None:
            return
        assert self.optimizer and self.lr_scheduler
        rank, ranks = self.args.process_index, self.args.world_size
        self.optimizer.load_state_dict(saved.pop("optimizer"))
        self.lr_scheduler.load_state_dict(saved["schedule"])
        self.state.global_step, self._globalstep_last_logged = saved["step"], saved["logged_step"]
        self._tr_loss.fill_(own_part(saved["unlogged_loss"], rank, ranks, summed=False))
        self._tokens, self._seconds = saved["speed"]
        if self._token_counts:
            self._token_counts.restore(saved["token_counts"], rank, ranks)

    def evaluates_after(self, step: int) -> bool:
        every = self.recipe.eval_steps or self.recipe.steps_per_epoch(len(self._rows))
        return step % every == 0 or step == self.total_steps

    def get_train_dataloader(self) -> Any:
        return _Steps(self)

    def create_optimizer(self, model: torch.nn.Module | None = None) -> torch.optim.Optimizer:
        recipe, decayed = self.recipe, set(self.get_decay_parameter_names(self.learner.model))
        named = [(name, weight) for name, weight in self.learner.model.named_parameters() if weight.requires_grad]
        groups = [
            {"params": [weight for name, weight in named if name in decayed], "weight_decay": recipe.weight_decay},
            {"params": [weight for name, weight in named if name not in decayed], "weight_decay": 0.0},
        ]
        self.optimizer = self._adamw = ClippingAdamW(
            groups, recipe.max_grad_norm, self._used_words(), lr=recipe.learning_rate, betas=recipe.betas
        )
        return self.optimizer

    def _used_words(self) -> UsedRows | None:
        """It doesn't depend on the device or the guard, so that a checkpoint resumes anywhere."""
        learner = self.learner
        # A language model's table is its output layer too, where every row has a gradient.
        if not self.recipe.fast or learner.language_model or stand_in_for(learner) is None:
            return None
        words = cast(Any, learner.model.base_model).get_input_embeddings()
        tokens = np.append(pc.unique(pc.list_flatten(self._rows["input_ids"])), learner.tokenizer.pad_token_id)
        used = UsedRows.if_few(words.weight, torch.from_numpy(np.unique(tokens).astype(np.int64)))
        # NCCL can't reduce a sparse gradient, and on a GPU a dense one costs little.
        words.sparse = bool(used) and self.args.device.type == "cpu" and self.args.world_size == 1
        return used

    def _get_grad_norm(self, model: Any, grad_norm: Any = None) -> None:
        """The stock loop would make two passes over the gradients for what the optimizer finds anyway."""

    def create_scheduler(self, num_training_steps: int, optimizer: torch.optim.Optimizer | None = None) -> Any:
        self.lr_scheduler = torch.optim.lr_scheduler.LambdaLR(
            optimizer or self.optimizer,  # type: ignore[arg-type]
            lambda step: self.recipe.rate_factor(step, num_training_steps),
        )
        return self.lr_scheduler

    def training_step(self, model: torch.nn.Module, inputs: Any, num_items_in_batch: Any = None) -> torch.Tensor:
        """Leave the gradient of the whole batch `inputs["rows"]` on the weights."""
        self._step_started = time.perf_counter()
        if not model.training:
            model.train()
        for weight in self._backbone:
            weight.requires_grad_(self.state.global_step >= self._frozen_steps)

        device, ranks = self.args.device, self.args.world_size
        random = np.random.default_rng([self.recipe.seed, self.state.global_step, _DRAW_STREAM])
        drawn = self.learner.draw(self._rows.take(inputs["rows"]), random)
        rows = np.arange(len(drawn))
        # Ranks get different dropout masks, and a step's masks don't depend on what ran before it.
        entropy = np.random.SeedSequence([self.recipe.seed, self.state.global_step, self.args.process_index])
        seed_generators(int(entropy.generate_state(1)[0]), device)
        self._tokens += int(drawn["length"].to_numpy().sum())
        # DDP averages the ranks' gradients, where their shares of the loss have to add up.
        totals = self.learner.loss_totals(drawn)
        scale = torch.tensor([ranks / total if total > 0 else 0.0 for total in totals], dtype=torch.float32)
        mine = share_of(rows, self.args.process_index, ranks)
        own = drawn.take(mine)
        if not len(mine):  # an idle rank still has to take part in the backward pass
            mine, scale = rows[-1:], scale * 0

        loss = self._backpropagation.run(model, self.forward, drawn.take(mine), to_device(scale, device))
        if self._token_counts:
            predicted = float(self.learner.loss_totals(own)[0]) if len(own) else 0.0
            self._token_counts.add_batch(loss * (totals[0] / ranks), predicted, int(own["length"].to_numpy().sum()))
        return loss

    def evaluate(
        self, eval_dataset: Any = None, ignore_keys: list[str] | None = None, metric_key_prefix: str = "eval"
    ) -> dict[str, float]:
        """Score the validation rows, or the same rows encoded otherwise.

        `ignore_keys` overrides the model config's `keys_to_ignore_at_inference`; `[]` ignores none.
        """
        rows = self._validation_rows if eval_dataset is None else eval_dataset
        most_rows = self._backpropagation.most_rows
        outputs = score_rows(self.forward, rows, self.precision, ignore_keys=ignore_keys, max_rows=most_rows)
        scores = self._scorer(outputs)
        self.control.should_evaluate = False
        if self.is_in_train and self.observer and self.observer.evaluated(self.state.global_step, scores, outputs):
            self.control.should_training_stop = True
        return {f"{metric_key_prefix}_{name}": value for name, value in scores.items()}

    def predict(
        self, test_dataset: Any, ignore_keys: list[str] | None = None, metric_key_prefix: str = "test"
    ) -> PredictionOutput:
        """Every tensor that the model puts out for these rows, by name, filtered as in `evaluate`."""
        outputs = score_rows(Forward(self.learner), test_dataset, "fp32", ignore_keys=ignore_keys, keep=_every_tensor)
        return PredictionOutput(predictions=outputs, label_ids=None, metrics={})  # type: ignore[arg-type]

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        self.control.should_log = False
        if "loss" not in logs:
            return
        if not math.isfinite(logs["loss"]):
            raise DivergedError(f"the loss became {logs['loss']} at step {self.state.global_step}")
        logs["grad_norm"] = self._adamw.gradient_norm.item()
        logs["tokens_per_second"] = self._tokens / self._seconds
        if self._token_counts:
            logs |= self._token_counts.report()
        if self.observer:
            self.observer.logged(self.state.global_step, logs)
            self.observer.settled(self.state.global_step)

    def finish_step(self) -> None:
        step = self.state.global_step
        if self.evaluates_after(step):
            self.control.should_log = self.control.should_evaluate = True
        if self.control.should_log:
            self._adamw.gradient_norm.item()  # logging waits for a GPU anyway, and that is training time
        seconds = time.perf_counter() - self._step_started
        self._seconds += seconds
        if self._token_counts:
            self._token_counts.add_seconds(seconds)
        if self.observer:
            self.observer.stepped(step)
            if not self.control.should_log:
                self.observer.settled(step)


class _Pace(TrainerCallback):
    def __init__(self, trainer: MillTrainer) -> None:
        self._trainer = trainer

    def on_train_begin(self, *arguments: Any, **more: Any) -> None:
        self._trainer.begin()

    def on_step_end(self, *arguments: Any, **more: Any) -> None:
        self._trainer.finish_step()


class _Steps:
    """All epochs as one pass, in which each item names the rows of one optimizer step."""

    def __init__(self, trainer: MillTrainer) -> None:
        self._trainer = trainer

    def __len__(self) -> int:
        return self._trainer.total_steps

    def __iter__(self) -> Iterator[dict[str, Any]]:
        trainer, recipe = self._trainer, self._trainer.recipe
        steps = range(trainer.state.global_step, trainer.total_steps)
        return ({"rows": rows} for rows in step_batches(trainer._lengths, recipe.batch_size, recipe.seed, steps))


def _every_tensor(outputs: Any, batch: Batch, prefix: str = "") -> Batch:
    """Nested outputs get names such as `hidden_states.0`; a tuple's are `0`, `1`, and so on."""
    found: Batch = {}
    for name, value in outputs.items() if isinstance(outputs, Mapping) else enumerate(outputs):
        if isinstance(value, Mapping | tuple | list):
            found |= _every_tensor(value, batch, f"{prefix}{name}.")
        elif isinstance(value, torch.Tensor) and value.ndim:
            found[f"{prefix}{name}"] = value
    return found
