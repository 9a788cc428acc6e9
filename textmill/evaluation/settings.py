"""Checks a config's metrics and gate against the task and its test rows, before anything is trained."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from textmill.config.schema import Config
from textmill.data.extras import groups_of
from textmill.errors import UserError
from textmill.evaluation.gate import FEWEST_UNITS
from textmill.tasks.protocol import Metric
from textmill.wording import counted, listed


def check_settings(config: Config, metrics: Mapping[str, Metric], default: str, test: pa.Table) -> list[str]:
    """Returns warnings. `default` is the gate's metric if the config names none."""
    gate = config.gate
    named = [("select.metric", config.select.metric), ("gate.metric", gate.metric)]
    for key, name in named + [("A key of gate.floors", name) for name in gate.floors]:
        if name is not None and name not in metrics:
            raise UserError(f"{key} is {name!r}. Choose one of {listed(metrics, 30)}.")
    if config.select.metric and not metrics[config.select.metric].on_validation:
        choices = listed(name for name, metric in metrics.items() if metric.on_validation)
        raise UserError(
            f"select.metric is {config.select.metric!r}, which only test measures. Choose one of {choices}."
        )

    compared = gate.metric or config.select.metric or default
    limits = [
        ("gate.margin", compared, gate.margin >= 1),
        ("gate.max_slice_drop", compared, (gate.max_slice_drop or 0) >= 1),
    ]
    for key, name, too_large in limits + [("gate.floors", name, floor > 1) for name, floor in gate.floors.items()]:
        if too_large and metrics[name].higher_is_better:
            raise UserError(f"{key} is too large for {name}, which runs up to 1. Write one point as 0.01.")

    if gate.enabled and (units := len(np.unique(groups_of(test)))) < FEWEST_UNITS:
        return [
            f"The test split has {counted(units, 'row' if config.data.group is None else 'group')}, and the gate needs "
            f"{FEWEST_UNITS} to promote a model. Add data, or set gate.enabled=false."
        ]
    return []
