"""The tiny real run of `doctor --run`. It proves what only a pod can: the images, the pods' own keys and the pool."""

import os
import time
from collections.abc import Callable

from textmill.config.cluster import Cluster
from textmill.jobs.job import Job
from textmill.jobs.records import Trial
from textmill.pipelines.cluster.addresses import open_store
from textmill.pipelines.cluster.cancel import cancel_run
from textmill.pipelines.cluster.follow import Follower, StuckError
from textmill.pipelines.cluster.submit import run_command, start_run
from textmill.runtime.errors import TextmillError
from textmill.runtime.progress import Event
from textmill.runtime.text import counted
from textmill.tasks.loading import example_config, load_config

NAME = "textmill-doctor"
_ROOM_SECONDS = 900
"""For a pool to scale up from zero."""


def smoke_run(cluster: Cluster, path: str | os.PathLike[str], show: Callable[[Event], None]) -> str:
    """Train a tiny language model from scratch, which needs no Hub. Return what that has shown, or raise the cause."""
    config = load_config(example_config("characters"), {"name": NAME, "train.max_steps": 20})
    # Nobody should hear of this model's verdict, or wait for retries.
    cluster = cluster.model_copy(update={"webhook_secret": None, "retries": 0})
    store, started = open_store(cluster), time.monotonic()
    submission = start_run(config, cluster, True, show)
    job = Job(store, submission.kfp_run_id)
    show(Event("line", f"KFP run: {submission.kfp_url}"))
    try:
        Follower(cluster, job, show, lambda verb: run_command(verb, job.id, path), _ROOM_SECONDS).result()
    except (StuckError, KeyboardInterrupt) as error:
        show(Event("line", "Cancelling the run"))
        try:
            cancel_run(cluster, store, job.id)
        except TextmillError as left:
            show(Event("warning", str(left)))
        raise error
    hardware = job.load(Trial, 0).hardware
    return (
        f"The model {NAME} was trained on {hardware['device']} by {counted(int(hardware['processes']), 'worker')}, "
        f"and registered, in {time.monotonic() - started:.0f} s."
    )
