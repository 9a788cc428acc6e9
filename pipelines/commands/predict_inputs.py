"""A data source as the inputs of a trained model."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from textmill.config.overrides import Overrides, overridden
from textmill.config.schema import Data
from textmill.data.reading import Table
from textmill.data.reading.names import name_key
from textmill.data.reading.spool import Spool
from textmill.data.sources import opened, read_options
from textmill.runtime.errors import UserError
from textmill.runtime.progress import warn
from textmill.runtime.text import listed
from textmill.tasks import get_task
from textmill.tasks.loading import load_config
from textmill.tasks.task import Task


@dataclass(frozen=True)
class Inputs:
    spool: Spool
    columns: dict[str, str]
    """The column for each input of the model that the source has."""


@contextmanager
def file_inputs(source: str, task: str, overrides: Overrides, trained: Mapping[str, str | None]) -> Iterator[Inputs]:
    """`trained` has each input of the model, such as `text`, with the column that training was told to take."""
    keys = overridden({}, overrides)
    if others := [section for section in keys if section != "data" or not isinstance(keys[section], dict)]:
        raise UserError(f"Only keys under data, such as data.text, bear on a prediction. Leave out {listed(others)}.")
    data = load_config(
        source, {"task": task, **{f"data.{key}": value for key, value in keys.get("data", {}).items()}}
    ).data
    with tempfile.TemporaryDirectory(prefix="textmill-predict-") as scratch, Path(scratch, "rows").open("w+b") as file:
        with opened(data.train, Path(scratch, "source")) as local:
            spool = Spool(source, get_task(task).read_inputs(local, data, read_options(data)), file)
        for note in spool.sample.notes:
            warn(note)
        yield Inputs(spool, _columns(get_task(task), spool.sample, data, trained))


def _columns(task: Task, table: Table, data: Data, trained: Mapping[str, str | None]) -> dict[str, str]:
    # A column's number says nothing about another file.
    names = [name for name in table.cells.column_names if not name.isdecimal()]
    columns = {}
    for name, in_training in trained.items():
        if (wanted := getattr(data, name, None)) is not None:
            columns[name] = table.column(wanted, f"data.{name}")
        elif found := _called(in_training or name, names) or _called(name, names):
            columns[name] = found
    if "text" not in columns:
        taken = list(columns.values())
        is_alone = table.cells.num_columns == 1 and not taken
        text = table.cells.column_names[0] if is_alone else task.input_text(table, taken)
        columns = {"text": text, **columns}
    return columns


def _called(wanted: str, names: list[str]) -> str | None:
    alike = (name for name in names if name_key(name) == name_key(wanted))
    return wanted if wanted in names else next(alike, None)
