"""Runs the compiled pipeline with kfp.local against `Services`, and leaves it to the caller how a step starts."""

import json
import warnings
from dataclasses import dataclass
from pathlib import Path

import yaml
from kfp import components, local
from kfp.local import config, status, subprocess_task_handler

from support.manifests import K8S
from support.rows import make_rows, write_csv
from support.services import BUCKET
from textmill.jobs.job import Job
from textmill.jobs.status import result_or_raise
from textmill.pipelines import compile_pipeline
from textmill.store.entries import Store

STEPS = ["snapshot", "shard", "tokenize", "train", "select", "evaluate", "promote", "finish"]


@dataclass(frozen=True)
class StepCall:
    name: str
    image: str
    command: list[str]
    environment: dict[str, str]
    """What the pipeline and the S3 Secret give it."""
    outputs: Path
    """Where KFP collects what the step returns."""


def run_compiled(services, model, folder, patch, start, image="textmill:0.1.0"):
    """`start(call)` runs one step and returns its CompletedProcess. Returns the job's result."""
    pipeline, store = _compile(services, model, folder, image)
    started, jobs = [], []

    def run(handler):
        command = handler.full_command
        request = json.loads(command[command.index("--executor_input") + 1])
        outputs = Path(request["outputs"]["outputFile"]).parent
        outputs.mkdir(parents=True, exist_ok=True)
        name = command[command.index("--function_to_execute") + 1]
        if name == "snapshot":
            jobs.append(request["inputs"]["parameterValues"]["job_id"])
        done = start(StepCall(name, handler.image, command, handler.env_vars | services.s3_keys, outputs))
        print(done.stdout, done.stderr)
        started.append((name, done.returncode))
        return status.Status.FAILURE if done.returncode else status.Status.SUCCESS

    patch.setattr(subprocess_task_handler.SubprocessTaskHandler, "run", run)
    patch.setattr(subprocess_task_handler.SubprocessTaskHandler, "validate_image", lambda *_: None)
    patch.setattr(config.LocalExecutionConfig, "instance", None)  # so that it is unset again afterwards
    local.init(local.SubprocessRunner(use_venv=False), pipeline_root=str(folder / "kfp"), raise_on_error=False)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*have no effect in the current local runner")  # requests and limits
        components.load_component_from_file(str(pipeline))()

    for name, value in (services.s3_keys | {"AWS_ENDPOINT_URL": services.s3_endpoint}).items():
        patch.setenv(name, value)
    assert started == [(name, 0) for name in STEPS]
    return result_or_raise(Job(Store.open(store), jobs[0]), "See the steps' output.")


def _compile(services, model, folder, image):
    s3 = services.s3
    s3.upload_file(write_csv(folder / "rows.csv", make_rows(400)), BUCKET, "data/rows.csv")
    for file in model.iterdir():
        s3.upload_file(str(file), BUCKET, f"model/{file.name}")
    keys = {
        "data": {"train": f"s3://{BUCKET}/data/"},
        "model": {"name": f"s3://{BUCKET}/model", "max_length": 16},
        "train": {"epochs": 3, "batch_size": 16, "learning_rate": 0.01, "precision": "fp32"},
    }
    profile = yaml.safe_load((K8S / "overlays/dev/cluster.yaml").read_text())
    profile |= {"s3_endpoint": services.s3_endpoint, "mlflow": services.mlflow, "images": {"cpu": image}, "retries": 0}
    (folder / "reviews.yaml").write_text(yaml.safe_dump(keys))
    (folder / "cluster.yaml").write_text(yaml.safe_dump(profile))
    compile_pipeline(folder / "reviews.yaml", folder / "cluster.yaml", folder / "pipeline.yaml")
    return folder / "pipeline.yaml", profile["store"]
