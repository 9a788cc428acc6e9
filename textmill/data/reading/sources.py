"""Finds the local files that a path, folder or glob stands for."""

import difflib
import glob
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePath

from textmill.runtime.errors import UserError

DELTA_LOG = "_delta_log"
YAML_SUFFIXES = (".yaml", ".yml")
_SIDE_FOLDERS = frozenset({"__MACOSX", "__pycache__", "_temporary", "_spark_metadata"})
_SIDE_FILE = re.compile(
    r"_[^.]*|~\$.*|.*~|thumbs\.db|desktop\.ini|.*_\$folder\$|.*\.(crc|tmp|csv\.metadata|ya?ml|py|ipynb)"
    r"|(readme|licen[cs]e|notice|changelog|citation)(\.(md|txt|rst|cff))?",
    re.IGNORECASE,
)


def source_files(source: str) -> list[Path]:
    """Return the data files of a source, sorted. A file that is named outright is never left out."""
    path = Path(os.path.expanduser(source))  # noqa: PTH111 - Path.expanduser raises on Excel's "~$book.xlsx"
    try:
        if path.is_dir():
            files = _data_files(_walk(path, frozenset()))
        elif path.exists():
            return [path]
        elif glob.has_magic(source):
            files = _data_files(_expand_glob(path))
        else:
            raise UserError(_not_found_message(path))
        _refuse_delta_tables(path, files)
    except OSError as error:
        raise unreadable_error(error, source) from error
    if not files:
        cause = f"The folder {source} holds no data files" if path.is_dir() else f"No data file matches {source}"
        raise UserError(f"{cause}.\nCheck the path. Hidden files, READMEs and markers such as _SUCCESS don't count.")
    return sorted(set(files))


def source_root(source: str) -> Path:
    """Return the folder that the names of a source's files are relative to."""
    path = Path(os.path.expanduser(source))  # noqa: PTH111
    if path.exists():
        return path if path.is_dir() else path.parent
    return next(parent for parent in path.parents if not glob.has_magic(str(parent)))


def is_side_file(relative: PurePath) -> bool:
    """Return whether a path inside a folder or archive is a marker, a lock or documentation rather than data."""
    return any(map(_is_side_folder, relative.parts)) or _SIDE_FILE.fullmatch(relative.name) is not None


def is_rasa_yaml(data: bytes) -> bool:
    """Return whether YAML holds Rasa's training examples, and so is data. Any other is a config."""
    return re.search(rb"(\A(\xef\xbb\xbf)?|[\r\n])nlu:", data) is not None


def unreadable_error(error: OSError, place: str) -> UserError:
    """Return the error to raise for a file that can't be read."""
    return UserError(f"{error.filename or place} cannot be read: {error.strerror or error}.\nCheck its permissions.")


def delta_table_error(table: PurePath) -> UserError:
    """Return the error to raise for a Delta table."""
    return UserError(
        f"{table} is a Delta table, whose files also hold the rows that were changed or deleted.\n"
        "Export its current version as plain Parquet."
    )


def _refuse_delta_tables(source: Path, files: list[Path]) -> None:
    """Raise UserError if the source is a Delta table, a folder that holds one, or a partition or glob inside one."""
    folders = {file.parent for file in files} or {source}
    candidates: set[Path] = set()
    for folder in map(Path.resolve, folders):
        candidates.update([folder, *folder.parents])
    for folder in sorted(candidates):
        if (folder / DELTA_LOG).is_dir():
            raise delta_table_error(folder)


def _data_files(files: Iterable[Path]) -> list[Path]:
    """Return the files that are no side files, or if there is none, those of Rasa."""
    files = list(files)
    if found := [file for file in files if not is_side_file(PurePath(file.name))]:
        return found
    yaml_files = [file for file in files if file.suffix in YAML_SUFFIXES and not file.name.startswith(".")]
    return [file for file in yaml_files if is_rasa_yaml(file.read_bytes())]


def _is_side_folder(name: str) -> bool:
    return name in _SIDE_FOLDERS or (name.startswith(".") and name != "..")


def _walk(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
    """Yield the files below a folder. `above` holds the folders on the way to it, to stop a loop of links."""
    # Not rglob, which skips linked and unreadable folders without a word.
    real = folder.resolve()
    if real in above:
        return
    for path in folder.iterdir():
        if path.is_dir():
            if not _is_side_folder(path.name):
                yield from _walk(path, above | {real})
        else:
            yield path


def _expand_glob(pattern: Path) -> Iterator[Path]:
    root = source_root(str(pattern))
    for match in map(Path, glob.iglob(str(pattern), recursive=True)):  # noqa: PTH207 - patterns may be absolute
        relative = match.relative_to(root)
        if not any(map(_is_side_folder, relative.parts)):
            yield from _walk(match, frozenset()) if match.is_dir() else [match]


def _not_found_message(path: Path) -> str:
    siblings = [entry.name for entry in path.parent.iterdir()] if path.parent.is_dir() else []
    near = difflib.get_close_matches(path.name, siblings, n=1)
    cure = f"Did you mean {path.with_name(near[0])}?" if near else "Check the path."
    return f"There is no file or folder {path.absolute()}.\n{cure}"
