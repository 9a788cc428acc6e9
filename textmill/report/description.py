"""The MLflow run's description, in Markdown."""

from textmill.jobs.records import Evaluation, Result
from textmill.report.summary import champion_notes, scoreboard, title
from textmill.runtime.text import escape_markdown

_MOST_CHARACTERS = 5000  # of a tag, on older MLflow servers


def describe(result: Result, evaluation: Evaluation, kfp_url: str | None = None) -> str:
    table = scoreboard(result, evaluation)
    rule = [":--"] + ["--:"] * (len(table.head) - 1)
    # MLflow draws tables without padding.
    head, *rows = (
        [escape_markdown(row[0]), *(f"&#8195;{escape_markdown(cell)}" for cell in row[1:])]
        for row in [table.head, *table.rows]
    )
    lines = [head, rule, *rows]
    facts = champion_notes(result)
    facts += [f"The positive class is {result.positive!r}."] if result.positive is not None else []
    facts += [f"Changed since the last run: {result.changes}."] if result.changes else []
    parts = [
        f"**{escape_markdown(title(result))}.** {escape_markdown(result.reason[:1000])}",
        "\n".join(f"| {' | '.join(cells)} |" for cells in lines),
        f"{escape_markdown(' '.join(facts)[:600])} The full review is report.html, under Artifacts.".strip(),
    ]
    if kfp_url:
        parts.append(f"[The run in KFP](<{kfp_url}>)")
    for warning in map(escape_markdown, result.warnings):
        if len("\n\n".join([*parts, f"- {warning}"])) <= _MOST_CHARACTERS:
            parts.append(f"- {warning}")
    return "\n\n".join(parts)
