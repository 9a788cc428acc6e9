"""Tries importing, abstaining and doubtful labels on public data, and holds each figure to its floor.

    python benchmarks/review_aids.py --data FOLDER [CASE ...]

FOLDER holds sst2, clinc150 and banking77, each as its authors publish it. The script exits with 1 if a figure misses
its floor. docs/own-model.md, docs/classify.md and docs/data.md have the figures.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pyarrow as pa

from textmill import pipelines
from textmill.data.splits import text_ids
from textmill.evaluation.doubtful_labels import find_doubts
from textmill.steps.row_files import DOUBTFUL_FILE

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SST2_MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
_CHANGED_SHARE = 0.05
_ROWS_TO_READ = 200


def check(title: str, figure: object, holds: bool) -> bool:
    """Print a figure, and return whether it is what it has to be."""
    shown = f"{figure:.4f}" if isinstance(figure, float) else figure
    print(f"{title}: {shown}{'' if holds else ', MISSED'}", flush=True)
    return holds


def imported(data: Path, scratch: Path) -> list[bool]:
    """Import a model that was trained on SST-2, score it on the dev rows, and challenge it with a weak one."""
    dev = str(data / "sst2" / "dev.tsv")
    names = {"data.label_map": {"0": "NEGATIVE", "1": "POSITIVE"}}
    pipelines.import_model("sst2", SST2_MODEL)
    accuracy = pipelines.evaluate("sst2", dev, names).metrics["accuracy"]

    pd.read_csv(data / "sst2" / "train.tsv", sep="\t").sample(500, random_state=0).to_csv(
        scratch / "few.csv", index=False
    )
    keys = {"name": "sst2", "model.name": MINILM, "data.test": dev, "train.epochs": 3}
    result = pipelines.run(scratch / "few.csv", keys | names)
    return [
        check("Accuracy of the imported model", accuracy, round(accuracy, 3) == 0.911),
        check("A challenger of 500 rows", f"{result.decision}. {result.reason}", result.decision == "rejected"),
    ]


def abstain(data: Path, scratch: Path) -> list[bool]:
    """Train on CLINC150's in-scope rows, and see which of its test rows the served model declines."""
    splits = json.loads((data / "clinc150" / "data_full.json").read_text(encoding="utf-8"))
    frames = {name: pd.DataFrame(rows, columns=["text", "label"]) for name, rows in splits.items()}
    keys = {"name": "clinc", "model.name": MINILM, "data.validation": frames["val"], "data.test": frames["test"]}
    pipelines.run(frames["train"], keys | {"select.abstain.accuracy": 0.99})

    in_scope, out_of_scope = (
        pd.DataFrame(pipelines.predict("clinc", list(frames[name]["text"]), {"top_k": 1}))
        for name in ("test", "oos_test")
    )
    is_right = in_scope["label"] == frames["test"]["label"]
    answered = ~in_scope["abstained"]
    accuracy = is_right[answered].mean()
    declined = out_of_scope["abstained"].mean()
    print(f"In scope: accuracy {is_right.mean():.4f}, answered {answered.mean():.4f}")
    return [
        check("Accuracy of the answered rows in scope", accuracy, accuracy >= 0.98),
        check("Rows out of scope that are declined", declined, declined >= 0.8),
    ]


def doubtful(data: Path, scratch: Path) -> list[bool]:
    """Change some of BANKING77's training labels at random, and look for them in the run's doubtful labels."""
    train, test = (pd.read_csv(data / "banking77" / f"{name}.csv") for name in ("train", "test"))
    labels = sorted(set(train["category"]))
    random = np.random.default_rng(0)
    true_labels = train["category"].copy()
    for row in random.choice(len(train), round(_CHANGED_SHARE * len(train)), replace=False):
        train.loc[row, "category"] = random.choice([label for label in labels if label != true_labels[row]])
    train.to_json(scratch / "train.jsonl", orient="records", lines=True)  # row n is on line n + 1

    started = time.monotonic()
    keys = {"name": "banking", "model.name": MINILM, "data.test": str(data / "banking77" / "test.csv")}
    result = pipelines.run(scratch / "train.jsonl", keys)
    run_seconds = time.monotonic() - started
    file = mlflow.artifacts.download_artifacts(
        run_id=result.run_id, artifact_path=DOUBTFUL_FILE, tracking_uri=result.tracking_uri
    )
    listed = pd.read_csv(file)
    listed["in_train"] = listed["file"].str.endswith("train.jsonl")
    listed["true_label"] = (listed["row"] - 1).map(true_labels)
    changed = listed["in_train"] & (listed["label"] != listed["true_label"])
    first = changed.head(_ROWS_TO_READ).mean()
    mended = (listed["suggested"] == listed["true_label"])[changed].mean()
    print(
        f"{len(listed)} rows are listed, with {changed.sum()} of the {(train['category'] != true_labels).sum()} changed"
    )
    print(f"The suggestion is the true label for {mended:.4f} of those")

    share = _seconds_to_search(pd.concat([train, test]), labels) / run_seconds
    return [
        check(f"Changed rows among the first {_ROWS_TO_READ}", first, first >= 0.9),
        check(f"Share of the run's {run_seconds:.0f} s", share, share <= 0.1),
    ]


def _seconds_to_search(rows: pd.DataFrame, labels: list[str]) -> float:
    table = pa.table({"text": list(rows["text"]), "label": list(rows["category"]), "text_id": text_ids(rows["text"])})
    started = time.monotonic()
    find_doubts(table, labels)
    return time.monotonic() - started


CASES = {"import": imported, "abstain": abstain, "doubtful": doubtful}


def main() -> None:
    """Run the cases that the command line names, each in a new home."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"{', '.join(CASES)}; default: all")
    parser.add_argument("--data", type=Path, required=True, metavar="FOLDER")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"there is no case {unknown.pop()}; choose from {', '.join(CASES)}")
    for variable in ("TEXTMILL_STORE", "MLFLOW_TRACKING_URI", "TEXTMILL_WEBHOOK_URL"):
        os.environ.pop(variable, None)  # the runs must stay in their temporary homes
    reached = []
    for name in arguments.cases or CASES:
        with tempfile.TemporaryDirectory() as folder:
            os.environ["TEXTMILL_HOME"] = folder
            reached += CASES[name](arguments.data.absolute(), Path(folder))
    sys.exit(0 if all(reached) else 1)


if __name__ == "__main__":
    main()
