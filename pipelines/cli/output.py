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

from textmill.jobs.records import Result
from textmill.pipelines.display import printable
from textmill.report.summary import champion_notes, title
from textmill.runtime.environment import TRAINING_VIEW
from textmill.runtime.text import counted, one_line
from textmill.tasks.task import Task

if TYPE_CHECKING:
    from textmill.pipelines.commands.check import Check

_CLASSES_SHOWN = 8


def conclude(result: Result, as_json: bool, require_promotion: bool, cluster: str | None = None) -> None:
    if as_json:
        print(result.model_dump_json(indent=2, exclude={"format"}))
    else:
        print(printable("\n".join(_result_lines(result, cluster))))
    if require_promotion and result.decision != "promoted":
        raise typer.Exit(3)


def _result_lines(result: Result, cluster: str | None) -> list[str]:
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
    predict = ["textmill", "predict", reference, "Some text", *(["--cluster", cluster] if cluster else [])]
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
        f"  Predict:  {shlex.join(predict)}",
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
    dropped = ", ".join(f"{count:,} with {reason.replace('_', ' ')}" for reason, count in found.dropped.items())
    fields = {
        "Format": found.formats,
        "Columns": [", ".join(f"{key} = {column!r}" for key, column in found.columns.items())],
        "Rows": [f"{found.rows:,}" + (f" (dropped: {dropped})" if dropped else "")],
        "Splits": [", ".join(f"{size:,} {split}" for split, size in (found.splits or {}).items())],
        "Classes": _class_lines(found),
        "Length": ["{min:,} to {max:,} characters, median {median:,}".format(**found.characters)],
        "Fingerprint": [found.fingerprint[:16]],
        "First rows": [
            f"{one_line(row['text'], 56)}  →  {one_line(row['answer'], 26)}"
            if row["answer"]
            else one_line(row["text"], 86)
            for row in found.examples
        ],
    }
    output = [
        f"{'' if number else name:<12} {line}"
        for name, lines in fields.items()
        for number, line in enumerate(lines)
        if line
    ]
    output += [""] * bool(found.warnings) + [f"warning: {warning}" for warning in found.warnings]
    print(printable("\n".join(output)))


def _class_lines(found: "Check") -> list[str]:
    """The largest classes, in columns."""
    ranked = sorted(found.labels.items(), key=lambda item: -item[1])
    names = {label: one_line(label, 40) for label, _ in ranked[:_CLASSES_SHOWN]}
    name_width, count_width = max(map(len, names.values()), default=0), len(f"{found.rows:,}")
    lines = [
        f"{names[label]:<{name_width}}  {count:>{count_width},}  {count / found.rows:>6.1%}"
        + ("  (the positive class)" if label == found.positive else "")
        for label, count in ranked[:_CLASSES_SHOWN]
    ]
    if rest := ranked[_CLASSES_SHOWN:]:
        positive = f"; the positive class is {found.positive!r}" if found.positive in dict(rest) else ""
        lines.append(f"… and {len(rest):,} more, the smallest with {counted(rest[-1][1], 'row')}{positive}")
    return lines
