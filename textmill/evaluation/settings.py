"""Checks a config's metrics and gate against the task and its rows, before anything is trained."""

from collections.abc import Mapping
from dataclasses import replace

import pyarrow as pa

from textmill.config.schema import Config
from textmill.data.extras import groups_of
from textmill.data.splits import distinct_ids
from textmill.evaluation.gate import FEWEST_UNITS
from textmill.evaluation.metrics import Metric, MetricSet
from textmill.runtime.errors import UserError
from textmill.runtime.text import counted, listed


def configured_metrics(config: Config, metrics: MetricSet) -> MetricSet:
    """Return a task's metrics with the config's select.metric and gate.metric in place of its defaults."""
    return replace(
        metrics,
        select=config.select.metric or metrics.select,
        gate=config.gate.metric or config.select.metric or metrics.gate,
    )


def check_settings(config: Config, metrics: MetricSet, splits: Mapping[str, pa.Table]) -> list[str]:
    """Raise UserError for a metric or a limit that can't apply to this data, and return warnings."""
    gate = config.gate
    check_metric_names(config, metrics.all)
    configured = configured_metrics(config, metrics)
    if not metrics.all[configured.select].is_defined_on(splits["validation"]):
        raise undefined_metric_error(configured.select, len(splits["validation"]))
    compared = configured.gate
    limits = [
        ("gate.margin", compared, gate.margin >= 1),
        ("gate.max_slice_drop", compared, (gate.max_slice_drop or 0) >= 1),
    ]
    limits += [("gate.floors", name, floor > 1) for name, floor in gate.floors.items()]
    for key, name, too_large in limits:
        if too_large and metrics.all[name].higher_is_better:
            raise UserError(f"{key} is too large for {name}, which runs up to 1. Write one point as 0.01.")

    if gate.enabled and (units := len(distinct_ids([groups_of(splits["test"])]))) < FEWEST_UNITS:
        return [
            f"The test split has {counted(units, 'row' if config.data.group is None else 'group')}, and the gate needs "
            f"{FEWEST_UNITS} to promote a model. Add data, or set gate.enabled=false."
        ]
    return []


def undefined_metric_error(name: str, rows: int) -> UserError:
    """Return the error for a selecting metric that no model can have on the validation rows."""
    return UserError(
        f"No checkpoint can be selected: {name} is undefined on the {counted(rows, 'validation row')}.\n"
        "Add validation rows of each class, or choose another select.metric."
    )


def check_metric_names(config: Config, metrics: Mapping[str, Metric]) -> None:
    """Raise UserError if the config names a metric that the task lacks, or selects by one that only test measures."""
    gate = config.gate
    named = [("select.metric", config.select.metric), ("gate.metric", gate.metric)]
    named += [("A key of gate.floors", name) for name in gate.floors]
    for key, name in named:
        if name is not None and name not in metrics:
            raise UserError(f"{key} is {name!r}. Choose one of {listed(metrics, 30)}.")
    if config.select.metric and not metrics[config.select.metric].on_validation:
        choices = listed(name for name, metric in metrics.items() if metric.on_validation)
        raise UserError(
            f"select.metric is {config.select.metric!r}, which only test measures. Choose one of {choices}."
        )
