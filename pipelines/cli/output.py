"""Results as people read them. Users' text is printed as it is, never as markup."""

import json
import shlex
import shutil
import sys
import tempfile
import textwrap
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import typer

from textmill.pipelines.display import printable
from textmill.records import Result
from textmill.review.summary import champion_notes, title
from textmill.site import TRAINING_VIEW
from textmill.tasks.protocol import Task
from textmill.wording import listed, one_line

if TYPE_CHECKING:
    from textmill.pipelines.checking import Check


def conclude(result: Result, as_json: bool, require_promotion: bool) -> None:
    if as_json:
        print(result.model_dump_json(indent=2, exclude={"format"}))
    else:
        print(printable("\n".join(_result_lines(result))))
    if require_promotion and result.decision != "promoted":
        raise typer.Exit(3)


def _result_lines(result: Result) -> list[str]:
    shown = {name: result.metrics[name] for name in result.intervals}
    about = f", positive class {result.positive!r}" if result.positive is not None else ""
    about += f", threshold {result.threshold:.3f}" if result.threshold is not None else ""
    earlier = "Unchanged. The last run's model, on" if result.status == "unchanged" else "On"
    page = f"/#/experiments/{result.experiment_id}/runs/{result.run_id}{TRAINING_VIEW}"
    if result.tracking_uri.startswith("http"):
        review = result.tracking_uri.rstrip("/") + page
    else:
        review = f"textmill ui, then http://127.0.0.1:5000{page}"
    model = result.model
    reference = (
        model.name if (result.status, result.decision) == ("trained", "promoted") else f"{model.name}/{model.version}"
    )
    return [
        "",
        f"{earlier} {result.rows['test']:,} test rows (step {result.best.step}{about}), with 95% intervals:",
        *(
            "  {:<20}{:.4f}   {:.3f} to {:.3f}".format(name, value, *result.intervals[name])
            for name, value in shown.items()
        ),
        "",
        textwrap.fill(" ".join([f"{title(result)}.", result.reason, *champion_notes(result)]), 100),
        f"  Review:   {review}",
        f"  Predict:  textmill predict {shlex.quote(reference)} 'Some text'",
    ]


def print_predictions(task: Task, pairs: Iterable[tuple[str, dict[str, Any]]], as_json: bool) -> None:
    if not as_json:
        for text, prediction in pairs:
            print(printable(task.show(text, prediction)))
        return
    # Held back on disk, so that a failure leaves no half of a JSON value on standard output.
    with tempfile.TemporaryFile("w+", encoding="utf-8") as held:
        for number, (_, prediction) in enumerate(pairs):
            held.write(("," if number else "") + json.dumps([prediction], indent=2, ensure_ascii=False)[1:-2])
        held.seek(0)
        print("[", end="")
        shutil.copyfileobj(held, sys.stdout)
        print("\n]")


def print_check(found: "Check") -> None:
    largest = sorted(found.labels.items(), key=lambda item: -item[1])
    classes = [f"{label!r} {count:,} ({count / found.rows:.0%})" for label, count in largest[:6]]
    if len(largest) > 6:
        classes.append(f"… {len(largest):,} in all, the smallest with {largest[-1][1]:,}")
    lines = {
        "Format": "; ".join(found.formats),
        "Rows": f"{found.rows:,}" + (f" ({sum(found.dropped.values()):,} more dropped)" if found.dropped else ""),
        "Columns": ", ".join(f"{key} {column!r}" for key, column in found.columns.items()),
        "Classes": ", ".join(classes),
        "Positive": listed([found.positive]) if found.positive is not None else "",
        "Splits": ", ".join(f"{size:,} {split}" for split, size in (found.splits or {}).items()),
        "Length": ", ".join(f"{name} {value:,}" for name, value in found.characters.items()) + " characters",
        "Fingerprint": found.fingerprint[:16],
    }
    output = [f"{name:<12} {text}" for name, text in lines.items() if text]
    output += [
        "",
        *(f"  {one_line(row['text'], 70)}  |  {one_line(row['answer'], 40)}".rstrip(" |") for row in found.examples),
    ]
    output += [""] * bool(found.warnings) + [f"warning: {warning}" for warning in found.warnings]
    print(printable("\n".join(output)))
