"""Runs that go wrong, and what is said of them."""

import re

import pytest
import yaml

from support.live import LONG, eventually
from support.mill import textmill
from support.rows import make_rows
from textmill import pipelines
from textmill.pipelines.cluster.connection import connected

pytestmark = pytest.mark.live


def test_a_run_that_is_cancelled_in_kfp_says_so(live):
    job = live.submit(LONG)
    live.hears(job, "steps on")
    eventually(lambda: "/10,000,000" in (live.run_of(job).status(live.store).message or ""), "its progress")
    with connected(live.cluster) as client:
        client.terminate_run(job.id)
    assert live.ended(job).state == "cancelled"
    tracked = live.mlflow_run(job)
    assert (tracked.info.status, tracked.data.tags["failure"]) == ("KILLED", "The run was cancelled.")


def test_a_driver_that_fails_is_named_with_its_cause(live):
    file = live.folder / "pipeline.yaml"
    pipelines.compile_pipeline(live.config, live.path, file)
    spec, platform = yaml.safe_load_all(file.read_text())
    spec["deploymentSpec"]["executors"]["exec-tokenize"]["container"]["resources"]["resourceCpuLimit"] = "lots"
    file.write_text(yaml.safe_dump_all([spec, platform]))
    job = live.submit_file(file)
    status, tracked = live.ended(job), live.mlflow_run(job)
    assert (status.state, tracked.info.status, tracked.data.tags["failure"]) == ("failed", "FAILED", status.message)
    assert re.match(r"KFP's driver of tokenize failed: .*quantities must match", status.message)


def test_memory_is_named_after_an_out_of_memory_kill(live):
    resources = live.cluster.resources.train.model_dump() | {"memory": "300Mi"}
    with pytest.raises(pipelines.TextmillError, match=r"train step was killed for lack of memory.*resources\.train"):
        live.submit(profile=live.profile(resources={"train": resources}, retries=0), wait=True)


def test_an_error_that_cannot_heal_is_worked_through_once(live):
    job = live.submit({"data.train": live.put("one.csv", make_rows(200, ["positive"]))})
    status = live.ended(job)
    log, message = live.log(job), status.message.removeprefix("snapshot failed: ")
    attempts = live.step_pods(job, "snapshot")
    assert (status.state, len(attempts), log.count("This retry does no work")) == ("failed", 3, 2)
    assert "class" in message and log.endswith(message)
    (tracked,) = live.mlflow.search_runs([live.mlflow.get_experiment_by_name(live.name).experiment_id])
    assert tracked.info.status == "FAILED" and message in tracked.data.tags["failure"]
    for pod in [*attempts, *live.step_pods(job, "finish")]:
        output = live.run_of(job).pod_log(pod.name)
        assert message in output and "Traceback" not in output


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"images": {"cpu": "localhost/textmill:mistyped"}}, "(?s)textmill:mistyped.*Check images"),
        ({"secret": "mistyped"}, '(?s)secret "mistyped" not found.*Check the Secrets'),
    ],
    ids=["image", "secret"],
)
def test_a_pod_that_cannot_start_is_named_and_its_run_can_be_ended(live, keys, words):
    done = textmill("submit", live.config, "--cluster", live.profile(**keys), "--wait")
    assert done.returncode == 2
    assert re.search(f"{words}.*textmill cancel", done.stderr.partition("error: ")[2]), done.stderr
    (run,) = pipelines.runs(live.name, cluster=live.path)
    assert (run.state, run.step) == ("stuck", "snapshot")
    assert pipelines.cancel(live.name, cluster=live.path).state == "cancelled"
    eventually(lambda: not live.unfinished_pods(f"pipeline/runid={run.id}"), "the pods to go", 180)


def test_a_pod_that_no_node_can_take_waits_and_says_why(live):
    job = live.submit(profile=live.profile(resources={"tokenize": {"memory": "900000Gi"}}))
    live.hears(job, "The shard step doesn't start: Unschedulable")
    assert "Insufficient memory" in live.run_of(job).status(live.store).message
    assert pipelines.cancel(job.id, cluster=live.path).state == "cancelled"
    assert live.mlflow_run(job).info.status == "KILLED"
    eventually(lambda: not live.unfinished_pods(f"pipeline/runid={job.id}"), "the pods to go", 180)
