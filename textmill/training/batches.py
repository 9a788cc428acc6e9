"""Which rows each optimizer step trains on, and which device and forward pass takes each."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[Any]

# Rows are sorted by length within this many batches: little padding, and still a fresh mix each epoch.
_BATCHES_PER_GROUP = 50


def epoch_batches(lengths: Rows, batch_size: int, seed: int, epoch: int) -> list[Rows]:
    """Return one epoch's batches: every row once, with rows of similar length.

    The order depends only on the arguments.
    """
    random = np.random.default_rng([seed, epoch])
    shuffled = random.permutation(len(lengths))
    # Small data sets get at least four groups, or each epoch would repeat the same batches.
    group_size = batch_size * max(1, min(_BATCHES_PER_GROUP, len(lengths) // (4 * batch_size)))
    batches: list[Rows] = []
    for group in chunks(shuffled, group_size):
        batches += chunks(group[np.argsort(-lengths[group], kind="stable")], batch_size)
    return [batches[number] for number in random.permutation(len(batches))]


def step_batches(lengths: Rows, batch_size: int, seed: int, steps: range) -> Iterator[Rows]:
    """Yield the batch of each step, through as many epochs as the steps span."""
    per_epoch = math.ceil(len(lengths) / batch_size)
    batches: list[Rows] = []
    for step in steps:
        epoch, number = divmod(step, per_epoch)
        if number == 0 or not batches:
            batches = epoch_batches(lengths, batch_size, seed, epoch)
        yield batches[number]


def rank_share(rows: Rows, rank: int, ranks: int) -> Rows:
    """Return one rank's rows. Dealt back and forth, rows sorted by length give each rank as many tokens."""
    turn = np.arange(len(rows)) % (2 * ranks)
    return rows[np.minimum(turn, 2 * ranks - 1 - turn) == rank]  # type: ignore[no-any-return]


def split_into_passes(lengths: Rows, most_rows: int | None, most_tokens: int | None) -> list[Rows]:
    """Return the rows of each forward pass: as few passes as the limits allow, of about the same size."""
    rows = np.arange(len(lengths))
    count = math.ceil(lengths.sum() / most_tokens) if most_tokens else 1
    if most_rows and most_rows * count < len(rows):
        return chunks(rows, most_rows)
    return np.array_split(rows, min(max(1, count), len(rows)))


def chunks(rows: Rows, size: int) -> list[Rows]:
    """Cut rows into consecutive parts of this size. The last may be smaller."""
    return [rows[start : start + size] for start in range(0, len(rows), size)]
