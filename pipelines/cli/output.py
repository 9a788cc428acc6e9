"""Prints the results of `run`, `predict` and `check`. Users' text is printed as it is, never as markup."""

import json
import shlex
import shutil
import sys
import tempfile
import textwrap
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import typer

from textmill.jobs.records import Result
from textmill.pipelines.display import printable
from textmill.runtime.text import counted, one_line
from textmill.tasks.task import Task
from textmill.tracking.verdict import champion_notes, first_lines, review_link

if TYPE_CHECKING:
    from textmill.pipelines.commands.check import Check

_CLASSES_SHOWN = 8


def print_result(result: Result, as_json: bool, require_promotion: bool, cluster: str | None = None) -> None:
    """Print a run's result. With `require_promotion`, exit with 3 if its model was not promoted."""
    if as_json:
        print(result.model_dump_json(indent=2, exclude={"format"}))
    else:
        print(printable("\n".join(_result_lines(result, cluster))))
    if require_promotion and result.decision != "promoted":
        raise typer.Exit(3)


def _result_lines(result: Result, cluster: str | None) -> list[str]:
    """Return the verdict, the test scores, and how to review the run and use its model."""
    link = review_link(result)
    lines = ["", *map(_wrapped, first_lines(result))]
    if notes := champion_notes(result):
        lines.append(_wrapped(" ".join(notes)))
    if result.export:
        lines.append(_wrapped(str(result.export)))
    if result.deployment and result.deployment.ready:
        lines.append(str(result.deployment))
    lines += ["", _scores_heading(result), *interval_lines(result.metrics, result.intervals), ""]
    lines.append(f"  Review:   {link if result.tracking_uri.startswith('http') else f'textmill ui, then {link}'}")
    if result.doubtful_labels:
        rows = counted(result.doubtful_labels, "row")
        lines.append(f"  Labels:   {rows} may be labelled wrongly: see doubtful_labels.csv among the run's artifacts.")
    is_new_champion = result.status == "trained" and result.decision == "promoted"
    name, version = result.model.name, result.model.version
    model = name if is_new_champion else f"{name}/{version}"
    lines.append(f"  Predict:  {command_line(['predict', model, 'Some text'], cluster)}")
    if result.decision == "pending":
        lines.append(f"  Approve:  {command_line(['promote', name, str(version), '--reason', 'Say why.'], cluster)}")
    return lines


def interval_lines(metrics: Mapping[str, float], intervals: Mapping[str, tuple[float, float]]) -> list[str]:
    """Return a line with the score and the interval of each metric that has one."""
    return [f"  {name:<20}{metrics[name]:.4f}   {low:.3f} to {high:.3f}" for name, (low, high) in intervals.items()]


def _wrapped(text: str) -> str:
    """Wrap a text, except for a closing option, which has to stay on one line to be pasted."""
    words, separator, option = text.partition("--set '")
    return f"{textwrap.fill(words, 100)}\n  {separator}{option}" if option else textwrap.fill(words, 100)


def _scores_heading(result: Result) -> str:
    details = [f"step {result.best.step}"]
    if result.positive is not None:
        details.append(f"positive class {result.positive!r}")
    if result.threshold is not None:
        details.append(f"threshold {result.threshold:.3f}")
    if result.abstain_below is not None:
        details.append(f"abstaining below {result.abstain_below:.3f}")
    opening = "Unchanged. The last run's model, on" if result.status == "unchanged" else "On"
    return f"{opening} {result.rows['test']:,} test rows ({', '.join(details)}), with 95% intervals:"


def command_line(arguments: list[str], cluster: str | None) -> str:
    """Return a textmill command to paste into a shell, for the same cluster if there is one."""
    options = ["--cluster", cluster] if cluster else []
    return shlex.join(["textmill", *arguments, *options])


def print_predictions(task: Task, pairs: Iterable[tuple[str, dict[str, Any]]], as_json: bool) -> None:
    """Print each pair of a text and its prediction as the task shows it, or all predictions as one JSON list."""
    if not as_json:
        for text, prediction in pairs:
            is_empty = all(value is None for value in prediction.values())
            print("(no text)" if is_empty else printable(task.show(text, prediction)))
        return
    # Held back on disk, so that a failure leaves no half of a JSON value on standard output.
    with tempfile.TemporaryFile("w+", encoding="utf-8") as held:
        for number, (_, prediction) in enumerate(pairs):
            if number > 0:
                held.write(",")
            as_list = json.dumps([prediction], indent=2, ensure_ascii=False)  # so that it is indented as an item
            held.write(as_list.removeprefix("[").removesuffix("\n]"))
        held.seek(0)
        print("[", end="")
        shutil.copyfileobj(held, sys.stdout)
        print("\n]")


def print_check(found: "Check") -> None:
    """Print what `check` has found, as titled fields followed by the warnings."""
    rows = f"{found.rows:,}"
    if found.dropped:
        reasons = [f"{count:,} {_reason_in_words(reason)}" for reason, count in found.dropped.items()]
        rows += f" (dropped: {', '.join(reasons)})"
    fields = {
        "Format": found.formats,
        "Columns": [", ".join(f"{key} = {column!r}" for key, column in found.columns.items())],
        "Rows": [rows],
        "Splits": [", ".join(f"{size:,} {split}" for split, size in (found.splits or {}).items())],
        "Classes": _class_lines(found),
        "Length": ["{min:,} to {max:,} characters, median {median:,}".format(**found.characters)],
        "Recipe": list(dict.fromkeys(map(str, found.recipes))),
        "Fingerprint": [found.fingerprint[:16]],
        "First rows": [_example_line(row) for row in found.examples],
    }
    output = []
    for name, lines in fields.items():
        for number, line in enumerate(lines):
            heading = name if number == 0 else ""
            if line:
                output.append(f"{heading:<12} {line}")
    if found.warnings:
        output.append("")
        output += [f"warning: {warning}" for warning in found.warnings]
    print(printable("\n".join(output)))


def _example_line(row: dict[str, str]) -> str:
    if row["answer"]:
        return f"{one_line(row['text'], 56)}  →  {one_line(row['answer'], 26)}"
    return one_line(row["text"], 86)


def _reason_in_words(reason: str) -> str:
    """Return why rows were dropped: `with no label`, or an export's own mark such as `rejected`."""
    from textmill.data.reading.exports.adapter import Skipped  # it loads Arrow

    return reason if reason in list(Skipped) else f"with {reason.replace('_', ' ')}"


def _class_lines(found: "Check") -> list[str]:
    """Return a line for each of the largest classes, in columns, and one for the rest."""
    ranked = sorted(found.labels.items(), key=lambda item: -item[1])
    shown = dict(ranked[:_CLASSES_SHOWN])
    rest = dict(ranked[_CLASSES_SHOWN:])
    names = {label: one_line(label, 40) for label in shown}
    name_width = max(map(len, names.values()), default=0)
    count_width = len(f"{found.rows:,}")
    lines = []
    for label, count in shown.items():
        note = "  (the positive class)" if label == found.positive else ""
        lines.append(f"{names[label]:<{name_width}}  {count:>{count_width},}  {count / found.rows:>6.1%}{note}")
    if rest:
        note = f"; the positive class is {found.positive!r}" if found.positive in rest else ""
        lines.append(f"… and {len(rest):,} more, the smallest with {counted(min(rest.values()), 'row')}{note}")
    return lines
