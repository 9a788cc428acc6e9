"""The trials that a config's `sweep` stands for."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

from textmill.config.schema import Config
from textmill.config.validation import key_names, nearest_key, validate
from textmill.runtime.errors import UserError

MOST_TRIALS = 100


def trial_overrides(config: Config) -> list[dict[str, Any]]:
    """Return the overrides of each trial, with the last key changing fastest. Without a sweep that is `[{}]`."""
    return [dict(zip(config.sweep, point, strict=True)) for point in itertools.product(*config.sweep.values())]


def trial_config(config: Config, overrides: Mapping[str, Any]) -> Config:
    """Return the validated config of one trial: `config` with that trial's overrides, and without its sweep."""
    values = config.model_dump(exclude_unset=True, exclude={"sweep"})
    for key, value in overrides.items():
        section, leaf = key.split(".")
        values.setdefault(section, {})[leaf] = value
    return validate(type(config), values, "sweep")


def check_sweep(config: Config) -> None:
    """Raise UserError if the sweep has a key that can't be swept, too many trials, or an invalid value."""
    known = key_names(type(config))
    for key in config.sweep:
        if key not in known:
            raise UserError(f"sweep: {key} is not a known key. {nearest_key(key, known)}")
        if not key.startswith("train.") and key not in ("model.freeze_backbone", "model.lora"):
            raise UserError(
                f"sweep: {key} can't be swept, since all trials share their tokens and are judged alike. "
                "Sweep keys under train, model.freeze_backbone or model.lora."
            )
    if (count := math.prod(map(len, config.sweep.values()))) > MOST_TRIALS:
        raise UserError(f"sweep: the grid has {count:,} trials, and the limit is {MOST_TRIALS}. List fewer values.")
    for overrides in trial_overrides(config):
        trial_config(config, overrides)
