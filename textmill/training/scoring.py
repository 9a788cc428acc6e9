"""Running a model over encoded rows without training it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from textmill.data import spill
from textmill.evaluation.metrics import Arrays
from textmill.runtime.progress import Meter
from textmill.training.batches import Rows, rank_share
from textmill.training.distributed import all_gather, rank, world_size
from textmill.training.fast.guard import choose_forward
from textmill.training.forward import Forward
from textmill.training.hardware import keep_freed_memory
from textmill.training.learner import Batch, Learner

# A forward pass without gradients takes this many padded tokens: it stays in the CPU's cache,
# while a GPU needs more to be kept busy.
_TOKENS_AT_ONCE = {"cpu": 4096, "mps": 8192, "cuda": 32768}


def filter_outputs(outputs: Any, model: torch.nn.Module, ignore_keys: Sequence[str] | None) -> Any:
    """Return the outputs less `ignore_keys`, or less the config's `keys_to_ignore_at_inference` if that is None.

    A ModelOutput and a plain dict are filtered alike. A tuple has no keys and passes as it is.
    """
    if not isinstance(outputs, Mapping):
        return outputs
    if ignore_keys is None:
        ignore_keys = getattr(getattr(model, "config", None), "keys_to_ignore_at_inference", None) or ()
    return {key: value for key, value in outputs.items() if key not in ignore_keys}


def score_test_rows(
    learner: Learner, rows: pa.Table, activity: str, *, fast: bool, keep: Callable[[Any, Batch], Batch] | None = None
) -> Arrays:
    """Return `score_rows` of encoded test rows in fp32, as the registered model serves."""
    forward = choose_forward(learner, rows, "fp32", fast=fast, trains=False)
    return score_rows(forward, rows, "fp32", keep=keep, max_rows=learner.max_rows, activity=activity)


def score_rows(
    forward: Forward,
    rows: pa.Table,
    precision: str,
    *,
    ignore_keys: Sequence[str] | None = None,
    keep: Callable[[Any, Batch], Batch] | None = None,
    max_rows: int | None = None,
    activity: str | None = None,
) -> Arrays:
    """Run the model over encoded rows, and return what `keep` takes of the filtered outputs, in the rows' order.

    `keep` defaults to the learner's `eval_outputs`. `activity` titles a progress bar.

    Under DDP every rank must call it. Each row is scored by one rank, and all get the whole result.
    """
    model = forward.learner.model
    keep = keep or forward.learner.eval_outputs
    keep_freed_memory()
    picker = spill.RowPicker(rows)
    lengths = rows["length"].to_numpy()
    waiting = rank_share(np.argsort(-lengths, kind="stable"), rank(), world_size())
    meter = Meter(activity, int(lengths[waiting].sum())) if activity else None

    def score_batch(chosen: Rows) -> Arrays:
        outputs, batch = forward(model, picker.take(chosen), precision)
        kept = keep(filter_outputs(outputs, model, ignore_keys), batch)
        # The copy frees the output that a kept slice would otherwise hold on to.
        return {name: value.cpu().numpy().copy() for name, value in kept.items()}

    was_training = model.training
    model.eval()
    parts: list[tuple[Rows, Arrays]] = []
    tokens_done = 0
    at_once = _TOKENS_AT_ONCE[model.device.type]
    if forward.learner.language_model:  # which has a logit for each word of its vocabulary
        at_once //= 2
    with torch.no_grad():
        while len(waiting):
            longest = max(1, lengths[waiting[0]])
            chosen = waiting[: max(1, at_once // longest)][:max_rows]
            try:
                parts.append((chosen, score_batch(chosen)))
            except torch.OutOfMemoryError:
                if len(chosen) == 1:
                    raise
                at_once = len(chosen) // 2 * longest
                continue
            waiting = waiting[len(chosen) :]
            tokens_done += int(lengths[chosen].sum())
            if meter:
                meter.update(tokens_done)
    model.train(was_training)

    parts = [part for of_rank in all_gather(parts) for part in of_rank]
    return {name: _join_batches(name, parts, len(rows)) for name in parts[0][1]}


def _join_batches(name: str, parts: list[tuple[Rows, Arrays]], count: int) -> Rows:
    """Join one output of all batches in the rows' order. Values per token are padded with zeros to the longest."""
    shape = np.max([arrays[name].shape for _, arrays in parts], axis=0)
    joined = spill.zeros((count, *shape[1:].tolist()), parts[0][1][name].dtype)
    for chosen, arrays in parts:
        place: Any = (chosen, *map(slice, arrays[name].shape[1:]))
        joined[place] = arrays[name]
        spill.release()
    return joined
