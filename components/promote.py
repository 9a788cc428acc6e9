"""The KFP interface of the promote step."""

from pathlib import Path

from kfp.dsl import HTML, Dataset, Input, Model, Output

from textmill.jobs.records import Result
from textmill.runtime.pod import escape_json
from textmill.steps.context import step_context
from textmill.tracking.verdict import first_lines, review_link


def promote(
    job: str,
    report: Output[HTML],
    model: Output[Model],
    dataset: Input[Dataset] = None,
    copy_files: bool = True,
) -> str:
    """Register the model and promote it if it beats the champion. Returns what `textmill run --json` prints.

    Args:
        job: The output of evaluate.
        model: The registered version, as an MLflow model. Its metadata has the gate's `decision`.
        dataset: The dataset of evaluate, which KFP's lineage then shows as the model's source.
        copy_files: False leaves the model with only its metadata, whose `uri` names it in MLflow.
    """
    from textmill.components.promote import run

    return run(job, report, model, copy_files, interface=2)


def run(job: str, report: HTML, model: Model | None = None, copy_files: bool = True, *, interface: int) -> str:
    """Run the promote step, fill in KFP's artifacts, and return the run's result as JSON."""
    with step_context("promote", job, interface) as context:
        from textmill.steps.promote import promote

        model_folder = Path(model.path) if model and copy_files else None
        result = promote(context, Path(report.path), model_folder)
        if model:
            _describe_model(model, result)
        return escape_json(result.model_dump_json(exclude={"format"}))


def _describe_model(model: Model, result: Result) -> None:
    model.framework = "mlflow"
    model.metadata |= {
        "name": result.model.name,
        "version": result.model.version,
        "decision": result.decision,
        "uri": f"models:/{result.model.name}/{result.model.version}",
        "run_id": result.run_id,
        "verdict": "\n".join(first_lines(result)),
        "review": review_link(result),
    }
