"""How do memory and time grow with the data, and what does a run pay for rows that it has seen?

    python benchmarks/scale.py [PART ...] [--shrink 10] [--before FOLDER]

docs/performance.md has the method and the figures. All parts take about an hour on two cores, and 35 GB of disk.
The exit status is 1 if a target is missed.
"""

import argparse
import csv
import hashlib
import importlib
import json
import multiprocessing
import os
import resource
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import scale_data

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
GIB = 2**30
SHORT_ROWS = 10_000_000
LONG_ROWS = 1_450_000
"""2 GB of text."""
TEST_ROWS = 50_000
TRAIN_ROWS = 20_000
"""As many as the TF-IDF baseline ever takes."""
CLASSES = 2_000
LIBRARIES = {
    "check": ["textmill.pipelines.commands.check"],
    "snapshot": ["textmill.steps.snapshot"],
    "tokenize": ["textmill.steps.tokenize", "textmill.tasks.classify.model", "textmill.tasks.causal_lm.model"],
}

Target = tuple[str, float, float]
"""What was measured, its value, and the most that it may be."""


@dataclass(frozen=True)
class Cost:
    """The time and the peak resident memory that some work took."""

    seconds: float
    peak_bytes: int


def measured(work: Callable[[], object]) -> Cost:
    """Run `work`, and return its cost."""
    start = time.perf_counter()
    work()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Cost(time.perf_counter() - start, peak)


def alone(function: Callable[..., Any], *arguments: object) -> Any:
    """Call the function in a new process, and return its result."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def generate(path: Path, count: int, length: tuple[int, int], seed: int = 0) -> None:
    """Write generated rows to a file, or append them."""
    scale_data.write(path, scale_data.rows(scale_data.vocabulary(MODEL), count, length, seed))


def run_step(step: str, data: Path, job: str, settings: dict[str, Any], package: Path | None) -> Cost:
    """Return one step's cost. Imports are not timed: they cost the same at any size, and would flatter the ratios."""
    if package:
        sys.path.insert(0, str(package))
    from textmill import pipelines
    from textmill.components import snapshot, tokenize
    from textmill.config.parameters import config_parameter
    from textmill.tasks.loading import load_config

    for name in LIBRARIES[step]:
        importlib.import_module(name)
    settings = {"model.name": MODEL} | settings
    if step == "check":
        return measured(lambda: pipelines.check(data, settings))
    config = config_parameter(load_config(data, settings))
    return measured(lambda: snapshot.snapshot(config, job) if step == "snapshot" else tokenize.tokenize(job))


def prepare(title: str, data: Path, settings: dict[str, Any] | None = None, package: Path | None = None) -> list[Cost]:
    """Run snapshot and tokenize, each in a process of its own as in the DAG. Print their costs, and return them."""
    job = hashlib.sha256(title.encode()).hexdigest()[:12]
    costs = [alone(run_step, step, data, job, settings or {}, package) for step in ("snapshot", "tokenize")]
    size = sum(file.stat().st_size for file in data.iterdir())
    shown = "".join(f"{cost.seconds:>9.1f} s{cost.peak_bytes / GIB:>6.2f} GiB" for cost in costs)
    print(f"{title:<48}{size / 1e6:>7,.0f} MB{shown}", flush=True)
    return costs


def empty_store() -> None:
    """Delete the store, so that the next run finds nothing in it."""
    shutil.rmtree(Path(os.environ["TEXTMILL_HOME"], "store"), ignore_errors=True)


def seconds(costs: list[Cost]) -> float:
    return sum(cost.seconds for cost in costs)


def growing(name: str, count: int, length: tuple[int, int], folder: Path) -> Iterator[Target]:
    """Measure a tenth of the rows, all of them, and then twice 1% more: in a new file, and appended."""
    first = {}
    for rows in (count // 10, count):
        empty_store()
        data = folder / f"{name}-{rows}"
        alone(generate, data / "a.csv", rows, length)
        first[rows] = prepare(f"{rows:,} {name} rows", data)
    alone(generate, data / "b.csv", count // 100, length, 1)
    new_file = prepare(f"  and 1% more {name} ones, in a new file", data)
    alone(generate, data / "a.csv", count // 100, length, 2)
    appended = prepare(f"  and 1% more {name} ones, appended", data)
    peak = max(cost.peak_bytes for cost in [*first[count], *new_file, *appended])
    yield f"Peak GiB, {name} rows", peak / GIB, 1.5
    yield f"Time for 10 times the {name} rows", seconds(first[count]) / seconds(first[count // 10]), 12
    yield f"Both steps after a new file, {name} rows", seconds(new_file) / seconds(first[count]), 0.15
    yield f"tokenize after appending, {name} rows", appended[1].seconds / first[count][1].seconds, 0.15


def formats(count: int, folder: Path) -> Iterator[Target]:
    """Measure the memory of `check` on the long rows in each other format, and of both steps on running text."""
    for suffix, task in ((".jsonl", "classify"), (".parquet", "classify"), (".txt", "masked-lm")):
        data = folder / "formats"
        alone(generate, data / f"a{suffix}", count, scale_data.LONG)
        cost = alone(run_step, "check", data, "", {"task": task}, None)
        print(f"{f'check on {count:,} long rows, {suffix}':<58}{cost.seconds:>9.1f} s{cost.peak_bytes / GIB:>6.2f} GiB")
        yield f"Peak GiB of check, {suffix}", cost.peak_bytes / GIB, 1.5
        shutil.rmtree(data)
    empty_store()
    alone(generate, data / "a.txt", count // 5, scale_data.LONG)
    costs = prepare("Running text, for causal-lm", data, {"task": "causal-lm", "model.name": "distilbert/distilgpt2"})
    yield "Peak GiB, running text", max(cost.peak_bytes for cost in costs) / GIB, 1.5


def against_before(count: int, folder: Path, package: Path) -> Iterator[Target]:
    """Measure both steps of this version and of the one in `package`."""
    data = folder / "before"
    alone(generate, data / "a.csv", count, scale_data.SHORT)
    costs = []
    for title, version in (("this version", None), ("the version before", package)):
        empty_store()
        costs.append(seconds(prepare(f"{count:,} short rows, {title}", data, package=version)))
    yield "Time over that of the version before", costs[0] / costs[1], 1


def write_many_classes(folder: Path, rows: int, is_multi_label: bool) -> None:
    """Write the three splits, in whose rows two of the words give each class away."""
    words = scale_data.vocabulary(MODEL)
    for seed, (split, count) in enumerate({"train": TRAIN_ROWS, "validation": CLASSES, "test": rows}.items()):
        texts = [text for block in scale_data.rows(words, count, (2, 8), seed) for text in block["text"].to_pylist()]
        with (folder / f"{split}.csv").open("w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file)
            writer.writerow(["text", "label"])
            for row, text in enumerate(texts):
                numbers = [row % CLASSES, (7 * row + 1) % CLASSES] if is_multi_label else [row % CLASSES]
                hints = " ".join(f"{words[500 + number // 50]} {words[1000 + number % 50]}" for number in numbers)
                labels = [f"c{number}" for number in numbers]
                writer.writerow([f"{hints} {text}", json.dumps(labels) if is_multi_label else labels[0]])


def train_on_many_classes(folder: Path, job: str, settings: dict[str, Any]) -> None:
    """Run the steps up to select."""
    from textmill.components import select, snapshot, tokenize, train
    from textmill.config.parameters import config_parameter
    from textmill.tasks.loading import load_config

    settings = settings | {"model.name": "google/bert_uncased_L-2_H-128_A-2", "train.epochs": 1}
    settings |= {f"data.{split}": str(folder / f"{split}.csv") for split in ("validation", "test")}
    snapshot.snapshot(config_parameter(load_config(folder / "train.csv", settings)), job)
    train.train(*tokenize.tokenize(job))
    select.select(job=job)


def judge(step: str, job: str, folder: Path) -> Cost:
    """Return the cost of evaluate or promote."""
    from kfp import dsl

    from textmill.components import evaluate, promote

    if step == "evaluate":
        artifacts = dsl.Metrics(), dsl.ClassificationMetrics(), dsl.Dataset(uri=str(folder / "dataset"))
        return measured(partial(evaluate.evaluate, job, *artifacts))
    outputs = dsl.HTML(uri=str(folder / "report")), dsl.Model(uri=str(folder / "model"))
    return measured(partial(promote.promote, job, *outputs))


def error_of_scores(job: str) -> float:
    """Return by how much the evaluation's scores differ at most from scikit-learn's on every class's probability."""
    import numpy as np
    from sklearn import metrics

    from textmill.jobs.records import Evaluation, Selection
    from textmill.steps.context import step_context
    from textmill.tasks.classify.shortlist import probabilities_of
    from textmill.tasks.model import TaskModel

    with step_context("evaluate", job, 2) as context:
        selection = context.job.load(Selection)
        card = selection.card
        rows = context.rows("test")
        model = context.spec.task.model_class().open(context.fetch(selection.checkpoint), card)
        probabilities = probabilities_of(TaskModel.infer(model, rows, card, "Scoring")["logits"], card.temperature)
        found = context.job.load(Evaluation).metrics
    truth = np.array([card.labels.index(label) for label in rows["label"].to_pylist()])
    predicted = probabilities.argmax(axis=1)
    by_class = [(truth == number, probabilities[:, number]) for number in np.unique(truth)]
    expected = {
        "accuracy": metrics.accuracy_score(truth, predicted),
        "macro_f1": metrics.f1_score(truth, predicted, average="macro"),
        "mcc": metrics.matthews_corrcoef(truth, predicted),
        "loss": metrics.log_loss(truth, probabilities),
        "roc_auc": np.mean([metrics.roc_auc_score(*pair) for pair in by_class]),
        "pr_auc": np.mean([metrics.average_precision_score(*pair) for pair in by_class]),
    }
    print("  " + ", ".join(f"{name} {value:.4f}" for name, value in expected.items()))
    return max(abs(found[name] - value) for name, value in expected.items())


def many_classes(kind: str, rows: int, folder: Path) -> Iterator[Target]:
    """Measure the judging of a first model, and then of a challenger. `kind` is "classes", or "labels" for several."""
    empty_store()
    alone(write_many_classes, folder, rows, kind == "labels")
    peaks = []
    for role, settings in {"first": {"gate.enabled": False}, "challenger": {"train.seed": 1}}.items():
        job = f"{kind}-{role}"
        alone(train_on_many_classes, folder, job, {"name": kind} | settings)
        for step in ("evaluate", "promote"):
            cost = alone(judge, step, job, folder)
            title = f"{step} on {rows:,} rows of {CLASSES:,} {kind}, {role}"
            print(f"{title:<58}{cost.seconds:>9.1f} s{cost.peak_bytes / GIB:>6.2f} GiB", flush=True)
            peaks.append(cost.peak_bytes)
    yield f"Peak GiB of judging, {kind}", max(peaks) / GIB, 2
    sizes = [file.stat().st_size for file in folder.parent.rglob("artifacts/evaluation.json")]
    yield f"MB of evaluation.json, {kind}", max(sizes) / 1e6, 2
    if kind == "classes":
        yield "Largest difference from scikit-learn's scores", alone(error_of_scores, job), 1e-9


def read_both_ways(path: Path) -> float:
    """Return the best time of a few rounds of reading the file, over that of the baseline."""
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

    rounds = [(measured(with_textmill).seconds, measured(with_pyarrow).seconds) for _ in range(3)]
    ours, theirs = map(min, zip(*rounds, strict=True))
    print(f"Reading {path.stat().st_size / 1e6:.0f} MB: {ours:.2f} s, and {theirs:.2f} s for pyarrow and SHA-256")
    return ours / theirs


def reading(count: int, folder: Path) -> Iterator[Target]:
    """Measure the reading of a clean CSV."""
    alone(generate, folder / "a.csv", count, scale_data.SHORT)
    yield "Reading time over the baseline's", alone(read_both_ways, folder / "a.csv"), 3


def main() -> None:
    """Measure the parts that the command line names, print the figures, and exit with 1 if a target is missed."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help="short long formats classes labels reading before")
    parser.add_argument("--shrink", type=int, default=1, help="take only one in so many rows")
    parser.add_argument("--before", type=Path, help="a folder with another version, from `pip install --target`")
    arguments = parser.parse_args()
    short_rows = SHORT_ROWS // arguments.shrink
    long_rows = LONG_ROWS // arguments.shrink
    parts: dict[str, Callable[[Path], Iterator[Target]]] = {
        "short": partial(growing, "short", short_rows, scale_data.SHORT),
        "long": partial(growing, "long", long_rows, scale_data.LONG),
        "formats": partial(formats, long_rows),
        "classes": partial(many_classes, "classes", TEST_ROWS // arguments.shrink),
        "labels": partial(many_classes, "labels", TEST_ROWS // arguments.shrink),
        "reading": partial(reading, short_rows // 10),
    }
    if arguments.before:
        parts["before"] = partial(against_before, short_rows // 10, package=arguments.before.absolute())
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()}; choose from {', '.join(parts)}. `before` needs --before")

    targets: list[Target] = []
    with tempfile.TemporaryDirectory(prefix="textmill-scale-") as scratch:
        os.environ.pop("MLFLOW_TRACKING_URI", None)
        os.environ.pop("TEXTMILL_STORE", None)
        os.environ |= {"TEXTMILL_HOME": f"{scratch}/home", "TEXTMILL_EVENTS": os.devnull}
        os.environ |= {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "MLFLOW_LOGGING_LEVEL": "ERROR"}
        print(f"{'':<58}{'snapshot':>21}{'tokenize':>21}")
        alone(generate, Path(scratch, "first", "a.csv"), 1000, scale_data.SHORT)
        prepare("1,000 rows, to get the model and set up MLflow", Path(scratch, "first"))
        for name in arguments.parts or parts:
            with tempfile.TemporaryDirectory(dir=scratch) as folder:
                targets += parts[name](Path(folder))
    for name, value, most in targets:
        print(f"{name}: {value:.3g} ({'within' if value <= most else 'OVER'} {most:g})")
    sys.exit(any(value > most for _, value, most in targets))


if __name__ == "__main__":
    main()
