"""Trains on public data with no `train` key set, and holds each score to its floor. docs/training.md has the figures.

    python benchmarks/defaults.py --data FOLDER [CASE ...]

FOLDER holds banking77, tweeteval_emotion, sentiment_sentences, snips, wnut17 and stsb, as their authors publish them.
The script exits with 1 if a score misses its floor.
"""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from textmill import pipelines
from textmill.jobs.job import Job
from textmill.jobs.records import Evaluation, Trial
from textmill.runtime.environment import Environment
from textmill.store.entries import Store
from textmill.tasks.tf_idf import TF_IDF

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
DISTILBERT = "distilbert/distilbert-base-uncased"
_SECOND_SEED = 1
_SECOND_SEEDS_ALLOWANCE = 0.01
_LEAD_OVER_TF_IDF = 0.05

Keys = dict[str, Any]


def banking77(rows: int) -> Callable[[Path, Path], Keys]:
    """Return the keys for a random sample of this many training rows, with the whole test file."""

    def keys(data: Path, scratch: Path) -> Keys:
        sample = pd.read_csv(data / "banking77" / "train.csv").sample(rows, random_state=0)
        sample.to_csv(scratch / "train.csv", index=False)
        return {"data.train": str(scratch / "train.csv"), "data.test": str(data / "banking77" / "test.csv")}

    return keys


def emotion(data: Path, scratch: Path) -> Keys:
    """Return the keys for TweetEval's emotions, with its own three splits."""
    return {"data.train": str(data / "tweeteval_emotion")}


def sentences(data: Path, scratch: Path) -> Keys:
    """Return the keys for the three files of sentiment sentences, which textmill splits."""
    return {"data.train": str(data / "sentiment_sentences" / "*_labelled.txt")}


def snips(data: Path, scratch: Path) -> Keys:
    """Return the keys for SNIPS, with its own three splits."""
    return {"task": "intent-slot"} | own_splits(data / "snips")


def wnut17(data: Path, scratch: Path) -> Keys:
    """Return the keys for WNUT-17, with its own three splits."""
    return {"task": "ner"} | own_splits(data / "wnut17", ".conll")


def stsb(data: Path, scratch: Path) -> Keys:
    """Return the keys for STS-B, with its own three splits."""
    return {"task": "regress", "data.text": 0, "data.text_pair": 1} | own_splits(data / "stsb", ".csv")


def own_splits(folder: Path, suffix: str = "") -> Keys:
    """Return the keys for the sources called train, dev and test in a folder."""
    names = {"train": "train", "validation": "dev", "test": "test"}
    return {f"data.{split}": str(folder / f"{name}{suffix}") for split, name in names.items()}


@dataclass(frozen=True)
class Case:
    """One run, and the score that it has to reach."""

    data: Callable[[Path, Path], Keys]
    metric: str
    floor: float | None
    """None: five points over the run's own TF-IDF baseline."""
    model: str = MINILM
    seed: int | None = None


CASES = {
    "banking-1000": Case(banking77(1000), "accuracy", 0.82),
    "banking-5000": Case(banking77(5000), "accuracy", 0.905),
    "emotion": Case(emotion, "macro_f1", 0.775),
    "sentences": Case(sentences, "accuracy", 0.92),
    "snips": Case(snips, "slot_f1", 0.94),
    "wnut17": Case(wnut17, "f1", 0.43, DISTILBERT),
    "stsb": Case(stsb, "spearman", 0.82),
}
for name, case in list(CASES.items())[:3]:
    CASES[f"{name}-seed"] = Case(case.data, case.metric, case.floor - _SECOND_SEEDS_ALLOWANCE, seed=_SECOND_SEED)
for name in ("banking-1000", "emotion"):
    CASES[f"{name}-distilbert"] = Case(CASES[name].data, CASES[name].metric, None, DISTILBERT)


def run_case(name: str, data: Path) -> bool:
    """Run the whole DAG in a new home, print the case's line, and return whether it reached its floor."""
    case = CASES[name]
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TEXTMILL_HOME"] = folder
        keys = case.data(data, Path(folder)) | {"name": name, "model.name": case.model}
        if case.seed is not None:
            keys["train.seed"] = case.seed
        started = time.monotonic()
        result = pipelines.run(keys.pop("data.train"), keys)
        seconds = time.monotonic() - started
        (run,) = pipelines.runs(name)
        job = Job(Store.open(Environment.from_environment().store), run.id)
        trial = job.load(Trial, 0)
        tf_idf = job.load(Evaluation).scoreboard.get(TF_IDF, {}).get(case.metric)

    score = result.metrics[case.metric]
    floor = case.floor or tf_idf + _LEAD_OVER_TF_IDF
    baseline = "–" if tf_idf is None else f"{tf_idf:.3f}"
    print(
        f"{name}: {case.metric} {score:.4f} (floor {floor:.3f}{'' if score >= floor else ', MISSED'}), "
        f"TF-IDF {baseline}; {result.recipe}; best step {result.best.step} of {trial.evaluations[-1].step}; "
        f"trial {trial.seconds:.0f} s, run {seconds:.0f} s",
        *result.concerns,
        sep="\n  ",
        flush=True,
    )
    return score >= floor


def main() -> None:
    """Run the cases that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"{', '.join(CASES)}; default: all")
    parser.add_argument("--data", type=Path, required=True, metavar="FOLDER")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"there is no case {unknown.pop()}; choose from {', '.join(CASES)}")
    for variable in ("TEXTMILL_STORE", "MLFLOW_TRACKING_URI", "TEXTMILL_WEBHOOK_URL"):
        os.environ.pop(variable, None)  # the runs must stay in their temporary homes
    reached = [run_case(name, arguments.data.absolute()) for name in arguments.cases or CASES]
    sys.exit(0 if all(reached) else 1)


if __name__ == "__main__":
    main()
