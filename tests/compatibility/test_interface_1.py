"""A pipeline that the first release compiled, as a schedule still holds it, on this release's code.

interface-1.yaml must not be compiled again: it stands for the pipelines that users have. Its profile had two nodes
with four GPUs each.
"""

from pathlib import Path

import pytest
import yaml

from support.kfp_server import execute
from textmill.config.train_job import VARIABLE, TrainJobSettings
from textmill.jobs.job import Job
from textmill.jobs.records import Ending, Result
from textmill.steps.train.train_job_manifest import manifests


@pytest.fixture
def spec():
    return next(yaml.safe_load_all(Path(__file__).with_name("interface-1.yaml").read_text()))


def variables_of(spec):
    """Each step's variables, as the lists of the spec itself."""
    return {name: executor["container"]["env"] for name, executor in spec["deploymentSpec"]["executors"].items()}


@pytest.mark.dag
def test_it_trains_and_promotes(spec, mill, tmp_path):
    here = {"TEXTMILL_STORE": mill.environment.store, "MLFLOW_TRACKING_URI": mill.environment.tracking_uri}
    for variables in variables_of(spec).values():
        # Without its TrainJob, the trial runs in the step's own process.
        variables[:] = [
            {"name": one["name"], "value": here[one["name"]]} for one in variables if one["name"] != VARIABLE
        ]
    config = yaml.safe_load(mill.config_file.read_text()) | {"name": "reviews", "data": {"train": str(mill.data_file)}}

    execute(spec, {"config": yaml.safe_dump(config)}, "scheduled", tmp_path / "run")

    job = Job(mill.store, "scheduled")
    assert (job.load(Result).decision, job.load(Ending).state) == ("promoted", "finished")
    assert mill.aliases() == {"champion": 1}


def test_its_train_job_starts_the_worker(spec):
    (written,) = (one["value"] for one in variables_of(spec)["exec-train"] if one["name"] == VARIABLE)
    train_job, *_ = manifests(TrainJobSettings.model_validate_json(written), "trial", ["job", "0"], [])
    trainer = train_job["spec"]["trainer"]
    assert trainer["command"] + trainer["args"] == ["torchrun", "--module", "textmill.worker", "job", "0"]
    variables = {one["name"]: one.get("value") for one in trainer["env"]}
    assert (variables["TEXTMILL_STORE"], variables["TEXTMILL_GPUS"]) == ("s3://acme/textmill", "4")
