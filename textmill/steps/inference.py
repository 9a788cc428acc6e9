"""Runs a model on raw rows, on the best device that this machine has."""

from pathlib import Path

import pyarrow as pa

from textmill.evaluation.metrics import Arrays
from textmill.runtime.progress import announce
from textmill.tasks.card import ModelCard
from textmill.tasks.task import Task


def infer(task: Task, folder: Path, card: ModelCard, rows: pa.Table, activity: str, *, fast: bool) -> Arrays:
    """Return the outputs of the model in `folder`. `activity` titles the progress bar, and `fast` is train.fast."""
    announce(activity)
    # This loads torch, which a model whose outputs are stored doesn't need.
    from textmill.training.hardware import require_gpus, respect_cpu_limit

    require_gpus()
    respect_cpu_limit()
    return task.model_class().open(folder, card).infer(rows, card, activity, fast=fast)
