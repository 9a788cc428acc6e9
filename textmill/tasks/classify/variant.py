"""What differs between one label per row and any number of them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from textmill.evaluation.figures import Figures
from textmill.tasks.classify.config import ClassifyConfig
from textmill.tasks.classify.inputs import Source
from textmill.tasks.protocol import Answers, Metric, ModelCard, Parsed, Targets

if TYPE_CHECKING:
    from textmill.tasks.protocol import Arrays


@dataclass(frozen=True)
class Variant:
    """The functions do what `Task`'s methods of the same names do."""

    description: str
    parse: Callable[[ClassifyConfig, Mapping[str, Source], Targets], Parsed]
    targets: Callable[[ClassifyConfig, Parsed, Mapping[str, pa.Table], Targets], tuple[Targets, list[str]]]
    label_counts: Callable[[pa.Table], dict[str, int]]
    metrics: Callable[[Targets], Mapping[str, Metric]]
    default_metric: Callable[[Targets], str]
    default_gate_metric: Callable[[Targets], str]
    headline: Callable[[Targets], list[str]]
    calibrate: Callable[[Arrays, pa.Table, ModelCard, Targets, ClassifyConfig], tuple[ModelCard, list[str]]]
    statistics: Callable[[Arrays, pa.Table, ModelCard, Targets], Arrays]
    baselines: Callable[[pa.Table, pa.Table, Targets], dict[str, Arrays]]
    first_hurdle: tuple[str, str]
    answers: Callable[[Arrays, Targets], Answers]
    figures: Callable[[Arrays, Targets], Figures]
    serving_code: Path
    outputs: dict[str, Any]
    show: Callable[[Mapping[str, Any]], str]
