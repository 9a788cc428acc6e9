"""Finds out within seconds whether MLflow is up."""

import time
from concurrent import futures

from textmill.runtime.environment import Environment
from textmill.tracking.client import connect
from textmill.tracking.outages import OutageError, in_background, is_outage, short_cause, without_retries

PATIENCE_SECONDS = 10.0
"""For a server that is down. MLflow's own defaults wait for a quarter of an hour."""
SECOND_LOOK_SECONDS = 3.0
"""For one that this job has found down before."""


def require_mlflow(environment: Environment, *, was_down: bool = False) -> None:
    """Raise OutageError unless MLflow answers within seconds. With `was_down`, it gets less time."""
    if environment.tracking_uri.startswith("sqlite:"):
        return
    deadline = time.monotonic() + (SECOND_LOOK_SECONDS if was_down else PATIENCE_SECONDS)
    detail = "it doesn't answer"
    while (left := deadline - time.monotonic()) > 0:
        with without_retries():
            asked = in_background(lambda: connect(environment).search_experiments(max_results=1))
            if not futures.wait([asked], left).done:
                break
        if (error := asked.exception()) is None or not is_outage(error):
            return  # a refusal is an answer too, and the request that meets it next explains it
        detail = short_cause(error)
        time.sleep(min(1, left))
    raise OutageError(environment, detail)
