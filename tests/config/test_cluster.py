from pathlib import Path

import pytest
import yaml

from textmill.config.cluster import load_cluster
from textmill.runtime.errors import UserError

EXAMPLE = Path(__file__).parents[2] / "examples" / "cluster.yaml"


@pytest.fixture
def load(tmp_path):
    def with_keys(**keys):
        (tmp_path / "cluster.yaml").write_text(yaml.safe_dump(yaml.safe_load(EXAMPLE.read_text()) | keys))
        return load_cluster(tmp_path / "cluster.yaml")

    return with_keys


def test_the_example_loads():
    cluster = load_cluster(EXAMPLE)
    assert (cluster.namespace, cluster.gpu.node_selector, cluster.service_account) == ("ml", {"pool": "a100"}, None)


def test_resources_keep_the_defaults_that_are_not_replaced(load):
    resources = load(resources={"train": {"cpu": 7.5}}).resources
    assert (resources.train.cpu, resources.train.memory, resources.finish.cpu) == ("7.5", "12Gi", "500m")


def test_text_that_looks_like_a_number_stays_as_written(tmp_path):
    (tmp_path / "cluster.yaml").write_text(EXAMPLE.read_text() + "\npods: {labels: {queue: 1.10}, env: {BUILD: 12e3}}")
    pods = load_cluster(tmp_path / "cluster.yaml").pods
    assert (pods.labels, pods.env) == ({"queue": "1.10"}, {"BUILD": "12e3"})


def test_a_pool_of_cpus_needs_no_cuda_image(load):
    assert load(gpu={"count": 0, "nodes": 2}, images={"cpu": "textmill:1"}).gpu.nodes == 2


def test_paths_are_relative_to_the_profile_and_addresses_lose_their_last_slash(load, tmp_path):
    cluster = load(client={"ca_file": "ca.pem", "token_file": "/run/token"}, store="s3://acme/mill/", gpu=None)
    assert (cluster.client.ca_file, cluster.client.token_file) == (tmp_path / "ca.pem", Path("/run/token"))
    assert (cluster.store, cluster.gpu) == ("s3://acme/mill", None)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"namspace": "ml"}, "Did you mean namespace?"),
        ({"host": None}, "host is missing"),
        ({"host": "kubeflow.example.com"}, "host should be an address"),
        ({"mlflow": "sqlite:///mlflow.db"}, "mlflow should be an address"),
        ({"mlflow": "http://mlflow:port"}, "mlflow should be an address"),
        ({"store": "/mnt/store"}, "pods share no disk"),
        ({"namespace": "My_Team"}, "namespace should be a Kubernetes name"),
        ({"images": {"cpu": "registry.example.com/textmill:1"}}, "gpu needs images.gpu"),
        ({"images": {"cpu": "registry.example.com/textmill:"}}, "images.cpu should be an image"),
        ({"gpu": {"count": -1}}, "gpu.count should be greater than or equal to 0"),
        ({"pipeline_root": "/mnt/kfp"}, "pipeline_root should be a URI"),
        ({"pods": {"env": {"MY PROXY": "a"}}}, "no variable's name"),
        ({"pods": {"env": {"AWS_ENDPOINT_URL": "a"}}}, "sets from the profile's other keys"),
        ({"pods": {"env": {"NOTE": "{{workflow.name}}"}}}, "take for a placeholder"),
        ({"pods": {"labels": {"cost centre": "a"}}}, "has the key 'cost centre'"),
        ({"pods": {"labels": {"team": "NLP & search"}}}, "other text fits in pods.annotations"),
        ({"gpu": {"shared_memory": "2GB"}}, "gpu.shared_memory should be a whole number with a unit"),
        ({"gpu": {"tolerations": [{"effect": "NoSchedule"}]}}, "gpu.tolerations has no key"),
        ({"gpu": {"tolerations": [{"key": "a", "operator": "Exists", "value": "b"}]}}, "Remove one"),
        ({"resources": {"train": {"memory": 16}}}, "resources.train has memory '16'"),
        ({"resources": {"train": {"cpu": 0}}}, "resources.train has cpu '0'"),
        ({"resources": {"trian": {"cpu": 1}}}, "Did you mean resources.train?"),
    ],
)
def test_a_mistake_names_the_file_the_key_and_the_cure(load, keys, words):
    with pytest.raises(UserError, match=r"cluster\.yaml") as refused:
        load(**keys)
    assert words in str(refused.value)


@pytest.mark.parametrize(
    "keys",
    [
        {"mlflow": "https://me:Hunter2@mlflow.example.com"},
        {"mlflow": "me:Hunter2@mlflow"},
        {"host": "https://kubeflow.example.com/pipeline?token=Hunter2"},
        {"store": "s3://key:Hunter2/x@acme/mill"},
        {"client": {"s3_endpoint": "https://key:Hunter2@s3.example.com"}},
        {"secret": {"AWS_SECRET_ACCESS_KEY": "Hunter2"}},
        {"hub_secret": "hf_Hunter2"},
        {"client": {"token": "Hunter2"}},
        {"pods": {"env": {"HF_TOKEN": "Hunter2"}}},
        {"pods": {"env": {"HTTPS_PROXY": "http://me:Hunter2@proxy:3128"}}},
        {"pods": {"secret_env": {"HF_TOKEN": "hf_Hunter2"}}},
    ],
)
def test_a_credential_is_refused_and_not_repeated(load, keys):
    with pytest.raises(UserError, match=next(iter(keys))) as refused:
        load(**keys)
    assert "Hunter2" not in str(refused.value)
