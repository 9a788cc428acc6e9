"""What a step learns from its own pod and Workflow, on a real API server and under the account of k8s/base."""

import json
from datetime import UTC, datetime

import pytest

from support.rows import make_rows
from support.servers import wait_until
from support.train_jobs import enter_pod
from support.workflows import NAME, install_workflows, node, workflow
from textmill.components import finish, snapshot
from textmill.jobs.job import Job
from textmill.jobs.records import Ending, Plan
from textmill.jobs.spec import JobSpec
from textmill.runtime.errors import TextmillError

pytestmark = pytest.mark.cluster


@pytest.fixture(scope="module", autouse=True)
def argo(kubernetes):
    install_workflows(kubernetes)


@pytest.fixture
def enter(kubernetes, tmp_path, monkeypatch):
    """Makes this process a step of this Workflow."""

    def pod_of(manifest, account="textmill"):
        metadata = {"name": "step", "namespace": "ml", "labels": {"workflows.argoproj.io/workflow": NAME}}
        spec = {"containers": [{"name": "main", "image": "textmill"}]}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
        for item in (manifest, pod):
            kubernetes.kubectl("create", "-f-", stdin=json.dumps(item))
        enter_pod(monkeypatch, tmp_path, kubernetes.port, kubernetes.token("ml", account), kubernetes.certificate)
        monkeypatch.setenv("KFP_POD_NAME", "step")

    yield pod_of
    kubernetes.kubectl("delete", "-nml", "pods,workflows", "--all")


def test_the_exit_handler_finds_out_about_a_cancel(mill, enter):
    mill.snapshot()
    enter(workflow(node("train", "Failed", "deadline"), cancelled=True))
    finish.run(mill.job.id, cancelled=False, interface=2)
    (run,) = mill.runs()
    assert (run.info.status, run.data.tags["failure"]) == ("KILLED", "The run was cancelled.")


@pytest.mark.parametrize(
    ("account", "words"), [("textmill", "The train step was killed for lack of memory"), ("default", "without a word")]
)
def test_it_finds_the_cause_of_a_failure_if_it_may_look(mill, enter, account, words):
    mill.snapshot()
    enter(workflow(node("train", "Failed", "main: OOMKilled (exit code 137)")), account)
    with pytest.raises(TextmillError, match=words):
        finish.run(mill.job.id, cancelled=False, interface=2)
    (run,) = mill.runs()
    assert (run.info.status, words in run.data.tags["failure"]) == ("FAILED", True)


def test_snapshot_reads_its_parameters_unexpanded_and_fills_in_the_schedules_time(mill, enter, monkeypatch):
    due = int(datetime(2026, 3, 2, 23, 59, tzinfo=UTC).timestamp())
    rows = mill.write(make_rows(400), "2026-03-02.csv")
    overrides = json.dumps({"name": "a$$$$b", "data.train": str(mill.folder / "[[ScheduledTime.2006-01-02]].csv")})
    labels = {"scheduledworkflows.kubeflow.org/workflowEpoch": str(due)}
    enter(workflow(labels=labels, parameters={"force": False, "overrides": overrides}))
    monkeypatch.setenv("TEXTMILL_KFP_ADDRESS", "https://kubeflow.example.com/pipeline")
    snapshot.snapshot(mill.config_file.read_text(), "job", overrides.replace("$$$$", "$"))
    config = JobSpec.of(Job(mill.store, "job").load(Plan)).config
    assert (config.name, config.data.train) == ("a$$$$b", str(rows))
    link = "https://kubeflow.example.com/pipeline/#/runs/details/job"
    assert mill.runs()[0].data.tags["textmill.kfp_url"] == link


def test_a_scheduled_run_that_kfp_starts_beside_an_earlier_one_is_skipped(kubernetes, mill, enter):
    earlier = workflow(name="earlier", schedule="weekly", labels={"workflows.argoproj.io/phase": "Running"})
    kubernetes.kubectl("create", "-f-", stdin=json.dumps(earlier))
    second = int(datetime.now(UTC).timestamp())
    wait_until(lambda: datetime.now(UTC).timestamp() > second + 1, "the next second")
    enter(workflow(schedule="weekly"))
    assert mill.snapshot() == "unchanged"
    finish.run(mill.job.id, cancelled=False, interface=2)
    assert mill.job.load(Ending) == Ending(state="skipped", reason="The schedule's run run-of-earlier was still going.")
    assert mill.runs() == []
