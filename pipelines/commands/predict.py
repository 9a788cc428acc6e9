"""Predicts with a registered model, through the same pyfunc that production loads."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import mlflow
import pandas as pd
import pyarrow as pa
from mlflow.types.schema import Array, DataType, Map, Object

from textmill.config.overrides import Overrides
from textmill.data.reading import source_files
from textmill.data.reading.arrays import text_column
from textmill.data.reading.names import unique_names
from textmill.data.reading.spool import Block
from textmill.data.writing import check_output, write_blocks
from textmill.pipelines.cluster.addresses import environment_of
from textmill.pipelines.commands.predict_inputs import Inputs, file_inputs
from textmill.runtime.environment import is_remote
from textmill.runtime.errors import UserError
from textmill.runtime.progress import Meter, say, warn
from textmill.runtime.text import counted, listed
from textmill.tasks import get_task
from textmill.tasks.task import Task
from textmill.tracking.outages import mlflow_timeouts, transfer_timeout
from textmill.tracking.registry import Registry

Prediction = dict[str, Any]
Params = Mapping[str, float] | None

_ROWS_AT_ONCE = 2048


def predict(
    model: str,
    texts: str | Sequence[str | Mapping[str, str]],
    params: Params = None,
    *,
    cluster: str | os.PathLike[str] | None = None,
) -> list[Prediction]:
    """One prediction per text. `model` is `name` (its champion), `name@alias` or `name/3`.

    A model with more inputs than `text` takes a mapping for each row. `params` are such as `temperature`.
    `cluster` is the path of a profile, whose MLflow then has the model. It still predicts on this machine.
    """
    return list(Predictor(model, params, cluster).of_texts([texts] if isinstance(texts, str) else texts))


def predict_file(
    model: str,
    source: str | os.PathLike[str],
    output: str | os.PathLike[str],
    overrides: Overrides = (),
    params: Params = None,
    *,
    cluster: str | os.PathLike[str] | None = None,
) -> None:
    """Write the rows of a data source, with `predicted_…` columns, to a .jsonl, .parquet or .csv file.

    `overrides` are keys of `data`, such as `data.text` or `data.encoding`.
    """
    source, output = os.fspath(source), Path(output)
    check_output(output)
    if not is_remote(source) and output.resolve() in {file.resolve() for file in source_files(source)}:
        raise UserError(f"The predictions would overwrite their own input, {output}. Name another file.")
    Predictor(model, params, cluster).write(source, overrides, output)


class Predictor:
    def __init__(self, reference: str, params: Params, cluster: str | os.PathLike[str] | None = None) -> None:
        environment = environment_of(cluster)
        with mlflow_timeouts(environment):
            self._registry = Registry.existing(environment)
            name, version = self._registry.resolve(reference)
            with transfer_timeout():
                self._model = mlflow.pyfunc.load_model(f"models:/{name}/{version}")
        self._task_name: str = (self._model.metadata.metadata or {}).get("task", "")
        if not self._task_name:
            raise UserError(f"Version {version} of {name!r} was not registered by textmill. Load it with MLflow.")
        self.task = get_task(self._task_name, self._model.unwrap_python_model().card["options"])
        self._params = dict(params or {})
        known = [spec.name for spec in getattr(self._model.metadata.get_params_schema(), "params", ())]
        if unknown := [name for name in self._params if name not in known]:
            takes = f"only {listed(known)}" if known else "no parameters"
            raise UserError(f"A {self._task_name} model takes {takes}. Leave out {listed(unknown)}.")

    def of_texts(self, rows: Sequence[str | Mapping[str, str]]) -> Iterator[Prediction]:
        frame = pd.DataFrame([{"text": row} if isinstance(row, str) else row for row in rows])
        for start in range(0, len(frame), _ROWS_AT_ONCE):
            yield from self._predict(frame[start : start + _ROWS_AT_ONCE])

    def of_file(self, source: str, overrides: Overrides) -> Iterator[tuple[str, Prediction]]:
        """Each row's text and prediction, in order. An empty cell is an empty string."""
        with self._inputs(source, overrides) as inputs:
            for _, frame in _frames(self.task, inputs):
                yield from zip(frame["text"], self._predict(frame), strict=True)

    def write(self, source: str, overrides: Overrides, output: Path) -> None:
        with self._inputs(source, overrides) as inputs:
            write_blocks(output, self._with_predictions(inputs))
        columns = " and ".join(map(repr, inputs.columns.values()))
        say(f"Wrote {counted(inputs.spool.rows, 'row')} to {output}, predicted from {columns}.")

    def _inputs(self, source: str, overrides: Overrides) -> AbstractContextManager[Inputs]:
        names = [name for name in self._model.metadata.get_input_schema().input_names() if name != 0]
        return file_inputs(source, self._task_name, overrides, self._trained_columns(names))

    def _trained_columns(self, names: list[str]) -> dict[str, str | None]:
        """For each input of the model, the column that its config named."""
        try:
            params = self._registry.client.get_run(self._model.metadata.run_id).data.params
        except mlflow.MlflowException:  # a model outlives its run
            params = {}
        # A key that was left out is logged as JSON's null.
        return {name: None if (column := params.get(f"data.{name}")) == "null" else column for name in names}

    def _with_predictions(self, inputs: Inputs) -> Iterator[Block]:
        fields = {spec.name: _arrow_type(spec.type) for spec in self._model.metadata.get_output_schema().inputs}
        own = inputs.spool.schema.names
        names = unique_names([*own, *(f"predicted_{field}" for field in fields)])[len(own) :]
        without_text = 0
        for block, frame in _frames(self.task, inputs):
            has_text = frame["text"].str.strip() != ""
            if "text_pair" in frame:  # training drops such rows too
                has_text &= frame["text_pair"].str.strip() != ""
            without_text += int((~has_text).sum())
            found = iter(self._predict(frame[has_text]) if has_text.any() else ())
            rows = [next(found) if filled else {} for filled in has_text]
            cells, typed = block.cells, block.typed
            for name, (field, kind) in zip(names, fields.items(), strict=True):
                values = [row.get(field) for row in rows]
                cells = cells.append_column(name, text_column([*map(_spelled, values)]))
                typed = typed.append_column(name, pa.array(values, kind))
            yield Block(cells, typed)
        if without_text:
            warn(f"No text, and so no prediction, in {counted(without_text, 'row')}.")

    def _predict(self, frame: pd.DataFrame) -> list[Prediction]:
        try:
            return list(self._model.predict(frame, params=self._params or None).to_dict("records"))
        except mlflow.MlflowException as error:
            if error.error_code != "INVALID_PARAMETER_VALUE":
                raise
            raise UserError(error.message) from None


def _frames(task: Task, inputs: Inputs) -> Iterator[tuple[Block, pd.DataFrame]]:
    """Each block with the model's input for it."""
    meter, done = Meter("Predicting", inputs.spool.rows), 0
    for block in inputs.spool.blocks(_ROWS_AT_ONCE):
        cells = {name: block.cells[column].fill_null("").to_pylist() for name, column in inputs.columns.items()}
        yield block, pd.DataFrame(task.model_inputs(cells))
        done += len(block.cells)
        meter.update(done)


def _spelled(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _arrow_type(kind: Any) -> pa.DataType:
    if isinstance(kind, Array):
        return pa.list_(_arrow_type(kind.dtype))
    if isinstance(kind, Map):
        return pa.map_(pa.string(), _arrow_type(kind.value_type))
    if isinstance(kind, Object):
        return pa.struct({field.name: _arrow_type(field.dtype) for field in kind.properties})
    return {DataType.string: pa.string(), DataType.double: pa.float64(), DataType.long: pa.int64()}[kind]
