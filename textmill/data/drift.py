"""Measures how the data differs from the champion's, and whether that should stop the run."""

from pydantic import BaseModel

from textmill.config.schema import DriftLimits
from textmill.data.labels import label_key
from textmill.data.profile import Profile
from textmill.data.splits import Ids, is_among
from textmill.runtime.privacy import listed_cells
from textmill.runtime.text import listed

# Without a limit, drift past these is worth a warning.
_NOTABLE = DriftLimits(
    max_rows_lost=0.25, max_class_shift=0.1, max_length_ratio=1.5, new_labels="stop", vanished_labels="stop"
)


class Drift(BaseModel):
    """How data.train differs from the champion's. Each pair is (then, now)."""

    rows: tuple[int, int]
    rows_lost: float
    class_shares: dict[str, tuple[float, float]]
    class_shift: float
    new_labels: list[str]
    vanished_labels: list[str]
    median_characters: tuple[float, float]


def measure(then: Profile, texts_then: Ids, now: Profile, texts_now: Ids) -> Drift:
    """Return the drift from the champion's data to this run's, given the profile and the text ids of each."""
    names = {label_key(label): label for label in [*then.classes, *now.classes]}
    before = _class_shares(then)
    after = _class_shares(now)
    shares = {label: (before.get(key, 0.0), after.get(key, 0.0)) for key, label in sorted(names.items())}
    return Drift(
        rows=(then.rows, now.rows),
        rows_lost=float(1 - is_among(texts_then, texts_now).mean()),
        class_shares=shares,
        class_shift=sum(abs(old - new) for old, new in shares.values()) / 2,
        new_labels=[label for label, (old, _) in shares.items() if not old],
        vanished_labels=[label for label, (_, new) in shares.items() if not new],
        median_characters=(then.median_characters, now.median_characters),
    )


def drift_warnings(drift: Drift) -> list[str]:
    """Return a warning for each kind of drift that is large, whatever limits the config sets."""
    return [f"Drift: {finding}." for finding in exceeded_limits(drift, _NOTABLE).values()]


def exceeded_limits(drift: Drift, limits: DriftLimits) -> dict[str, str]:
    """Return a description of each kind of drift that is past its limit, by the limit's key."""
    old, new = drift.median_characters
    figures = {
        "max_rows_lost": (drift.rows_lost, f"{drift.rows_lost:.0%} of the champion's rows are gone"),
        "max_class_shift": (drift.class_shift, f"the class shares moved by {drift.class_shift:.0%}"),
        "max_length_ratio": (max(old / new, new / old), f"the median length went from {old:g} to {new:g} characters"),
    }
    found = {}
    for key, (figure, finding) in figures.items():
        limit = getattr(limits, key)
        if limit is not None and figure > limit:
            found[key] = finding
    if limits.new_labels == "stop" and drift.new_labels:
        found["new_labels"] = f"there are new labels: {listed_cells(drift.new_labels)}"
    if limits.vanished_labels == "stop" and drift.vanished_labels:
        found["vanished_labels"] = f"there are labels that vanished: {listed(drift.vanished_labels)}"
    return found


def _class_shares(profile: Profile) -> dict[str, float]:
    return {label_key(label): rows / profile.rows for label, rows in profile.classes.items()}
