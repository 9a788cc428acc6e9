"""One rank's forward and backward passes over its share of a step."""

import contextlib
import math

import pyarrow as pa
import torch
from torch.nn.parallel import DistributedDataParallel

from textmill.runtime.errors import UserError
from textmill.runtime.progress import warn
from textmill.runtime.text import counted
from textmill.training.batches import split_into_passes
from textmill.training.forward import Forward
from textmill.training.loss_scale import LossScale

# A CPU is no faster on more tokens at once, and needs memory for each.
_CPU_TOKENS = 4096


class Backpropagation:
    """Splits a rank's rows into passes, and makes them smaller when the device runs out of memory."""

    def __init__(self, precision: str, most_rows: int | None, loss_scale: LossScale | None = None) -> None:
        """With a `loss_scale`, the gradients are that many times too large."""
        self._loss_scale = loss_scale
        self._precision = precision
        self.most_rows = most_rows
        """In one pass. It shrinks when the device runs out of memory."""
        self._rows_in_pass = 0
        self._is_reducing = False

    def run(self, model: torch.nn.Module, forward: Forward, rows: pa.Table, scale: torch.Tensor) -> torch.Tensor:
        """Leave the gradient of the rows' loss sums times `scale` on the weights, and return that loss."""
        while True:
            try:
                return self._run_passes(model, forward, rows, scale)
            except torch.OutOfMemoryError as error:
                if self._rows_in_pass == 1:
                    raise UserError(
                        "One row doesn't fit into the device's memory. Lower model.max_length, or use a smaller model."
                    ) from error
                self.most_rows = math.ceil(self._rows_in_pass / 2)
                # After that forward pass, DDP sends the next gradients to the other ranks, whichever they are.
                if self._is_reducing:
                    raise UserError(
                        f"A GPU ran out of memory. Set train.micro_batch_size to {self.most_rows}."
                    ) from error
            # Out here the exception is gone, and with it the tensors that its traceback held.
            model.zero_grad()
            torch.cuda.empty_cache()
            warn(f"Out of memory. Going on with {counted(self.most_rows, 'row')} in a pass, and the same batch size.")

    def _run_passes(
        self, model: torch.nn.Module, forward: Forward, rows: pa.Table, scale: torch.Tensor
    ) -> torch.Tensor:
        """Run each pass forward and backward, and return the summed loss. Only the last one reduces over the ranks."""
        most_tokens = _CPU_TOKENS if forward.is_packed and scale.device.type == "cpu" else None
        passes = split_into_passes(rows["length"].to_numpy(), self.most_rows, most_tokens)
        loss = torch.zeros((), device=scale.device)
        is_distributed = isinstance(model, DistributedDataParallel)
        for part in passes:
            reduces = is_distributed and part is passes[-1]
            self._rows_in_pass = len(part)
            self._is_reducing = False
            with model.no_sync() if is_distributed and not reduces else contextlib.nullcontext():  # type: ignore[operator]
                outputs, batch = forward(model, rows.slice(part[0], len(part)), self._precision)
                self._is_reducing = reduces
                pass_loss = (forward.learner.loss_sums(outputs, batch) * scale).sum()
                del outputs
                (pass_loss * self._loss_scale.factor if self._loss_scale else pass_loss).backward()
            loss += pass_loss.detach()
        return loss
