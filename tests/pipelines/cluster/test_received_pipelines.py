"""What reaches KFP is executed by kfp.local, against an S3 server and an MLflow server."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml
from mlflow import MlflowClient

from support.kfp_server import execute
from support.rows import make_rows, write_csv
from support.servers import wait_until
from textmill.jobs.job import Job
from textmill.jobs.records import Plan, Result
from textmill.pipelines import apply_schedule, submit
from textmill.pipelines.cluster import follow
from textmill.store.entries import Store

pytestmark = [pytest.mark.cluster, pytest.mark.dag]

# Enough for the tiny model to beat chance, or the gate would refuse it.
TRAIN = {"max_steps": 80, "batch_size": 16, "learning_rate": 0.01, "precision": "fp32"}
QUICK = {"train": TRAIN, "model.max_length": 16}


@pytest.fixture
def cluster(profile, on_s3, mlflow_server):
    return profile(**on_s3, mlflow=mlflow_server, retries=0)


def execute_received(received, run_id, folder):
    execute(received["pipeline_spec"]["pipeline_spec"], received["runtime_config"]["parameters"], run_id, folder)


def test_a_submitted_run_and_a_scheduled_one(server, cluster, on_s3, mlflow_server, tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr(follow, "POLL_SECONDS", 1)
    rows = write_csv(tmp_path / "reviews.csv", make_rows(400))
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(submit, rows, cluster, QUICK | {"model.name": tiny_model}, force=True, wait=True)
        wait_until(lambda: server.runs or (waiting.done() and waiting.result()), "the run")
        (run,) = server.runs.values()
        try:
            Path(rows).unlink()
            execute_received(run, run["run_id"], tmp_path / "submitted")
        finally:
            run["state"] = "SUCCEEDED"
        result = waiting.result().result
    store, mlflow = Store.open(on_s3["store"]), MlflowClient(mlflow_server, mlflow_server)
    plan = Job(store, run["run_id"]).load(Plan)
    assert (result.status, result.decision, result.model.version) == ("trained", "promoted", 1)
    assert plan.nonce, "the parameter force did not arrive"
    assert result.best.uri.startswith(on_s3["store"])
    assert mlflow.get_run(result.run_id).info.status == "FINISHED"
    assert mlflow.get_model_version_by_alias("reviews", "champion").version == "1"

    uploaded = QUICK | {"name": "weekly", "model.name": plan.settings["model"]["name"]}
    apply_schedule(plan.settings["data"]["train"], cluster, uploaded, cron="@weekly")
    execute_received(server.enabled[0], "fired-once", tmp_path / "scheduled")
    fired = Job(store, "fired-once").load(Result)
    assert (fired.model.name, fired.rows, fired.cache["tokenize"]) == ("weekly", result.rows, "hit")


def test_the_example_of_a_users_own_dag(cluster, on_s3, tiny_model, tmp_path):
    example = Path(__file__).parents[3] / "examples" / "own_dag.py"
    subprocess.run([sys.executable, example, cluster, tmp_path / "own.yaml"], check=True)
    spec, _ = yaml.safe_load_all((tmp_path / "own.yaml").read_text())
    rows = Path(write_csv(tmp_path / "rows.csv", make_rows(400)))
    Store.open(on_s3["store"]).backend.upload({"exports/monday/rows.csv": rows})
    config = {"name": "own", "model": {"name": str(tiny_model), "max_length": 16}, "train": TRAIN}
    parameters = {"config": json.dumps(config), "exports": f"{on_s3['store']}/exports", "day": "monday"}
    log = execute(spec, parameters, "own-run", tmp_path / "run")
    assert "own version 1 is promoted" in log and "models:/own/1 has ['MLmodel'" in log
