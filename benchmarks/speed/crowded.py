"""How much slower does textmill train beside one busy process, as on any laptop?

python -m benchmarks.speed.crowded --data FOLDER [WORK]
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import transformers

from benchmarks.speed.contenders import Setup, trainer_for
from benchmarks.speed.works import WORKS, prepare, rounds_of
from textmill.training.batches import Rows

_ROUNDS = 3


def main() -> None:
    """Time the same batches alone and beside a busy process in turn, and print the ratio."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", nargs="?", default="sst2-minilm", choices=WORKS)
    parser.add_argument("--data", type=Path, default=Path("data"), metavar="FOLDER")
    arguments = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    work = WORKS[arguments.work]
    alone: list[float] = []
    beside: list[float] = []

    def timed(batches: list[Rows], seconds: list[float]) -> Iterator[Rows]:
        start = time.perf_counter()
        yield from batches
        seconds.append(time.perf_counter() - start)

    def turns(batches: list[Rows]) -> Iterator[Rows]:
        yield from batches  # to warm up
        for _ in range(_ROUNDS):
            yield from timed(batches, alone)
            with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
                try:
                    yield from timed(batches, beside)
                finally:
                    busy.kill()

    with tempfile.TemporaryDirectory() as folder:
        model, rows = prepare(work, arguments.data, Path(folder))
        (batches,) = rounds_of(work, rows["length"].to_numpy(), 1)
        trainer_for(Setup(work, model, Path(folder), None)).train(batches=turns(batches))
    quiet, crowded = map(statistics.median, (alone, beside))
    print(f"{work.title}: {quiet:.2f} s alone, {crowded:.2f} s beside a busy process: {crowded / quiet:.2f}×")


if __name__ == "__main__":
    main()
