"""What the description, the report and the terminal all say about a verdict."""

from dataclasses import dataclass

from textmill.jobs.records import Evaluation, Result
from textmill.runtime.text import age, counted


@dataclass(frozen=True)
class Table:
    """Cells are plain text. Whoever draws the table escapes them."""

    head: list[str]
    rows: list[list[str]]
    text_columns: int = 1
    """How many columns, from the left, are not numbers."""


def number(value: float | None) -> str:
    return "–" if value is None else f"{value:.4f}"


def title(result: Result) -> str:
    return f"{result.decision.capitalize()}: {result.model.name} version {result.model.version}"


def champion_notes(result: Result) -> list[str]:
    """A strict gate can keep a stale champion, so its age and how it fares on new rows are always shown."""
    champion = result.champion
    if champion is None:
        return []
    verb = "was" if result.decision == "promoted" else "is"
    streak = counted(champion.inconclusive_in_a_row, "inconclusive verdict")
    kept = f", and has outlasted {streak} in a row" if champion.inconclusive_in_a_row else ""
    notes = [f"The champion {verb} version {champion.version}, {age(champion.age_days)} old{kept}."]
    if champion.on_new_rows and result.comparison:
        new, old = champion.on_new_rows["challenger"], champion.on_new_rows["champion"]
        notes.append(
            f"On the {counted(champion.new_rows, 'test row')} added since, {result.comparison.metric} is "
            f"{new:.4f} against its {old:.4f}."
        )
    if champion.rows_left_out:
        notes.append(f"The comparison leaves out {counted(champion.rows_left_out, 'test row')} seen in training.")
    return notes


def scoreboard(result: Result, evaluation: Evaluation) -> Table:
    metrics = list(evaluation.scoreboard["challenger"])
    names = {
        "challenger": f"challenger (v{result.model.version})",
        "champion": f"champion (v{evaluation.champion_version})",
    }
    rows = [
        [names.get(contestant, contestant), *(number(scores.get(metric)) for metric in metrics)]
        for contestant, scores in evaluation.scoreboard.items()
    ]
    return Table([f"On {evaluation.compared_rows:,} test rows", *metrics], rows)
