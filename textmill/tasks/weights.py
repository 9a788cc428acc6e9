"""What config keys such as train.label_weights mean: `{name: weight}`, `balanced`, or None for equal weights."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from textmill.data.labels import label_key
from textmill.runtime.text import listed

if TYPE_CHECKING:
    from textmill.config.schema import Config


def label_weights(wanted: str | Mapping[str, float] | None, labels: list[str], counts: NDArray[Any]) -> NDArray[Any]:
    """The weight of each label. `counts` says how often training has it."""
    if isinstance(wanted, str):
        return np.asarray(counts.sum() / (np.count_nonzero(counts) * np.maximum(counts, 1)))
    by_key = {label_key(label): weight for label, weight in (wanted or {}).items()}
    return np.array([by_key.get(label_key(label), 1.0) for label in labels])


def named_weights(config: Config, key: str) -> list[dict[str, float]]:
    """Each `{name: weight}` that some trial gives to this key of `train`."""
    choices = config.sweep.get(f"train.{key}", [getattr(config.train, key)])
    return [{str(name): weight for name, weight in one.items()} for one in choices if isinstance(one, dict)]


def unknown_weights(config: Config, key: str, labels: list[str]) -> list[str]:
    """A warning if this key of `train` names a label that the data lacks."""
    keys = set(map(label_key, labels))
    if unknown := sorted({name for one in named_weights(config, key) for name in one if label_key(name) not in keys}):
        return [f"train.{key} names {listed(unknown)}, which the data doesn't have. It has {listed(labels)}."]
    return []
