"""Predicts with a registered model, through the same pyfunc that production loads."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import mlflow
import pandas as pd

from textmill.config.loading import Overrides, load_config, overridden
from textmill.data.columns import choose_text
from textmill.data.sources import read_source
from textmill.errors import UserError
from textmill.site import Site
from textmill.tasks import get_task
from textmill.tracking.registry import Registry
from textmill.wording import listed

_ROWS_AT_ONCE = 2048


def predict(
    model: str, texts: str | Sequence[str | Mapping[str, str]], params: Mapping[str, float] | None = None
) -> list[dict[str, Any]]:
    """One prediction per text. `model` is `name` (its champion), `name@alias` or `name/3`.

    A model with more inputs than `text` takes a mapping for each row. `params` are such as `temperature`.
    """
    rows = [texts] if isinstance(texts, str) else texts
    frame = pd.DataFrame([{"text": row} if isinstance(row, str) else row for row in rows])
    return list(Predictor(model).predictions(frame, params or {}))


class Predictor:
    def __init__(self, reference: str) -> None:
        name, version = Registry.existing(Site.from_environment()).resolve(reference)
        self._model = mlflow.pyfunc.load_model(f"models:/{name}/{version}")
        self._task_name = (self._model.metadata.metadata or {}).get("task")
        if self._task_name is None:
            raise UserError(f"Version {version} of {name!r} was not registered by textmill. Load it with MLflow.")
        self.task = get_task(self._task_name)

    def predictions(self, frame: pd.DataFrame, params: Mapping[str, float]) -> Iterator[dict[str, Any]]:
        known = [spec.name for spec in getattr(self._model.metadata.get_params_schema(), "params", ())]
        if unknown := [name for name in params if name not in known]:
            takes = f"only {listed(known)}" if known else "no parameters"
            raise UserError(f"A {self._task_name} model takes {takes}. Leave out {listed(unknown)}.")
        for start in range(0, len(frame), _ROWS_AT_ONCE):
            try:
                predicted = self._model.predict(frame[start : start + _ROWS_AT_ONCE], params=dict(params) or None)
            except mlflow.MlflowException as error:
                if error.error_code != "INVALID_PARAMETER_VALUE":
                    raise
                raise UserError(error.message) from None
            yield from predicted.to_dict("records")

    def file_inputs(self, source: str, overrides: Overrides) -> pd.DataFrame:
        """The model's inputs from every row of a file, in order. An empty cell is an empty string."""
        keys = overridden({}, overrides).get("data", {})
        data = load_config(source, {"task": self._task_name, **{f"data.{key}": keys[key] for key in keys}}).data
        with tempfile.TemporaryDirectory(prefix="textmill-predict-") as scratch:
            table = read_source(data, Path(scratch))
        others = [name for name in self._model.metadata.get_input_schema().input_names() if name not in (0, "text")]
        wanted = {name: getattr(data, name, None) for name in others}
        columns = {name: table.column(column, f"data.{name}") for name, column in wanted.items() if column is not None}
        columns = {name: name for name in others if name in table.cells.column_names} | columns
        columns["text"] = choose_text(table, data.text, list(columns.values()))
        return pd.DataFrame({name: table.cells[column].fill_null("").to_pylist() for name, column in columns.items()})
