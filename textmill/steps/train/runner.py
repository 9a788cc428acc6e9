"""One trial: trains from where it was stopped, keeps its checkpoints in the store, and reports as it goes."""

import dataclasses
import json
import math
import shutil
import time
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from transformers import set_seed

from textmill.config.auto import Choice
from textmill.config.schema import Config
from textmill.data.spill import load_rows
from textmill.evaluation.metrics import Arrays, best_of, defined, is_finite, save_arrays, score
from textmill.evaluation.settings import undefined_metric_error
from textmill.jobs.records import Point, Trial
from textmill.jobs.trials import TrialSpec
from textmill.runtime.progress import Meter, announce, say, warn
from textmill.runtime.signals import Terminated, Termination, on_sigterm
from textmill.steps import base_model
from textmill.steps.context import StepContext
from textmill.steps.train.checkpoints import Checkpoints
from textmill.tasks.model import TrainSetup
from textmill.tracking.trial_log import TrialLog
from textmill.training.distributed import Ranks, world_size
from textmill.training.encoding import load_tokenizer
from textmill.training.hardware import best_device, require_gpus, respect_cpu_limit
from textmill.training.recipe import Lora, Recipe
from textmill.training.state import State
from textmill.training.time_limit import TimeLimit
from textmill.training.trainer import Callbacks, DivergedError, Trainer

_FEWEST_ROWS_PER_GPU = 16
_ADAPTERS_FILE = "adapters.safetensors"


def recipe_of(config: Config, choice: Choice) -> Recipe:
    """Return the config's training keys, with the choice in place of `auto`, in the form that the trainer takes."""
    adapters = config.model.adapters
    keys = config.train.model_dump() | choice.model_dump()
    keys["freeze_backbone"] = config.model.freeze_backbone
    keys["lora"] = Lora(**adapters.model_dump()) if adapters else None
    return Recipe(**{field.name: keys[field.name] for field in dataclasses.fields(Recipe)})


def run_trial(context: StepContext, trial: TrialSpec, *, writes: bool) -> None:
    """Train, and leave the trial's record in the store. Under DDP, only rank 0 `writes`.

    After SIGTERM it raises Terminated, as soon as the store has all finished steps.
    """
    termination = Termination()
    with on_sigterm(termination.request):
        log = TrialLog(context.environment, trial) if writes else None
        try:
            require_gpus()
            respect_cpu_limit()
            TrialRunner(context, trial, log, termination).train()
            termination.allow()
        finally:
            if log:
                log.flush()


class TrialRunner(Callbacks):
    """Connects the trainer to the store, MLflow and the terminal. Every rank has one."""

    def __init__(self, context: StepContext, trial: TrialSpec, log: TrialLog | None, termination: Termination) -> None:
        """A runner without a `log` writes nothing."""
        self._trial = trial
        self._log = log
        self._writes = log is not None
        self._termination = termination
        self._scratch = context.scratch
        self._config = trial.config
        self._choice = trial.choice
        self._time_limit = TimeLimit(self._config.train.time_limit)
        self._metric = trial.spec.plan.metric
        self._checkpoints = Checkpoints(trial, context.scratch, in_background=_leaves_cpu_idle())
        self._ranks = Ranks()
        self._resumed_from: int | None = None
        self._saved_step: int | None = None
        self._evaluations: list[Point] = []
        self._curves: list[Point] = []
        self._detail = ""
        self.trainer = self._build_trainer(context)
        self._meter = Meter(trial.title, self.trainer.total_steps)
        self._saved_at = time.monotonic()

    def train(self) -> None:
        """Train from the newest checkpoint to the end, and write the trial's record."""
        where = self._hardware()["device"]
        if world_size() > 1:
            where = f"{world_size()} × {where}"
        steps = f"{self.trainer.total_steps:,} steps"
        say(f"{self._trial.title}: {steps} on {where} in {self.trainer.precision}; {self._choice}")
        if advice := _idle_gpus_advice(self._config.train.batch_size, self.trainer.device):
            warn(advice)
        announce(self._trial.title)
        checkpoint = self._resume()
        failure = None
        try:
            self.trainer.train(checkpoint)
        except DivergedError as error:
            failure = str(error)
        except Terminated:
            self._checkpoints.wait()
            if self._saved_step is not None:
                say(f"  step {self._saved_step:,} is saved")
            raise
        finally:
            self._checkpoints.wait()
        if self._is_out_of_time():
            say(f"  train.time_limit left time for {self.trainer.step:,} of the {steps}")
        if failure is None and self._best_step() is None:
            failure = f"its validation {self._metric} was never a number"
        if self._writes:
            if self.trainer.adapters and not failure and (best := self._best_step()):
                self._checkpoints.convert_best(best, self._write_merged_model)
            self._trial.conclude(self._record_so_far(failure), self._scratch)
        self._ranks.barrier()

    def on_step(self, step: int) -> None:
        """Hold SIGTERM back until this step can be saved, keep to the time limit, and move the progress bar."""
        self._termination.postpone()
        trainer = self.trainer
        if self._config.train.time_limit and step < trainer.total_steps:
            last_step = self._time_limit.last_step(step, trainer.planned_steps, trainer.validation_steps)
            trainer.total_steps = self._ranks.broadcast(last_step) or trainer.total_steps
        self._meter.total = trainer.total_steps
        self._meter.update(step, self._detail)

    def on_log(self, step: int, values: dict[str, float]) -> None:
        """Add the training loss and speed to the curves and to the progress bar."""
        kind = self.trainer.learner.language_model
        speed = values["tokens_per_second"]
        if kind:
            self._detail = _language_model_line(values)
        else:
            self._detail = f"loss {values['loss']:.3f}, {speed:,.0f} tokens/s"
        if kind and self._config.report.observer:
            line = {"type": kind, "metric": "tps", "unit": "token/sec", "value": f"{speed:.2f}"}
            say(f"PyTorchObserver {json.dumps(line)}")
        self._measure(step, "train", values)

    def maybe_checkpoint(self, step: int) -> None:
        """Save before each evaluation, when the last checkpoint is old, and after SIGTERM, which then ends training."""
        is_due = time.monotonic() - self._saved_at >= 60 * self._config.train.checkpoint_minutes
        stop_before_save, is_due = self._ranks.any_of(self._termination.requested, is_due)
        if not (stop_before_save or is_due or self.trainer.evaluates_after(step)):
            return
        state = self.trainer.state()
        if self._writes:
            self._checkpoints.save_state(step, self._record_so_far(), state)
            self._saved_step = step
        if stop_before_save:
            self._checkpoints.wait()
        # This also holds the others back. If one left now, torchrun would end the rank that saves.
        (stop_after_save,) = self._ranks.any_of(self._termination.requested)
        self._saved_at = time.monotonic()
        if stop_after_save:
            self._checkpoints.wait()
            self._termination.request()  # the signal may have come to another rank
        if stop_after_save or self.trainer.evaluates_after(step):
            # This raises Terminated if a stop was requested. A later SIGTERM need not wait for a long evaluation.
            self._termination.allow()

    def on_evaluation(self, step: int, scores: dict[str, float], outputs: Arrays) -> bool:
        """Save the model if it is the best so far, and return whether patience has run out."""
        self._evaluations.append(Point(step=step, values=scores))
        self._measure(step, "validation", scores)
        best = self._best_step()
        if best == step and self._writes:
            self._checkpoints.save_best(step, lambda folder: self._write_best(folder, outputs))
        self._termination.postpone()  # first: once a rank has passed the barrier, none may leave without saving
        self._ranks.barrier()
        self._time_limit.note_evaluation()

        shown = [f"{name} {scores[name]:.4f}" for name in dict.fromkeys(["loss", self._metric]) if name in scores]
        if best == step:
            shown.append("best")
        width = len(str(self.trainer.total_steps))
        say(f"  step {step:>{width}}  validation {'  '.join(shown)}")

        since_best = [point for point in self._evaluations if best is None or point.step > best]
        patience = self._choice.patience
        if patience is not None and len(since_best) >= patience and step < self.trainer.total_steps:
            say(f"  stopped early: {self._metric} did not improve in {patience} evaluations")
            return True
        return False

    def _build_trainer(self, context: StepContext) -> Trainer:
        spec = self._trial.spec
        announce(f"Loading {spec.plan.base.name}")
        encoded = context.fetch(self._trial.tokens.entry)
        train_rows = load_rows(encoded / "train.arrow")
        base = base_model.fetch(spec.plan.base, context.store, context.scratch, weights=True)
        model_class = spec.task.model_class()
        set_seed(self._config.train.seed)
        tokenizer = load_tokenizer(encoded / "tokenizer")
        learner = model_class.load(base, tokenizer, spec.card, TrainSetup(train_rows, self._config))

        validation = context.rows("validation")
        metrics = {name: metric for name, metric in spec.metrics.all.items() if metric.on_validation}

        def scorer(outputs: Arrays) -> dict[str, float]:
            statistics = spec.task.statistics(outputs, validation, spec.card, spec.targets)
            scores = score(metrics, statistics)
            if is_finite(statistics) and math.isnan(scores[self._metric]):  # the rows' fault, not the model's
                raise undefined_metric_error(self._metric, len(validation))
            return scores

        validation_rows = load_rows(encoded / "validation.arrow")
        recipe = recipe_of(self._config, self._choice)
        return Trainer(learner, recipe, train_rows, validation_rows, scorer, callbacks=self)

    def _resume(self) -> State | None:
        """Return the newest checkpoint, and take over its history. Only rank 0 looks, so that all get the same."""
        found = self._checkpoints.newest(lambda state: state.fits(self.trainer.weights())) if self._writes else None
        earlier = self._ranks.broadcast((found.step, found.so_far) if found else None)
        if earlier is None:
            return None
        step, so_far = earlier
        say(f"  resumed from step {step:,}")
        self._resumed_from = step
        self._saved_step = step
        self._evaluations = so_far.evaluations
        self._time_limit.add_earlier(so_far.seconds)
        for point in so_far.curves:
            self._add_to_curves(point)
        self._meter = Meter(self._trial.title, self.trainer.total_steps, step)
        return self._ranks.broadcast_state(found.state if found else None)

    def _record_so_far(self, failure: str | None = None) -> Trial:
        return Trial(
            key=self._checkpoints.key,
            evaluations=self._evaluations,
            best_step=None if failure else self._best_step(),
            curves=self._curves,
            hardware=self._hardware(),
            failure=failure,
            job=self._trial.job.id,
            resumed_from_step=self._resumed_from,
            seconds=self._time_limit.spent,
            out_of_time=self._is_out_of_time(),
        )

    def _is_out_of_time(self) -> bool:
        return self.trainer.step == self.trainer.total_steps < self.trainer.planned_steps

    def _hardware(self) -> dict[str, str]:
        device = self.trainer.device
        return {
            "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
            "precision": self.trainer.precision,
            "forward": self.trainer.forward.name,
            "processes": str(world_size()),
        }

    def _best_step(self) -> int | None:
        scored = [(point.step, point.values[self._metric]) for point in self._evaluations]
        return best_of(scored, self._trial.spec.metrics.all[self._metric].higher_is_better)

    def _measure(self, step: int, group: str, values: dict[str, float]) -> None:
        """Add a point, measured now, to the curves `group/name`."""
        named = {f"{group}/{name}": value for name, value in defined(values).items()}
        self._add_to_curves(Point(step=step, values=named, at=int(time.time() * 1000)))

    def _add_to_curves(self, point: Point) -> None:
        self._curves.append(point)
        if self._log:
            self._log.log(point)

    def _write_best(self, folder: Path, outputs: Arrays) -> None:
        """Write the model as it is now, or with LoRA only what trains, and its outputs on validation."""
        if self.trainer.adapters:
            save_file(self.trainer.weights(), folder / _ADAPTERS_FILE)
        else:
            self._write_model(folder)
        save_arrays(folder / Trial.VALIDATION_OUTPUTS, outputs)

    def _write_merged_model(self, best: Path, folder: Path) -> None:
        """Write the model that the adapters in `best` make. Nothing can be trained after that."""
        assert self.trainer.adapters
        announce("Merging the adapters")
        self.trainer.adapters.merge(load_file(best / _ADAPTERS_FILE))
        self._write_model(folder)
        shutil.copyfile(best / Trial.VALIDATION_OUTPUTS, folder / Trial.VALIDATION_OUTPUTS)

    def _write_model(self, folder: Path) -> None:
        self.trainer.learner.model.save_pretrained(folder)
        self.trainer.learner.tokenizer.save_pretrained(folder)


def _idle_gpus_advice(batch_size: int, device: torch.device) -> str | None:
    """Return advice if the batch, which is the same on any hardware, is too small to keep each GPU busy."""
    gpus = world_size()
    if device.type != "cuda" or gpus == 1 or batch_size >= gpus * _FEWEST_ROWS_PER_GPU:
        return None
    return (
        f"train.batch_size is {batch_size} in all, so each of the {gpus} GPUs gets {batch_size / gpus:.3g} rows and "
        f"mostly waits. Raise it to {gpus * _FEWEST_ROWS_PER_GPU}, or give each trial fewer GPUs and run more at once."
    )


def _leaves_cpu_idle() -> bool:
    """Return whether an upload in the background would take no time from training."""
    return best_device().type != "cpu"


def _language_model_line(values: dict[str, float]) -> str:
    """Format perplexity and speed, of the last batch and of all, for the progress bar."""

    def figures(who: str) -> str:
        return (
            f"perplexity {values[f'{who}batch_perplexity']:,.1f} (all {values[f'{who}perplexity']:,.1f}), "
            f"{values[f'{who}batch_tokens_per_second']:,.0f} tokens/s (all {values[f'{who}tokens_per_second']:,.0f})"
        )

    line = f"batch {values['batches']:,.0f}: {figures('')}"
    return f"{line}; rank 0: {figures('rank0_')}" if world_size() > 1 else line
