"""Starts one run on the cluster, and follows it."""

import os
import time
from collections.abc import Callable

from pydantic import BaseModel

from textmill.config.cluster import Cluster, load_cluster
from textmill.config.loading import Overrides, load_config
from textmill.errors import TextmillError
from textmill.pipelines.cluster.addresses import mlflow_link, open_store
from textmill.pipelines.cluster.compiling import local_inputs, pipeline_file, pipeline_yaml
from textmill.pipelines.cluster.connection import UnavailableError, connected, experiment_id, without_links
from textmill.pipelines.display import PlainDisplay
from textmill.pipelines.outcome import outcome
from textmill.progress import Event
from textmill.records import Failure, Result, Start
from textmill.store.jobs import Job

POLL_SECONDS = 5.0
_MOST_SILENT_POLLS = 60
_ENDED = ("SUCCEEDED", "SKIPPED", "FAILED", "CANCELED")


class Submission(BaseModel):
    """As `textmill submit --json` prints it."""

    kfp_run_id: str
    """Also the job id in the store."""
    kfp_url: str
    mlflow_url: str
    result: Result | None = None
    """What `run` returns, if the run was waited for."""


def submit(
    target: str | os.PathLike[str],
    cluster: str | os.PathLike[str],
    overrides: Overrides = (),
    *,
    force: bool = False,
    wait: bool = False,
) -> Submission:
    """Start one run on the cluster, as `textmill submit` does. Local data and model folders are uploaded first.

    `cluster` is a profile's path. With `wait`, a run that fails raises what `run` would raise.
    """
    return submit_and_show(target, cluster, overrides, force, wait, PlainDisplay().show)


def submit_and_show(
    target: str | os.PathLike[str],
    cluster: str | os.PathLike[str],
    overrides: Overrides,
    force: bool,
    wait: bool,
    show: Callable[[Event], None],
) -> Submission:
    config, profile = load_config(target, overrides), load_cluster(cluster)
    show(Event("activity", "Submitting the pipeline"))
    # Whatever may be refused is tried before the upload, and before a run exists.
    store = open_store(profile) if wait or local_inputs(config) else None
    with connected(profile) as client:
        experiment = experiment_id(client, config.name)
    if store and local_inputs(config):
        from textmill.pipelines.cluster.uploads import with_inputs_uploaded

        config = with_inputs_uploaded(config, store, show)
    with pipeline_file(pipeline_yaml(config, profile)) as file, connected(profile) as client, without_links():
        run = client.run_pipeline(
            experiment_id=experiment,
            job_name=f"{config.name} {time.strftime('%Y-%m-%d %H:%M:%S', time.gmtime())}",
            pipeline_package_path=file,
            params={"force": force},
            service_account=profile.service_account,
        )
    url = f"{profile.host}/#/runs/details/{run.run_id}"
    submission = Submission(kfp_run_id=run.run_id, kfp_url=url, mlflow_url=mlflow_link(profile))
    if store and wait:
        show(Event("line", f"KFP run: {url}"))
        submission.result = _follow(profile, Job(store, run.run_id), url, show)
    return submission


def _follow(cluster: Cluster, job: Job, url: str, show: Callable[[Event], None]) -> Result:
    state, linked, silent_polls = None, False, 0
    while True:
        try:
            with connected(cluster) as client:
                run = client.get_run(job.id)
        except TextmillError as error:
            silent_polls += 1
            if silent_polls > _MOST_SILENT_POLLS or not isinstance(error, UnavailableError):
                raise type(error)(f"{error}\nThe run was not stopped: {url}") from None
            if silent_polls == 1:
                show(Event("warning", f"{str(error).splitlines()[0]} Trying again."))
        else:
            silent_polls = 0
            if not linked and (start := job.find(Start)) and start.run_id:
                linked = True
                show(Event("line", f"MLflow run: {mlflow_link(cluster)}/#/runs/{start.run_id}"))
            if run.state in _ENDED:
                break
            if run.state and run.state != state:
                state = run.state
                show(Event("line", f"The run is {state.lower()}"))
            show(Event("activity", "Waiting. Ctrl-C leaves the run going"))
        time.sleep(POLL_SECONDS)

    if job.find(Result) is None:
        if run.state == "CANCELED":
            raise TextmillError(f"The run was cancelled: {url}")
        if job.find(Start) is None and job.find(Failure) is None:
            raise TextmillError(
                f"The run ended before any step wrote to {cluster.store}. Its pods may lack their image, a Secret "
                f"or access to the bucket.\nRun `textmill doctor`, and see the logs at {url}"
            )
    result = outcome(job, f"The logs are at {url}")
    return result.model_copy(update={"tracking_uri": mlflow_link(cluster)})
