"""Finds out before any training whether an MLflow server, and the account on it, can do what promotion needs."""

import contextlib
import uuid
from typing import Any

from mlflow.exceptions import MlflowException
from mlflow.utils.credentials import get_default_host_creds
from mlflow.utils.rest_utils import http_request

from textmill.runtime.environment import Environment
from textmill.runtime.errors import TextmillError, UserError
from textmill.runtime.redaction import without_credentials
from textmill.runtime.text import one_line
from textmill.tracking.client import connect, experiment_id, explain_error
from textmill.tracking.outages import is_outage
from textmill.tracking.runs import Run

_OLDEST_MAJOR_VERSION = 3
"""Older servers have no logged models."""
_NO_SUCH_VERSION = str(2**31 - 1)


def require_recent_server(environment: Environment) -> None:
    """Raise UserError if the server says that it is too old. One that doesn't tell its version passes."""
    if not environment.tracking_uri.startswith("http"):
        return
    answer = _request(environment, "GET", "/version")
    major, dot, _ = answer.text.strip().partition(".")
    if answer.ok and dot and major.isdecimal() and int(major) < _OLDEST_MAJOR_VERSION:
        raise UserError(
            f"MLflow at {environment.shown_tracking_uri} is version {one_line(answer.text, 20)}, which has no logged "
            f"models. Upgrade the server to MLflow {_OLDEST_MAJOR_VERSION}."
        )


def require_right_to_set_aliases(environment: Environment, name: str) -> None:
    """Raise UserError if the account may not set the model's aliases.

    It asks to set one to a version that doesn't exist. A server looks at the account first, and nothing changes.
    """
    if not environment.tracking_uri.startswith("http"):
        return

    def refusal() -> str | None:
        # MLflow's client would stop at a model that doesn't exist yet.
        alias = {"name": name, "alias": "textmill-probe", "version": _NO_SUCH_VERSION}
        answer = _request(environment, "POST", "/api/2.0/mlflow/registered-models/alias", json=alias)
        return f"{answer.status_code} {one_line(answer.text, 300)}" if answer.status_code in (401, 403) else None

    if refusal():  # an account may have its rights to a model only once it has created it
        with contextlib.suppress(MlflowException):
            connect(environment).create_registered_model(name)
        if cause := refusal():
            raise UserError(
                f"This account may not set aliases of the model {name!r} in MLflow at "
                f"{environment.shown_tracking_uri}, so nothing could be promoted: {without_credentials(cause)}\n"
                "Give it the MANAGE permission on that registered model, or choose another name."
            )


def upload_text(environment: Environment, run: Run, text: str, file: str) -> None:
    """Log a text as an artifact of the run. Raise an error that names the cure if the account can't upload."""
    try:
        run.client.log_text(run.id, text, file)
    except Exception as error:  # each kind of artifact store raises its own
        if is_outage(error) or isinstance(error, TextmillError):
            raise
        place = without_credentials(run.client.get_run(run.id).info.artifact_uri)
        raise UserError(
            f"Artifacts can't be uploaded to {place} of MLflow at {environment.shown_tracking_uri}, so no model could "
            f"be registered: {one_line(without_credentials(str(error)), 300)}\n"
            "Give the account the EDIT permission on the experiment, and the right to write there."
        ) from None


def try_rights(environment: Environment) -> bool:
    """Try setting an alias and uploading a file under a name of their own, and delete what that made.

    Return whether the upload was tried. It is not if artifacts don't go through the server, since the uploader then
    needs keys that only pods may have.
    """
    client = connect(environment)
    name = f"textmill-probe-{uuid.uuid4().hex[:8]}"
    experiment = experiment_id(client, environment, name)
    try:
        require_right_to_set_aliases(environment, name)
        created = client.create_run(experiment).info
        is_proxied = created.artifact_uri.startswith(("mlflow-artifacts:", "http:", "https:"))
        if is_proxied:
            upload_text(environment, Run(client, created.run_id), "probe", "probe.txt")
        return bool(is_proxied)
    except MlflowException as error:
        raise explain_error(environment, error) from error
    finally:
        with contextlib.suppress(MlflowException):  # deleting needs a right that runs don't
            client.delete_experiment(experiment)
        with contextlib.suppress(MlflowException):
            client.delete_registered_model(name)


def _request(environment: Environment, method: str, path: str, **options: Any) -> Any:
    """Send a request with the user's credentials, and return the response whatever its status."""
    credentials = get_default_host_creds(environment.tracking_uri)
    return http_request(credentials, path, method, raise_on_status=False, **options)
