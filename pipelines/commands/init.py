"""Writes a config to start from."""

import json
import os
from pathlib import Path

from textmill.config.schema import Model, Train
from textmill.runtime.environment import is_remote
from textmill.runtime.errors import UserError
from textmill.tasks.loading import load_config

_TEMPLATE = """\
# Train with: textmill run {file}
name: {name}
task: classify
data:
  train: {train}  # a file, folder or glob, s3:// or hf://
  validation: null  # null: a tenth of train, chosen by a hash of the text
  test: null  # likewise
  text: {text}  # a column's name, or its number from 0; null: guess
  label: {label}
  positive: {positive}  # the class that precision, recall and F1 refer to
model:
  name: {model.name}
  max_length: 256
train:
  epochs: {train_keys.epochs}  # chosen from the rows and the labels
  batch_size: {train_keys.batch_size}
  learning_rate: {train_keys.learning_rate}  # chosen from the model's size
"""


def write_config(path: Path, data: str | None) -> None:
    """Write a new config file. With `data`, fill in its columns and positive class as `check` understands them."""
    if path.exists():
        raise UserError(f"{path} exists already. Name another file with -o, or remove it.")
    found: dict[str, object] = {
        "name": "my-model",
        "train": "data.csv",
        "text": None,
        "label": None,
        "positive": None,
    }
    if data is not None:
        from textmill.pipelines.commands.check import check  # it loads the readers and their libraries

        seen = check(data)
        train = data if is_remote(data) else os.path.relpath(data, path.absolute().parent)
        found = {
            "name": load_config(data).name,
            "train": train,
            "text": _name_or_number(seen.text),
            "label": _name_or_number(seen.label),
            "positive": seen.positive,
        }
    values = {key: json.dumps(value, ensure_ascii=False) for key, value in found.items()}
    try:
        path.write_text(_TEMPLATE.format(file=path.name, model=Model(), train_keys=Train(), **values), encoding="utf-8")
    except OSError as error:
        raise UserError(f"Can't write {path}: {error.strerror}. Name another file with -o.") from None


def _name_or_number(column: str | None) -> str | int | None:
    """Return a column as a config names it. A file without a header has numbers for names."""
    if column and column.isdecimal():
        return int(column)
    return column
