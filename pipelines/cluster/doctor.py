"""Checks a cluster before a run is wasted on it."""

import os
import uuid
from collections.abc import Callable
from urllib.parse import urlsplit

from textmill.config.cluster import Cluster, load_cluster
from textmill.pipelines.cluster.addresses import OnlyInClusterError, mlflow_address, open_store
from textmill.pipelines.cluster.connection import connected
from textmill.pipelines.cluster.finding import Finding
from textmill.pipelines.cluster.kfp_version import KfpVersion
from textmill.pipelines.cluster.kubernetes_checks import check_kubernetes
from textmill.pipelines.cluster.smoke_run import smoke_run
from textmill.pipelines.display import PlainDisplay
from textmill.runtime.errors import TextmillError, UserError
from textmill.runtime.progress import Event


def doctor(cluster: str | os.PathLike[str], *, run: bool = False) -> list[Finding]:
    """Check all that a profile names, as `textmill doctor` does. It looks with your credentials, not the pods'.

    With `run`, it then starts a tiny real run and waits for it, unless a check has failed that no run can pass.
    """
    return doctor_and_show(cluster, run, PlainDisplay().show)


def doctor_and_show(cluster: str | os.PathLike[str], run: bool, show: Callable[[Event], None]) -> list[Finding]:
    profile = load_cluster(cluster)
    kfp, version = _check_kfp(profile)
    findings = [
        kfp,
        *check_kubernetes(profile, version),
        _finding("Bucket", _bucket, profile),
        _finding("MLflow", _mlflow, profile),
    ]
    if run:
        # A pool that has scaled to zero fails its check, and only a run can tell whether it works.
        if any(finding.status == "failed" and finding.check != "GPU pool" for finding in findings):
            findings.append(Finding(check="Run", status="unknown", message="None was started. Mend the above first."))
        else:
            findings.append(_finding("Run", lambda profile: smoke_run(profile, cluster, show), profile))
        for finding in findings:
            if (finding.check, finding.status, findings[-1].status) == ("GPU pool", "failed", "ok"):
                finding.status, finding.message = "ok", "It had no fitting node, and got one for the run."
    return findings


def _finding(check: str, look: Callable[[Cluster], str], cluster: Cluster) -> Finding:
    try:
        return Finding(check=check, status="ok", message=look(cluster))
    except TextmillError as error:
        unknown = isinstance(error, OnlyInClusterError)
        return Finding(check=check, status="unknown" if unknown else "failed", message=str(error))


def _check_kfp(cluster: Cluster) -> tuple[Finding, KfpVersion | None]:
    version = None
    try:
        with connected(cluster) as client:
            version = KfpVersion.of(client)
            version.require_support(cluster)
            client.list_experiments(page_size=1)  # its health check answers strangers too
    except TextmillError as error:
        return Finding(check="KFP", status="failed", message=str(error)), version
    return Finding(check="KFP", status="ok", message=f"{cluster.host} is KFP {version.tag}, and lets you in."), version


def _bucket(cluster: Cluster) -> str:
    backend, key = open_store(cluster).backend, f"doctor-{uuid.uuid4().hex}"
    backend.write(key, b"first")
    try:
        backend.create(key, b"second")
        if backend.read(key) != b"first":
            raise UserError(
                f"The S3 service of {cluster.store} ignores conditional writes (If-None-Match), which keep two runs "
                "from mixing their files. Upgrade it, or use another."
            )
    finally:
        backend.delete(key)
    return f"You can write, read and delete in {cluster.store}."


def _mlflow(cluster: Cluster) -> str:
    address = mlflow_address(cluster)
    from mlflow.exceptions import MlflowException
    from mlflow.utils.credentials import get_default_host_creds
    from mlflow.utils.rest_utils import http_request

    # Through a port-forward, ask as pods will: MLflow refuses a host name that it was not told of.
    host = urlsplit(cluster.mlflow if urlsplit(address).hostname in ("127.0.0.1", "localhost") else address)
    try:
        response = http_request(
            get_default_host_creds(address),
            "/api/2.0/mlflow/experiments/search",  # /health answers whatever the host name and credentials
            "GET",
            params={"max_results": 1},
            extra_headers={"Host": host.netloc},
            max_retries=0,
            timeout=10,
            raise_on_status=False,
        )
    except MlflowException:
        raise TextmillError(
            f"{address} doesn't answer. Check the address, that the server is up, and your `kubectl port-forward`."
        ) from None
    if response.ok and "json" in response.headers.get("Content-Type", ""):
        return f"{address} answers."
    if "Invalid Host header" in response.text:
        cure = f"Add {host.hostname} and {host.hostname}:* to the server's --allowed-hosts."
    elif response.status_code in (401, 403):
        cure = (
            "Set MLFLOW_TRACKING_TOKEN, or MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, "
            "here and in the Secret that mlflow_secret names."
        )
    else:
        cure = "Check that this is the address of an MLflow server, with no login page in front."
    raise UserError(f"{address} doesn't answer as MLflow should (status {response.status_code}). {cure}")
