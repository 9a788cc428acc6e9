"""Reads the sources that a config names."""

from pathlib import Path

from textmill.config.loading import is_remote
from textmill.config.schema import Data
from textmill.data.reading import ReadOptions, Table, offered_splits, read_table
from textmill.errors import UserError


def read_sources(data: Data, scratch: Path) -> dict[str, Table]:
    """The table of each split that has a source, be it named in the config or part of data.train."""
    options = _options(data)
    train = localised(data.train, scratch / "train")
    tables = {"train": read_table(train, options)}
    offered = offered_splits(train)
    for split, source in (("validation", data.validation), ("test", data.test)):
        if source is not None:
            tables[split] = read_table(localised(source, scratch / split), options, split)
        elif split in offered:
            tables[split] = read_table(train, options, split)
    return tables


def read_source(data: Data, scratch: Path) -> Table:
    """The table of data.train alone."""
    return read_table(localised(data.train, scratch), _options(data))


def localised(source: str, scratch: Path) -> str:
    """A source that the reader can open."""
    if is_remote(source) and not source.startswith("hf://"):
        raise UserError(f"Can't read {source}. Data comes from a file, a folder, a glob or hf://.")
    return source


def _options(data: Data) -> ReadOptions:
    return ReadOptions(
        format=data.format,
        encoding=data.encoding,
        delimiter=data.delimiter,
        quoting=data.quoting,
        header=data.header,
        skip_rows=data.skip_rows,
        sheet=data.sheet,
        columns=tuple(column for column in (data.text, data.label) if column is not None),
    )
