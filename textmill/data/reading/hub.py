"""Reads Hugging Face data sets, from `hf://` names and `save_to_disk` folders, and downloads files from the Hub."""

import glob
import json
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

from textmill.data.reading.columnar import class_labels, from_arrow
from textmill.data.reading.names import SPLIT_NAMES
from textmill.data.reading.table import Part
from textmill.runtime.errors import TextmillError, UserError
from textmill.runtime.privacy import unless_hidden

_SCHEME = "hf://"
_REPOSITORY = r"hf://(?:datasets/)?(?P<path>[\w.-]+/[\w.-]+)"
_HUB_DATASET = re.compile(_REPOSITORY + r"(?:/(?P<name>[^/@:]+))?/?(?::(?P<split>[\w.]+))?(?:@(?P<revision>.+))?")
# The Hub's own libraries put the revision before the file, and write its slashes as %2F.
_HUB_FILE = re.compile(
    _REPOSITORY + r"(?:@(?P<before>refs/(?:pr|convert)/\w+|[^/]+))?/(?P<file>[^@]+)(?:@(?P<after>.+))?"
)
# Configs have dots too, as in `3.0.0` and `20231101.en`.
_DATA_SUFFIX = re.compile(
    r"\.(csv|tsv|jsonl?|ndjson|parquet|arrow|txt|xlsx?|ods|spacy|ya?ml|gz|bz2|xz|zst|zip|tar|tgz)"
)
_FORMS = "hf://owner/dataset, optionally followed by /config, :split and @revision, or hf://owner/dataset/file.csv"


def is_dataset(source: str) -> bool:
    """Return whether the source is an `hf://` name or a `save_to_disk` folder."""
    return source.startswith(_SCHEME) or _saved_folder(source) is not None


def is_hub_file(source: str) -> bool:
    """Return whether the source names a file or a glob in a repository of the Hub, and not its data set."""
    if (parts := _HUB_FILE.fullmatch(source)) is None:
        return False
    file = PurePosixPath(parts["file"])
    if _DATA_SUFFIX.fullmatch(file.suffix.lower()) or glob.has_magic(parts["file"]):
        return True
    return _HUB_DATASET.fullmatch(source) is None


def download_hub_file(source: str) -> str:
    """Download the file, folder or glob that `is_hub_file` has found to the Hub's cache, and return it there."""
    from huggingface_hub import snapshot_download

    parts = _HUB_FILE.fullmatch(source)
    assert parts is not None
    file = parts["file"].rstrip("/")
    revision = unquote(parts["before"] or parts["after"] or "main")
    if file.startswith("/") or ".." in file.split("/"):
        raise UserError(f"{source} leads out of its repository. Write {_FORMS}.")
    with _with_plain_errors(source):
        # In the Hub's patterns, * crosses folders.
        patterns = [file.replace("**/", "*"), f"{file}/*"]
        folder = snapshot_download(parts["path"], repo_type="dataset", revision=revision, allow_patterns=patterns)
    if not glob.glob(file, root_dir=folder, recursive=True):  # noqa: PTH207 - Path.glob takes no trailing **
        raise UserError(f"{parts['path']} has no file {file} at the revision {revision}. Check the path on the Hub.")
    return f"{glob.escape(folder) if glob.has_magic(file) else folder}/{file}"


def offered_splits(source: str) -> set[str]:
    """Return which of "validation" and "test" the source brings itself."""
    names = _split_names(source) or ()
    # A lone split is the data to train on, whatever its name.
    return {split for split in ("validation", "test") if len(names) > 1 and _find_split(split, names)}


def read_dataset(source: str, split: str) -> Part:
    """Return the rows of one split of a data set, as text."""
    names = _split_names(source)
    name = None if names is None else _require_split("train" if _named_split(source) else split, names, source)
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
            names = [str(name) for name in builder.info.splits or builder.config.data_files]
        if (named := _named_split(source)) is None:
            return names
        if named not in names:
            raise UserError(f"{source} names no split of its data set. Use one of: {', '.join(names)}.")
        return [named]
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
    """Return the arguments by which `datasets` finds the data set of an `hf://` name."""
    parts = _HUB_DATASET.fullmatch(source)
    if parts is None:
        raise UserError(f"{source} does not name a Hub data set.\nWrite {_FORMS}.")
    return {key: parts[key] for key in ("path", "name", "revision")}


def _named_split(source: str) -> str | None:
    """Return the split that an `hf://` name ends with, which is then all of the source."""
    parts = _HUB_DATASET.fullmatch(source)
    return parts["split"] if parts else None


@contextmanager
def _with_plain_errors(source: str) -> Iterator[None]:
    """Turn the failures of `datasets` into errors that name the cure."""
    try:
        yield
    except (ConnectionError, TimeoutError) as error:
        raise TextmillError(f"The Hub cannot be reached for {source}: {error}") from error
    except (OSError, ValueError, KeyError, TypeError, RuntimeError) as error:
        cause = unless_hidden(" ".join(str(error).split())[:400])
        if source.startswith(_SCHEME):
            cure = "Check the name and the revision. A private or gated data set needs HF_TOKEN."
        else:
            cure = "The folder may be incomplete. Write it again with save_to_disk."
        raise UserError(f"{source} cannot be loaded: {cause}\n{cure}") from error
