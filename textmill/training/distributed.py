"""Training on several processes, or ranks: wrapping the model, and what the ranks tell each other.

All of it also works in a single process, which is rank 0 of 1.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import distributed
from torch.nn.parallel import DistributedDataParallel

from textmill.training.state import State


def rank() -> int:
    """Return this process's number among all ranks."""
    return distributed.get_rank() if distributed.is_initialized() else 0


def world_size() -> int:
    """Return the number of ranks."""
    return distributed.get_world_size() if distributed.is_initialized() else 1


def wrap_model(model: torch.nn.Module, device: torch.device) -> torch.nn.Module:
    """Return the module to call in training, whose backward pass averages the gradients of all ranks."""
    if world_size() == 1:
        return model
    return DistributedDataParallel(
        model,
        device_ids=[device] if device.type == "cuda" else None,
        broadcast_buffers=False,
        # A pooler, a frozen stage or a dropped layer leaves weights without a gradient, for which DDP would wait.
        find_unused_parameters=True,
    )


def all_gather(value: Any) -> list[Any]:
    """Return each rank's value, in their order. Every rank must call it."""
    if not distributed.is_initialized():
        return [value]
    gathered = [None] * world_size()
    distributed.all_gather_object(gathered, value)
    return gathered


def restored_share(saved: list[float], rank: int, ranks: int, *, summed: bool) -> float:
    """Return what one of `ranks` takes over of a counter that each rank saved.

    If the number of ranks has changed, the counters' sum is kept, or without `summed` their mean.
    """
    if len(saved) == ranks:
        return saved[rank]
    return sum(saved) / (ranks if summed else len(saved))


class Ranks:
    """How the ranks agree on when to save and where to resume. Every rank must make the same calls.

    They talk over gloo, so no call waits for a GPU.
    """

    def __init__(self) -> None:
        self._group = distributed.new_group(backend="gloo") if distributed.is_initialized() else None

    def any_of(self, *flags: bool) -> list[bool]:
        """Return, for each flag, whether some rank has it set."""
        if self._group is None:
            return list(flags)
        counts = torch.tensor(flags, dtype=torch.int32)
        with _exit_if_a_rank_is_lost():
            distributed.all_reduce(counts, group=self._group)
        return [count > 0 for count in counts.tolist()]

    def barrier(self) -> None:
        """Wait until every rank has come this far."""
        self.any_of(False)

    def broadcast(self, value: Any) -> Any:
        """Return rank 0's value."""
        values = [value]
        if self._group is not None:
            with _exit_if_a_rank_is_lost():
                distributed.broadcast_object_list(values, src=0, group=self._group)
        return values[0]

    def broadcast_state(self, state: State | None) -> State:
        """Return rank 0's state. It goes tensor by tensor: as one message it would be in memory three times over."""
        layout = None
        if state:
            layout = state.outline, {name: (tensor.shape, tensor.dtype) for name, tensor in state.tensors.items()}
        outline, kinds = self.broadcast(layout)
        if state is None:
            state = State(outline, {name: torch.empty(shape, dtype=dtype) for name, (shape, dtype) in kinds.items()})
        if self._group is not None:
            with _exit_if_a_rank_is_lost():
                for name in kinds:
                    distributed.broadcast(state.tensors[name].view(-1).view(torch.uint8), src=0, group=self._group)
        return state


@contextlib.contextmanager
def _exit_if_a_rank_is_lost() -> Iterator[None]:
    """Exit if a call to the other ranks fails.

    As an error, the lost connection would be reported in place of what made the other rank fail.
    """
    try:
        yield
    except RuntimeError as error:
        raise SystemExit(f"Another rank has ended, or doesn't answer: {error}") from error
