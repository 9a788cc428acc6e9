import pytest
import yaml

from support.kubernetes import api_server
from support.manifests import K8S, render


@pytest.fixture(scope="module")
def kubernetes(tmp_path_factory):
    """An API server with k8s/base applied."""
    with api_server(tmp_path_factory.mktemp("kubernetes")) as server:
        server.add_namespace("ml")
        server.apply(yaml.safe_load((K8S / "namespace.yaml").read_text()), *render("base"))
        yield server
