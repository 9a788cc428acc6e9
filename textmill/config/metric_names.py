"""Checks that the metrics a config names are those of its task."""

from collections.abc import Mapping

from textmill.config.schema import Config
from textmill.errors import UserError
from textmill.tasks.protocol import Metric
from textmill.wording import listed


def check_metric_names(config: Config, metrics: Mapping[str, Metric]) -> None:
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
