"""Runs an exported model through its task's own encoding and outputs, to score, check and time it."""

import copy
import statistics
import time
from pathlib import Path
from typing import Any, cast

import numpy as np
import pyarrow as pa
import torch

from textmill.export.graph import refusal, require_same_logits
from textmill.tasks.model import TaskModel
from textmill.tasks.onnx_network import OnnxNetwork
from textmill.training.encoding import spread_by_length
from textmill.training.forward import Forward
from textmill.training.learner import Batch

_CHECKED_ROWS = 16
_TIMED_PASSES = 21


def on_onnx(model: TaskModel, folder: Path) -> TaskModel:
    """Return the model with the graph and the tokenizer under `folder` in place of its own."""
    network = OnnxNetwork(folder, {}, torch.get_num_threads())
    exported = copy.copy(model)
    exported.model = cast(Any, _Graph(network))
    exported.tokenizer = cast(Any, network.tokenizer)
    exported.max_rows = network.batch_size
    return exported


def require_same_answers(model: TaskModel, exported: TaskModel, rows: pa.Table, exported_rows: pa.Table) -> None:
    """Raise UserError unless the export gives the model's tokens, and its logits for rows alone and in a batch."""
    # A tokenizer may give token_type_ids that its model, and so the graph, has no use for.
    if not rows.select(exported_rows.column_names).equals(exported_rows):
        raise refusal("its tokenizer.json splits texts differently from its Python code")
    spread = spread_by_length(rows, _CHECKED_ROWS)
    for sample in (spread, spread.slice(0, 1), spread.slice(len(spread) - 1)):
        for expected, found in zip(_logits(model, sample), _logits(exported, sample), strict=True):
            require_same_logits(expected, found)


def milliseconds_per_row(model: TaskModel, rows: pa.Table) -> float:
    """Return the median time of one pass over the encoded row of median length."""
    middle = np.argsort(rows["length"].to_numpy())[len(rows) // 2]
    batch = model.collate(rows.slice(middle, 1))
    times = []
    with torch.inference_mode():
        for _ in range(_TIMED_PASSES):
            start = time.perf_counter()
            model.forward(model.model, batch)
            times.append(time.perf_counter() - start)
    return round(1000 * statistics.median(times), 2)


def _logits(model: TaskModel, rows: pa.Table) -> list[torch.Tensor]:
    with torch.no_grad():
        return model.outputs_to_verify(*Forward(model)(model.model, rows, "fp32"))


class _Graph(torch.nn.Module):
    """An ONNX graph in the place of a torch model."""

    device = torch.device("cpu")

    def __init__(self, network: OnnxNetwork) -> None:
        super().__init__()
        self._network = network

    def forward(self, **inputs: torch.Tensor) -> Batch:
        outputs = self._network({name: tensor.numpy() for name, tensor in inputs.items()})
        return {name: torch.from_numpy(values) for name, values in outputs.items()}
