"""Reads the sources that a config names."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from textmill.config.schema import Data
from textmill.data.reading import ReadOptions, Table, offered_splits
from textmill.errors import UserError
from textmill.tasks.protocol import Task


def read_sources(task: Task, data: Data, scratch: Path) -> dict[str, Table]:
    """The table of each split that has a source, be it named in the config or part of data.train."""
    given = {split: source for split in ("validation", "test") if (source := getattr(data, split)) is not None}
    with opened(data.train, scratch / "train") as local:
        own = ["train", *sorted(offered_splits(local) - set(given))]
        tables = {split: _read(task, data.train, local, data, split) for split in own}
    for split, source in given.items():
        with opened(source, scratch / split) as local:
            tables[split] = _read(task, source, local, data, split)
    return tables


@contextmanager
def opened(source: str, scratch: Path) -> Iterator[str]:
    """The source in a form that the reader can open. Its errors name the source, not a local copy."""
    if source.startswith("s3://"):
        from textmill.store.s3_inputs import download_input

        try:
            yield download_input(source, scratch)
        except UserError as error:
            raise UserError(str(error).replace(str(scratch), "/".join(source.split("/")[:3]))) from None
    else:
        yield source


def _read(task: Task, source: str, local: str, data: Data, split: str) -> Table:
    return dataclasses.replace(task.read(local, data, read_options(data), split), source=source)


def read_options(data: Data) -> ReadOptions:
    return ReadOptions(
        format=data.format,
        encoding=data.encoding,
        delimiter=data.delimiter,
        quoting=data.quoting,
        header=data.header,
        skip_rows=data.skip_rows,
        sheet=data.sheet,
        columns=tuple(column for key in data.column_keys if (column := getattr(data, key)) is not None),
    )
