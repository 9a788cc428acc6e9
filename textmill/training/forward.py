"""A forward pass from encoded rows to a model's outputs."""

import contextlib
from typing import Any

import pyarrow as pa
import torch

from textmill.training.hardware import DTYPES, avoid_planned_attention, to_device
from textmill.training.learner import Batch, Learner


class Forward:
    """A forward pass through the model's own code. `name` says which path it is, for the run's record."""

    is_packed = False

    def __init__(self, learner: Learner, name: str = "stock") -> None:
        self.learner = learner
        self.name = name
        avoid_planned_attention()

    def __call__(self, model: torch.nn.Module, rows: pa.Table, precision: str) -> tuple[Any, Batch]:
        """Return the outputs of `model`, which may be a wrapper of the learner's, and the batch that it was given."""
        device = self.learner.model.device
        batch = {name: to_device(tensor, device) for name, tensor in self.learner.collate(rows).items()}
        with _autocast(device, precision):
            return self._run(model, rows, batch, precision), batch

    def _run(self, model: torch.nn.Module, rows: pa.Table, batch: Batch, precision: str) -> Any:
        """Return the model's outputs on a batch that is on its device. A faster path overrides this."""
        return self.learner.forward(model, batch)


def _autocast(device: torch.device, precision: str) -> contextlib.AbstractContextManager[Any]:
    return contextlib.nullcontext() if precision == "fp32" else torch.autocast(device.type, DTYPES[precision])
