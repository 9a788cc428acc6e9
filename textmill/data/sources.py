"""Reads the sources that a config names."""

import dataclasses
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from textmill.config.schema import Data
from textmill.data.cache import Cache
from textmill.data.changing_sources import file_states, require_unchanged, retry_if_changed
from textmill.data.reading import ReadOptions, Table, offered_splits, source_files
from textmill.data.reading.exports import with_plain_labels
from textmill.data.reading.hub import download_hub_file, is_hub_file, missing_split_error
from textmill.data.spec import MUST_PASS, DataSpec
from textmill.runtime.environment import is_remote
from textmill.runtime.errors import UserError


def read_sources(
    spec: DataSpec, data: Data, scratch: Path, must_pass: str | None = None, cache: Cache | None = None
) -> dict[str, Table]:
    """Return the table of each split that has a source, be it named in the config or part of data.train.

    `must_pass` is gate.must_pass.
    """
    options = dataclasses.replace(read_options(data), cache=cache)
    held_out = {"validation": data.validation, "test": data.test}
    given = {split: source for split, source in held_out.items() if source is not None}

    def read(folder: Path) -> dict[str, Table]:
        with ExitStack() as held:  # to the end, so that the splits are of one moment
            local = held.enter_context(open_source(data.train, folder / "train"))
            tables = _read_splits(spec, data.train, local, data, options, "train", set(held_out) - set(given))
            for split, source in given.items():
                local = held.enter_context(open_source(source, folder / split))
                tables |= _read_splits(spec, source, local, data, options, split, set())
            if must_pass:
                local = held.enter_context(open_source(must_pass, folder / MUST_PASS))
                tables[MUST_PASS] = _read_splits(spec, must_pass, local, data, options, "test", set())["test"]
        return tables

    return retry_if_changed(read, scratch / "sources")


def read_test_source(spec: DataSpec, data: Data, scratch: Path) -> Table:
    """Return the table of data.train, read as data.test would be: of a source with splits, the test split."""

    def read(folder: Path) -> Table:
        with open_source(data.train, folder) as local:
            return _read_splits(spec, data.train, local, data, read_options(data), "test", set())["test"]

    return retry_if_changed(read, scratch / "sources")


@contextmanager
def open_source(source: str, scratch: Path) -> Iterator[str]:
    """Yield the source in a form that the reader can open: a remote file is downloaded, from S3 to `scratch`.

    Errors name the source, not its copy. Raise SourceChangedError if it is not the same at the end.
    """
    if source.startswith("s3://"):
        from textmill.store.s3_inputs import S3Input  # boto3 is slow to import

        remote = S3Input(source)
        try:
            with require_unchanged(source, remote.objects):
                yield remote.download(scratch)
        except UserError as error:
            bucket = source.removeprefix("s3://").split("/")[0]
            raise UserError(str(error).replace(str(scratch), f"s3://{bucket}")) from None
    elif is_hub_file(source):
        yield download_hub_file(source)
    elif is_remote(source):
        yield source
    else:
        with require_unchanged(source, lambda: file_states(source_files(source))):
            yield source


def _read_splits(
    spec: DataSpec, source: str, local: str, data: Data, options: ReadOptions, split: str, optional: set[str]
) -> dict[str, Table]:
    """Return the table of `split`, and of those `optional` splits that the source brings itself."""
    whole = spec.read(local, data, options, split)
    if own := whole.by_split():
        if split not in own:
            raise missing_split_error(source, split, list(own))
        tables = {name: own[name] for name in [split, *sorted(optional & set(own))]}
    else:
        offered = sorted(optional & offered_splits(local)) if optional else []
        tables = {split: whole} | {name: spec.read(local, data, options, name) for name in offered}
    tables = {name: dataclasses.replace(table, source=source) for name, table in tables.items()}
    return {name: with_plain_labels(table, options) if spec.is_labelled else table for name, table in tables.items()}


def read_options(data: Data) -> ReadOptions:
    """Return the reader's options from the config's `data` section."""
    return ReadOptions(
        format=data.format,
        encoding=data.encoding,
        delimiter=data.delimiter,
        quoting=data.quoting,
        header=data.header,
        skip_rows=data.skip_rows,
        sheet=data.sheet,
        columns=tuple(column for key in data.column_keys if (column := getattr(data, key)) is not None),
        splits_labels=data.splits_labels(),
        has_empty_answers=data.has_empty_answers,
    )
