"""How the data differs from the champion's, and whether that should stop the run."""

import numpy as np
from pydantic import BaseModel

from textmill.config.schema import DriftLimits
from textmill.data.labels import label_key
from textmill.data.profile import Profile
from textmill.data.splits import Ids
from textmill.runtime.text import listed

# Without a limit, drift past these is worth a warning.
_NOTABLE = DriftLimits(
    max_rows_lost=0.25, max_class_shift=0.1, max_length_ratio=1.5, new_labels="stop", vanished_labels="stop"
)


class Drift(BaseModel):
    """Against the champion's data. Pairs are then and now."""

    rows: tuple[int, int]
    rows_lost: float
    class_shares: dict[str, tuple[float, float]]
    class_shift: float
    new_labels: list[str]
    vanished_labels: list[str]
    median_characters: tuple[float, float]


def measure(then: Profile, texts_then: Ids, now: Profile, texts_now: Ids) -> Drift:
    names = {label_key(label): label for label in [*then.classes, *now.classes]}
    before, after = (
        {label_key(label): rows / side.rows for label, rows in side.classes.items()} for side in (then, now)
    )
    shares = {label: (before.get(key, 0.0), after.get(key, 0.0)) for key, label in sorted(names.items())}
    return Drift(
        rows=(then.rows, now.rows),
        rows_lost=float(1 - np.isin(texts_then, texts_now).mean()),
        class_shares=shares,
        class_shift=sum(abs(old - new) for old, new in shares.values()) / 2,
        new_labels=[label for label, (old, _) in shares.items() if not old],
        vanished_labels=[label for label, (_, new) in shares.items() if not new],
        median_characters=(then.median_characters, now.median_characters),
    )


def notable(drift: Drift) -> list[str]:
    return [f"Drift: {finding}." for finding in breaches(drift, _NOTABLE).values()]


def breaches(drift: Drift, limits: DriftLimits) -> dict[str, str]:
    """What is past its limit, by the limit's key."""
    old, new = drift.median_characters
    figures = {
        "max_rows_lost": (drift.rows_lost, f"{drift.rows_lost:.0%} of the champion's rows are gone"),
        "max_class_shift": (drift.class_shift, f"the class shares moved by {drift.class_shift:.0%}"),
        "max_length_ratio": (max(old / new, new / old), f"the median length went from {old:g} to {new:g} characters"),
    }
    found = {
        key: finding
        for key, (figure, finding) in figures.items()
        if getattr(limits, key) is not None and figure > getattr(limits, key)
    }
    for key, words in (("new_labels", "new labels"), ("vanished_labels", "labels that vanished")):
        if getattr(limits, key) == "stop" and getattr(drift, key):
            found[key] = f"there are {words}: {listed(getattr(drift, key))}"
    return found
