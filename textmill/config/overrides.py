"""Applies overrides, such as `--set train.epochs=2`, to a config's values."""

import copy
import os
from collections.abc import Mapping, Sequence
from typing import Any

from textmill.config.yaml_text import parse_yaml
from textmill.runtime.errors import UserError

Overrides = Mapping[str, Any] | Sequence[str]
"""Dotted keys with their values, or `a.b=value` strings whose values are YAML."""


def apply_overrides(values: Mapping[str, Any], overrides: Overrides) -> dict[str, Any]:
    """Return a copy of a config's values with the overrides applied. Top-level keys that are null are left out."""
    result = copy.deepcopy(dict(values))
    pairs = overrides.items() if isinstance(overrides, Mapping) else map(_parse_override, overrides)
    for key, value in pairs:
        # What follows `sweep.` or `label_weights.` is one key, whatever dots it holds.
        most_sections = 1 if key.startswith("sweep.") else 2
        *sections, leaf = key.split(".", most_sections)
        parent = result
        for section in sections:
            if not isinstance(parent.get(section), dict):
                parent[section] = {}
            parent = parent[section]
        is_whole_section = not sections and key != "sweep" and isinstance(value, dict)
        if is_whole_section and isinstance(parent.get(key), dict):
            value = parent[key] | value  # {gate: {margin: 0.01}} must not drop the gate's other keys
        parent[leaf] = os.fspath(value) if isinstance(value, os.PathLike) else value
    return {key: value for key, value in result.items() if value is not None}


def _parse_override(text: str) -> tuple[str, Any]:
    """Split `key=value`, and parse the value as YAML."""
    key, equals, value = text.partition("=")
    key = key.strip()
    if not equals or not key:
        raise UserError(f"--set {text}: write it as key=value, such as train.epochs=2.")
    if value in (",", "|", "\t", " "):  # a delimiter, which YAML would refuse or drop
        return key, value
    try:
        return key, parse_yaml(value, f"--set {key}")
    except UserError:
        if key.startswith("data.") and value.startswith("*"):  # a glob, which is not valid YAML
            return key, value
        raise
