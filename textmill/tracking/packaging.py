"""Logs a trained model as a pyfunc that runs without textmill."""

import shutil
from collections.abc import Mapping
from pathlib import Path

import mlflow
import pandas as pd
from mlflow.entities import LoggedModelOutput
from mlflow.models import Model, ModelSignature
from mlflow.types.schema import ColSpec, DataType, Map, Schema

from textmill.tasks.protocol import ModelCard, Serving
from textmill.tracking.provenance import library_versions
from textmill.tracking.runs import Run

_REQUIREMENTS = ("mlflow", "torch", "transformers", "numpy", "pandas")
_TYPES: dict[str, DataType | Map] = {"string": DataType.string, "double": DataType.double, "map": Map(DataType.double)}


def log_model(run: Run, name: str, parts: list[Path], card: ModelCard, serving: Serving, scratch: Path) -> str:
    """The model's folder is the card and the files of `parts`. Returns the logged model's id."""
    for part in parts:
        shutil.copytree(part, scratch / "model", dirs_exist_ok=True)
    card.save(scratch / "model")
    logged = run.client.create_logged_model(run.experiment_id, name.replace(".", "-"), run.id)
    mlflow.pyfunc.save_model(
        str(scratch / "pyfunc"),
        python_model=str(serving.code),
        artifacts={"model": str(scratch / "model")},
        signature=_signature(serving.outputs),
        input_example=pd.DataFrame({"text": serving.example}),
        pip_requirements=[f"{library}=={version}" for library, version in library_versions(*_REQUIREMENTS).items()],
        mlflow_model=Model(run_id=run.id, model_id=logged.model_id),
    )
    run.client.log_model_artifacts(logged.model_id, str(scratch / "pyfunc"))
    run.client.finalize_logged_model(logged.model_id, "READY")
    run.client.log_outputs(run.id, [LoggedModelOutput(logged.model_id, 0)])
    return str(logged.model_id)


def _signature(outputs: Mapping[str, str]) -> ModelSignature:
    # MLflow turns a list of strings into a frame whose column is called 0, and then drops every column
    # that the signature doesn't name. It finds the name 0 only in first place.
    inputs = [ColSpec(DataType.string, name, required=False) for name in (0, "text")]  # type: ignore[arg-type]
    return ModelSignature(
        inputs=Schema(inputs),  # type: ignore[arg-type]
        outputs=Schema([ColSpec(_TYPES[kind], name) for name, kind in outputs.items()]),
    )
