"""Takes a fast path only if it computes what the model's own code does, here, on these rows."""

import contextlib
from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import torch

from textmill.runtime.progress import warn
from textmill.training.encoding import spread_by_length
from textmill.training.fast.attention import kernels_for
from textmill.training.fast.forward import PackedForward, stand_in_for
from textmill.training.forward import Forward
from textmill.training.learner import Learner

# The most that a check runs on.
_ROWS = 8
_TOKENS = 640
# Summing in another order moves fp32 results by about 1e-6. In 16 bits, the stock model's own error is the measure.
_TOLERANCES = {"fp32": 1e-3, "bf16": 2e-2, "fp16": 2e-2}
_TIMES_STOCK_ERROR = 3
_NEGLIGIBLE = 1e-4
_OTHER_SAMPLES = 2

_Results = dict[str, list[torch.Tensor]]


class MismatchError(Exception):
    """A fast path's results are not the stock model's."""


class GradientMismatchError(MismatchError):
    """Its outputs are right, and its gradients are numbers but too far off."""


class _Reference:
    """The stock model's results on a few rows in fp32, and its own error in the precision of the run."""

    def __init__(self, stock: Forward, rows: pa.Table, precision: str, trains: bool) -> None:
        self.rows = rows
        self._results_of = partial(_compute_results, rows=rows, precision=precision, trains=trains)
        self._tolerance = _TOLERANCES[precision]
        with _in_fp32(stock.learner.model):
            self.exact = _compute_results(stock, rows, "fp32", trains)
        self._rounding = {} if precision == "fp32" else dict(_relative_errors(self._results_of(stock), self.exact))

    def check(self, forward: Forward) -> None:
        """Raise MismatchError if a path's results on these rows are further off than rounding explains."""
        for what, apart in _relative_errors(self._results_of(forward), self.exact):
            allowed = self._tolerance + _TIMES_STOCK_ERROR * self._rounding.get(what, 0)
            if not apart <= allowed:  # which NaN fails too
                kind = GradientMismatchError if what != "outputs" and np.isfinite(apart) else MismatchError
                raise kind(f"its {what} are off by {apart:.1e}, where {allowed:.1e} is allowed")


def choose_forward(learner: Learner, rows: pa.Table, precision: str, *, fast: bool, trains: bool) -> Forward:
    """Return the fastest forward pass that gives the stock model's results on a few of these rows.

    Its name says which path it is, and why not a faster one.
    `rows` are ready for `Learner.collate`. If the model `trains`, its gradients are compared too.
    """
    if not fast:
        return Forward(learner, "stock, as train.fast is off")
    if stand_in_for(learner) is None:
        return Forward(learner)
    stock = Forward(learner)
    try:
        reference = _Reference(stock, _sample_rows(rows), precision, trains)
    except torch.OutOfMemoryError:
        warn("There is too little memory to check the fast path, so the model runs its own code.")
        return Forward(learner, "stock, as the check ran out of memory")
    if not _are_finite(reference.exact):
        return stock

    def check(forward: Forward) -> None:
        """In 16 bits one row's gradient can be far off on any path, so other rows with padding have the last word."""
        try:
            reference.check(forward)
        except GradientMismatchError:
            samples = [_sample_rows(rows, shift) for shift in range(1, _OTHER_SAMPLES + 1)]
            if precision == "fp32" or any(len(sample["length"].unique()) < 2 for sample in samples):
                raise
            for sample in samples:
                _Reference(stock, sample, precision, trains).check(forward)

    faults = []
    for kernel in kernels_for(learner.model.device, precision):
        try:
            chosen: Forward = PackedForward(learner, kernel)
            check(chosen)
            if trains:
                _try_dropout(chosen, reference.rows, precision)
            break
        except Exception as error:  # whatever another version of torch or transformers may raise
            first_line = str(error).partition("\n")[0]
            faults.append(f"{kernel.__name__}: {type(error).__name__}: {first_line[:200]}")
    else:
        chosen = stock
    if faults:
        warn(f"A fast path failed its check ({'; '.join(faults)}). Using a slower one: {chosen.name}.")
        chosen.name += f", after {'; '.join(faults)}"
    return chosen


@contextlib.contextmanager
def _in_fp32(model: torch.nn.Module) -> Iterator[None]:
    """Widen the weights that LoRA keeps in bf16, within the block."""
    narrow = [weight for weight in model.parameters() if weight.dtype == torch.bfloat16]
    try:
        for weight in narrow:
            weight.data = weight.data.float()
        yield
    finally:
        for weight in narrow:
            weight.data = weight.data.bfloat16()


def _sample_rows(rows: pa.Table, shift: int = 0) -> pa.Table:
    """Return a few rows that differ in length as much as a small budget allows: padding is where paths differ."""
    spread = spread_by_length(rows, _ROWS, shift)
    within_budget = np.count_nonzero(spread["length"].to_numpy() * np.arange(1, len(spread) + 1) <= _TOKENS)
    return spread.slice(0, max(2, within_budget))


def _compute_results(
    forward: Forward, rows: pa.Table, precision: str, trains: bool, *, dropout: bool = False
) -> _Results:
    """Return the outputs of a forward pass and, if the model `trains`, their gradients."""
    learner = forward.learner
    model = learner.model
    was_training = model.training
    model.train(dropout)
    try:
        with torch.set_grad_enabled(trains):
            outputs = [part.float() for part in learner.outputs_to_verify(*forward(model, rows, precision))]
        results = {"outputs": [part.detach() for part in outputs]}
        if trains:
            # Not the loss's gradient: for a model that is sure of its answers, that is mostly rounding.
            random = torch.Generator().manual_seed(0)
            pulls = [torch.randn(part.shape, generator=random).to(part.device) for part in outputs]
            weights = [weight for weight in model.parameters() if weight.requires_grad]
            found = torch.autograd.grad(outputs, weights, pulls, materialize_grads=True)
            results["gradients"] = [gradient.to_dense() for gradient in found]
    finally:
        model.train(was_training)
    return results


def _relative_errors(found: _Results, exact: _Results) -> Iterator[tuple[str, float]]:
    """Yield the name and relative error of each kind of result.

    Beside the error of the whole gradient is the mean over matrices, where a small one counts as much.
    """
    for what, parts in exact.items():
        apart = torch.stack([one.dist(other) for one, other in zip(found[what], parts, strict=True)]).cpu()
        sizes = torch.stack([part.norm() for part in parts]).cpu()
        whole = sizes.norm().clamp(min=1e-12)
        yield what, float(apart.norm() / whole)
        is_matrix = [part.ndim == 2 for part in parts]
        if what == "gradients" and any(is_matrix):
            yield "matrices' gradients", float((apart / (sizes + _NEGLIGIBLE * whole))[torch.tensor(is_matrix)].mean())


def _try_dropout(forward: Forward, rows: pa.Table, precision: str) -> None:
    """Run one row with dropout, which a kernel may lack. Raise MismatchError if the results are no numbers."""
    results = _compute_results(forward, rows.slice(0, 1), precision, trains=True, dropout=True)
    if not _are_finite(results):
        raise MismatchError("with dropout, its results are no numbers")


def _are_finite(results: _Results) -> bool:
    return all(part.isfinite().all() for parts in results.values() for part in parts)
