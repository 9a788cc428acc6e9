"""The challenger, the champion and the baselines, scored on the same test rows."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from numpy.typing import NDArray

from textmill.evaluation.scores import defined, load_arrays, save_arrays, score, subset
from textmill.evaluation.slices import slice_masks
from textmill.records import Slice
from textmill.tasks.protocol import Metric

if TYPE_CHECKING:
    from textmill.tasks.protocol import Arrays

CHALLENGER, CHAMPION = "challenger", "champion"


@dataclass(frozen=True)
class Contest:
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
    def load(cls, folder: Path) -> Contest:
        flat = load_arrays(folder / "contest.npz")
        compared, statistics = flat.pop("compared"), dict[str, "Arrays"]()
        for key, values in flat.items():
            who, _, name = key.partition("/")
            statistics.setdefault(who, {})[name] = values
        return cls(statistics, compared)
