"""Each test row's outcome as people read it, and the rows that a reviewer should look at."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

PREDICTIONS_FILE = "test_predictions.csv"
"""The artifact of a run that has every row's answers."""

Spans = Sequence[tuple[int, int, str]]
"""The start, end and name of each marked part of a text."""


@dataclass(frozen=True)
class Answers:
    """Each row's expected answer and the one that a model gave. It has `correct`, `errors` or both."""

    expected: NDArray[Any]
    given: NDArray[Any]
    correct: NDArray[Any] | None
    """None if an answer is only nearer or further off, as a number is."""
    confidence: NDArray[Any] | None = None
    errors: NDArray[Any] | None = None
    """How far off each answer is. Where that is given, it says more than `correct`."""
    are_edits: bool = False
    """Whether the answers are rewritings of the text, to be shown as word diffs."""
    spans: tuple[Sequence[Spans], Sequence[Spans]] | None = None
    """Each row's expected and given spans, if the answers are to be shown as marks in the text."""


def notable_rows(new: Answers, old: Answers | None, among: NDArray[Any] | None = None) -> dict[str, NDArray[Any]]:
    """Return the numbers of the rows that got worse than in `old`, that got better, and that are wrong, by kind.

    The most striking come first. `among` is a mask of the rows to consider.
    """
    # For each kind: which rows are of it, and how striking each is.
    kinds: dict[str, tuple[NDArray[Any], NDArray[Any]]] = {}
    if new.errors is not None:
        if old and old.errors is not None:
            growth = new.errors - old.errors
            kinds = {"worse_rows": (growth > 0, growth), "better_rows": (growth < 0, -growth)}
        kinds["largest_errors"] = (new.errors > 0, new.errors)
    elif new.correct is not None:
        confidence = np.zeros(len(new.correct)) if new.confidence is None else new.confidence
        if old and old.correct is not None:
            kinds["broken_rows"] = (old.correct & ~new.correct, confidence)
            kinds["fixed_rows"] = (new.correct & ~old.correct, confidence)
        kinds["mistakes"] = (~new.correct, confidence)
    found = {}
    for kind, (chosen, weight) in kinds.items():
        rows = np.flatnonzero(chosen if among is None else chosen & among)
        found[kind] = rows[np.argsort(-weight[rows], kind="stable")]
    return found
