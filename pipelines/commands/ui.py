"""Serves the MLflow UI over the local database."""

import os
import socket
import sys
from typing import NoReturn

from textmill.runtime.environment import Environment
from textmill.runtime.errors import UserError
from textmill.runtime.text import listed
from textmill.tracking.links import runs_link

HOST = "127.0.0.1"


def require_free_port(port: int) -> None:
    """Raise UserError if no server can listen on this port."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((HOST, port))
        except OSError as error:
            raise UserError(f"Can't listen on port {port}: {error.strerror}. Choose another with --port.") from None


def runs_page(environment: Environment, address: str, name: str | None) -> str:
    """Return the link to the training runs of a model, or without a name to those of the model that ran last."""
    # These load MLflow.
    from textmill.tracking.client import connect
    from textmill.tracking.health import require_mlflow

    require_mlflow(environment)
    client = connect(environment)
    ids = {experiment.name: experiment.experiment_id for experiment in client.search_experiments()}
    if name is not None and name not in ids:
        raise UserError(f"There are no runs of {name!r}. Name one of {listed(sorted(ids.keys() - {'Default'}))}.")
    if name is not None:
        return runs_link(address, ids[name])
    latest = client.search_runs(list(ids.values()), max_results=1)
    return runs_link(address, latest[0].info.experiment_id if latest else None)


def serve(environment: Environment, port: int) -> NoReturn:
    """Replace this process by MLflow's server, so that signals reach the server directly."""
    # Without its job workers and model catalogue, the server starts in half the time and 0.5 GB.
    variables = {
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_MODEL_CATALOG_URI": "",
        "MLFLOW_LOGGING_LEVEL": "WARNING",
        "PYTHONWARNINGS": "ignore",
        "MLFLOW_BACKEND_STORE_URI": environment.tracking_uri,  # not an argument: it may hold a password
    }
    command = [sys.executable, "-P", "-m", "mlflow", "server"]
    command += ["--host", HOST, "--port", str(port), "--workers", "1"]
    command += ["--default-artifact-root", str(environment.home / "artifacts"), "--no-serve-artifacts"]
    command += ["--uvicorn-opts", "--log-level warning"]
    os.execve(sys.executable, command, os.environ | variables)
