"""A TrainJob's life on a real API server, under the account of k8s/base. The tests play Trainer's controller."""

import json
import os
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
from support.servers import wait_until
from support.train_jobs import SETTINGS, definition, enter_pod, install
from textmill import train_job
from textmill.errors import TextmillError

pytestmark = pytest.mark.cluster

NAME = "textmill-0123456789ab-0"
MANIFEST = train_job.manifest(SETTINGS, NAME, ["job", "0"])
STEP = """
import pathlib, signal, sys
from textmill import train_job
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it ignored
train_job._ACCOUNT = pathlib.Path(sys.argv[1])
train_job.run_train_job(train_job.TrainJobSettings.model_validate_json(sys.argv[2]), sys.argv[3], [])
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
    return lambda start: wait_until(lambda: [line for line in lines if line.startswith(start)], start, 60)


@pytest.fixture(autouse=True)
def start(kubernetes, account):
    """Starts the step in a thread, and returns its future."""
    with ThreadPoolExecutor() as threads:
        yield lambda: threads.submit(train_job.run_train_job, SETTINGS, NAME, ["job", "0"])
        kubernetes.kubectl("delete", "-nml", "trainjobs", "--all")  # which ends a step that still waits


def current(kubernetes):
    return kubernetes.get("-nml", "trainjob", NAME)


def create_earlier(kubernetes, **metadata):
    kubernetes.apply(MANIFEST | {"metadata": {"name": NAME, "namespace": "ml", **metadata}})
    return current(kubernetes)["metadata"]["uid"]


def report(kubernetes, condition=None, ready=0, reason="Because", message="it is so"):
    when = "2025-01-01T00:00:00Z"
    entry = {"type": condition, "status": "True", "reason": reason, "message": message, "lastTransitionTime": when}
    jobs = {"name": "node", "active": 1, "ready": ready, "succeeded": 0, "failed": 0, "suspended": 0}
    patch = json.dumps({"status": {"conditions": [entry] if condition else [], "jobsStatus": [jobs]}})
    kubernetes.kubectl("patch", "-nml", "trainjob", NAME, "--subresource=status", "--type=merge", "-p", patch)


def test_it_is_created_whole_followed_and_removed(kubernetes, start, said):
    step = start()
    said("Waiting for 2 nodes with 4 GPUs each")
    stored = current(kubernetes)["spec"]
    assert (stored["trainer"], stored["runtimePatches"]) == tuple(
        MANIFEST["spec"][key] for key in ("trainer", "runtimePatches")
    )
    report(kubernetes, "Suspended")
    said(f"The TrainJob {NAME} is suspended")
    report(kubernetes, ready=1)
    said("Training on 2 nodes")
    assert not step.done()
    report(kubernetes, "Complete")
    step.result(60)
    assert len(said("Training on")) == 1
    wait_until(lambda: current(kubernetes) is None, "the TrainJob to go", 60)


def test_a_failure_gives_its_reason_and_leaves_the_logs(kubernetes, start, said):
    step = start()
    said("Created")
    report(kubernetes, "Failed", reason="FailedJobs", message="node-0 ran out of retries")
    with pytest.raises(TextmillError, match=r"FailedJobs: node-0 ran out of retries\nIts logs: kubectl -n ml logs"):
        step.result(60)
    assert "deletionTimestamp" not in current(kubernetes)["metadata"]


def test_a_retry_follows_the_running_one(kubernetes, start, said):
    earlier = create_earlier(kubernetes)
    step = start()
    said("Waiting")
    assert said("Following") and current(kubernetes)["metadata"]["uid"] == earlier
    report(kubernetes, "Complete")
    step.result(60)


def test_a_retry_does_not_repeat_a_complete_one(kubernetes, start, said):
    create_earlier(kubernetes)
    report(kubernetes, "Complete")
    start().result(60)
    assert said(f"The TrainJob {NAME} is complete")


@pytest.mark.parametrize("end", ["failed", "deleted"])
def test_a_retry_replaces_one_that_has_ended_once_its_pods_are_gone(kubernetes, start, said, end):
    earlier = create_earlier(kubernetes, finalizers=["example.com/pods"])
    if end == "failed":
        report(kubernetes, "Failed")
    else:
        kubernetes.kubectl("delete", "-nml", "trainjob", NAME, "--wait=false")
    step = start()
    said("Replacing")
    wait_until(lambda: "deletionTimestamp" in current(kubernetes)["metadata"], "the deletion", 60)
    kubernetes.kubectl("patch", "-nml", "trainjob", NAME, "--type=merge", "-p", '{"metadata": {"finalizers": []}}')
    said("Waiting")
    assert current(kubernetes)["metadata"]["uid"] != earlier
    report(kubernetes, "Complete")
    step.result(60)


def test_one_that_someone_deletes_is_a_failure(kubernetes, start, said):
    step = start()
    said("Waiting")
    kubernetes.kubectl("delete", "-nml", "trainjob", NAME)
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
    with subprocess.Popen([sys.executable, "-c", STEP, account, SETTINGS.model_dump_json(), NAME]) as step:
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
        _, group, _, _, _, resource, *name = url.split("/")[3:]
        verb = {("GET", 1): "get", ("POST", 0): "create", ("DELETE", 1): "delete"}[method, len(name)]
        called.add((group, resource, "", verb))
        return real(self, method, url, *arguments, **options)

    monkeypatch.setattr(rest.RESTClientObject, "request", noting)
    step = start()
    said("Waiting")
    report(kubernetes, "Complete")
    step.result(60)

    everyones = rights(kubernetes, "default")
    kfps = spelled_out(find(render("base"), "Role", "textmill-kfp-runtime")["rules"])
    assert rights(kubernetes, "textmill") - everyones - kfps == called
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
