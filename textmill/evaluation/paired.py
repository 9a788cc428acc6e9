"""The results of the challenger, the champion and the baselines on the same test rows, whole and by slice."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pydantic import BaseModel

from textmill.data.extras import SLICE_PREFIX
from textmill.data.splits import value_counts
from textmill.evaluation.metrics import Arrays, Metric, defined, load_arrays, save_arrays, score, subset

CHALLENGER, CHAMPION = "challenger", "champion"
_MOST_VALUES = 50


class Slice(BaseModel):
    column: str
    value: str
    rows: int
    metrics: dict[str, float]
    compared_rows: int = 0
    gain: float | None = None
    """Over the champion, by the gate's metric."""


@dataclass(frozen=True)
class PairedResults:
    statistics: dict[str, Arrays]
    """By contestant, on every test row."""
    compared: NDArray[Any]
    """Which of the rows no contestant has trained on."""

    def on_compared(self, contestant: str) -> Arrays:
        return subset(self.statistics[contestant], self.compared)

    def scoreboard(self, metrics: Mapping[str, Metric]) -> dict[str, dict[str, float]]:
        return {name: defined(score(metrics, self.on_compared(name))) for name in self.statistics}

    def head_to_head(self, metric: Metric, rows: NDArray[Any]) -> dict[str, float]:
        """Both models' scores on those of `rows` that are compared. Empty where there are none."""
        rows = rows & self.compared
        if (
            CHAMPION not in self.statistics
            or not rows.any()
            or not metric.can_judge(subset(self.statistics[CHALLENGER], rows))
        ):
            return {}
        scores = {name: score({"": metric}, subset(self.statistics[name], rows))[""] for name in (CHALLENGER, CHAMPION)}
        return scores if all(map(math.isfinite, scores.values())) else {}

    def slices(self, rows: pa.Table, metrics: Mapping[str, Metric], gate_metric: Metric) -> list[Slice]:
        found = []
        for column, value, inside in slice_masks(rows):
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
        flat = {f"{who}/{name}": values for who, arrays in self.statistics.items() for name, values in arrays.items()}
        save_arrays(folder / "contest.npz", {"compared": self.compared, **flat})

    @classmethod
    def load(cls, folder: Path) -> PairedResults:
        flat = load_arrays(folder / "contest.npz")
        compared, statistics = flat.pop("compared"), dict[str, "Arrays"]()
        for key, values in flat.items():
            who, _, name = key.partition("/")
            statistics.setdefault(who, {})[name] = values
        return cls(statistics, compared)


def slice_masks(rows: pa.Table) -> Iterator[tuple[str, str, NDArray[Any]]]:
    """Column, value and rows of each slice. A column's rarest values, past the first 50, are one slice."""
    for name in rows.column_names:
        if name.startswith(SLICE_PREFIX):
            counts = value_counts(rows[name])
            common = sorted(counts, key=lambda value: (-counts[value], value))[:_MOST_VALUES]
            place = pc.fill_null(pc.index_in(rows[name], pa.array(common, rows[name].type)), len(common)).to_numpy()
            for number in np.unique(place):
                value = common[number] or "(empty)" if number < len(common) else "(all others)"
                yield name.removeprefix(SLICE_PREFIX), value, place == number

    lengths = pc.utf8_length(rows["text"]).to_numpy()
    third = np.searchsorted(np.quantile(lengths, [1 / 3, 2 / 3], method="lower"), lengths)
    for number in np.unique(third):
        inside = third == number
        yield "text length", f"{lengths[inside].min():,} to {lengths[inside].max():,} characters", inside
