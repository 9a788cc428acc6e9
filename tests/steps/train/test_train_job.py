"""What needs no API server. tests/cluster/ has the rest."""

import signal

import certifi
import pytest

from support.servers import free_port
from support.train_jobs import SETTINGS, enter_pod, new_job
from textmill.runtime import kubernetes_api
from textmill.runtime.errors import TextmillError, UserError
from textmill.steps.train import train_job
from textmill.steps.train.train_job import run_train_job
from textmill.steps.train.train_job_manifest import manifests


def trainer(arguments=(), **changes):
    return manifests(SETTINGS.model_copy(update=changes), "trial", list(arguments), [])[0]["spec"]["trainer"]


def test_each_node_runs_one_worker_per_gpu():
    found = trainer(["job", "0"])
    assert found["command"] + found["args"] == ["torchrun", "--module", "textmill.worker", "job", "0"]
    assert (found["numNodes"], found["numProcPerNode"]) == (2, 4)
    assert found["resourcesPerNode"]["limits"] == {"cpu": "6", "memory": "24Gi", "nvidia.com/gpu": "4"}


def test_without_gpus_each_node_runs_one_worker():
    found = trainer(gpus=0)
    assert (found["numProcPerNode"], found["resourcesPerNode"]["limits"]) == (1, {"cpu": "6", "memory": "24Gi"})


def test_workers_get_the_steps_settings_and_start_no_train_job_of_their_own():
    assert trainer(environment={"A": "b", "TEXTMILL_GPUS": "1", "TEXTMILL_TRAIN_JOB": "{}"})["env"] == [
        {"name": "A", "value": "b"},
        {"name": "TEXTMILL_GPUS", "value": "4"},
        {"name": "TORCH_ELASTIC_SHUTDOWN_TIMEOUT", "value": "120"},
        {
            "name": "AWS_ACCESS_KEY_ID",
            "valueFrom": {"secretKeyRef": {"name": "textmill-s3", "key": "AWS_ACCESS_KEY_ID", "optional": False}},
        },
    ]


def test_kubernetes_expands_nothing_in_arguments_or_variables():
    found = trainer(["$(HOME)"], environment={"A": "s3://b/$$"})
    assert (found["args"], found["env"][0]["value"]) == (["$$(HOME)"], "s3://b/$$$$")


def test_outside_a_pod_it_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(kubernetes_api, "ACCOUNT", tmp_path)
    with pytest.raises(UserError, match=r"(?s)needs a pod.*set gpu\.nodes to 1"):
        run_train_job(SETTINGS, new_job(tmp_path), 0)


def test_an_api_that_stays_away_is_an_error_and_sigterm_is_handled_as_before(tmp_path, monkeypatch):
    enter_pod(monkeypatch, tmp_path, free_port(), "token", certifi.where())
    monkeypatch.setattr(train_job, "_ATTEMPTS", 2)
    before = signal.getsignal(signal.SIGTERM)
    with pytest.raises(TextmillError, match=r"Can't create the TrainJob \S+: the Kubernetes API keeps failing"):
        run_train_job(SETTINGS, new_job(tmp_path), 0)
    assert signal.getsignal(signal.SIGTERM) is before
