"""The verdict in brief: its title, notes and scoreboard, and the MLflow run's description that is made of them.

The report and the terminal show the same parts.
"""

from dataclasses import dataclass

from textmill.jobs.records import Evaluation, Result
from textmill.runtime.text import age, counted, escape_markdown

_MOST_CHARACTERS = 5000  # of a tag, on older MLflow servers


@dataclass(frozen=True)
class Table:
    """A table whose cells are plain text. Whoever draws it escapes them."""

    head: list[str]
    rows: list[list[str]]
    text_columns: int = 1
    """How many columns, from the left, are not numbers."""


def format_score(value: float | None) -> str:
    """Return a score with four decimals, or a dash for None."""
    return "–" if value is None else f"{value:.4f}"


def title(result: Result) -> str:
    """Return the verdict's headline, such as `Promoted: reviews version 3`."""
    return f"{result.decision.capitalize()}: {result.model.name} version {result.model.version}"


def champion_notes(result: Result) -> list[str]:
    """Return sentences on the champion's age and how it fares on new rows: a strict gate can keep a stale one."""
    champion = result.champion
    if champion is None:
        return []
    verb = "was" if result.decision == "promoted" else "is"
    streak = counted(champion.inconclusive_in_a_row, "inconclusive verdict")
    kept = f", and has outlasted {streak} in a row" if champion.inconclusive_in_a_row else ""
    notes = [f"The champion {verb} version {champion.version}, {age(champion.age_days)} old{kept}."]
    if champion.on_new_rows and result.comparison:
        new = champion.on_new_rows["challenger"]
        old = champion.on_new_rows["champion"]
        notes.append(
            f"On the {counted(champion.new_rows, 'test row')} added since, {result.comparison.metric} is "
            f"{new:.4f} against its {old:.4f}."
        )
    if champion.rows_left_out:
        notes.append(f"The comparison leaves out {counted(champion.rows_left_out, 'test row')} seen in training.")
    return notes


def doubtful_note(count: int) -> str:
    """Return the sentence that points to the rows whose labels are probably wrong."""
    return f"{counted(count, 'row')} may be labelled wrongly: see doubtful_labels.csv among the run's artifacts."


def other_warnings(result: Result) -> list[str]:
    """Return the warnings that don't stand beside the verdict already."""
    return [warning for warning in result.warnings if warning not in result.concerns]


def scoreboard(result: Result, evaluation: Evaluation) -> Table:
    """Return the table of each model's headline scores on the compared rows."""
    metrics = list(evaluation.scoreboard["challenger"])
    names = {
        "challenger": f"challenger (v{result.model.version})",
        "champion": f"champion (v{evaluation.champion_version})",
        "anchor": f"anchor (v{evaluation.anchor_version})",
    }
    rows = []
    for model, scores in evaluation.scoreboard.items():
        cells = [format_score(scores.get(metric)) for metric in metrics]
        rows.append([names.get(model, model), *cells])
    return Table([f"On {evaluation.compared_rows:,} test rows", *metrics], rows)


def run_description(result: Result, evaluation: Evaluation, kfp_url: str | None = None) -> str:
    """Return the MLflow run's description in Markdown, with as many of the warnings as fit."""
    facts = champion_notes(result)
    if result.positive is not None:
        facts.append(f"The positive class is {result.positive!r}.")
    if result.doubtful_labels:
        facts.append(doubtful_note(result.doubtful_labels))
    if result.changes:
        facts.append(f"Changed since the last run: {result.changes}.")
    parts = [
        f"**{escape_markdown(title(result))}.** {escape_markdown(result.reason[:1000])}",
        *(f"**Warning:** {escape_markdown(concern)}" for concern in result.concerns),
        _markdown_table(scoreboard(result, evaluation)),
        f"{escape_markdown(' '.join(facts)[:600])} The full review is report.html, under Artifacts.".strip(),
    ]
    if kfp_url:
        parts.append(f"[The run in KFP](<{kfp_url}>)")
    for warning in map(escape_markdown, other_warnings(result)):
        if len("\n\n".join([*parts, f"- {warning}"])) <= _MOST_CHARACTERS:
            parts.append(f"- {warning}")
    return "\n\n".join(parts)


def _markdown_table(table: Table) -> str:
    def escaped(row: list[str]) -> list[str]:
        # MLflow draws tables without padding, so each number gets an em space before it.
        return [escape_markdown(row[0]), *(f"&#8195;{escape_markdown(cell)}" for cell in row[1:])]

    alignments = [":--"] + ["--:"] * (len(table.head) - 1)
    lines = [escaped(table.head), alignments, *map(escaped, table.rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
