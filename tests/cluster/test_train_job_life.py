"""A TrainJob's life on a real API server, under the account of k8s/base. The tests play Trainer's controller."""

import json
import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml
from kubernetes.client import rest
from urllib3.exceptions import ProtocolError

from support.manifests import find, render
from support.pods import node_pod
from support.servers import wait_until
from support.train_jobs import SETTINGS, definition, enter_pod, install, new_job
from support.workflows import workflow
from textmill.components import finish
from textmill.jobs.records import Failure, StartedTrainJob
from textmill.runtime.errors import TextmillError, UserError
from textmill.runtime.kubernetes_api import Namespace
from textmill.runtime.workflow import Workflow
from textmill.steps.train import train_job
from textmill.steps.train.train_job_manifest import manifests

pytestmark = pytest.mark.cluster

EARLIER = "textmill-0123456789ab-0-abcde"
MANIFEST, *_ = manifests(SETTINGS, EARLIER, ["job", "0"], [])
STEP = """
import pathlib, signal, sys
from textmill.runtime import kubernetes_api
from textmill.steps.train import train_job
from textmill.store.entries import Store
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it ignored
kubernetes_api.ACCOUNT = pathlib.Path(sys.argv[1])
job = train_job.Job(Store.open(f"{sys.argv[1]}/store"), "job")
train_job.run_train_job(train_job.TrainJobSettings.model_validate_json(sys.argv[2]), job, 0)
"""


@pytest.fixture(scope="module", autouse=True)
def trainer(kubernetes):
    """TRAINJOB_CRD may name a file with Trainer's own definition."""
    given = os.environ.get("TRAINJOB_CRD")
    install(kubernetes, yaml.safe_load(Path(given).read_text()) if given else definition())
    with kubernetes.controllers("garbagecollector"):
        yield


@pytest.fixture(autouse=True)
def account(kubernetes, tmp_path, monkeypatch):
    return enter_pod(monkeypatch, tmp_path, kubernetes.port, kubernetes.token("ml", "textmill"), kubernetes.certificate)


@pytest.fixture
def said(monkeypatch):
    lines = []
    monkeypatch.setattr(train_job, "say", lines.append)
    monkeypatch.setattr(train_job, "warn", lines.append)
    return lambda start: wait_until(lambda: [line for line in lines if line.startswith(start)], start, 60)


@pytest.fixture
def job(tmp_path):
    return new_job(tmp_path)


@pytest.fixture(autouse=True)
def start(kubernetes, account, job):
    """Starts the step in a thread, and returns its future."""
    with ThreadPoolExecutor() as threads:
        yield lambda: threads.submit(train_job.run_train_job, SETTINGS, job, 0)
        kubernetes.kubectl("delete", "-nml", "trainjobs,pods", "--all")  # which ends a step that still waits


def current(kubernetes):
    (found,) = (kubernetes.get("-nml", "trainjobs") or {}).get("items") or [None]
    return found


def name_of(kubernetes):
    return current(kubernetes)["metadata"]["name"]


def create_earlier(kubernetes, job):
    kubernetes.apply(MANIFEST | {"metadata": {"name": EARLIER, "namespace": "ml"}})
    job.save(StartedTrainJob(name=EARLIER), 0)


def add_pod(kubernetes, **status):
    """A pod of the TrainJob, with this status of its container."""
    pod = node_pod(MANIFEST, "node-0")
    pod["metadata"]["labels"] = {"jobset.sigs.k8s.io/jobset-name": name_of(kubernetes)}
    kubernetes.apply(pod)
    container = {"name": "node", "image": "textmill", "imageID": "", "ready": False, "restartCount": 0} | status
    patch = json.dumps({"status": {"containerStatuses": [container]}})
    kubernetes.kubectl("patch", "-nml", "pod", "node-0", "--subresource=status", "--type=merge", "-p", patch)


def report(kubernetes, condition=None, ready=0, reason="Because", message="it is so"):
    when = "2025-01-01T00:00:00Z"
    entry = {"type": condition, "status": "True", "reason": reason, "message": message, "lastTransitionTime": when}
    jobs = {"name": "node", "active": 1, "ready": ready, "succeeded": 0, "failed": 0, "suspended": 0}
    patch = json.dumps({"status": {"conditions": [entry] if condition else [], "jobsStatus": [jobs]}})
    kubernetes.kubectl(
        "patch", "-nml", "trainjob", name_of(kubernetes), "--subresource=status", "--type=merge", "-p", patch
    )


def test_it_is_created_whole_followed_and_removed(kubernetes, start, said):
    step = start()
    said("Waiting for 2 nodes with 4 GPUs each")
    stored = current(kubernetes)["spec"]
    assert (stored["trainer"], stored["runtimePatches"]) == tuple(
        MANIFEST["spec"][key] for key in ("trainer", "runtimePatches")
    )
    report(kubernetes, "Suspended")
    said(f"The TrainJob {name_of(kubernetes)} is suspended")
    report(kubernetes, ready=1)
    said("Training on 2 nodes")
    assert not step.done()
    report(kubernetes, "Complete")
    step.result(60)
    assert len(said("Training on")) == 1
    wait_until(lambda: current(kubernetes) is None, "the TrainJob to go", 60)


def test_a_failure_names_the_pod_that_crashed_although_it_is_gone_by_then(kubernetes, start, said):
    step = start()
    said("Created")
    add_pod(kubernetes, lastState={"terminated": {"exitCode": 137, "reason": "OOMKilled"}})
    said("Its pod")
    kubernetes.kubectl("delete", "-nml", "pod", "node-0")
    report(kubernetes, "Failed", reason="FailedJobs", message="out of retries")
    with pytest.raises(
        TextmillError, match=r"FailedJobs: out of retries\nIts pod node-0 was killed for lack of memory"
    ):
        step.result(60)
    assert current(kubernetes) is None


def test_a_mistyped_image_ends_it_with_the_cause(kubernetes, start, said, job, monkeypatch):
    monkeypatch.setattr(train_job, "STUCK_AFTER_SECONDS", 0.2)
    step = start()
    said("Created")
    add_pod(kubernetes, state={"waiting": {"reason": "ImagePullBackOff", "message": "no such image"}})
    with pytest.raises(TextmillError, match=r"ImagePullBackOff: no such image\.\nCheck images") as failed:
        step.result(60)
    assert not isinstance(failed.value, UserError)
    assert train_job.waiting_train_job(job).obstacle == str(failed.value)
    assert current(kubernetes) is None


def test_a_mistake_that_a_rank_finds_is_not_left_to_restarts(kubernetes, start, said, job):
    step = start()
    said("Waiting")
    job.save(Failure(step="train", trial=0, message="No labels.", users_mistake=True, lasting=True), 0)
    with pytest.raises(UserError, match="No labels"):
        step.result(60)
    assert current(kubernetes) is None


def test_a_retry_follows_the_running_one(kubernetes, start, said, job):
    create_earlier(kubernetes, job)
    step = start()
    said("Waiting")
    assert said("Following") and name_of(kubernetes) == EARLIER
    report(kubernetes, "Complete")
    step.result(60)


def test_a_retry_clears_an_obstacle_that_has_gone(kubernetes, start, said, job):
    create_earlier(kubernetes, job)
    job.save(StartedTrainJob(name=EARLIER, obstacle="No node had room.", obstacle_since=1), 0)
    step = start()
    said("Waiting")
    assert train_job.waiting_train_job(job) is None
    report(kubernetes, "Complete")
    step.result(60)


def test_a_retry_does_not_repeat_a_complete_one(kubernetes, start, said, job):
    create_earlier(kubernetes, job)
    report(kubernetes, "Complete")
    start().result(60)
    assert said(f"The TrainJob {EARLIER} is complete")


@pytest.mark.parametrize("end", ["failed", "deleted"])
def test_a_retry_replaces_one_that_has_ended_once_its_pods_are_gone(kubernetes, start, said, job, end, monkeypatch):
    monkeypatch.setattr(train_job, "_POLLS_FOR_DELETION", 1000)
    create_earlier(kubernetes, job)
    add_pod(kubernetes)
    if end == "failed":
        report(kubernetes, "Failed")
    else:
        kubernetes.kubectl("delete", "-nml", "trainjob", EARLIER)
    step = start()
    said("Replacing")
    wait_until(lambda: current(kubernetes) is None, "the deletion", 60)
    assert job.load(StartedTrainJob, 0).name == EARLIER
    kubernetes.kubectl("delete", "-nml", "pod", "node-0")
    said("Waiting")
    assert name_of(kubernetes) != EARLIER
    report(kubernetes, "Complete")
    step.result(60)


def test_the_exit_handler_deletes_what_a_cancelled_step_has_left(kubernetes, mill, monkeypatch):
    monkeypatch.setenv("KFP_POD_NAME", "finish")
    mill.snapshot()
    create_earlier(kubernetes, mill.job)
    finish.run(mill.job.id, cancelled=True, interface=2)
    assert current(kubernetes) is None


def test_one_that_someone_deletes_is_a_failure(kubernetes, start, said):
    step = start()
    said("Waiting")
    kubernetes.kubectl("delete", "-nml", "trainjobs", "--all")
    with pytest.raises(TextmillError, match="was deleted before it ended"):
        step.result(60)


def test_lost_answers_make_no_second_one_and_no_failure(kubernetes, start, said, monkeypatch):
    real, seen = rest.RESTClientObject.request, set()

    def losing_the_first(self, method, *arguments, **options):
        answer = real(self, method, *arguments, **options)
        if method != "DELETE" and method not in seen:
            seen.add(method)
            raise ProtocolError("Connection aborted.")
        return answer

    monkeypatch.setattr(rest.RESTClientObject, "request", losing_the_first)
    step = start()
    said("Waiting")
    report(kubernetes, "Complete")
    step.result(60)
    assert seen == {"GET", "POST"}


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 143), (signal.SIGINT, -signal.SIGINT)])
def test_a_cancelled_step_deletes_it(kubernetes, account, number, status):
    with subprocess.Popen([sys.executable, "-c", STEP, account, SETTINGS.model_dump_json()]) as step:
        try:
            wait_until(lambda: current(kubernetes), "the TrainJob", 120)
            step.send_signal(number)
            assert step.wait(60) == status
        finally:
            step.kill()
    wait_until(lambda: current(kubernetes) is None, "the TrainJob to go", 60)


def test_the_account_may_do_what_the_code_and_kfp_call_and_nothing_more(kubernetes, start, said, monkeypatch):
    real, called = rest.RESTClientObject.request, set()

    def noting(self, method, url, *arguments, **options):
        group, resource, name, part = re.search(
            r"/apis?/?([^/]*)/v\w+/namespaces/ml/(\w+)(/[\w-]+)?(/\w+)?", url
        ).groups("")
        verb = {"GET": "get" if name else "list", "POST": "create", "DELETE": "delete"}[method]
        called.add((group, resource + part, "", verb))
        return real(self, method, url, *arguments, **options)

    monkeypatch.setattr(rest.RESTClientObject, "request", noting)
    step = start()
    said("Waiting")
    add_pod(kubernetes, state={"terminated": {"exitCode": 1}})
    said("Its pod")
    report(kubernetes, "Complete")
    step.result(60)
    kubernetes.kubectl("label", "-nml", "pod", "node-0", "workflows.argoproj.io/workflow=run")
    monkeypatch.setenv("KFP_POD_NAME", "node-0")
    Namespace.of_this_pod().own_workflow()
    Namespace.of_this_pod().earlier_run_of_schedule(Workflow(workflow(schedule="weekly")))

    everyones = rights(kubernetes, "default")
    kfps = spelled_out(find(render("base"), "Role", "textmill-kfp-runtime")["rules"])
    assert rights(kubernetes, "textmill") - everyones - kfps == called - kfps
    assert rights(kubernetes, "mlflow") == everyones
    # KFP's part reads no Secret but its own, and changes nothing but its record of the run.
    assert {name for _, resource, name, _ in kfps if resource == "secrets"} == {"mlpipeline-minio-artifact"}
    written = {resource for _, resource, _, verb in kfps if verb not in ("get", "list")}
    assert written == {"workflowtaskresults", "runs", "artifacts"}


def rights(kubernetes, account):
    review = {"apiVersion": "authorization.k8s.io/v1", "kind": "SelfSubjectRulesReview", "spec": {"namespace": "ml"}}
    asking = ["create", f"--as=system:serviceaccount:ml:{account}", "--validate=false", "-ojson", "-f-"]
    answer = json.loads(kubernetes.kubectl(*asking, stdin=json.dumps(review)).stdout)
    return spelled_out(answer["status"]["resourceRules"])


def spelled_out(rules):
    return {
        (group, resource, name, verb)
        for rule in rules
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for name in rule.get("resourceNames", [""])
        for verb in rule["verbs"]
    }
