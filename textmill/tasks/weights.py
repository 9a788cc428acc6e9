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
    """Return the weight of each label.

    `wanted` is the key's value, and `counts` says how often training has each label.
    """
    if isinstance(wanted, str):
        return np.asarray(counts.sum() / (np.count_nonzero(counts) * np.maximum(counts, 1)))
    by_key = {label_key(label): weight for label, weight in (wanted or {}).items()}
    return np.array([by_key.get(label_key(label), 1.0) for label in labels])


def named_weights(config: Config, key: str) -> list[dict[str, float]]:
    """Return each `{name: weight}` that some trial gives to this key of `train`."""
    choices = config.sweep.get(f"train.{key}", [getattr(config.train, key)])
    return [{str(name): weight for name, weight in choice.items()} for choice in choices if isinstance(choice, dict)]


def unknown_weight_warnings(config: Config, key: str, labels: list[str]) -> list[str]:
    """Return a warning if this key of `train` names a label that the data lacks."""
    known = set(map(label_key, labels))
    unknown = {name for weights in named_weights(config, key) for name in weights if label_key(name) not in known}
    if not unknown:
        return []
    return [f"train.{key} names {listed(sorted(unknown))}, which the data doesn't have. It has {listed(labels)}."]
