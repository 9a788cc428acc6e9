"""How do the snapshot and tokenize steps grow with the data, and how fast is a clean CSV read?

    python benchmarks/scale.py [--rows 100000 1000000] [--model NAME]

Each step runs in a process of its own, as in the DAG, on generated rows of 4 to 20 words. A first, small run
downloads the model and creates the MLflow database. The exit status is 1 if a target is missed.
"""

import argparse
import csv
import hashlib
import importlib
import multiprocessing
import os
import random
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

MOST_GROWTH = 1.2
"""Of the time per row."""
MOST_BYTES = 2e9
MOST_READING_RATIO = 3
READING_ROUNDS = 3
LIBRARIES = {
    "snapshot": ["textmill.steps.snapshot", "textmill.tasks.classify.task"],
    "tokenize": ["textmill.steps.tokenize", "textmill.tasks.classify.model"],
}


@dataclass(frozen=True)
class Cost:
    """The time and the peak memory that some work took."""

    seconds: float
    cpu_seconds: float
    peak_bytes: int


def write_rows(path: Path, count: int, model: str) -> None:
    """Write a CSV of words from the model's vocabulary at Zipf's frequencies, with commas, quotes and accents."""
    from tokenizers import Tokenizer

    vocabulary = Tokenizer.from_pretrained(model).get_vocab()
    words = sorted((word for word in vocabulary if word.isalpha() and word.isascii()), key=vocabulary.__getitem__)
    words[100:100] = ["well,", "so,", "too,", '"fine"', "café", "it’s"]
    weights = list(accumulate(1 / (rank + 10) for rank in range(len(words))))
    draw = random.Random(0)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["text", "label"])
        for _ in range(count):
            text = " ".join(draw.choices(words, cum_weights=weights, k=draw.randint(4, 20)))
            writer.writerow([f"{text.capitalize()}.", draw.choice(["negative", "neutral", "positive"])])


def measured(work: Callable[[], object]) -> Cost:
    """Run `work`, and return its cost."""
    start = time.perf_counter()
    cpu_start = time.process_time()
    work()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Cost(time.perf_counter() - start, time.process_time() - cpu_start, peak)


def run_step(step: str, path: Path, model: str) -> Cost:
    """Return one step's cost. Imports are not timed: they cost the same at any size, and would flatter the ratio."""
    from textmill.components import snapshot, tokenize
    from textmill.config.parameters import config_parameter
    from textmill.tasks.loading import load_config

    for name in LIBRARIES[step]:
        importlib.import_module(name)
    config = config_parameter(load_config(path, {"model.name": model}))
    return measured(
        lambda: snapshot.snapshot(config, path.stem) if step == "snapshot" else tokenize.tokenize(path.stem)
    )


def read_both_ways(path: Path) -> tuple[Cost, Cost]:
    """Return the best cost of a few rounds of reading the file, for textmill and for the baseline."""
    import pyarrow.csv

    from textmill.data import dataset
    from textmill.data.spec import Targets
    from textmill.tasks import get_task
    from textmill.tasks.loading import load_config

    def with_textmill() -> None:
        """From the bytes to the fingerprint: dialect, columns, labels, and two hashes per row."""
        dataset.read(load_config(path), get_task("classify"), Targets(), path.parent)

    def with_pyarrow() -> None:
        """Arrow's parser with its defaults, and one SHA-256 of each row, for which Arrow has no kernel."""
        for batch in pyarrow.csv.read_csv(path).to_batches():
            for text, label in zip(*(column.to_pylist() for column in batch.columns), strict=True):
                hashlib.sha256(f"{label}\0{text}".encode()).digest()

    rounds = [(measured(with_textmill), measured(with_pyarrow)) for _ in range(READING_ROUNDS)]
    ours, theirs = (min(costs, key=lambda cost: cost.seconds) for costs in zip(*rounds, strict=True))
    return ours, theirs


def alone(function: Callable[..., Any], *arguments: object) -> Any:
    """Call the function in a new process, and return its result."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def main() -> None:
    """Measure both sizes, print the table, and exit with 1 if a target is missed."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, nargs=2, default=[100_000, 1_000_000])
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    arguments = parser.parse_args()
    few, many = arguments.rows
    costs: dict[int, list[Cost]] = {}
    with tempfile.TemporaryDirectory(prefix="textmill-scale-") as scratch:
        os.environ.pop("MLFLOW_TRACKING_URI", None)
        os.environ |= {"TEXTMILL_HOME": f"{scratch}/home", "TEXTMILL_EVENTS": os.devnull}
        os.environ |= {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "MLFLOW_LOGGING_LEVEL": "ERROR"}
        for count in (1_000, few, many):
            path = Path(scratch, f"rows{count}.csv")
            alone(write_rows, path, count, arguments.model)
            costs[count] = [alone(run_step, step, path, arguments.model) for step in LIBRARIES]
        ours, theirs = alone(read_both_ways, path)
        size = path.stat().st_size

    print(f"{'rows':>10}  {'step':<9}{'seconds':>9}{'CPU s':>9}{'peak GB':>9}")
    for count in (few, many):
        for step, cost in zip(LIBRARIES, costs[count], strict=True):
            print(f"{count:>10,}  {step:<9}{cost.seconds:>9.2f}{cost.cpu_seconds:>9.2f}{cost.peak_bytes / 1e9:>9.2f}")
    for name, cost in {"textmill": ours, "pyarrow and SHA-256": theirs}.items():
        print(f"Reading {size / 1e6:.0f} MB with {name}: {cost.seconds:.2f} s, {cost.cpu_seconds:.2f} s of CPU")
    small, large = (sum(cost.seconds for cost in costs[count]) for count in (few, many))
    cpu_small, cpu_large = (sum(cost.cpu_seconds for cost in costs[count]) for count in (few, many))
    targets = {
        "Growth of both steps' time": (large / small, MOST_GROWTH * many / few),
        "Growth of their CPU time": (cpu_large / cpu_small, MOST_GROWTH * many / few),
        "Peak memory in GB": (max(cost.peak_bytes for cost in costs[many]) / 1e9, MOST_BYTES / 1e9),
        "Reading time over the baseline's": (ours.seconds / theirs.seconds, MOST_READING_RATIO),
    }
    for name, (value, most) in targets.items():
        print(f"{name}: {value:.2f} ({'within' if value <= most else 'OVER'} {most:g})")
    sys.exit(any(value > most for value, most in targets.values()))


if __name__ == "__main__":
    main()
