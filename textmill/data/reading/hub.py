"""Reads Hugging Face data sets: `hf://` names and `save_to_disk` folders."""

import json
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from textmill.data.reading.columnar import class_labels, from_arrow
from textmill.data.reading.names import SPLIT_NAMES
from textmill.data.reading.table import Part
from textmill.runtime.errors import TextmillError, UserError

_SCHEME = "hf://"
_HUB_SOURCE = re.compile(r"hf://(?:datasets/)?(?P<path>[\w.-]+/[\w.-]+)(?:/(?P<name>[^/@]+))?/?(?:@(?P<revision>.+))?")


def is_dataset(source: str) -> bool:
    """Return whether the source is an `hf://` name or a `save_to_disk` folder."""
    return source.startswith(_SCHEME) or _saved_folder(source) is not None


def offered_splits(source: str) -> set[str]:
    """Return which of "validation" and "test" the source brings itself."""
    names = _split_names(source) or ()
    # A lone split is the data to train on, whatever its name.
    return {split for split in ("validation", "test") if len(names) > 1 and _find_split(split, names)}


def read_dataset(source: str, split: str) -> Part:
    """Return the rows of one split of a data set, as text."""
    names = _split_names(source)
    name = None if names is None else _require_split(split, names, source)
    folder = _saved_folder(source)
    with _with_plain_errors(source):
        import datasets  # slow to import

        if folder is None:
            dataset = datasets.load_dataset(**_hub_arguments(source), split=name)
        else:
            saved = folder / _checked_entry(name) if name else folder
            for file in json.loads((saved / "state.json").read_bytes())["_data_files"]:
                _checked_entry(file["filename"])
            dataset = datasets.Dataset.load_from_disk(str(saved))
    classes = class_labels(dataset.features.to_dict())
    place = source if folder is None else folder.absolute().name
    description = "Hugging Face data set"
    if name:
        place += f" ({name})"
        description += f", split {name}"
    return from_arrow(dataset.with_format("arrow")[:], place, description, classes)


def _saved_folder(source: str) -> Path | None:
    folder = Path(source).expanduser() if source.startswith("~/") else Path(source)
    try:
        is_single = (folder / "state.json").is_file() and (folder / "dataset_info.json").is_file()
        return folder if is_single or (folder / "dataset_dict.json").is_file() else None
    except OSError:
        return None


def _checked_entry(name: str) -> str:
    """Return a name from the folder's own index, or raise ValueError if it leads out of the folder.

    `datasets` would follow it anywhere. "::" chains fsspec's URLs.
    """
    if name == ".." or re.search(r"[/\\]|::", name):
        raise ValueError(f"its index names {name!r}, which is not an entry of the folder")
    return name


def _split_names(source: str) -> list[str] | None:
    """Return the names of the source's splits, or None if it has no splits of its own."""
    if source.startswith(_SCHEME):
        arguments = _hub_arguments(source)
        with _with_plain_errors(source):
            import datasets

            # The builder, unlike get_dataset_split_names, falls back on the cache when the Hub is away.
            builder = datasets.load_dataset_builder(**arguments)
            return [str(name) for name in builder.info.splits or builder.config.data_files]
    folder = _saved_folder(source)
    if folder is None or not (index := folder / "dataset_dict.json").is_file():
        return None
    with _with_plain_errors(source):
        return [str(name) for name in json.loads(index.read_bytes())["splits"]]


def _find_split(split: str, names: Collection[str]) -> str | None:
    """Return the data set's own name for a split, such as "dev" for validation, or None."""
    by_spelling = {name.lower(): name for name in names}
    return next((by_spelling[alias] for alias in SPLIT_NAMES.get(split, (split,)) if alias in by_spelling), None)


def _require_split(split: str, names: list[str], source: str) -> str:
    if name := _find_split(split, names):
        return name
    if len(names) == 1 and split == "train":
        return names[0]
    raise missing_split_error(source, split, names)


def missing_split_error(source: str, split: str, names: list[str]) -> UserError:
    """Return the error to raise for a source that has splits, but not this one."""
    return UserError(
        f"{source} has no {split} split. Its splits are: {', '.join(names)}.\n"
        f"Set data.{split} to another source, such as the folder or file of one split."
    )


def _hub_arguments(source: str) -> dict[str, Any]:
    parts = _HUB_SOURCE.fullmatch(source)
    if parts is None:
        raise UserError(
            f"{source} does not name a Hub data set.\nWrite hf://owner/dataset, "
            "optionally followed by /config and @revision."
        )
    return parts.groupdict()


@contextmanager
def _with_plain_errors(source: str) -> Iterator[None]:
    """Turn the failures of `datasets` into errors that name the cure."""
    try:
        yield
    except (ConnectionError, TimeoutError) as error:
        raise TextmillError(f"The Hub cannot be reached for {source}: {error}") from error
    except (OSError, ValueError, KeyError, TypeError, RuntimeError) as error:
        cause = " ".join(str(error).split())[:400]
        if source.startswith(_SCHEME):
            cure = "Check hf://owner/dataset/config@revision. A private or gated data set needs HF_TOKEN."
        else:
            cure = "The folder may be incomplete. Write it again with save_to_disk."
        raise UserError(f"{source} cannot be loaded: {cause}\n{cure}") from error
