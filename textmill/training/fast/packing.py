"""A padded batch as one stream of tokens, row after row."""

import functools
import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from textmill.training.hardware import to_device

_STREAM_MULTIPLE = 32
_SLOT_SIZES_PER_DOUBLING = 16


@dataclass(frozen=True)
class Run:
    """Consecutive rows of the stream that take up `slot` places each."""

    start: int
    slot: int
    lengths: NDArray[Any]

    @property
    def places(self) -> slice:
        """The run's part of the stream."""
        return slice(self.start, self.start + self.slot * len(self.lengths))

    @property
    def is_full(self) -> bool:
        """Whether every row fills its slot."""
        return bool(self.lengths.min() == self.slot)


@dataclass(frozen=True)
class Packing:
    """Where each token of a padded batch lies in the stream, and back. Each row takes one slot of the stream."""

    sources: torch.Tensor
    """For each place of the stream, its token in the flattened batch."""
    places: torch.Tensor
    """For each token of the batch, by row, its place in the stream. Padding points to its row's last token."""
    real: torch.Tensor
    """Which tokens of the batch are no padding."""
    bounds: torch.Tensor
    """Where each slot starts, and where the last ends."""
    runs: list[Run]

    @classmethod
    def of(cls, lengths: NDArray[Any], device: torch.device, *, few_shapes: bool = False) -> "Packing":
        """Return the packing of rows of these lengths that are padded on the right to the longest.

        oneDNN, which multiplies in bf16 on CPUs, compiles a kernel for every new shape. `few_shapes` spends about 2%
        more places to spare it that: slots are rounded up, and a filler row rounds up the stream.
        """
        lengths = np.maximum(lengths, 1).astype(np.int64)
        width = int(lengths.max())
        # For each slot of the stream, longest first: its row, the places that the row uses, and its size.
        rows = np.argsort(-lengths, kind="stable")
        used = lengths[rows]
        slots = used
        if few_shapes:
            unit = np.maximum(2 ** np.floor(np.log2(used)).astype(np.int64) // _SLOT_SIZES_PER_DOUBLING, 1)
            slots = (used + unit - 1) // unit * unit
            if spare := -slots.sum() % _STREAM_MULTIPLE:
                rows = np.append(rows, rows[0])
                used = np.append(used, 1)
                slots = np.append(slots, spare)
        bounds = np.append(0, np.cumsum(slots))
        within_slot = np.arange(bounds[-1]) - bounds[:-1].repeat(slots)
        sources = (rows * width).repeat(slots) + np.minimum(within_slot, used.repeat(slots) - 1)
        starts = np.empty_like(lengths)
        starts[rows[: len(lengths)]] = bounds[: len(lengths)]
        places = starts[:, None] + np.minimum(np.arange(width), lengths[:, None] - 1)
        edges = [0, *np.flatnonzero(np.diff(slots)) + 1, len(slots)]
        runs = [Run(int(bounds[first]), int(slots[first]), used[first:end]) for first, end in itertools.pairwise(edges)]
        return cls(
            sources=to_device(torch.from_numpy(sources), device),
            places=to_device(torch.from_numpy(places), device),
            real=to_device(torch.from_numpy(np.arange(width) < lengths[:, None]), device),
            bounds=to_device(torch.from_numpy(bounds.astype(np.int32)), device),
            runs=runs,
        )

    @functools.cached_property
    def is_the_batch(self) -> bool:
        """Whether all rows are equally long and fill their slots, so that nothing has to be moved."""
        return len(self.sources) == self.places.numel() and len(self.runs) == 1 and self.runs[0].is_full

    def pack(self, padded: torch.Tensor) -> torch.Tensor:
        """Turn (rows, tokens, ...) into the stream, (places, ...)."""
        return padded.flatten(0, 1) if self.is_the_batch else padded.flatten(0, 1).index_select(0, self.sources)

    def unpack(self, stream: torch.Tensor) -> torch.Tensor:
        """Turn the stream back into (rows, tokens, ...). Padding repeats its row's last token."""
        padded = stream if self.is_the_batch else stream.index_select(0, self.places.flatten())
        return padded.view(*self.places.shape, *stream.shape[1:])
