"""Links into MLflow's UI, for people."""

import os
from urllib.parse import quote

from textmill.runtime.pod import MLFLOW_ADDRESS_VARIABLE

LOCAL_UI = "http://127.0.0.1:5000"
"""Where `textmill ui` serves a database, unless it is given another port."""
# Without this ending, the UI opens in its GenAI view, whatever the experiment's kind.
_TRAINING_VIEW = "?workflowType=machine_learning"


def ui_address(tracking_uri: str) -> str:
    """Return where a browser finds the MLflow of this URI. A pod's URI may be one that only pods resolve."""
    address = os.environ.get(MLFLOW_ADDRESS_VARIABLE) or tracking_uri
    return address.rstrip("/") if address.startswith("http") else LOCAL_UI


def runs_link(address: str, experiment_id: str | None) -> str:
    """Return the link to an experiment's training runs, or without one to the list of experiments."""
    page = "experiments" if experiment_id is None else f"experiments/{experiment_id}/runs"
    return f"{address}/#/{page}{_TRAINING_VIEW}"


def run_link(address: str, experiment_id: str | None, run_id: str) -> str:
    """Return the link to one run. Without an experiment, the UI looks that up."""
    experiment = "" if experiment_id is None else f"experiments/{experiment_id}/"
    return f"{address}/#/{experiment}runs/{run_id}{_TRAINING_VIEW}"


def version_link(address: str, name: str, version: int) -> str:
    """Return the link to one version of a registered model."""
    return f"{address}/#/models/{quote(name, safe='')}/versions/{version}"
