"""Starts one run on the cluster."""

import os
import shlex
import time
from collections.abc import Callable

from pydantic import BaseModel

from textmill.config.cluster import Cluster, load_cluster
from textmill.config.overrides import Overrides
from textmill.config.schema import Config
from textmill.jobs.job import Job
from textmill.jobs.records import Result
from textmill.pipelines.cluster.addresses import mlflow_link, open_store
from textmill.pipelines.cluster.compile import local_inputs, pipeline_file, pipeline_yaml
from textmill.pipelines.cluster.connection import connected, ensure_experiment, without_links
from textmill.pipelines.cluster.follow import Follower, StuckError
from textmill.pipelines.cluster.kfp_version import KfpVersion
from textmill.pipelines.cluster.placement import pipeline_root
from textmill.pipelines.cluster.uploads import with_inputs_uploaded
from textmill.pipelines.display import PlainDisplay
from textmill.runtime.pod import kfp_run_url
from textmill.runtime.progress import Event
from textmill.tasks.loading import load_config


class Submission(BaseModel):
    """A run that was started, as `textmill submit --json` prints it."""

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
    """Do what `submit` does, and pass the run's events to `show`."""
    config = load_config(target, overrides)
    profile = load_cluster(cluster)
    store = open_store(profile) if wait else None  # it may be refused, and then no run should exist
    submission = start_run(config, profile, force, show)
    if store is None:
        return submission

    def command(verb: str) -> str:
        return command_line(verb, submission.kfp_run_id, cluster)

    show(Event("line", f"KFP run: {submission.kfp_url}"))
    try:
        submission.result = Follower(profile, Job(store, submission.kfp_run_id), show, command).result()
    except StuckError as error:
        raise StuckError(f"{error}\nThe run waits until that is mended. To end it: {command('cancel')}") from None
    return submission


def start_run(config: Config, cluster: Cluster, force: bool, show: Callable[[Event], None]) -> Submission:
    """Upload the config's local inputs, compile the pipeline, and start a run of it without waiting."""
    show(Event("activity", "Submitting the pipeline"))
    # Whatever may be refused is tried before the upload, and before a run exists.
    store = open_store(cluster) if local_inputs(config) else None
    with connected(cluster) as client:
        KfpVersion.of(client).require_support(cluster)
        experiment = ensure_experiment(client, config.name)
    if store:
        config = with_inputs_uploaded(config, store, show)
    with pipeline_file(pipeline_yaml(config, cluster)) as file, connected(cluster) as client, without_links():
        run = client.run_pipeline(
            experiment_id=experiment,
            job_name=f"{config.name} {time.strftime('%Y-%m-%d %H:%M:%S', time.gmtime())}",
            pipeline_package_path=file,
            params={"force": force},
            pipeline_root=pipeline_root(cluster),  # KFP's backend ignores the one in the compiled file
            service_account=cluster.service_account,
        )
    url = kfp_run_url(cluster.host, run.run_id)
    return Submission(kfp_run_id=run.run_id, kfp_url=url, mlflow_url=mlflow_link(cluster))


def command_line(verb: str, run_id: str, cluster: str | os.PathLike[str]) -> str:
    """Return a `textmill` command on one run of a cluster, ready to be pasted into a shell."""
    return shlex.join(["textmill", verb, run_id, "--cluster", os.fspath(cluster)])
