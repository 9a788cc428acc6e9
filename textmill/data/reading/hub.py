"""Reads Hugging Face data sets: `hf://` names and `save_to_disk` folders."""

import json
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from textmill.data.reading.columnar import class_labels, from_arrow
from textmill.data.reading.table import Part
from textmill.runtime.errors import TextmillError, UserError

_SCHEME = "hf://"
_HUB_SOURCE = re.compile(r"hf://(?:datasets/)?(?P<path>[\w.-]+/[\w.-]+)(?:/(?P<name>[^/@]+))?/?(?:@(?P<revision>.+))?")
SPLIT_NAMES = {
    "train": ("train", "training"),
    "validation": ("validation", "valid", "val", "dev"),
    "test": ("test", "testing"),
}


def is_dataset(source: str) -> bool:
    return source.startswith(_SCHEME) or _saved_folder(source) is not None


def offered_splits(source: str) -> set[str]:
    """Which of "validation" and "test" the source brings itself."""
    names = _split_names(source) or ()
    # A lone split is the data to train on, whatever its name.
    return {split for split in ("validation", "test") if len(names) > 1 and _match(split, names)}


def read_dataset(source: str, split: str) -> Part:
    names = _split_names(source)
    name = None if names is None else _choose(split, names, source)
    folder = _saved_folder(source)
    with _explained(source):
        import datasets

        if folder is None:
            dataset = datasets.load_dataset(**_hub_arguments(source), split=name)
        else:
            saved = folder / _entry(name) if name else folder
            for file in json.loads((saved / "state.json").read_bytes())["_data_files"]:
                _entry(file["filename"])
            dataset = datasets.Dataset.load_from_disk(str(saved))
    classes = class_labels(dataset.features.to_dict())
    place = source if folder is None else folder.absolute().name
    description = "Hugging Face data set" + (f", split {name}" if name else "")
    return from_arrow(dataset.with_format("arrow")[:], f"{place} ({name})" if name else place, description, classes)


def _saved_folder(source: str) -> Path | None:
    folder = Path(source).expanduser() if source.startswith("~/") else Path(source)
    try:
        is_single = (folder / "state.json").is_file() and (folder / "dataset_info.json").is_file()
        return folder if is_single or (folder / "dataset_dict.json").is_file() else None
    except OSError:
        return None


def _entry(name: str) -> str:
    """A name from the folder's own index, which `datasets` would follow anywhere. "::" chains fsspec's URLs."""
    if name == ".." or re.search(r"[/\\]|::", name):
        raise ValueError(f"its index names {name!r}, which is not an entry of the folder")
    return name


def _split_names(source: str) -> list[str] | None:
    """None for a source that has no splits of its own."""
    if source.startswith(_SCHEME):
        arguments = _hub_arguments(source)
        with _explained(source):
            import datasets

            # The builder, unlike get_dataset_split_names, falls back on the cache when the Hub is away.
            builder = datasets.load_dataset_builder(**arguments)
            return [str(name) for name in builder.info.splits or builder.config.data_files]
    folder = _saved_folder(source)
    if folder is None or not (index := folder / "dataset_dict.json").is_file():
        return None
    with _explained(source):
        return [str(name) for name in json.loads(index.read_bytes())["splits"]]


def _match(split: str, names: Collection[str]) -> str | None:
    by_spelling = {name.lower(): name for name in names}
    return next((by_spelling[alias] for alias in SPLIT_NAMES.get(split, (split,)) if alias in by_spelling), None)


def _choose(split: str, names: list[str], source: str) -> str:
    if name := _match(split, names):
        return name
    if len(names) == 1 and split == "train":
        return names[0]
    raise UserError(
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
def _explained(source: str) -> Iterator[None]:
    """Turns the failures of `datasets` into plain words."""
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
