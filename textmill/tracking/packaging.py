"""Logs a trained model as a pyfunc that runs without textmill."""

import ast
import importlib.util
import shutil
from pathlib import Path
from typing import Any

import mlflow
import pandas as pd
from mlflow.entities import LoggedModel, LoggedModelOutput
from mlflow.models import Model, ModelSignature
from mlflow.types.schema import Array, ColSpec, DataType, Map, Object, ParamSchema, ParamSpec, Property, Schema

from textmill.tasks.card import ModelCard
from textmill.tasks.task import Serving
from textmill.tracking.job_log import library_versions
from textmill.tracking.outages import create_once, transfer_timeout
from textmill.tracking.registry import IDENTITY
from textmill.tracking.runs import Run

_ON_TORCH = ("mlflow", "torch", "transformers", "numpy", "pandas")
_ON_ONNX = ("mlflow", "onnxruntime", "tokenizers", "numpy", "pandas")
_ONNX_NETWORK = "textmill.tasks.onnx_network:OnnxNetwork"


def log_model(
    run: Run, name: str, identity: str, parts: list[Path], card: ModelCard, serving: Serving, scratch: Path
) -> str:
    """Log the card and the files in the folders `parts` as one pyfunc model of the run, and return its id.

    An upload that broke off is made again, into the same logged model.
    """
    client = run.client

    def find_logged_model() -> LoggedModel | None:
        found = client.search_logged_models([run.experiment_id], f"tags.`{IDENTITY}` = '{identity}'")
        return next((model for model in found if model.source_run_id == run.id), None)

    def find_run_output() -> object:
        outputs = client.get_run(run.id).outputs
        listed = outputs.model_outputs if outputs else []
        return next((output for output in listed if output.model_id == logged.model_id), None)

    logged = create_once(
        find_logged_model,
        lambda: client.create_logged_model(run.experiment_id, name.replace(".", "-"), run.id, {IDENTITY: identity}),
    )
    folder = save_model(parts, card, serving, scratch, Model(run_id=run.id, model_id=logged.model_id))
    with transfer_timeout():
        client.log_model_artifacts(logged.model_id, str(folder))
    client.finalize_logged_model(logged.model_id, "READY")
    create_once(find_run_output, lambda: client.log_outputs(run.id, [LoggedModelOutput(logged.model_id, 0)]))
    return str(logged.model_id)


def save_model(parts: list[Path], card: ModelCard, serving: Serving, scratch: Path, model: Model) -> Path:
    """Save the card and the files in the folders `parts` as a pyfunc model under `scratch`, and return its folder."""
    for part in parts:
        shutil.copytree(part, scratch / "model", dirs_exist_ok=True)
    card.save(scratch / "model")
    code = serving_code(serving.model, _ONNX_NETWORK if card.onnx else serving.network)
    (scratch / "serving.py").write_text(code, encoding="utf-8")
    versions = library_versions(*(_ON_ONNX if card.onnx else _ON_TORCH))
    mlflow.pyfunc.save_model(
        str(scratch / "pyfunc"),
        python_model=str(scratch / "serving.py"),
        artifacts={"model": str(scratch / "model")},
        signature=_signature(serving),
        input_example=pd.DataFrame(serving.example),
        pip_requirements=[f"{library}=={version}" for library, version in versions.items()],
        metadata={"task": card.task},
        mlflow_model=model,
    )
    return scratch / "pyfunc"


def serving_code(model: str, network: str) -> str:
    """Return the models-from-code file that MLflow runs to load a model. It imports nothing of textmill.

    `model` and `network` each name a class, as `module:Class`.
    """
    model_module, model_class = model.split(":")
    network_module, network_class = network.split(":")
    included: set[str] = set()
    sources = [_inline_imports(module, included) for module in (network_module, model_module)]
    return "\n".join([*sources, "import mlflow", "", f"mlflow.models.set_model({model_class}({network_class}))", ""])


def _inline_imports(module: str, included: set[str]) -> str:
    """Return a module's source, with each `from textmill… import` replaced by that module's source, once."""
    spec = importlib.util.find_spec(module)
    assert spec and spec.origin
    source = Path(spec.origin).read_text(encoding="utf-8")
    lines = source.splitlines()
    pieces = []
    copied = 0
    for node in ast.parse(source).body:
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith(("textmill.", "__future__")):
            assert node.module and node.end_lineno
            pieces += lines[copied : node.lineno - 1]
            copied = node.end_lineno
            if node.module not in included and node.module != "__future__":
                included.add(node.module)
                pieces.append(_inline_imports(node.module, included))
    return "\n".join([*pieces, *lines[copied:], ""])


def _signature(serving: Serving) -> ModelSignature:
    """Return the MLflow signature of a task's inputs, outputs and parameters."""
    # MLflow turns a list of strings into a frame whose column is called 0, and then drops every column
    # that the signature doesn't name. It finds the name 0 only in first place. MLServer can't load a model with any
    # other number for a name.
    names: list[Any] = [0, *serving.example]
    params = [ParamSpec(name, _mlflow_type(type(value)), value) for name, value in serving.params.items()]
    return ModelSignature(
        inputs=Schema([ColSpec(DataType.string, name, required=False) for name in names]),
        outputs=Schema([ColSpec(_mlflow_type(kind), name) for name, kind in serving.outputs.items()]),
        params=ParamSchema(params) if params else None,  # type: ignore[arg-type]
    )


def _mlflow_type(kind: Any) -> Any:
    """Return MLflow's type for `str`, `float`, `int`, `bool`, `[item]`, `{str: value}` or `{"field": value, ...}`."""
    if isinstance(kind, list):
        return Array(_mlflow_type(kind[0]))
    if isinstance(kind, dict):
        fields = {name: _mlflow_type(value) for name, value in kind.items()}
        return Map(fields[str]) if str in fields else Object([Property(*field) for field in fields.items()])
    return {str: DataType.string, float: DataType.double, int: DataType.long, bool: DataType.boolean}[kind]
