"""Draws figures as PNG. Labels are users' text, so nothing in them is read as mathematics."""

import io
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from textmill.evaluation.figures import Confusion, Curve, Figures

Series = Mapping[str, tuple[Sequence[float], Sequence[float]]]

_STYLE: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False, "font.size": 9}
_MOST_CLASSES = 25


def draw_figures(figures: Figures) -> dict[str, bytes]:
    """Return a PNG of the confusion matrix and of each curve, by name."""
    images = {}
    if figures.confusion:
        images["confusion_matrix"] = _draw_confusion(figures.confusion)
    return images | {name: _draw_curve(curve) for name, curve in figures.curves.items()}


@matplotlib.rc_context(_STYLE)
def draw_steps(title: str, series: Series) -> bytes:
    """Return a PNG with one line over the optimizer steps for each series."""
    axes = _axes(title, "Step", "")
    for name, (steps, values) in series.items():
        axes.plot(steps, values, label=name, marker="o" if len(steps) < 30 else None, markersize=3)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    if 1 < len(series) <= 12:
        axes.legend(frameon=False)
    return _png(axes)


@matplotlib.rc_context(_STYLE)
def _draw_curve(curve: Curve) -> bytes:
    axes = _axes(curve.title, curve.x_name, curve.y_name)
    if curve.diagonal:
        axes.plot([0, 1], [0, 1], color="0.8", linestyle="--")
    axes.plot(curve.x, curve.y, marker="o" if len(curve.x) < 30 else None, markersize=3)
    margin = 0.02 * (1 - curve.lowest_y)
    axes.set(xlim=(-0.02, 1.02), ylim=(curve.lowest_y - margin, 1 + margin))
    return _png(axes)


@matplotlib.rc_context(_STYLE)
def _draw_confusion(confusion: Confusion) -> bytes:
    counts = np.array(confusion.counts)
    mistakes = counts.sum(axis=0) + counts.sum(axis=1) - 2 * counts.diagonal()
    shown = np.sort(np.argsort(-mistakes, kind="stable")[:_MOST_CLASSES])
    shares = (counts / np.maximum(1, counts.sum(axis=1, keepdims=True)))[np.ix_(shown, shown)]
    part = f": the {len(shown)} most confused classes" if len(shown) < len(counts) else ""
    axes = _axes(f"Confusion matrix{part}", "Predicted", "True", size=max(1, len(shown) / 10))
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    labels = [_short(confusion.labels[number]) for number in shown]
    axes.set_xticks(range(len(shown)), labels, rotation=90 if len(shown) > 3 else 0)
    axes.set_yticks(range(len(shown)), labels)
    for (row, column), count in np.ndenumerate(counts[np.ix_(shown, shown)]):
        if count or len(shown) <= 5:
            colour = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, str(count), ha="center", va="center", color=colour)
    return _png(axes, bbox_inches="tight")


def _short(label: str) -> str:
    label = " ".join(label.split())
    return label if len(label) <= 28 else f"{label[:27]}…"


def _axes(title: str, x_name: str, y_name: str, size: float = 1) -> Axes:
    # Fixed margins: a layout engine would double the time that drawing takes.
    axes = Figure(figsize=(4.2 * size, 3.4 * size)).add_axes((0.15, 0.14, 0.82, 0.77))
    axes.set(xlabel=x_name, ylabel=y_name)
    axes.set_title(title, y=1)
    return axes


def _png(axes: Axes, **options: Any) -> bytes:
    image = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        axes.figure.savefig(image, format="png", dpi=120, **options)  # type: ignore[union-attr]
    return image.getvalue()
