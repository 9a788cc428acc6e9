"""Applies overrides, such as `--set train.epochs=2`, to a config's values."""

import copy
import os
from collections.abc import Mapping, Sequence
from typing import Any

from textmill.config.yaml_text import parse_yaml
from textmill.runtime.errors import UserError

Overrides = Mapping[str, Any] | Sequence[str]
"""Dotted keys with their values, or `a.b=value` strings whose values are YAML."""


def overridden(values: Mapping[str, Any], overrides: Overrides) -> dict[str, Any]:
    result = copy.deepcopy({key: value for key, value in values.items() if value is not None})
    pairs = overrides.items() if isinstance(overrides, Mapping) else map(_parse_override, overrides)
    for key, value in pairs:
        # What follows `sweep.` or `label_weights.` is one key, whatever dots it holds.
        *sections, leaf = key.split(".", 1 if key.startswith("sweep.") else 2)
        place = result
        for section in sections:
            if not isinstance(place.get(section), dict):
                place[section] = {}
            place = place[section]
        if not sections and key != "sweep" and isinstance(value, dict) and isinstance(place.get(key), dict):
            value = place[key] | value  # {gate: {margin: 0.01}} must not drop the gate's other keys
        place[leaf] = os.fspath(value) if isinstance(value, os.PathLike) else value
    return result


def _parse_override(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    key = key.strip()
    if not equals or not key:
        raise UserError(f"--set {text}: write it as key=value, such as train.epochs=2.")
    try:
        return key, value if value in (",", "|", "\t", " ") else parse_yaml(value, f"--set {key}")
    except UserError:
        if key.startswith("data.") and value.startswith("*"):  # a glob, which is not valid YAML
            return key, value
        raise
