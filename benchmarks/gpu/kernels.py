"""Checks the attention kernels, and what only shows on a model of full size: waiting, and running out of memory."""

import itertools
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from benchmarks.gpu import Finding
from benchmarks.speed.contenders import Setup, trainer_for
from benchmarks.speed.works import WORKS, prepare
from textmill.training.fast.attention import kernels_for, padded_view
from textmill.training.fast.packing import Packing
from textmill.training.hardware import DTYPES, has_bf16
from textmill.training.trainer import Trainer


def _half_precision(device: torch.device) -> str:
    return "fp16" if device.type == "cuda" and not has_bf16(device) else "bf16"


def guard(trainer: Trainer) -> Iterator[Finding]:
    """Check that the fastest kernel passed the fast path's own check."""
    first = kernels_for(trainer.device, trainer.precision)[0].__name__
    yield (
        trainer.forward.name == f"packed, {first}",
        f"outputs and gradients are the stock model's: {trainer.forward.name}",
    )


def attention(device: torch.device) -> Iterator[Finding]:
    """Check each kernel against fp32 on sharp attention, which a randomly initialised model doesn't have."""
    packing = Packing.of(np.array([1, 512, 77, 300, 77, 2]), device)
    precision = _half_precision(device)
    dtype = DTYPES[precision]
    qkv = torch.randn(len(packing.sources), 3, 12, 64, device=device).to(dtype).float().requires_grad_()
    pull = torch.randn_like(qkv[:, 0])
    views = {"all keys": (False, None), "causal": (True, None), "a window": (False, 64)}
    for kernel, (title, view) in itertools.product(kernels_for(device, precision), views.items()):
        exact, found = (
            torch.cat([mixed.detach()[:, None], *torch.autograd.grad(mixed, qkv, pull)], dim=1)
            for mixed in (padded_view(qkv, packing, 0, *view), kernel(qkv.to(dtype), packing, 0, *view).float())
        )
        error = max(
            one.dist(other).item() / other.norm().item()
            for one, other in zip(found.unbind(1), exact.unbind(1), strict=True)
        )
        yield error < 0.02, f"{kernel.__name__}, {title}: output and each gradient within {error:.4f} of fp32"


def dropout(device: torch.device) -> Iterator[Finding]:
    """Check the rate and the seeding of each kernel's dropout.

    With scores of zero and unit vectors for values, attention puts out its own weights.
    """
    lengths = np.tile([64, 40], 100)
    packing = Packing.of(lengths, device)
    precision = _half_precision(device)
    qkv = torch.zeros(len(packing.sources), 3, 4, 64, dtype=DTYPES[precision], device=device)
    qkv[:, 2] = torch.eye(64, device=device)[packing.sources % 64, None]
    for kernel in kernels_for(device, precision):
        weights = []
        for seed in (0, 0, 1):
            torch.manual_seed(seed)
            weights.append(kernel(qkv, packing, 0.1, False))
        rate = 1 - weights[0].count_nonzero().item() / (4 * (lengths**2).sum())
        yield abs(rate - 0.1) < 0.005, f"{kernel.__name__} drops {rate:.4f} of the weights at a rate of 0.1"
        yield weights[0].equal(weights[1]) and not weights[0].equal(weights[2]), "its masks follow the seed"


def training(trainer: Trainer, lengths: np.ndarray) -> list[Finding]:
    """Check that steps don't wait for the GPU, and that they recover when it runs out of memory."""
    findings = []
    order = np.argsort(lengths)

    def batches() -> Iterator[np.ndarray]:
        yield from [order[:16]] * 2
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            yield from (order[start : start + 16] for start in range(0, len(order), len(order) // 5))
            torch.cuda.set_sync_debug_mode("default")
        waits = {f"{one.filename}:{one.lineno}" for one in caught if "called a synchronizing" in str(one.message)}
        findings.append((not waits, f"five steps waited for the GPU in {len(waits)} places {sorted(waits)}"))

        torch.cuda.empty_cache()
        total = torch.cuda.get_device_properties(trainer.device).total_memory
        torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 3e9) / total)
        yield order[-64:]
        torch.cuda.set_per_process_memory_fraction(1.0)
        most_rows = trainer._backpropagation.most_rows
        findings.append((most_rows is not None, f"with 3 GB to spare, 64 long rows went in passes of {most_rows}"))
        yield order[:16]

    trainer.train(batches=batches())
    return [
        *findings,
        (all(weight.isfinite().all() for weight in trainer.model.parameters()), "the weights are numbers"),
    ]


def bert_base(scratch: Path) -> Iterator[Finding]:
    """Run the checks that need a randomly initialised BERT-base."""
    work = WORKS["random-bert"]
    model, rows = prepare(work, Path(), scratch)
    trainer = trainer_for(Setup(work, model, scratch, None))
    yield from guard(trainer)
    yield from training(trainer, rows["length"].to_numpy())
