"""From a config file or a data file, plus overrides, to a validated config."""

import glob
import os
import re
from collections.abc import Iterator, Mapping
from datetime import datetime
from pathlib import Path, PurePosixPath
from typing import Any

from textmill.config.macros import MACRO, fill_time_macros
from textmill.config.overrides import Overrides, apply_overrides
from textmill.config.schema import UNFIT_FOR_NAME, Config
from textmill.config.sweep import check_sweep
from textmill.config.validation import validate
from textmill.config.yaml_text import read_yaml
from textmill.data.reading.sources import YAML_SUFFIXES, is_rasa_yaml
from textmill.evaluation.settings import check_metric_names
from textmill.runtime.environment import is_remote
from textmill.runtime.errors import UserError
from textmill.tasks import get_task

_EXAMPLES = Path(__file__).parent.parent / "examples"
_LONGEST_NAME = 120


def load_config(target: str | os.PathLike[str], overrides: Overrides = (), *, keep_macros: bool = False) -> Config:
    """Return the validated config of a YAML file or a data file, with its overrides.

    Paths in a file are relative to that file, and paths in overrides to the working folder.

    Time macros in them are filled in, unless they are to be kept for runs that start later.
    """
    target = os.fspath(target)
    if _is_config_file(target):
        path = _expand_home(target)
        values = read_yaml(path)
        folder = path.absolute().parent
    else:
        values = {"data": {"train": target}}
        folder = Path.cwd()
    keys = path_keys(_schema(apply_overrides(values, overrides)))
    values = _resolve_paths(values, keys, folder)
    values = _resolve_paths(apply_overrides(values, overrides), keys, Path.cwd())
    values.setdefault("name", _default_name(target))
    filled = with_macros_filled(values)  # which also checks them
    place = f"{target} with its overrides" if overrides else target
    return checked_config(values if keep_macros else filled, place)


def checked_config(values: Mapping[str, Any], place: str) -> Config:
    """Validate a config's values, and return the config. `place` says in a UserError where they came from."""
    for section, leaf, location in _locations(values, path_keys(_schema(values))):
        if is_remote(location):
            _require_readable(f"{section}.{leaf}", location)
    config = validate(_schema(values), values, place)
    check_sweep(config)
    task = get_task(config.task)
    check_metric_names(config, task.possible_metrics())
    for key in ("must_pass", "max_broken"):
        if getattr(config.gate, key) is not None and not (task.has_answers and task.is_right_or_wrong):
            raise UserError(f"gate.{key} needs rows that are right or wrong, which {config.task} lacks. Leave it out.")
    if config.export.format and not task.is_exportable:
        raise UserError(f"The models of {config.task} can't be exported to ONNX. Leave out export.format.")
    return config


def with_macros_filled(values: Mapping[str, Any], scheduled: datetime | None = None) -> dict[str, Any]:
    """Return the values with the time macros in their paths filled in."""
    return fill_time_macros(values, path_keys(_schema(values)), scheduled)


def path_keys(schema: type[Config]) -> list[str]:
    """Return the dotted keys whose values may be paths."""
    data: Any = schema.model_fields["data"].annotation
    return [*(f"data.{key}" for key in data.path_keys), "gate.must_pass", "model.name"]


def _is_config_file(target: str) -> bool:
    if not target.lower().endswith(YAML_SUFFIXES) or is_remote(target):
        return False
    path = _expand_home(target)
    return not (path.is_file() and os.access(path, os.R_OK) and is_rasa_yaml(path.read_bytes()))


def _schema(values: Mapping[str, Any]) -> type[Config]:
    """Return the config class of the task that the values name."""
    return get_task(values.get("task", "classify")).config


def example_config(name: str) -> Path:
    """Return the config file of a bundled example."""
    examples = {path.stem: path for path in _EXAMPLES.glob("*.yaml")}
    if name not in examples:
        raise UserError(f"There is no example {name!r}. The examples are: {', '.join(sorted(examples))}.")
    return examples[name]


def _locations(values: Mapping[str, Any], keys: list[str]) -> Iterator[tuple[str, str, str]]:
    """Yield the section, key and value of each of `keys` that holds a string. `values` are not validated yet."""
    for section, leaf in (key.split(".") for key in keys):
        location = values[section].get(leaf) if isinstance(values.get(section), dict) else None
        if isinstance(location, str):
            yield section, leaf, location


def _resolve_paths(values: dict[str, Any], keys: list[str], folder: Path) -> dict[str, Any]:
    """Make the local paths under `keys` absolute, as seen from `folder`. Change `values`, and return them."""
    for section, leaf, location in _locations(values, keys):
        if not location or is_remote(location):
            continue
        given = _expand_home(location)
        path = folder / given
        if section == "model" and not path.is_dir() and not location.startswith((".", "~")):
            continue  # a Hub id
        if not path.exists() and glob.has_magic(location):
            path = Path(glob.escape(str(folder))) / given
        values[section][leaf] = os.path.normpath(path)
    return values


def _expand_home(location: str) -> Path:
    return Path(os.path.expanduser(location))  # noqa: PTH111 - pathlib raises for a file called ~reviews.csv


def _require_readable(key: str, location: str) -> None:
    """Raise UserError for a URL that textmill can't read, or that holds credentials.

    This comes before validation, whose messages quote the value, and before the URL can be compiled or stored.
    """
    schemes = ("s3://", "models:/") if key == "model.name" else ("s3://", "hf://")
    if not location.startswith(schemes):
        raise UserError(
            f"{key} starts with {location.partition(':')[0]}:, which textmill can't read. "
            f"Use a path on this machine, {' or '.join(schemes)}."
        )
    if re.match(r"\w+://[^/]*[:@]", location) or re.search(r"\?[\w-]+=", location):
        raise UserError(f"{key} holds a user, a password or a query. Remove it: credentials come from the environment.")


def _default_name(target: str) -> str:
    """Return a model's name for a config that gives none: the stem of the file, or a glob's folder."""
    target = MACRO.sub("*", target)
    path = PurePosixPath(target if is_remote(target) else Path(target).resolve().as_posix())
    while not Path(path).exists() and glob.has_magic(path.name):
        path = path.parent
    stem = PurePosixPath(path.name.removesuffix(".gz")).stem
    return UNFIT_FOR_NAME.sub("-", stem.strip(". "))[:_LONGEST_NAME] or "model"
