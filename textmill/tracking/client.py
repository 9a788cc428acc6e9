"""Connects to MLflow, and says what is wrong when that fails."""

import contextlib
import os
import re
import tempfile
from pathlib import Path
from urllib.parse import quote

import mlflow
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from textmill.runtime.environment import Environment
from textmill.runtime.errors import TextmillError, UserError
from textmill.runtime.redaction import without_credentials
from textmill.tracking.outages import OutageError, is_outage, short_cause
from textmill.tracking.relocation import relocate_artifacts

TAG_CHARACTERS = 5000
"""The most that older MLflow servers take in a tag or a description."""
_REFUSED = re.compile(r"error code 40[13]")


def connect(environment: Environment) -> MlflowClient:
    """Return a client for the environment's MLflow, and point the process at it. A local database is created if new."""
    # MLflow's own seven retries keep a step silent for four minutes when the server is down.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "3")
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    os.environ["MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT"] = "true"  # its link to a run keeps the URI's password
    if not environment.mlflow_is_server:
        environment.home.mkdir(parents=True, exist_ok=True)
    database = environment.mlflow_database
    if database and not database.exists() and "?" not in environment.tracking_uri:
        _create_database(database, environment.home / "artifacts")
    _point_process_at(environment.tracking_uri)
    try:
        client = MlflowClient(environment.tracking_uri, environment.tracking_uri)
    except MlflowException as error:
        raise UserError(
            f"MLflow can't use {environment.shown_tracking_uri}: {without_credentials(error.message).splitlines()[0]}\n"
            "Set MLFLOW_TRACKING_URI to a server or a database, or unset it."
        ) from error
    if database and database.resolve() == (environment.home / "mlflow.db").resolve():
        relocate_artifacts(database, environment.home / "artifacts")
    return client


def _point_process_at(uri: str) -> None:
    """Set MLflow's global URIs, by which it loads and logs models whatever the client's are."""
    # MLflow writes them to the environment too, where textmill's next call would take them for the user's.
    before = {name: os.environ.get(name) for name in ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI")}
    mlflow.set_tracking_uri(uri)
    mlflow.set_registry_uri(uri)
    for name, value in before.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def _create_database(path: Path, artifacts: Path) -> None:
    """Create MLflow's SQLite database aside, and then move it into place.

    MLflow's migrations survive neither a kill nor a second process.
    """
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore  # it loads SQLAlchemy

    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f"{path.name}-draft-", dir=path.parent) as folder:
            draft = Path(folder, "draft.db")
            database = SqlAlchemyStore(f"sqlite:///{quote(str(draft))}", artifacts.as_uri())
            database.engine.dispose()
            with contextlib.suppress(FileExistsError):
                os.link(draft, path)
    except OSError as error:
        raise UserError(f"Can't create MLflow's database {path}: {error.strerror}. Choose another folder.") from None


def experiment_id(client: MlflowClient, environment: Environment, name: str) -> str:
    """Return the id of the experiment of this name, which is created if it is new."""
    try:
        experiment = client.get_experiment_by_name(name)
    except MlflowException as error:
        raise explain_error(environment, error) from error
    if experiment is None:
        # Without a server, MLflow would put artifacts under whatever folder a step runs in.
        location = None if environment.mlflow_is_server else Path(environment.home, "artifacts").as_uri()
        try:
            return client.create_experiment(name, location, {"mlflow.experimentKind": "custom_model_development"})
        except MlflowException as error:  # another run may have been first
            if (experiment := client.get_experiment_by_name(name)) is None:
                raise explain_error(environment, error) from error
    if experiment.lifecycle_stage != "active":
        raise UserError(
            f"The MLflow experiment {name!r} is deleted. Restore it with "
            f"`mlflow experiments restore -x {experiment.experiment_id}`, or choose another name."
        )
    return str(experiment.experiment_id)


def is_missing(error: MlflowException) -> bool:
    """Return whether the error says that something doesn't exist. MLflow calls a missing alias an invalid parameter."""
    return bool(
        error.error_code == "RESOURCE_DOES_NOT_EXIST"
        or (error.error_code == "INVALID_PARAMETER_VALUE" and "not found" in error.message)
    )


def _is_refusal(error: MlflowException) -> bool:
    """Return whether the server doesn't know the account, or the account lacks a right."""
    return error.error_code in ("UNAUTHENTICATED", "PERMISSION_DENIED") or bool(_REFUSED.search(error.message))


def explain_error(environment: Environment, error: MlflowException) -> TextmillError:
    """Return a TextmillError that says what to do about a failed request to MLflow."""
    if is_outage(error):
        return OutageError(environment, short_cause(error))
    detail = without_credentials(error.message)
    if "Invalid Host header" in detail:
        cure = "Add this host name to the server's --allowed-hosts, both as `name` and as `name:*`."
    elif _is_refusal(error):
        cure = (
            "Set MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN, to an account that "
            "may edit the experiment and manage the registered model."
        )
    else:
        cure = "Check the address, and that the server is up."
    return TextmillError(
        f"MLflow at {environment.shown_tracking_uri} doesn't answer as it should: {detail[:200]}\n{cure}"
    )
