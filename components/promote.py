"""Registers the selected model, applies the gate, moves the aliases and writes the report."""

from pathlib import Path

from kfp.dsl import HTML, Dataset, Input, Model, Output

from textmill.progress import announce
from textmill.records import Result
from textmill.runtime.pod import literal_json
from textmill.step import Step, running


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
        if model:
            _fill_model(model, step, result, copy_files)
        mark_completed(step.job, case.name)
        return literal_json(result.model_dump_json(exclude={"format"}))


def _fill_model(model: Model, step: Step, result: Result, copy_files: bool) -> None:
    from textmill.tracking.registry import Registry

    name, version = result.model.name, result.model.version
    model.framework = "mlflow"
    model.metadata |= {
        "name": name,
        "version": version,
        "decision": result.decision,
        "uri": f"models:/{name}/{version}",
        "run_id": result.run_id,
    }
    if copy_files:
        Registry(step.site).download_model(name, version, Path(model.path))
