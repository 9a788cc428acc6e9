"""The lines that every account of a run opens with: in the terminal, MLflow, the report and the webhook."""

from textmill.jobs.records import Result
from textmill.runtime.text import age, counted
from textmill.tracking.links import run_link, ui_address


def title(result: Result) -> str:
    """Return the verdict's headline, such as `Promoted: reviews version 3`."""
    return f"{result.decision.capitalize()}: {result.model.name} version {result.model.version}"


def first_lines(result: Result) -> list[str]:
    """Return the headline, the reason, and a line for each concern."""
    return [title(result), result.reason, *(f"Warning: {concern}" for concern in result.concerns)]


def review_link(result: Result) -> str:
    """Return the link to the result's run in MLflow's UI."""
    return run_link(ui_address(result.tracking_uri), result.experiment_id, result.run_id)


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
