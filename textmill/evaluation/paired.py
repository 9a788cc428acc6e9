"""The results of the challenger, the champion and the baselines on the same test rows, whole and by slice."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pydantic import BaseModel

from textmill.data.extras import SLICE_PREFIX
from textmill.data.splits import value_counts
from textmill.evaluation.metrics import Arrays, Metric, defined, load_arrays, save_arrays, score, subset

CHALLENGER = "challenger"
CHAMPION = "champion"
ANCHOR = "anchor"
"""The earlier champion that gate.margin is also counted from, so that losses don't add up."""
_MOST_VALUES = 50
_FILE = "contest.npz"


class Slice(BaseModel):
    """The challenger's scores on the test rows that share one value of a column."""

    column: str
    value: str
    rows: int
    metrics: dict[str, float]
    compared_rows: int = 0
    gain: float | None = None
    """Over the champion, by the gate's metric."""


@dataclass(frozen=True)
class PairedResults:
    """The per-row statistics of the challenger, the champion and the baselines."""

    statistics: dict[str, Arrays]
    """By model name, on every test row."""
    compared: NDArray[Any]
    """Which of the rows no model has trained on."""

    def on_compared(self, model: str) -> Arrays:
        """Return one model's statistics on the compared rows."""
        return self.statistics[model] if self.compared.all() else subset(self.statistics[model], self.compared)

    def scoreboard(self, metrics: Mapping[str, Metric]) -> dict[str, dict[str, float]]:
        """Return each model's scores on the compared rows."""
        return {name: defined(score(metrics, self.on_compared(name))) for name in self.statistics}

    def head_to_head(self, metric: Metric, rows: NDArray[Any]) -> dict[str, float]:
        """Return the challenger's and the champion's score on those of `rows` that are compared.

        The result is empty if there is no champion, or if these rows can't tell the two apart.
        """
        rows = rows & self.compared
        if CHAMPION not in self.statistics or not rows.any():
            return {}
        if not metric.can_judge(subset(self.statistics[CHALLENGER], rows)):
            return {}
        scores: dict[str, float] = {}
        for name in (CHALLENGER, CHAMPION):
            scores |= score({name: metric}, subset(self.statistics[name], rows))
        return scores if all(map(math.isfinite, scores.values())) else {}

    def slices(
        self, rows: pa.Table, metrics: Mapping[str, Metric], gate_metric: Metric, nameable: pa.Table | None = None
    ) -> list[Slice]:
        """Return the challenger's scores, and its gain over the champion, on each slice of the test rows."""
        found = []
        for column, value, inside in slice_masks(rows, nameable):
            both = self.head_to_head(gate_metric, inside)
            found.append(
                Slice(
                    column=column,
                    value=value,
                    rows=int(inside.sum()),
                    metrics=defined(score(metrics, subset(self.statistics[CHALLENGER], inside))),
                    compared_rows=int((inside & self.compared).sum()),
                    gain=gate_metric.gain(both[CHALLENGER], both[CHAMPION]) if both else None,
                )
            )
        return found

    def save(self, folder: Path) -> None:
        """Write the results to one file in `folder`."""
        flat = {"compared": self.compared}
        for model, arrays in self.statistics.items():
            flat |= {f"{model}/{name}": values for name, values in arrays.items()}
        save_arrays(folder / _FILE, flat)

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Return the results that `save` wrote to `folder`."""
        flat = load_arrays(folder / _FILE)
        compared = flat.pop("compared")
        statistics: dict[str, Arrays] = {}
        for key, values in flat.items():
            model, _, name = key.partition("/")
            statistics.setdefault(model, {})[name] = values
        return cls(statistics, compared)


def slice_masks(rows: pa.Table, nameable: pa.Table | None = None) -> Iterator[tuple[str, str, NDArray[Any]]]:
    """Yield the column, the value and the mask of rows of each slice, and then of three slices by text length.

    A column's rarest values, past the first 50, are one slice. If `nameable` rows are given, a value that they lack
    is hidden behind a number.
    """
    for name in rows.column_names:
        if name.startswith(SLICE_PREFIX):
            counts = value_counts(rows[name])
            common = sorted(counts, key=lambda value: (-counts[value], value))[:_MOST_VALUES]
            place = pc.fill_null(pc.index_in(rows[name], pa.array(common, rows[name].type)), len(common)).to_numpy()
            hidden: set[str] = set()
            if nameable is not None:
                shown = value_counts(nameable[name]) if name in nameable.column_names else {}
                hidden = {value for value in common if value and value not in shown}
            titles = [
                f"(value {rank})" if value in hidden else value or "(empty)" for rank, value in enumerate(common, 1)
            ]
            titles.append("(all others)")
            for number in np.unique(place):
                yield name.removeprefix(SLICE_PREFIX), titles[number], place == number

    lengths = pc.utf8_length(rows["text"]).to_numpy()
    third = np.searchsorted(np.quantile(lengths, [1 / 3, 2 / 3], method="lower"), lengths)
    for number in np.unique(third):
        inside = third == number
        yield "text length", f"{lengths[inside].min():,} to {lengths[inside].max():,} characters", inside
