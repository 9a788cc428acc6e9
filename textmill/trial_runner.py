"""One trial: trains from where it was stopped, keeps its checkpoints in the store, and reports as it goes."""

from __future__ import annotations

import dataclasses
import json
import math
import time
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from transformers import set_seed

from textmill import base_model
from textmill.checkpoints import Checkpoints
from textmill.config.schema import Config
from textmill.data.dataset import stored_split
from textmill.evaluation.scores import best_of, defined, save_arrays, score
from textmill.progress import Meter, announce, say
from textmill.records import Point, Trial
from textmill.step import Step
from textmill.tasks import get_task
from textmill.termination import Termination, on_sigterm
from textmill.tracking.trial_log import TrialLog
from textmill.training.encoding import load_rows, load_tokenizer
from textmill.training.hardware import best_device, require_gpus, respect_cpu_limit
from textmill.training.recipe import Recipe
from textmill.training.resume import Ranks, State
from textmill.training.trainer import DivergedError, MillTrainer
from textmill.trials import TrialPlan

if TYPE_CHECKING:
    from textmill.tasks.protocol import Arrays


def recipe_of(config: Config) -> Recipe:
    keys = {**config.train.model_dump(), "freeze_backbone": config.model.freeze_backbone}
    return Recipe(**{field.name: keys[field.name] for field in dataclasses.fields(Recipe)})


def run_trial(step: Step, trial: TrialPlan, *, writes: bool) -> None:
    """Train, and leave the trial's record in the store. Under DDP, only rank 0 `writes`.

    After SIGTERM it raises Terminated, as soon as the store has all finished steps.
    """
    termination = Termination()
    with on_sigterm(termination.request):
        run = TrialLog(step.site, trial) if writes else None
        try:
            require_gpus()
            respect_cpu_limit()
            TrialRunner(trial, run, step, termination).train()
            termination.allow()
        finally:
            if run:
                run.flush()


def _leaves_cpu_idle() -> bool:
    return best_device().type != "cpu"


def _language_model_line(values: dict[str, float], ranks: int) -> str:
    def figures(who: str) -> str:
        return (
            f"perplexity {values[f'{who}batch_perplexity']:,.1f} (all {values[f'{who}perplexity']:,.1f}), "
            f"{values[f'{who}batch_tokens_per_second']:,.0f} tokens/s (all {values[f'{who}tokens_per_second']:,.0f})"
        )

    return f"batch {values['batches']:,.0f}: {figures('')}" + (f"; rank 0: {figures('rank0_')}" if ranks > 1 else "")


class TrialRunner:
    """The trainer's `Observer`. Every rank has one; those without a `run` write nothing."""

    def __init__(self, trial: TrialPlan, run: TrialLog | None, step: Step, termination: Termination) -> None:
        store, scratch = step.store, step.scratch
        plan, tokens, config, title = trial.plan, trial.tokens, trial.config, trial.title
        self._plan, self._config, self._title = plan, config, title
        self._trial, self._run, self._scratch, self._termination = trial, run, scratch, termination
        self._checkpoints, self._ranks = Checkpoints(trial, scratch, in_background=_leaves_cpu_idle()), Ranks()
        self._resumed_from: int | None = None
        self._evaluations: list[Point] = []
        self._curves: list[Point] = []
        self._detail = ""

        announce(f"Loading {plan.base.name}")
        task, targets = get_task(config.task), plan.snapshot.targets
        metrics = {name: metric for name, metric in task.metrics(targets).items() if metric.on_validation}
        self._higher_is_better = metrics[plan.metric].higher_is_better
        encoded = store.fetch(tokens.entry, scratch)
        rows = load_rows(encoded / "train.arrow")
        validation = stored_split(step, plan, "validation")
        base = base_model.fetch(plan.base, store, scratch, weights=True)
        set_seed(config.train.seed)
        learner = task.modelling().learner(base, load_tokenizer(encoded / "tokenizer"), rows, plan.card, config)
        self._trainer = MillTrainer(
            learner,
            recipe_of(config),
            rows,
            load_rows(encoded / "validation.arrow"),
            lambda outputs: score(metrics, task.statistics(outputs, validation, plan.card, targets)),
            scratch / "trainer",
            observer=self,
        )
        self._meter = Meter(title, self._trainer.total_steps)
        self._saved_at = time.monotonic()

    def train(self) -> None:
        trainer, failure, hardware = self._trainer, None, self._hardware()
        processes = trainer.args.world_size
        where = f"{processes} × {hardware['device']}" if processes > 1 else hardware["device"]
        say(f"{self._title}: {trainer.total_steps:,} steps on {where} in {trainer.precision}")
        announce(self._title)
        progress = self._resume()
        try:
            if progress:
                trainer.train_from(progress)
            else:
                trainer.train()
        except DivergedError as error:
            failure = str(error)
        finally:
            self._checkpoints.wait()
        if failure is None and self._best_step() is None:
            failure = f"its validation {self._plan.metric} was never a number"
        if self._run:
            self._trial.conclude(self._so_far(failure), self._scratch)
        self._ranks.meet()

    def stepped(self, step: int) -> None:
        self._termination.postpone()
        self._meter.update(step, self._detail)

    def logged(self, step: int, values: dict[str, float]) -> None:
        self._detail = f"loss {values['loss']:.3f}, {values['tokens_per_second']:,.0f} tokens/s"
        if kind := self._trainer.learner.language_model:
            self._detail = _language_model_line(values, self._trainer.args.world_size)
            if self._config.report.observer:
                line = {
                    "type": kind,
                    "metric": "tps",
                    "unit": "token/sec",
                    "value": f"{values['tokens_per_second']:.2f}",
                }
                say(f"PyTorchObserver {json.dumps(line)}")
        self._record(step, {f"train/{name}": value for name, value in defined(values).items()})

    def settled(self, step: int) -> None:
        is_due = time.monotonic() - self._saved_at >= 60 * self._config.train.checkpoint_minutes
        stops, is_due = self._ranks.any_of(self._termination.requested, is_due)
        if not (stops or is_due or self._trainer.evaluates_after(step)):
            return
        progress = self._trainer.progress()
        if self._run:
            self._checkpoints.save_state(step, self._so_far(), progress)
        if stops:
            self._checkpoints.wait()
        # This also holds the others back. If one left now, torchrun would end the rank that saves.
        (stops,) = self._ranks.any_of(self._termination.requested)
        self._saved_at = time.monotonic()
        if stops:
            self._checkpoints.wait()
            say(f"  step {step:,} is saved")
            self._termination.request()
        # With nothing left to save, a long evaluation need not be waited for.
        self._termination.allow()

    def evaluated(self, step: int, scores: dict[str, float], outputs: Arrays) -> bool:
        metric = self._plan.metric
        self._evaluations.append(Point(step=step, values=scores))
        self._record(step, {f"validation/{name}": value for name, value in defined(scores).items()})
        best = self._best_step()
        if best == step and self._run:
            self._checkpoints.save_best(step, lambda folder: self._write_model(folder, outputs))
        self._ranks.meet()
        self._termination.postpone()
        shown = "  ".join(f"{name} {scores.get(name, math.nan):.4f}" for name in dict.fromkeys(["loss", metric]))
        say(f"  step {step:>{len(str(self._trainer.total_steps))}}  validation {shown}{'  best' * (best == step)}")
        since_best = sum(point.step > (best or 0) for point in self._evaluations)
        patience = self._config.train.patience
        if patience is not None and since_best >= patience and step < self._trainer.total_steps:
            say(f"  stopped early: {metric} did not improve in {patience} evaluations")
            return True
        return False

    def _resume(self) -> State | None:
        """Go back to the newest checkpoint. Only rank 0 looks for it, so that all ranks get the same."""
        model = self._trainer.learner.model
        found = self._checkpoints.newest(lambda state: state.fits(model)) if self._run else None
        earlier = self._ranks.value_of_first(found and (found.step, found.so_far))
        if earlier is None:
            return None
        step, so_far = earlier
        say(f"  resumed from step {step:,}")
        self._resumed_from, self._evaluations = step, so_far.evaluations
        for point in so_far.curves:
            self._keep(point)
        self._meter = Meter(self._title, self._trainer.total_steps, step)
        return self._ranks.state_of_first(found.state if found else None)

    def _so_far(self, failure: str | None = None) -> Trial:
        return Trial(
            key=self._checkpoints.key,
            evaluations=self._evaluations,
            best_step=None if failure else self._best_step(),
            curves=self._curves,
            hardware=self._hardware(),
            failure=failure,
            job=self._trial.job.id,
            resumed_from_step=self._resumed_from,
        )

    def _hardware(self) -> dict[str, str]:
        device = self._trainer.args.device
        return {
            "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
            "precision": self._trainer.precision,
            "forward": self._trainer.forward.name,
            "processes": str(self._trainer.args.world_size),
        }

    def _best_step(self) -> int | None:
        scored = ((point.step, point.values[self._plan.metric]) for point in self._evaluations)
        return best_of(scored, self._higher_is_better)

    def _record(self, step: int, values: dict[str, float]) -> None:
        self._keep(Point(step=step, values=values, at=int(time.time() * 1000)))

    def _keep(self, point: Point) -> None:
        self._curves.append(point)
        if self._run:
            self._run.log(point)

    def _write_model(self, folder: Path, outputs: Arrays) -> None:
        learner = self._trainer.learner
        learner.model.save_pretrained(folder)
        learner.tokenizer.save_pretrained(folder)
        save_arrays(folder / Trial.VALIDATION_OUTPUTS, outputs)
