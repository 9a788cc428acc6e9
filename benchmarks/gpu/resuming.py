"""Kills a process that trains, and goes on from its checkpoint."""

import multiprocessing
import os
import signal
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch
import transformers

from benchmarks.gpu import Finding
from benchmarks.gpu.tasks import CASES, STEPS, trainer_of
from textmill.training.state import State
from textmill.training.trainer import Callbacks, Trainer

_SAVED_STEP = STEPS // 2
# Some of a GPU's kernels add in any order, so two runs differ a little even without a kill.
_MOST_APART = 0.05


class _SaveAndDie(Callbacks):
    trainer: Trainer

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def maybe_checkpoint(self, step: int) -> None:
        if step == _SAVED_STEP:
            self.trainer.state().save(self._folder)
        if step == _SAVED_STEP + 3:
            os.kill(os.getpid(), signal.SIGKILL)


def _train_until_killed(precision: str, folder: Path) -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    callbacks = _SaveAndDie(folder)
    callbacks.trainer = trainer_of(CASES[0], precision, folder, callbacks)
    callbacks.trainer.train()


def killed_and_resumed(precision: str, scratch: Path) -> Iterator[Finding]:
    """Check that a resumed run ends where one that never stopped does, against how far that moved since the kill."""
    folder = Path(tempfile.mkdtemp(dir=scratch))
    process = multiprocessing.get_context("spawn").Process(target=_train_until_killed, args=(precision, folder))
    process.start()
    process.join()
    saved = _flat(State.load(folder).values()["weights"])
    ends = []
    for checkpoint in (None, State.load(folder)):
        trainer = trainer_of(CASES[0], precision, scratch, Callbacks())
        trainer.train(checkpoint)
        ends.append(_flat(trainer.weights()))
    apart = float(ends[0].dist(ends[1]) / ends[0].dist(saved))
    yield (
        process.exitcode == -signal.SIGKILL and apart < _MOST_APART,
        f"killed and resumed in {precision}: the weights are off by {apart:.1%} of their way since the checkpoint",
    )


def _flat(weights: dict[str, torch.Tensor]) -> torch.Tensor:
    return torch.cat([weights[name].float().cpu().flatten() for name in sorted(weights)])
