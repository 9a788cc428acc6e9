"""What is said of a run on a cluster, and how it is ended. tests/live has the same against a real KFP."""

import json
import shlex
import time

import pytest

from support.workflows import BAD_IMAGE, CRASHED, DRIVER_LOG, NO_NODE, node, pod_name, workflow
from textmill import pipelines
from textmill.config.cluster import load_cluster
from textmill.jobs.job import Job
from textmill.jobs.logs import LogWriter
from textmill.jobs.records import Ending, Start, StartedTrainJob
from textmill.pipelines.cluster import follow
from textmill.runtime.progress import announce, say
from textmill.store.entries import Store

pytestmark = pytest.mark.usefixtures("each_pipeline_compiled_once")

DATA = "s3://acme/reviews/"
FAILED_DRIVER = node("select", "Failed", CRASHED, driver=True)
CAUSE = 'KFP\'s driver of select failed: producer task, "for-loop-3", not in tasks'


@pytest.fixture
def cluster(profile, on_s3):
    return profile(**on_s3)


@pytest.fixture
def play(server, on_s3):
    """Each time that a run is asked for, it gets the next state and Workflow, and then stays with the last."""
    server.logs[pod_name(FAILED_DRIVER)] = DRIVER_LOG

    def start(*moments, has_started=True):
        moments = list(moments)

        def advance(method, path):
            if (run_id := path.removeprefix("runs/")) in server.runs:
                if has_started:
                    Job(Store.open(on_s3["store"]), run_id).save(Start(settings={"name": "reviews"}))
                moment = moments.pop(0) if len(moments) > 1 else moments[0]
                server.runs[run_id]["state"], server.workflows[run_id] = moment

        server.before = advance

    return start


@pytest.mark.parametrize("has_started", [True, False])
@pytest.mark.parametrize(
    ("ended", "state", "message"),
    [
        (workflow(FAILED_DRIVER), "failed", CAUSE),
        (workflow(node("train", "Failed", "deadline"), cancelled=True), "cancelled", "The run was cancelled."),
    ],
    ids=["driver", "cancel"],
)
def test_a_run_that_kfp_only_calls_failed_gets_its_true_cause(
    cluster, play, command, ended, state, message, has_started
):
    play(("RUNNING", workflow()), ("FAILED", ended), has_started=has_started)
    done = command("submit", DATA, "--cluster", cluster, "--wait")
    assert (done.code, f"error: {message}" in done.err, "memory" in done.err) == (1, True, False)
    (run,) = pipelines.runs(cluster=cluster)
    assert (run.name, run.state, run.message) == ("reviews", state, message)
    assert pipelines.logs("reviews", cluster=cluster)[-1].text == message


def test_verbose_logs_are_those_of_the_pods(cluster, play, command):
    play(("FAILED", workflow(node("snapshot", driver=True), node("snapshot"), FAILED_DRIVER)))
    pipelines.submit(DATA, cluster)
    output = command("logs", "reviews", "--cluster", cluster, "--verbose").out
    assert (output.count("Pod "), output.count("Its log is gone"), output.endswith(DRIVER_LOG)) == (2, 1, True)


def test_wait_shows_the_step_and_its_lines_once(server, cluster, on_s3, play):
    submission, shown = pipelines.submit(DATA, cluster), []
    job = Job(Store.open(on_s3["store"]), submission.kfp_run_id)
    writer = LogWriter(job, "train", 0, is_rank=False)
    play(*[("RUNNING", workflow(node("train", "Running")))] * 3, ("FAILED", workflow(FAILED_DRIVER)))
    with writer.recording(), pytest.raises(pipelines.TextmillError):
        say("Step 100: validation loss 0.3")
        announce("Training")
        writer._save()
        follow.Follower(load_cluster(cluster), job, shown.append, str).result()
    assert [event.text for event in shown] == [
        *("Starting train, trial 0", "Step 100: validation loss 0.3"),
        *["Training"] * 3,
    ]


def test_a_mistyped_image_ends_the_wait_with_its_cause_and_a_command_that_ends_the_run(
    server, cluster, play, command, monkeypatch
):
    monkeypatch.setattr(follow, "STUCK_AFTER_SECONDS", 0.02)
    play(("RUNNING", workflow(node("snapshot", "Pending", BAD_IMAGE))), has_started=False)
    done = command("submit", DATA, "--cluster", cluster, "--wait")
    assert done.code == 2
    assert f"error: The snapshot step doesn't start: {BAD_IMAGE}.\nCheck images" in done.err
    assert "stuck in snapshot" in command("runs", "--cluster", cluster).out

    def cancel_as_kfp_does(method, path):
        for run in server.runs.values():
            run["state"] = run["state"].replace("CANCELING", "FAILED")

    server.before = cancel_as_kfp_does
    _, *arguments = shlex.split(done.err.rpartition("To end it: ")[2])
    assert json.loads(command(*arguments, "--json").out)["state"] == "cancelled"


def test_a_pod_without_a_node_is_named_once_and_waited_for(cluster, play, command, monkeypatch):
    monkeypatch.setattr(follow, "STUCK_AFTER_SECONDS", 0)
    play(*[("RUNNING", workflow(node("train", "Pending", NO_NODE)))] * 3, ("FAILED", workflow(FAILED_DRIVER)))
    said = command("submit", DATA, "--cluster", cluster, "--wait").err
    assert (said.count(NO_NODE), said.count("has scaled up"), CAUSE in said) == (1, 1, True)


def test_a_train_job_without_nodes_is_stuck_too(profile, on_s3, play):
    cluster = profile(**on_s3, gpu={"nodes": 2})
    job = Job(Store.open(on_s3["store"]), pipelines.submit(DATA, cluster).kfp_run_id)
    job.save(StartedTrainJob(name="trial", obstacle=NO_NODE, obstacle_since=time.time() - 901), 0)
    play(("RUNNING", workflow(node("train", "Running"))))
    assert [(run.state, run.message) for run in pipelines.runs(cluster=cluster)] == [("stuck", NO_NODE)]
    with pytest.raises(follow.StuckError, match="Unschedulable"):
        follow.Follower(load_cluster(cluster), job, print, str, scheduling_seconds=900).result()


def test_a_name_means_its_newest_run_that_was_not_skipped(server, cluster, on_s3):
    training, skipped = (pipelines.submit(DATA, cluster).kfp_run_id for _ in range(2))
    server.runs[training]["state"], server.workflows[training] = (
        "FAILED",
        workflow(node("train", "Error", "pod deleted")),
    )
    server.runs[skipped]["state"] = "SUCCEEDED"
    Job(Store.open(on_s3["store"]), skipped).save(Ending(state="skipped", reason="Another was still going."))
    assert pipelines.cancel("reviews", cluster=cluster).id == training
    assert [path for _, path in server.changes if "terminate" in path] == []


def test_a_cancel_whose_exit_handler_cannot_start_says_how_to_end_it(cluster, play):
    pipelines.submit(DATA, cluster)
    play(("CANCELING", workflow(node("finish", "Pending", BAD_IMAGE), cancelled=True)))
    with pytest.raises(pipelines.TextmillError, match=r"kubectl -n ml patch workflow reviews-x7k2p .*Terminate"):
        pipelines.cancel("reviews", cluster=cluster)


def test_a_cancel_does_the_work_of_an_exit_handler_that_never_ran(server, cluster, on_s3, play):
    run_id = pipelines.submit(DATA, cluster).kfp_run_id
    play(*[("RUNNING", workflow())] * 2, ("FAILED", workflow(cancelled=True)))
    assert pipelines.cancel(run_id, cluster=cluster).state == "cancelled"
    assert ("POST", f"runs/{run_id}:terminate") in server.changes
    assert Job(Store.open(on_s3["store"]), run_id).load(Ending).state == "cancelled"


def test_newer_runs_of_other_pipelines_hide_none_of_textmills(server, cluster):
    own = pipelines.submit(DATA, cluster).kfp_run_id
    server.runs["other"] = server.runs[own] | {"run_id": "other", "pipeline_spec": {}}
    assert [run.id for run in pipelines.runs(limit=1, cluster=cluster)] == [own]


def test_schedule_list_shows_the_last_outcome_and_a_stuck_run_that_holds_the_next(server, cluster, command):
    pipelines.apply_schedule(DATA, cluster, cron="@yearly")
    (failed,) = server.come_due()
    failed["state"], server.workflows[failed["run_id"]] = "FAILED", workflow(node("train", "Error", "pod deleted"))
    pipelines.submit(DATA, cluster)
    (found,) = pipelines.list_schedules(cluster)
    assert (found.last_run.id, found.last_run.state, found.blocked_by) == (failed["run_id"], "failed", None)

    (stuck,) = server.come_due()
    assert pipelines.list_schedules(cluster)[0].blocked_by is None
    server.workflows[stuck["run_id"]] = workflow(node("snapshot", "Pending", BAD_IMAGE))
    listed = command("schedule", "list", "--cluster", cluster).out
    assert f"Nothing trains until {stuck['run_id']} ends, which is stuck in snapshot" in listed
    assert BAD_IMAGE in listed
