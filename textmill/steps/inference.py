"""Runs a model on raw rows, on the best device that this machine has."""

from pathlib import Path

import pyarrow as pa

from textmill.evaluation.metrics import Arrays
from textmill.runtime.progress import announce
from textmill.tasks.card import ModelCard
from textmill.tasks.task import Task


def infer(
    task: Task, folder: Path, card: ModelCard, rows: pa.Table, activity: str, *, fast: bool, graph: Path | None = None
) -> Arrays:
    """Return the outputs of the model in `folder`, as it is served.

    `activity` titles the progress bar, and `fast` is train.fast. `graph` has its ONNX files, if `folder` doesn't.
    """
    announce(activity)
    # This loads torch, which a model whose outputs are stored doesn't need.
    from textmill.training.hardware import require_gpus, respect_cpu_limit, return_freed_memory

    require_gpus()
    respect_cpu_limit()
    model = task.model_class().open(folder, card)
    if card.onnx:
        from textmill.export.scoring import on_onnx

        model = on_onnx(model, graph or folder)
    outputs = model.infer(rows, card, activity, fast=fast and not card.onnx)
    return_freed_memory()  # what follows makes large arrays of other sizes
    return outputs
