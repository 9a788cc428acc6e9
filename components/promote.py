"""Registers the selected model, applies the gate, moves the aliases and writes the report."""

from pathlib import Path

from kfp.dsl import HTML, Output

from textmill.progress import announce
from textmill.records import Result
from textmill.step import running


def promote(job: str, report: Output[HTML]) -> str:
    """Register the model and promote it if it beats the champion. Returns what `textmill run --json` prints.

    Args:
        job: The output of evaluate.
    """
    from textmill.components.promote import run

    return run(job, report, interface=1)


def run(job: str, report: HTML, *, interface: int) -> str:
    with running("promote", job, interface) as step:
        step.require_mlflow()
        announce("Registering the model")
        from textmill.deciding import Case
        from textmill.history import mark_completed
        from textmill.review.publishing import publish

        case = Case(step)
        result = step.job.find(Result) or case.decide()
        step.job.save(result)  # production may have changed, and that must be told even if the report fails

        announce("Writing the report")
        Path(report.path).parent.mkdir(parents=True, exist_ok=True)
        Path(report.path).write_text(publish(step, case, result), encoding="utf-8")
        mark_completed(step.job, case.name)
        return result.model_dump_json(exclude={"format"})
