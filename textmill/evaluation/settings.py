"""Checks a config's metrics and gate against the task and its test rows, before anything is trained."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from textmill.config.metric_names import check_metric_names
from textmill.config.schema import Config
from textmill.data.extras import groups_of
from textmill.errors import UserError
from textmill.evaluation.gate import FEWEST_UNITS
from textmill.tasks.protocol import Metric
from textmill.wording import counted


def check_settings(config: Config, metrics: Mapping[str, Metric], default: str, test: pa.Table) -> list[str]:
    """Returns warnings. `default` is the gate's metric if the config names none."""
    gate = config.gate
    check_metric_names(config, metrics)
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
