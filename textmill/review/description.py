"""The MLflow run's description, in Markdown."""

import re

from textmill.records import Evaluation, Result
from textmill.review.summary import champion_notes, scoreboard, title

_MOST_CHARACTERS = 5000  # of a tag, on older MLflow servers


def describe(result: Result, evaluation: Evaluation, kfp_url: str | None = None) -> str:
    table = scoreboard(result, evaluation)
    rule = [":--"] + ["--:"] * (len(table.head) - 1)
    # MLflow draws tables without padding.
    head, *rows = (
        [escaped(row[0]), *(f"&#8195;{escaped(cell)}" for cell in row[1:])] for row in [table.head, *table.rows]
    )
    lines = [head, rule, *rows]
    facts = champion_notes(result)
    facts += [f"The positive class is {result.positive!r}."] if result.positive is not None else []
    facts += [f"Changed since the last run: {result.changes}."] if result.changes else []
    parts = [
        f"**{escaped(title(result))}.** {escaped(result.reason[:1000])}",
        "\n".join(f"| {' | '.join(cells)} |" for cells in lines),
        f"{escaped(' '.join(facts)[:600])} The full review is report.html, under Artifacts.".strip(),
    ]
    if kfp_url:
        parts.append(f"[The run in KFP](<{kfp_url}>)")
    for warning in map(escaped, result.warnings):
        if len("\n\n".join([*parts, f"- {warning}"])) <= _MOST_CHARACTERS:
            parts.append(f"- {warning}")
    return "\n\n".join(parts)


def escaped(text: str) -> str:
    """Text that Markdown shows as it is. An underscore inside a word means nothing there, so it stays."""
    special = r"[&<>\\`*\[\]|~$#!@]|(?<![^\W_])_|_(?![^\W_])|:(?=//|\S)|(?<=www)\."
    return re.sub(special, lambda found: f"&#{ord(found[0])};", " ".join(text.split()))
