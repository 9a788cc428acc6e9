"""Checks a cluster before a run is wasted on it."""

import os
import time
import uuid
from collections.abc import Callable
from urllib.parse import urlsplit

from textmill.config.cluster import Cluster, load_cluster
from textmill.jobs.job import Job
from textmill.jobs.records import Trial
from textmill.pipelines.cluster.addresses import OnlyInClusterError, environment_of, mlflow_address, open_store
from textmill.pipelines.cluster.cancel import cancel_run
from textmill.pipelines.cluster.connection import connected
from textmill.pipelines.cluster.finding import Finding
from textmill.pipelines.cluster.follow import Follower, StuckError
from textmill.pipelines.cluster.kfp_version import KfpVersion
from textmill.pipelines.cluster.kubernetes_checks import check_kubernetes
from textmill.pipelines.cluster.submit import command_line, start_run
from textmill.pipelines.display import PlainDisplay
from textmill.runtime.errors import TextmillError, UserError
from textmill.runtime.progress import Event
from textmill.runtime.text import counted
from textmill.tasks.loading import example_config, load_config
from textmill.tracking.outages import mlflow_timeouts

SMOKE_MODEL = "textmill-doctor"
"""The name of the model that `doctor --run` trains."""
_SCHEDULING_SECONDS = 900
"""How long that run's pods may wait for a node, which is enough for a pool to scale up from zero."""


def doctor(cluster: str | os.PathLike[str], *, run: bool = False) -> list[Finding]:
    """Check all that a profile names, as `textmill doctor` does. It looks with your credentials, not the pods'.

    With `run`, it then starts a tiny real run and waits for it, unless a check has failed that no run can pass.
    """
    return doctor_and_show(cluster, run, PlainDisplay().show)


def doctor_and_show(cluster: str | os.PathLike[str], run: bool, show: Callable[[Event], None]) -> list[Finding]:
    """Do what `doctor` does, and pass the events of its run to `show`."""
    profile = load_cluster(cluster)
    kfp, version = _check_kfp(profile)
    findings = [
        kfp,
        *check_kubernetes(profile, version),
        _run_check("Bucket", lambda: _check_bucket(profile)),
        _run_check("MLflow", lambda: _check_mlflow(profile)),
    ]
    if not run:
        return findings

    failed = [finding for finding in findings if finding.status == "failed"]
    # A pool that has scaled to zero fails its check, and only a run can tell whether it works.
    if any(finding.check != "GPU pool" for finding in failed):
        return [*findings, Finding(check="Run", status="unknown", message="None was started. Mend the above first.")]
    of_run = _run_check("Run", lambda: _smoke_run(profile, cluster, show))
    if of_run.status == "ok":
        for pool in failed:
            pool.status = "ok"
            pool.message = "It had no fitting node, and got one for the run."
    return [*findings, of_run]


def _run_check(name: str, check: Callable[[], str]) -> Finding:
    """Return the finding of a check that returns its message if all is well, and otherwise raises it."""
    try:
        return Finding(check=name, status="ok", message=check())
    except OnlyInClusterError as error:
        return Finding(check=name, status="unknown", message=str(error))
    except TextmillError as error:
        return Finding(check=name, status="failed", message=str(error))


def _check_kfp(cluster: Cluster) -> tuple[Finding, KfpVersion | None]:
    """Check that KFP is new enough and lets the user in. Return its version too, if it has told it."""
    version = None
    try:
        with connected(cluster) as client:
            version = KfpVersion.of(client)
            version.require_support(cluster)
            client.list_experiments(page_size=1)  # its health check answers strangers too
    except TextmillError as error:
        return Finding(check="KFP", status="failed", message=str(error)), version
    return Finding(check="KFP", status="ok", message=f"{cluster.host} is KFP {version.tag}, and lets you in."), version


def _check_bucket(cluster: Cluster) -> str:
    """Check that the store can be written, read and deleted in, and that it honours conditional writes."""
    backend = open_store(cluster).backend
    key = f"doctor-{uuid.uuid4().hex}"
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


def _check_mlflow(cluster: Cluster) -> str:
    """Check that MLflow answers a real query, with the user's credentials."""
    address = mlflow_address(cluster)
    # MLflow is slow to import, and not needed if its address is refused.
    from mlflow.exceptions import MlflowException
    from mlflow.utils.credentials import get_default_host_creds
    from mlflow.utils.rest_utils import http_request

    # Through a port-forward, ask as pods will: MLflow refuses a host name that it was not told of.
    is_port_forward = urlsplit(address).hostname in ("127.0.0.1", "localhost")
    host = urlsplit(cluster.mlflow if is_port_forward else address)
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
        return f"{address} answers. {_check_mlflow_rights(cluster)}"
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


def _check_mlflow_rights(cluster: Cluster) -> str:
    """Check that MLflow is new enough, and that the user may upload artifacts and set aliases."""
    from textmill.tracking import requirements  # it loads MLflow

    environment = environment_of(cluster)
    with mlflow_timeouts(environment):
        requirements.require_recent_server(environment)
        if requirements.try_rights(environment):
            return "You can upload artifacts and set aliases."
    return "You can set aliases. Its artifacts go straight to their store, which only --run tries."


def _smoke_run(cluster: Cluster, path: str | os.PathLike[str], show: Callable[[Event], None]) -> str:
    """Train a tiny language model from scratch on the cluster. Return what that has shown, or raise the cause.

    It needs no Hub, and proves what only a pod can: the images, the pods' own keys and the pool.
    `path` is that of the profile, for messages.
    """
    config = load_config(example_config("characters"), {"name": SMOKE_MODEL, "train.max_steps": 20})
    # Nobody should hear of this model's verdict, or wait for retries.
    cluster = cluster.model_copy(update={"webhook_secret": None, "retries": 0})
    store = open_store(cluster)
    started = time.monotonic()
    submission = start_run(config, cluster, force=True, show=show)
    job = Job(store, submission.kfp_run_id)
    show(Event("line", f"KFP run: {submission.kfp_url}"))
    try:
        Follower(cluster, job, show, lambda verb: command_line(verb, job.id, path), _SCHEDULING_SECONDS).result()
    except (StuckError, KeyboardInterrupt) as error:
        show(Event("line", "Cancelling the run"))
        try:
            cancel_run(cluster, store, job.id)
        except TextmillError as cancel_error:
            show(Event("warning", str(cancel_error)))
        raise error
    hardware = job.load(Trial, 0).hardware
    workers = counted(int(hardware["processes"]), "worker")
    return (
        f"The model {SMOKE_MODEL} was trained on {hardware['device']} by {workers}, "
        f"and registered, in {time.monotonic() - started:.0f} s."
    )
