"""Connects to the KFP API, and says what is wrong when that fails."""

import contextlib
import io
import json
import os
import re
import ssl
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import kfp.client
import urllib3
from kfp_server_api import ApiException, V2beta1RecurringRun

from textmill.config.cluster import Cluster
from textmill.pipelines.cluster.kubeconfig import account_token
from textmill.runtime.errors import TextmillError, UnavailableError, UserError
from textmill.runtime.workflow import Json, Workflow

TOKEN_VARIABLE = "TEXTMILL_KFP_TOKEN"
_TIMEOUT = (10, 60)
_JSON = "application/json"
# A recurring run is textmill's if it has this description. Later releases must go on recognising it.
SCHEDULE_DESCRIPTION = re.compile(r"textmill schedule \[(?P<cron>.+)\] (?P<digest>[0-9a-f]{16})")
_COPIED_FIELDS = (
    "display_name",
    "description",
    "experiment_id",
    "pipeline_spec",
    "pipeline_version_reference",
    "runtime_config",
    "service_account",
    "trigger",
    "max_concurrency",
    "no_catchup",
)
"""What a copy of a recurring run takes from the original."""
_LOGIN_CURE = (
    f"Set client.token_account, or put a valid bearer token in {TOKEN_VARIABLE} or in the file that "
    "client.token_file names: see Logging in, in docs/cluster.md."
)


class NotFoundError(UserError):
    """KFP answers 404."""


@contextlib.contextmanager
def connected(cluster: Cluster) -> Iterator[Any]:
    """Yield a `kfp.Client` for the profile. Inside the block, its failures become errors that name a cure."""
    _require_certificates(cluster.client.ca_file)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            client = _Client(cluster)
        yield client
    except ApiException as error:
        raise _explain_refusal(cluster, error) from None
    except urllib3.exceptions.HTTPError as error:
        raise _explain_no_answer(cluster, getattr(error, "reason", None) or error) from None


def without_links() -> contextlib.AbstractContextManager[object]:
    """Discard standard output in a block. kfp.Client prints a link for all it creates, which would spoil `--json`."""
    return contextlib.redirect_stdout(io.StringIO())


def ensure_experiment(client: Any, name: str) -> str:
    """Return the id of the KFP experiment of this name, and create it if there is none."""
    with without_links():
        return str(client.create_experiment(name).experiment_id)


class _Client(kfp.client.Client):  # type: ignore[misc]
    """kfp's client, with timeouts, a check for login pages, and the parts of the API that it lacks."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        ca_file = cluster.client.ca_file
        super().__init__(
            host=cluster.host,
            namespace=cluster.namespace or "kubeflow",
            credentials=_credentials(cluster),
            ssl_ca_cert=str(ca_file) if ca_file else None,
        )
        transport = self._run_api.api_client
        self._send = transport.request
        transport.request = self._request

    def get_user_namespace(self) -> str:
        """Return the profile's namespace, or else the one that kfp has found."""
        return self._cluster.namespace or super().get_user_namespace()

    def get_kfp_healthz(self, sleep_duration: int = 0) -> Any:
        """Ask for KFP's health once, with a timeout and without the stock client's retries."""
        return self._healthz_api.healthz_service_get_healthz(_request_timeout=_TIMEOUT)

    def delete_recurring_run(self, recurring_run_id: str) -> Any:
        """Delete a recurring run, and ask KFP to keep the runs that it has started."""
        return self._recurring_run_api.recurring_run_service_delete_recurring_run(
            recurring_run_id, propagation_policy="ORPHAN"
        )

    def copy_recurring_run(self, recurring_run_id: str) -> Any:
        """Create and return a disabled copy of a recurring run. The copy knows of no time that was missed."""
        original = self.get_recurring_run(recurring_run_id)
        body = V2beta1RecurringRun(mode="DISABLE", **{field: getattr(original, field) for field in _COPIED_FIELDS})
        return self._recurring_run_api.recurring_run_service_create_recurring_run(recurring_run=body)

    def schedules(self) -> list[Any]:
        """Return textmill's recurring runs, oldest first."""
        found = []
        token = ""
        while True:
            page = self.list_recurring_runs(
                page_token=token, page_size=50, sort_by="created_at", namespace=self.get_user_namespace() or None
            )
            found += [run for run in page.recurring_runs or [] if SCHEDULE_DESCRIPTION.fullmatch(run.description or "")]
            token = page.next_page_token
            if not token:
                return found

    def find_experiment(self, name: str) -> str | None:
        """Return the id of the experiment of this name, or None if there is none."""
        try:
            return str(self.get_experiment(experiment_name=name).experiment_id)
        except ValueError:
            return None

    def health(self) -> Json:
        """Return KFP's whole answer to a health check. The stock client drops the version from it."""
        return dict(json.loads(self._get("/apis/v2beta1/healthz")))

    def workflow(self, run_id: str) -> Workflow | None:
        """Return a run's Workflow, with the state of each pod, or None. Only KFP's v1beta1 API hands it out."""
        try:
            runtime = json.loads(self._get(f"/apis/v1beta1/runs/{run_id}")).get("pipeline_runtime", {})
        except (ApiException, UserError):  # a KFP without that API, or a gateway that doesn't pass it on
            return None
        manifest = runtime.get("workflow_manifest")
        return Workflow(json.loads(manifest)) if manifest else None

    def pod_log(self, run_id: str, pod: str) -> str | None:
        """Return the log of one of a run's pods, or None if KFP doesn't hand it out."""
        try:
            log = self._get(f"/apis/v1alpha1/runs/{run_id}/nodes/{pod}/log", "text/plain")
        except ApiException:
            return None
        # Both a failure and the page of KFP's UI come with the status 200.
        return None if log.lstrip().lower().startswith(('{"error', "<!doctype", "<html")) else log

    def _get(self, path: str, accept: str = _JSON) -> str:
        response = self._run_api.api_client.call_api(
            path, "GET", header_params={"Accept": accept}, auth_settings=["Bearer"], _preload_content=False
        )
        return str(response.data.decode(errors="replace"))

    def _request(self, *arguments: Any, **options: Any) -> Any:
        """Send a request with a timeout. Raise UserError if JSON was asked for and something else comes."""
        response = self._send(*arguments, **options | {"_request_timeout": _TIMEOUT})
        if options["headers"].get("Accept", _JSON) != _JSON:
            return response
        try:
            json.loads(response.data or "{}")
        except ValueError:
            raise UserError(
                f"{self._cluster.host} answers with a web page, not with the KFP API.\n"
                f"If it is a login page: {_LOGIN_CURE}\nOtherwise check host. On Kubeflow it ends in /pipeline."
            ) from None
        return response


class _Token(kfp.client.TokenCredentialsBase):  # type: ignore[misc]
    """A bearer token from a file, or else from the environment.

    It is read for each request, since a projected token is replaced while a run is followed.
    """

    def __init__(self, file: Path | None) -> None:
        self._file = file

    def refresh_api_key_hook(self, config: Any) -> None:
        """Put the current token into the client's settings. kfp calls this before each request."""
        try:
            text = self._file.read_text(errors="replace") if self._file else os.environ[TOKEN_VARIABLE]
        except OSError as error:
            raise UserError(f"Can't read the token in {self._file}: {error.strerror}. {_LOGIN_CURE}") from None
        token = text.strip().removeprefix("Bearer ")
        if not re.fullmatch(r"[!-~]+", token):  # the HTTP library would quote it in its own error
            raise UserError(f"{self._file or TOKEN_VARIABLE} should hold one bearer token and nothing else.")
        config.api_key["authorization"] = token


class _AccountToken(kfp.client.TokenCredentialsBase):  # type: ignore[misc]
    """A token of the service account that `client.token_account` names."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def refresh_api_key_hook(self, config: Any) -> None:
        """Put a valid token into the client's settings. kfp calls this before each request."""
        config.api_key["authorization"] = account_token(self._cluster)


def _credentials(cluster: Cluster) -> _Token | _AccountToken | None:
    """Return the first that there is of a given token, a service account to make tokens of, and a pod's own token."""
    if cluster.client.token_file or os.environ.get(TOKEN_VARIABLE):
        return _Token(cluster.client.token_file)
    if cluster.client.token_account:
        return _AccountToken(cluster)
    projected = Path(os.environ.get(kfp.client.KF_PIPELINES_SA_TOKEN_ENV) or kfp.client.KF_PIPELINES_SA_TOKEN_PATH)
    return _Token(projected) if os.access(projected, os.R_OK) else None


def _require_certificates(file: Path | None) -> None:
    """Raise UserError if a CA file is named but can't be used."""
    if file is None:
        return
    try:
        ssl.create_default_context(cafile=file)
    except OSError as error:
        cause = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise UserError(f"Can't use client.ca_file, {file}: {cause}. Name your authority's PEM file.") from None


def _explain_no_answer(cluster: Cluster, reason: object) -> TextmillError:
    """Return the error to raise when no connection to KFP could be made."""
    detail = re.sub(r"^(<.*?>|\w+\(.*?\)): ", "", str(reason))
    if "CERTIFICATE_VERIFY_FAILED" in detail:
        return UserError(
            f"The certificate of {cluster.host} is not trusted: {detail}\n"
            "Check host, or name your authority's PEM file as client.ca_file."
        )
    return UnavailableError(
        f"KFP at {cluster.host} doesn't answer: {detail}\nCheck host, and your VPN or `kubectl port-forward`."
    )


def _explain_refusal(cluster: Cluster, error: ApiException) -> TextmillError:
    """Return the error to raise for an error status from KFP, with the likeliest cure."""
    if not error.status:
        return _explain_no_answer(cluster, error.reason)
    try:
        detail = str(json.loads(error.body)["message"])
    except (ValueError, KeyError, TypeError):
        detail = str(error.reason)
    answer = f"KFP at {cluster.host} answers {error.status}: {detail[:500]}"
    if cluster.service_account and re.search(r"service ?account", detail, re.IGNORECASE) and error.status < 500:
        cure = (
            f"KFP's API server must list {cluster.service_account} in ALLOWEDSERVICEACCOUNTS, and you need the "
            "verb `use` on it. Or remove service_account from the profile."
        )
    elif error.status == 401 or "User identity is empty" in detail:
        cure = _LOGIN_CURE
    elif error.status == 403 and cluster.namespace:
        cure = f"Check that you may use the namespace {cluster.namespace}. {_LOGIN_CURE}"
    elif error.status == 403:
        cure = f"Set namespace in the profile to one of yours. {_LOGIN_CURE}"
    elif "unknown field" in detail or "unknown template format" in detail:  # the latter comes with the status 500
        cure = "This KFP is older than a setting in the pipeline. Remove retry_policy from the profile, or upgrade KFP."
    elif error.status >= 500 or error.status == 429:
        return UnavailableError(f"{answer}\nTry again, or look at the log of the ml-pipeline deployment.")
    elif error.status == 404:
        return NotFoundError(f"{answer}\nCheck host: it should be a KFP 2 API, and on Kubeflow it ends in /pipeline.")
    elif "namespace" in detail.lower():
        cure = "Set namespace in the profile to one of yours."
    else:
        return TextmillError(answer)
    return UserError(f"{answer}\n{cure}")
