"""Two pods on CPUs, under Kubeflow Trainer's own controller."""

import pytest

from support.live import LONG, eventually
from textmill import pipelines
from textmill.jobs.records import StartedTrainJob, Trial

pytestmark = pytest.mark.live


@pytest.fixture
def two_nodes(live):
    if not live.kubectl("api-resources", "--api-group=trainer.kubeflow.org", "-oname").strip():
        pytest.skip("Kubeflow Trainer is not installed")
    return live.profile(gpu={"count": 0, "nodes": 2, "shared_memory": "256Mi"})


def selector(job):
    return f"jobset.sigs.k8s.io/jobset-name={job.load(StartedTrainJob, 0).name}"


def assert_nothing_is_left(live, job):
    eventually(lambda: not live.pods(selector(job)), "the TrainJob's pods to go", 240)
    assert job.load(StartedTrainJob, 0).name not in live.kubectl("get", "trainjobs", "-oname")


def test_two_pods_train_one_trial_and_the_log_of_one_that_crashes_is_kept(live, two_nodes):
    keys = {"train.max_steps": 600, "train.eval_steps": 100, "train.learning_rate": 0.001}
    job = live.submit(keys, two_nodes)
    live.hears(job, "100  validation")
    _, second = live.pods(selector(job))
    live.kill_process(second["metadata"]["name"], "node", "-u")
    assert live.ended(job).decision == "promoted"
    assert job.load(Trial, 0).hardware["processes"] == "2"
    log = live.log(job)
    assert "resumed from step" in log and "SIGKILL" in log and "memory" not in log
    assert_nothing_is_left(live, job)


def test_a_cancel_leaves_no_pod(live, two_nodes):
    job = live.submit(LONG, two_nodes)
    live.hears(job, "steps on 2 × cpu")
    assert len(live.unfinished_pods(selector(job))) == 2
    assert pipelines.cancel(job.id, cluster=live.path).state == "cancelled"
    assert_nothing_is_left(live, job)
    assert live.unfinished_pods(f"pipeline/runid={job.id}") == []
    assert live.mlflow_run(job).info.status == "KILLED"
