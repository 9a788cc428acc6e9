"""Draws the report's plots as PNG. Labels are users' text, so nothing in them is read as mathematics."""

import io
import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, StrMethodFormatter
from mlflow.entities.model_registry import ModelVersion

from textmill.evaluation.figures import Curve, Scatter
from textmill.report.tables import Matrix
from textmill.tracking.events import events_of
from textmill.tracking.registry import VersionFacts

Series = Mapping[str, tuple[Sequence[float], Sequence[float]]]

_STYLE: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False, "font.size": 10}
_MOST_VERSIONS = 60
_MARKS = {
    "promoted": {"marker": "o", "color": "#1a7f46"},
    "rolled back": {"marker": "X", "color": "#b42318"},
    "not promoted": {"marker": "o", "color": "#586575", "markerfacecolor": "white"},
}


@matplotlib.rc_context(_STYLE)
def draw_steps(title: str, series: Series) -> bytes:
    """Return a PNG with one line over the optimizer steps for each series."""
    axes = _axes(title, "Step", "")
    for name, (steps, values) in series.items():
        axes.plot(steps, values, label=name, marker="o" if len(steps) < 30 else None, markersize=3)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    if 1 < len(series) <= 8:
        axes.legend(frameon=False)
    return _png(axes)


@matplotlib.rc_context(_STYLE)
def draw_curve(curve: Curve) -> bytes:
    """Return a PNG of a curve in the unit square."""
    axes = _axes(curve.title, curve.x_name, curve.y_name)
    if curve.diagonal:
        axes.plot([0, 1], [0, 1], color="0.8", linestyle="--")
    axes.plot(curve.x, curve.y, marker="o" if len(curve.x) < 30 else None, markersize=3)
    margin = 0.02 * (1 - curve.lowest_y)
    axes.set(xlim=(-0.02, 1.02), ylim=(curve.lowest_y - margin, 1 + margin))
    return _png(axes)


@matplotlib.rc_context(_STYLE)
def draw_scatter(scatter: Scatter) -> bytes:
    """Return a PNG of predicted against true values, with the line on which they are equal."""
    axes = _axes("Predicted against true", "True", "Predicted")
    ends = [min(scatter.true), max(scatter.true)]
    axes.plot(ends, ends, color="0.6", linestyle="--")
    axes.scatter(scatter.true, scatter.predicted, s=10, linewidths=0, alpha=0.6 if len(scatter.true) < 300 else 0.3)
    axes.locator_params(nbins=5)
    axes.ticklabel_format(scilimits=(-3, 4))
    return _png(axes)


@matplotlib.rc_context(_STYLE)
def draw_confusion(matrix: Matrix) -> bytes:
    """Return a PNG of a confusion matrix, whose cells are shaded by their share of the true class."""
    names, counts = zip(*matrix.rows, strict=True)
    shares = np.array(counts) / np.sum(counts, axis=1, keepdims=True)
    axes = Figure(figsize=(max(3, len(matrix.columns) / 2.5), max(3, len(names) / 2.5))).add_subplot()
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    axes.set(xlabel="Predicted", ylabel="True")
    axes.set_xticks(range(len(matrix.columns)), matrix.columns, rotation=90)
    axes.set_yticks(range(len(names)), names)
    for row, column in zip(*np.nonzero(shares), strict=True):
        colour = "white" if shares[row, column] > 0.5 else "black"
        axes.text(column, row, str(counts[row][column]), ha="center", va="center", color=colour)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        return _png(axes, bbox_inches="tight")


@matplotlib.rc_context(_STYLE)
def draw_history(versions: list[ModelVersion], metric: str) -> bytes:
    """Return a PNG of each version's score with its interval, marked by what became of it, over its training rows."""
    versions = versions[-_MOST_VERSIONS:]
    figure = Figure(figsize=(8.4, 3.6))
    scores = figure.add_axes((0.11, 0.4, 0.88, 0.5))
    rows = figure.add_axes((0.11, 0.13, 0.88, 0.2), sharex=scores)
    for version in versions:
        number = int(version.version)
        facts = VersionFacts.of(version)
        outcome = _outcome(version)
        rows.bar(number, facts.train_rows or 0, width=0.5, color="#b9c4d0")
        if (score := facts.score_by(metric)) is None:
            scores.plot(number, 0, transform=scores.get_xaxis_transform(), clip_on=False, **_marked(outcome))
            continue
        scores.plot([number, number], facts.interval or (math.nan, math.nan), color=_MARKS[outcome]["color"])
        scores.plot(number, score, **_marked(outcome))
    by_outcome = dict(zip(*reversed(scores.get_legend_handles_labels()), strict=True))
    scores.legend(by_outcome.values(), by_outcome, loc="lower right", bbox_to_anchor=(1, 1), ncols=3, frameon=False)
    scores.set_ylabel(metric)
    scores.tick_params(labelbottom=False)
    scores.grid(axis="y", color="0.92")
    rows.set(xlabel="Version", ylabel="Train rows")
    rows.xaxis.set_major_locator(MaxNLocator(15, integer=True))
    rows.yaxis.set_major_locator(MaxNLocator(2, integer=True))
    rows.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    return _png(rows)


def _outcome(version: ModelVersion) -> str:
    """Return which of `_MARKS` a version gets, by the last time that it became the champion or was rolled back."""
    moves = [event for event in events_of([version]) if event.moves_champion]
    if not moves:
        return "not promoted"
    return "promoted" if moves[-1].makes_champion else "rolled back"


def _marked(outcome: str) -> dict[str, Any]:
    return {"label": outcome, "linestyle": "none", "markersize": 8, **_MARKS[outcome]}


def _axes(title: str, x_name: str, y_name: str) -> Axes:
    # Fixed margins: a layout engine would double the time that drawing takes.
    axes = Figure(figsize=(4.2, 3.2)).add_axes((0.17, 0.15, 0.8, 0.75))
    axes.set(xlabel=x_name, ylabel=y_name)
    axes.set_title(title, y=1, fontsize=11)
    return axes


def _png(axes: Axes, **options: Any) -> bytes:
    image = io.BytesIO()
    axes.figure.savefig(image, format="png", dpi=144, **options)  # type: ignore[union-attr]
    return image.getvalue()
