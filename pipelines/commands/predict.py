"""Predicts with a registered model, through the same pyfunc that production loads."""

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mlflow
import pandas as pd
import pyarrow as pa
from mlflow.types.schema import Array, DataType, Map, Object

from textmill.config.overrides import Overrides, apply_overrides
from textmill.config.schema import Data
from textmill.data.frames import Frame, frames_as_files, is_frame
from textmill.data.reading import Table, source_files
from textmill.data.reading.arrays import as_cell, text_column
from textmill.data.reading.names import TEXT_NAMES, is_id_name, name_key, unique_names
from textmill.data.reading.spool import Block, Spool
from textmill.data.sources import open_source, read_options
from textmill.data.writing import check_output, write_blocks
from textmill.pipelines.cluster.addresses import environment_of
from textmill.runtime.environment import is_remote
from textmill.runtime.errors import UserError
from textmill.runtime.progress import Meter, say, warn
from textmill.runtime.text import counted, listed
from textmill.tasks import get_task
from textmill.tasks.loading import load_config
from textmill.tasks.task import Task
from textmill.tracking.outages import mlflow_timeouts, transfer_timeout
from textmill.tracking.registry import Registry

Prediction = dict[str, Any]
Params = Mapping[str, float] | None
Row = str | Mapping[str, str | None] | None
"""A text, or the inputs of a model that takes several."""

_ROWS_AT_ONCE = 2048
_ARROW_TYPES = {
    DataType.string: pa.string(),
    DataType.double: pa.float64(),
    DataType.long: pa.int64(),
    DataType.boolean: pa.bool_(),
}


def predict(
    model: str,
    texts: str | Sequence[Row] | Frame,
    params: Params = None,
    *,
    cluster: str | os.PathLike[str] | None = None,
) -> list[Prediction]:
    """Return one prediction per text. `model` is `name` (its champion), `name@alias` or `name/3`.

    A model with more inputs than `text` takes a mapping for each row. A pandas frame or a `datasets.Dataset` is read
    as a file would be. Where a text is missing, each field of the prediction is None.

    `params` are such as `temperature`.
    `cluster` is the path of a profile, whose MLflow then has the model. It still predicts on this machine.
    """
    if isinstance(texts, Mapping):
        raise UserError("Pass a list with a mapping for each row, a frame, or one split of a DatasetDict.")
    predictor = Predictor(model, params, cluster)
    if not is_frame(texts):
        return list(predictor.predict_texts([texts] if isinstance(texts, str) else texts))
    if not len(texts):
        return []
    with frames_as_files(texts) as (file, _):
        return [prediction for _, prediction in predictor.predict_source(file, ())]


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
    source = os.fspath(source)
    output = Path(output)
    check_output(output)
    if not is_remote(source) and output.resolve() in {file.resolve() for file in source_files(source)}:
        raise UserError(f"The predictions would overwrite their own input, {output}. Name another file.")
    Predictor(model, params, cluster).write(source, overrides, output)


@dataclass(frozen=True)
class Inputs:
    """The rows of a data source, held on disk, and the columns that the model reads."""

    spool: Spool
    columns: dict[str, str]
    """The column for each input of the model that the source has."""


class Predictor:
    """A registered model, loaded once, with the parameters to predict with."""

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
            raise UserError(
                f"Version {version} of {name!r}, a {self._task_name} model, takes {takes}. Leave out {listed(unknown)}."
            )

    def predict_texts(self, rows: Sequence[Row]) -> Iterator[Prediction]:
        """Yield a prediction for each row. That of a null text is empty."""
        frame = pd.DataFrame([row if isinstance(row, Mapping) else {"text": row} for row in rows])
        if len(frame) and "text" not in frame:
            raise UserError(f"There is no text: the rows have the keys {listed(frame.columns)}. Call one `text`.")
        for start in range(0, len(frame), _ROWS_AT_ONCE):
            block = frame[start : start + _ROWS_AT_ONCE]
            yield from self._predict_where(block, block["text"].notna())

    def predict_source(self, source: str, overrides: Overrides) -> Iterator[tuple[str, Prediction]]:
        """Yield each row's text and prediction, in order. That of a row without text is empty."""
        with self._inputs(source, overrides) as inputs:
            for _, texts, predictions in self._predicted_blocks(inputs):
                yield from zip(texts, predictions, strict=True)

    def write(self, source: str, overrides: Overrides, output: Path) -> None:
        """Write the rows of `source` to `output`, with their predictions as further columns."""
        with self._inputs(source, overrides) as inputs:
            write_blocks(output, self._with_predictions(inputs))
        columns = " and ".join(map(repr, inputs.columns.values()))
        say(f"Wrote {counted(inputs.spool.rows, 'row')} to {output}, predicted from {columns}.")

    def _inputs(self, source: str, overrides: Overrides) -> AbstractContextManager[Inputs]:
        names = [name for name in self._model.metadata.get_input_schema().input_names() if isinstance(name, str)]
        return file_inputs(source, self._task_name, overrides, self._trained_columns(names))

    def _trained_columns(self, names: list[str]) -> dict[str, str | None]:
        """Return the column that the model's config named for each of its inputs, or None where it named none."""
        try:
            params = self._registry.client.get_run(self._model.metadata.run_id).data.params
        except mlflow.MlflowException:  # a model outlives its run
            params = {}
        columns = {}
        for name in names:
            column = params.get(f"data.{name}")
            columns[name] = None if column == "null" else column  # a key that was left out is logged as JSON's null
        return columns

    def _with_predictions(self, inputs: Inputs) -> Iterator[Block]:
        """Yield each block of rows with a column added for each output. A row without text gets nulls there."""
        fields = {spec.name: _arrow_type(spec.type) for spec in self._model.metadata.get_output_schema().inputs}
        existing = inputs.spool.schema.names
        added = [f"predicted_{field}" for field in fields]
        names = unique_names([*existing, *added])[len(existing) :]
        for block, _, rows in self._predicted_blocks(inputs):
            cells = block.cells
            typed = block.typed
            for name, (field, kind) in zip(names, fields.items(), strict=True):
                values = [row[field] for row in rows]
                cells = cells.append_column(name, text_column([as_cell(value) for value in values]))
                typed = typed.append_column(name, pa.array(values, kind))
            yield Block(cells, typed)

    def _predicted_blocks(self, inputs: Inputs) -> Iterator[tuple[Block, list[str], list[Prediction]]]:
        """Yield each block of rows with its texts and predictions, and at the end warn of rows without text."""
        without_text = 0
        for block, frame in _blocks_with_inputs(self.task, inputs):
            has_text = frame["text"].str.strip() != ""
            if "text_pair" in frame:  # training drops such rows too
                has_text &= frame["text_pair"].str.strip() != ""
            without_text += int((~has_text).sum())
            yield block, frame["text"].tolist(), self._predict_where(frame, has_text)
        if without_text:
            warn(f"No text, and so no prediction, in {counted(without_text, 'row')}.")

    def _predict_where(self, frame: pd.DataFrame, has_text: pd.Series) -> list[Prediction]:
        """Return a prediction for each row. Its fields are None where the row has no text."""
        fields = self._model.metadata.get_output_schema().input_names()
        predictions = iter(self._predict(frame[has_text]) if has_text.any() else ())
        return [next(predictions) if is_predicted else dict.fromkeys(fields) for is_predicted in has_text]

    def _predict(self, frame: pd.DataFrame) -> list[Prediction]:
        try:
            return list(self._model.predict(frame, params=self._params or None).to_dict("records"))
        except mlflow.MlflowException as error:
            if error.error_code != "INVALID_PARAMETER_VALUE":
                raise
            raise UserError(error.message) from None


def _blocks_with_inputs(task: Task, inputs: Inputs) -> Iterator[tuple[Block, pd.DataFrame]]:
    """Yield each block of rows with the model's input for it, and report progress."""
    meter = Meter("Predicting", inputs.spool.rows)
    done = 0
    for block in inputs.spool.blocks(_ROWS_AT_ONCE):
        cells = {name: block.cells[column].fill_null("").to_pylist() for name, column in inputs.columns.items()}
        yield block, pd.DataFrame(task.model_inputs(cells))
        done += len(block.cells)
        meter.update(done)


def _arrow_type(kind: Any) -> pa.DataType:
    """Return the Arrow type for a type in an MLflow signature."""
    if isinstance(kind, Array):
        return pa.list_(_arrow_type(kind.dtype))
    if isinstance(kind, Map):
        return pa.map_(pa.string(), _arrow_type(kind.value_type))
    if isinstance(kind, Object):
        return pa.struct({field.name: _arrow_type(field.dtype) for field in kind.properties})
    return _ARROW_TYPES[kind]


@contextmanager
def file_inputs(source: str, task: str, overrides: Overrides, trained: Mapping[str, str | None]) -> Iterator[Inputs]:
    """Read a data source to a temporary file, and yield its rows with the columns that hold the model's inputs.

    `trained` has each input of the model, such as `text`, with the column that training was told to take.
    """
    keys = apply_overrides({}, overrides)
    if others := [section for section in keys if section != "data" or not isinstance(keys[section], dict)]:
        raise UserError(f"Only keys under data, such as data.text, bear on a prediction. Leave out {listed(others)}.")
    data_keys = {f"data.{key}": value for key, value in keys.get("data", {}).items()}
    data = load_config(source, {"task": task, **data_keys}).data
    with tempfile.TemporaryDirectory(prefix="textmill-predict-") as scratch, Path(scratch, "rows").open("w+b") as file:
        with open_source(data.train, Path(scratch, "source")) as local:
            spool = Spool(source, get_task(task).read_inputs(local, data, read_options(data)), file)
        for note in spool.sample.notes:
            warn(note)
        yield Inputs(spool, _input_columns(get_task(task), spool.sample, data, trained))


def _input_columns(task: Task, table: Table, data: Data, trained: Mapping[str, str | None]) -> dict[str, str]:
    """Return the column for each input of the model.

    An override comes first, then the column that training took, then one named as the input. Only `text` is guessed.
    """
    # A column's number says nothing about another file.
    names = [name for name in table.cells.column_names if not name.isdecimal()]
    columns: dict[str, str] = {}
    for name, in_training in trained.items():
        wanted = getattr(data, name, None)
        if wanted is False or (wanted is None and in_training == "false"):
            continue
        if wanted is not None:
            columns[name] = table.column(wanted, f"data.{name}")
            continue
        free = [column for column in names if column not in columns.values()]
        usual = filter(None, [in_training, *task.input_names.get(name, [name])])
        if found := next(filter(None, (_find_column(column, free) for column in usual)), None):
            columns[name] = found
    if "text" not in columns:
        columns = {"text": _guess_text(task, table, list(columns.values())), **columns}
    return columns


def _guess_text(task: Task, table: Table, taken: list[str]) -> str:
    """Return the column of texts, with a warning if its name doesn't say that it is. Raise UserError if unclear."""
    names = table.cells.column_names
    if len(names) == 1 and not taken and not is_id_name(names[0]):
        return str(names[0])
    usual = [name for name in names if name_key(name) in TEXT_NAMES and name not in taken]
    if len(usual) == 1 and table.cells[usual[0]].null_count == len(table.cells):
        return str(usual[0])  # the texts are missing, and no other column stands in for them
    guess = task.input_text(table, taken)
    if table.has_header and guess not in usual:
        warn(f"The texts are taken from the column {guess!r}. If that is wrong, call the right one `text`.")
    return guess


def _find_column(wanted: str, names: list[str]) -> str | None:
    """Return the name that is `wanted`, or else the first that is only spelled differently, or None."""
    if wanted in names:
        return wanted
    return next((name for name in names if name_key(name) == name_key(wanted)), None)
