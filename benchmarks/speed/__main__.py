"""Times textmill's train step against the stock Trainer. docs/performance.md has the method and the figures.

    python -m benchmarks.speed --data FOLDER [WORK ...]

FOLDER holds imdb/train.parquet and sst2/train.tsv, each with the text first and a `label` column.
"""

import argparse
import multiprocessing
import statistics
import tempfile
import time
from collections import defaultdict
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
import torch
import transformers

from benchmarks.speed import launches
from benchmarks.speed.contenders import BY_KIND, COMPILED, EAGER, OURS, PADDED, Setup, contend
from benchmarks.speed.works import WORKS, Work, layer_operations, prepare, rounds_of
from textmill.training.batches import Rows
from textmill.training.hardware import DTYPES, best_device, choose_precision


def matrix_peak(dtype: torch.dtype) -> float:
    """Return the floating-point operations a second, in the best of several large products."""
    device = best_device()
    size = 8192 if device.type == "cuda" else 2048
    left, right, product = (torch.randn(size, size, device=device).to(dtype) for _ in range(3))
    seconds = []
    for _ in range(12):
        start = time.perf_counter()
        torch.mm(left, right.T, out=product)[0, 0].item()
        seconds.append(time.perf_counter() - start)
    return 2 * size**3 / min(seconds)


def take_turns(work: Work, drivers: dict[str, Connection], batches: list[Rows]) -> dict[str, tuple[float, int]]:
    """Run one round, and return each contender's seconds and its peak memory so far."""
    # A GPU's steps are too short to time singly without the waiting that the contenders try to avoid.
    is_stepwise = work.kind == "train" and work.max_length > 128 and best_device().type == "cpu"
    turns = [[batch] for batch in batches] if is_stepwise else [batches]
    seconds: dict[str, float] = defaultdict(float)
    memory = {}
    for number, turn in enumerate(turns):
        for name, driver in drivers.items():
            # Padded to one shape, every batch costs the same, so on a CPU a few stand for all.
            given = turn[:2] if name == PADDED and best_device().type == "cpu" else turn
            if name == PADDED and number:
                continue
            driver.send(given)
            spent, memory[name] = driver.recv()
            seconds[name] += spent * len(batches) / len(given) if name == PADDED else spent
    return {name: (seconds[name], memory[name]) for name in drivers}


def race(work: Work, data: Path, names: list[str], count: int, peaks: dict[str, float], precision: str) -> None:
    """Time the named contenders on a work for `count` rounds, and print a line for each."""
    print(f"\n{work.title}", flush=True)
    processes = []
    drivers = {}
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder:
        model, rows = prepare(work, data, Path(folder))
        lengths = rows["length"].to_numpy()
        for name in names:
            drivers[name], theirs = context.Pipe()
            processes.append(context.Process(target=contend, args=(name, Setup(work, model, Path(folder), theirs))))
            processes[-1].daemon = True
            processes[-1].start()
            theirs.close()
        for driver in drivers.values():
            driver.recv()
        warm_up, *rounds = rounds_of(work, lengths, count + 1)
        take_turns(work, drivers, warm_up)
        results = [take_turns(work, drivers, batches) for batches in rounds]
        for driver, process in zip(drivers.values(), processes, strict=True):
            driver.send(None)
            process.join()
        real = [lengths[np.concatenate(batches)] for batches in rounds]
        operations, layers = layer_operations(work, model, np.concatenate(real))

    print(f"  {'':22}{'real tokens/s':>28}{'textmill is':>24}{'peak memory':>13}{'of matrix peak':>16}")
    for name in names:
        seconds = [result[name][0] for result in results]
        speeds = [tokens.sum() / spent for tokens, spent in zip(real, seconds, strict=True)]
        ratios = [result[name][0] / result[OURS][0] for result in results]
        # textmill's classifier does next to nothing in its last layer, and gets no credit for it.
        full_layers = layers - 1 if name == OURS and work.kind != "characters" else layers
        needed = operations * full_layers
        share = needed / sum(seconds) / peaks[precision if name.startswith(("(b)", "(c)")) else "fp32"]
        times = "" if name == OURS else _spread(ratios, ".2f", "×")
        print(
            f"  {name:22}{_spread(speeds, ',.0f'):>28}{times:>24}{results[-1][name][1] / 1e9:>10.1f} GB{share:>16.0%}"
        )


def _spread(values: list[float], form: str, unit: str = "") -> str:
    return f"{statistics.median(values):{form}}{unit} ({min(values):{form}} to {max(values):{form}})"


def main(given: list[str] | None = None) -> None:
    """Time the works that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("works", nargs="*", metavar="WORK", help=f"{', '.join(WORKS)}; default: all but the last")
    parser.add_argument("--data", type=Path, default=Path("data"), metavar="FOLDER")
    parser.add_argument("--rounds", type=int, default=3, help="after one to warm up")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile, which takes minutes")
    parser.add_argument("--no-padded", action="store_true", help="leave out (a)")
    arguments = parser.parse_args(given)
    if unknown := set(arguments.works) - set(WORKS):
        parser.error(f"there is no work {unknown.pop()}; choose from {', '.join(WORKS)}")
    transformers.logging.disable_progress_bar()

    device = best_device()
    precision = choose_precision("auto", device)
    peaks = {name: matrix_peak(DTYPES[name]) for name in {"fp32", precision}}
    where = torch.cuda.get_device_name() if device.type == "cuda" else f"{device}, {torch.get_num_threads()} threads"
    print(f"{where}, {precision}, torch {torch.__version__}, transformers {transformers.__version__}")
    print("Matrix peak: " + ", ".join(f"{peak / 1e9:,.0f} GFLOP/s in {name}" for name, peak in peaks.items()))
    if precision == "bf16":
        launches.main()
    left_out = {
        COMPILED: arguments.no_compile,
        PADDED: arguments.no_padded,
        EAGER: (device.type, precision) != ("cpu", "bf16"),
    }
    for work in (WORKS[name] for name in arguments.works or list(WORKS)[:-1]):
        names = [name for name in BY_KIND[work.kind] if not left_out.get(name)]
        heats = [[name, OURS] for name in names if name != OURS] if work.is_large else [names]
        for heat in heats:
            race(work, arguments.data, heat, arguments.rounds, peaks, precision)


if __name__ == "__main__":
    main()
