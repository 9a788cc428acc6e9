import contextlib
import json
import re
import uuid

import pytest

from support.podman import IMAGE, Podman
from support.remote_run import run_compiled
from support.servers import serving
from support.services import bare_environment, services
from support.tools import ROOT

pytestmark = pytest.mark.images


@pytest.fixture(scope="module")
def podman():
    engine = Podman()
    engine.build()
    return engine


def confined(environment):
    """As under Pod Security `restricted`, with a read-only root and a UID that the image has never heard of."""
    return [
        *("run", "--rm", "--pull=never", "--network=host", "--cap-drop=ALL", "--security-opt=no-new-privileges"),
        *("--user=54321:54321", "--passwd=false", "--read-only", "--read-only-tmpfs=false", "--tmpfs=/tmp:mode=1777"),
        *(f"--env={name}={value}" for name, value in (bare_environment() | environment).items()),
    ]


def test_its_own_user_is_not_root(podman):
    assert podman("run", "--rm", "--pull=never", "--network=none", IMAGE, "id", "-u").stdout.strip() == "65532"


def test_it_holds_the_pinned_versions_and_no_cuda(podman):
    def canonical(name):
        return re.sub(r"[-_.]+", "-", name.lower())

    pins = re.findall(r"^(\S+)==(\S+)$", (ROOT / "constraints.txt").read_text(), re.MULTILINE)
    pinned = {canonical(name): version for name, version in pins}
    listing = json.loads(podman(*confined({}), IMAGE, "pip", "list", "--format=json").stdout)
    installed = {canonical(entry["name"]): entry["version"] for entry in listing}
    pinned["torch"] += "+cpu"
    assert {name for name in installed if installed[name] != pinned.get(name)} <= {"textmill", "pip", "setuptools"}
    assert "pytest" not in installed
    assert "No broken requirements" in podman(*confined({}), IMAGE, "pip", "check").stdout


def test_every_step_and_the_mlflow_server_run_in_it(podman, tiny_model, tmp_path, monkeypatch):
    @contextlib.contextmanager
    def serve_mlflow(command, port, environment):
        name = f"mlflow-{uuid.uuid4().hex[:8]}"
        try:
            starting = ["podman", *confined(environment), f"--name={name}", IMAGE, *command]
            with serving(starting, port, env=podman.environment) as url:
                yield url
        finally:
            podman("rm", "--force", "--ignore", "--time=0", name)  # it outlives the podman that started it

    def start(call):
        call.outputs.chmod(0o777)
        outputs = f"--volume={call.outputs}:{call.outputs}"
        return podman(*confined(call.environment), outputs, call.image, *call.command, check=False)

    with services(tmp_path, serve_mlflow) as servers:
        result = run_compiled(servers, tiny_model, tmp_path, monkeypatch, start, IMAGE)
    assert (result.decision, result.model.version) == ("promoted", 1)
    assert result.metrics["accuracy"] > 0.9
