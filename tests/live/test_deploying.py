"""From a run to a server that answers. It needs the right to make a Deployment and a Role, and to reach a Service."""

import contextlib
import json
import threading
import urllib.request

import pytest
import yaml

from support.live import eventually
from support.manifests import K8S
from support.mill import textmill
from textmill import pipelines
from textmill.jobs.records import Result
from textmill.pipelines.cluster.kubeconfig import profile_namespace

pytestmark = pytest.mark.live

ONNX = {"export.format": "onnx"}


@pytest.fixture
def server(live):
    """Applies k8s/serving/deployment for this test's model, and yields its address."""
    cluster, namespace = live.cluster, profile_namespace(live.cluster)
    text = "\n---\n".join((K8S / "serving/deployment" / name).read_text() for name in ("rbac.yaml", "server.yaml"))
    *others, binding, service, deployment = yaml.safe_load_all(text.replace("reviews", live.name))
    binding["subjects"][0] |= {"name": cluster.service_account, "namespace": namespace}
    deployment["spec"]["replicas"] = 1
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    container["image"] = cluster.images.cpu
    container["env"][1]["value"] = cluster.mlflow
    container["resources"]["requests"] = {"cpu": "100m", "memory": "1Gi"}
    file = live.folder / "server.yaml"
    file.write_text(yaml.safe_dump_all([*others, binding, service, deployment]))
    live.kubectl("apply", "-f", file)
    yield f"http://{live.kubectl('get', 'service', live.name, '-ojsonpath={.spec.clusterIP}')}/invocations"
    live.kubectl("delete", "-f", file)


def ask(address):
    """The version that answers, and how sure it is."""
    request = urllib.request.Request(address, b'{"inputs": ["good w1"]}', {"Content-Type": "application/json"})
    with urllib.request.urlopen(request, timeout=60) as response:
        (prediction,) = json.load(response)["predictions"]
    return prediction["model_uri"], prediction["score"]


@contextlib.contextmanager
def asking(address):
    """Yields a list that gets every answer, or error, of a client that never retries."""
    answers, done = [], threading.Event()

    def keep_asking():
        while not done.wait(0.05):
            try:
                answers.append(ask(address))
            except Exception as error:
                answers.append(repr(error))

    thread = threading.Thread(target=keep_asking)
    thread.start()
    try:
        yield answers
    finally:
        done.set()
        thread.join()


def test_an_exported_model_is_deployed_approved_and_rolled_back_without_an_error(live, server):
    profile = live.profile(deploy={"models": {live.name: live.name}})
    first = live.submit(ONNX, profile)
    assert live.ended(first).state == "finished", live.log(first)
    assert len(live.step_pods(first, "export")) == 1
    result = first.load(Result)
    assert (result.decision, result.export.precision, result.deployment.ready) == ("promoted", "int8", True)
    old = ask(server)
    assert old[0] == f"models:/{live.name}/1"

    second = live.submit(ONNX | {"train.seed": 7, "gate.enabled": False, "gate.approval": True}, profile)
    assert live.ended(second).decision == "pending"
    assert ask(server) == old

    def pods_have_settled():
        return len(live.pods(f"app.kubernetes.io/name={live.name}")) == 1

    with asking(server) as answers:
        eventually(lambda: answers, "a first answer")
        approved = textmill("promote", live.name, 2, "--cluster", profile, "--reason", "Read the review.")
        assert (approved.returncode, f"serves models:/{live.name}/2" in approved.stdout) == (0, True), approved.stderr
        eventually(pods_have_settled, "the old pod's end")
        new = ask(server)
        assert pipelines.rollback(live.name, cluster=profile).deployment.ready
        eventually(pods_have_settled, "the old pod's end")
    assert new[0] == f"models:/{live.name}/2" and new[1] != old[1]
    assert set(answers) == {old, new} and answers[0] == answers[-1] == old
    print(f"{len(answers)} answers, and no error")
