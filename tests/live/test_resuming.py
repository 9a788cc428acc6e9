"""These need k8s/argo/workflow-defaults.yaml on the cluster."""

import json
import re
from datetime import UTC, datetime, timedelta

import pytest

from support.live import eventually
from textmill.jobs.records import Selection

pytestmark = pytest.mark.live

# With one evaluation, the selected weights are those of the last step.
TRAIN = {"max_steps": 2500, "eval_steps": 2500, "learning_rate": 0.001, "checkpoint_minutes": 0.02}


def saved_step(live):
    found = (re.search(r"/resume/\w+/step-(\d+)/manifest", key) for key in live.store.backend.keys("trials"))
    return max((int(match[1]) for match in found if match), default=0)


def weights(live, job):
    folder = live.store.fetch(job.load(Selection).checkpoint, live.folder / job.id)
    return (folder / "model.safetensors").read_bytes()


def start_three_days_ago(live, job):
    """Argo counts a step's time for retries from the start of its first attempt."""
    workflow = live.run_of(job).workflow
    first = f"{workflow.name}-{live.step_pods(job, 'train')[0].name.rpartition('-')[2]}"
    then = f"{datetime.now(UTC) - timedelta(days=3):%Y-%m-%dT%H:%M:%SZ}"
    patch = {"status": {"nodes": {first: {"startedAt": then}}}}
    live.kubectl("patch", "workflow", workflow.name, "--type=merge", "--patch", json.dumps(patch))


def test_a_crash_an_eviction_and_a_lost_node_end_with_the_weights_of_an_undisturbed_trial(live):
    keys = {"train": TRAIN}
    live.names.append(other := f"{live.name}-undisturbed")
    job = live.submit(keys, live.profile(retries=3))

    def training_pod(attempt):
        live.hears(job, "Starting train", attempt)
        before = saved_step(live)
        eventually(lambda: saved_step(live) > before, "a checkpoint", pause=0.5)
        return live.step_pods(job, "train")[-1].name

    live.kill_process(training_pod(1), "main", "kfp.dsl.executor_main")
    evicted = training_pod(2)
    start_three_days_ago(live, job)
    live.kubectl("delete", "pod", evicted)
    # When a node is gone, its pods are removed with no time to save.
    lost = training_pod(3)
    live.hears(job, "resumed from step", 2)  # a log reaches the store only every few seconds
    live.kill_process(lost, "main", "kfp.dsl.executor_main", signal="suspend")
    live.kubectl("delete", "pod", lost, "--force", "--grace-period=0")
    live.hears(job, "resumed from step", 3)

    undisturbed = live.submit(keys | {"name": other}, force=True)
    assert [live.ended(run).decision for run in (job, undisturbed)] == ["promoted"] * 2
    log = live.log(job)
    assert f"resumed from step {re.search(r'step ([0-9,]+) is saved', log)[1]}\n" in log
    assert job.load(Selection).checkpoint != undisturbed.load(Selection).checkpoint
    assert weights(live, job) == weights(live, undisturbed)
    assert live.mlflow_run(job).info.status == "FINISHED"
