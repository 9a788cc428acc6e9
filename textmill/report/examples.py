"""The report's tables of single test rows, with the answers as text, as word diffs or as marks in the text."""

from difflib import SequenceMatcher
from typing import Any

import numpy as np
from markupsafe import Markup, escape
from numpy.typing import NDArray

from textmill.report.findings import Findings
from textmill.report.tables import Table
from textmill.tasks.answers import Spans

_CHARACTERS = 400
_EXAMPLES = 50


def example_table(findings: Findings, chosen: NDArray[Any]) -> Table:
    """Return the table of the first of the chosen rows, with the answers that differ."""
    challenger = findings.challenger
    assert challenger
    models = {"Champion": findings.champion, "Challenger": challenger}
    expected_title = "Expected"
    shown = {}
    for model, answers in models.items():
        if answers and np.array_equal(answers.given[chosen], challenger.expected[chosen]):
            expected_title = f"{model} (right)"  # one column says it for both
        elif answers:
            shown[model] = answers

    texts = [findings.rows[name] for name in ("text", "text_pair") if name in findings.rows.column_names]
    lines = []
    for row in chosen[:_EXAMPLES].tolist():
        text = "  ⟷  ".join(column[row].as_py() for column in texts)
        if challenger.spans:
            found = [answers.spans[1][row] for answers in shown.values() if answers.spans]
            lines.append(_marked_excerpts(text, challenger.spans[0][row], found))
            continue
        cells = [
            _cut(_as_text(cell)) for cell in (challenger.expected[row], *(own.given[row] for own in shown.values()))
        ]
        if challenger.are_edits:
            cells = [word_diff(_cut(text), cell) for cell in cells]
        if challenger.confidence is not None:
            cells.append(f"{challenger.confidence[row]:.2f}")
        lines.append([_cut(text), *cells])

    head = [*([] if challenger.spans else ["Text"]), expected_title, *shown]
    are_numbers = challenger.expected.dtype.kind == "f"
    text_columns = (0,) if are_numbers else tuple(range(len(head)))
    return Table(head if challenger.confidence is None else [*head, "Confidence"], lines, text_columns)


def _as_text(answer: Any) -> str:
    return f"{answer:.4g}" if isinstance(answer, float) and abs(answer) < 1000 else str(answer)


def _cut(text: str) -> str:
    return text if len(text) <= _CHARACTERS else f"{text[:_CHARACTERS]}…"


def _marked_excerpts(text: str, true: Spans, found: list[Spans]) -> list[str]:
    """Return the part of a text around its first mistake, as HTML, with the true spans and then each model's."""
    mistakes = [span for spans in found for span in set(spans) ^ set(true)]
    first = min((start for start, _, _ in mistakes), default=0)
    start = max(0, min(first - _CHARACTERS // 2, len(text) - _CHARACTERS))
    return [marked(text, spans, true, start, start + _CHARACTERS) for spans in (true, *found)]


def marked(text: str, spans: Spans, true: Spans, start: int, end: int) -> Markup:
    """Return HTML of a text from `start` to `end`, with each span marked and named. One that is not true stands out."""
    parts = [Markup("…")] if start else []
    shown_to = start
    for span in spans:
        first, last, name = span
        if first < end and last > start:
            kind = "right" if span in true else "wrong"
            covered = text[max(first, start) : min(last, end)]
            parts.append(escape(text[shown_to:first]))
            parts.append(Markup('<mark class="{}">{} <small>{}</small></mark>').format(kind, covered, name))
            shown_to = last
    parts.append(escape(text[shown_to:end]))
    return Markup("").join([*parts, "…" if end < len(text) else ""])


def word_diff(before: str, after: str) -> Markup:
    """Return HTML that marks the words that `after` deletes from `before`, and those that it inserts."""
    old = before.split()
    new = after.split()
    parts = []
    for change, start, end, new_start, new_end in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        if change == "equal":
            parts.append(escape(" ".join(old[start:end])))
        if change in ("delete", "replace"):
            parts.append(Markup("<del>{}</del>").format(" ".join(old[start:end])))
        if change in ("insert", "replace"):
            parts.append(Markup("<ins>{}</ins>").format(" ".join(new[new_start:new_end])))
    return Markup(" ").join(parts)
