"""Checks the whole CUDA path on randomly initialised models, and then times it. It downloads nothing.

    python -m benchmarks.gpu [--compile]

`--rehearse` runs on any device the checks that need no GPU, and times nothing. The exit status is 1 if a check fails.
"""

import argparse
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import torch
import transformers

from benchmarks.gpu import Finding, kernels, resuming, tasks
from benchmarks.speed.__main__ import main as race
from textmill.training.hardware import best_device, choose_precision, require_gpus


def report(check: Callable[[], Iterable[Finding]]) -> bool:
    """Print a check's findings as they come, and return whether all hold. One that raises has failed."""
    all_hold = True
    try:
        for holds, what in check():
            print(f"{'ok    ' if holds else 'FAILED'} {what}", flush=True)
            all_hold = all_hold and holds
    except Exception:  # the other checks still run: a GPU may not be at hand again soon
        print(f"FAILED {traceback.format_exc()}", flush=True)
        return False
    return all_hold


def main() -> None:
    """Run the checks and the timing."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--compile", action="store_true", help="time torch.compile too, which needs a C compiler")
    parser.add_argument("--rehearse", action="store_true")
    arguments = parser.parse_args()
    if not (torch.cuda.is_available() or arguments.rehearse):
        sys.exit("This needs a CUDA device. --rehearse runs the checks that need none.")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    require_gpus()
    started = time.monotonic()
    device = best_device()
    # A card with bf16 can also do what a T4 has to.
    precisions = list(dict.fromkeys([choose_precision("auto", device), "fp16" if device.type == "cuda" else "fp32"]))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        checks = [partial(kernels.attention, device), partial(kernels.dropout, device)]
        for precision in precisions:
            checks += [partial(tasks.learns, case, precision, folder) for case in tasks.CASES]
            checks.append(partial(resuming.killed_and_resumed, precision, folder))
        if device.type == "cuda":
            checks.append(partial(kernels.bert_base, folder))
        passed = [report(check) for check in checks]
    if not arguments.rehearse:
        race(["random-bert", *([] if arguments.compile else ["--no-compile"])])
    print(f"\n{sum(passed)} of {len(passed)} checks passed, in {time.monotonic() - started:.0f} s")
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
