"""Runs that go well."""

import json
import re
import shlex
from datetime import datetime
from pathlib import Path

import pytest
from kfp import compiler, dsl

from support.mill import textmill
from textmill import pipelines
from textmill.jobs.records import Plan, Result

pytestmark = pytest.mark.live

TEXT = 'a$$b $(HOME) "quoted"'


def test_a_run_is_followed_to_a_model_that_predicts_and_its_trial_then_needs_no_gpu(live):
    name = f"{live.name} $$ $(HOME) {{{{workflow.name}}}}"
    live.names.append(name)
    pods = {"env": {"NOTE": TEXT}, "labels": {"example.com/cost-centre": "nlp"}, "annotations": {"example.com/a": TEXT}}
    profile = live.profile(pods=pods | {"env": live.cluster.pods.env | pods["env"]})
    done = textmill(
        "submit", live.config, "--cluster", profile, "--wait", "--set", f"name={json.dumps(name)}", timeout=1800
    )
    assert done.returncode == 0, done.stderr
    assert re.findall(r"Starting (\w+)", done.stderr) == [
        *("snapshot", "shard", "tokenize", "train", "select", "evaluate", "promote", "finish")
    ]
    assert "validation loss" in done.stderr

    _, *predict = shlex.split(re.search(r"Predict: +(.*)", done.stdout)[1])
    predicted = textmill(*predict, cwd=live.folder)
    assert (predicted.returncode, predicted.stderr) == (0, "")
    assert pipelines.status(name, cluster=profile).aliases == {"champion": 1}
    assert pipelines.promote(name, 1, "By hand.", cluster=profile).versions[0].reason == "By hand."

    (run,) = pipelines.runs(name, cluster=profile)
    assert (run.name, run.state, run.decision, run.version) == (name, "finished", "promoted", 1)
    tracked = live.mlflow.get_run(run.run_id)
    assert (tracked.info.status, tracked.data.tags["textmill.kfp_url"]) == ("FINISHED", run.kfp_url)
    assert run.kfp_url in tracked.data.tags["mlflow.note.content"]
    report = Path(live.mlflow.download_artifacts(run.run_id, "report.html", str(live.folder))).read_text()
    assert f'href="{live.mlflow.tracking_uri}/#/experiments/{tracked.info.experiment_id}/runs/{run.run_id}' in report
    steps = live.pods(f"pipeline/runid={run.id},example.com/cost-centre=nlp")
    assert [pod["metadata"]["annotations"]["example.com/a"] for pod in steps] == [TEXT] * 8
    (main,) = [container for container in steps[0]["spec"]["containers"] if container["name"] == "main"]
    assert {"name": "NOTE", "value": TEXT.replace("$", "$$")} in main["env"]
    assert "Got executor_input" in textmill("logs", run.id, "--cluster", profile, "--step=train", "--verbose").stdout

    # No node is in this pool, so a train pod would wait for ever.
    pool = {"images": {"gpu": live.cluster.images.cpu}, "gpu": {"node_selector": {"example.com/pool": "absent"}}}
    again = live.submit({"name": name, "gate.margin": 0.01}, live.profile(**pool))
    assert live.ended(again).state == "finished"
    assert (live.step_pods(again, "train"), again.load(Result).status) == ([], "trained")
    assert "so they are scored on those" in live.log(again)


def test_a_plain_client_runs_the_compiled_file_with_two_trials_at_once(live):
    file = live.folder / "pipeline.yaml"
    sweep = {"sweep.train.seed": [1, 2], "train.max_steps": 1000, "train.learning_rate": 0.001}
    pipelines.compile_pipeline(live.config, live.profile(parallelism=2), file, sweep)
    live.names.append(name := f"{live.name} $$ $$$$")
    job = live.submit_file(file, overrides=json.dumps({"name": name}))
    status = live.ended(job)
    assert (status.state, status.decision, status.name) == ("finished", "promoted", name)
    nodes = live.run_of(job).workflow.manifest["status"]["nodes"].values()
    trials = [node for node in nodes if node["type"] == "Pod" and re.search(r"\.train[(\d)]*\.executor", node["name"])]
    starts, ends = ([datetime.fromisoformat(node[key]) for node in trials] for key in ("startedAt", "finishedAt"))
    assert len(trials) == 2
    assert max(starts) < min(ends)


def test_a_users_own_step_gets_the_dataset_and_the_model(live):
    placement = pipelines.Placement(live.path)
    steps, place, job_id = placement.steps, placement.place, dsl.PIPELINE_JOB_ID_PLACEHOLDER

    @dsl.component(base_image=live.cluster.images.cpu, install_kfp_package=False)
    def score(dataset: dsl.Input[dsl.Dataset], model: dsl.Input[dsl.Model]):
        import mlflow
        import pandas

        rows = pandas.read_parquet(f"{dataset.path}/test.parquet")
        accuracy = (mlflow.pyfunc.load_model(model.path).predict(rows[["text"]])["label"] == rows["label"]).mean()
        print(f"{model.metadata['uri']} scores {accuracy:.4f} on {dataset.metadata['fingerprint']}")

    @dsl.pipeline(name=live.name)
    def own(config: str):
        with dsl.ExitHandler(place("finish", steps.finish(job_id=job_id))):
            snapshot = place("snapshot", steps.snapshot(config=config, job_id=job_id))
            with dsl.ParallelFor(place("tokenize", steps.tokenize(job=snapshot.output)).output) as trial:
                train = place("train", steps.train(trial=trial))
            select = place("select", steps.select(trials=dsl.Collected(train.output)))
            evaluate = place("evaluate", steps.evaluate(job=select.output))
            promote = place("promote", steps.promote(job=evaluate.outputs["Output"]))
            score(dataset=evaluate.outputs["dataset"], model=promote.outputs["model"]).set_caching_options(False)

    compiler.Compiler().compile(own, str(live.folder / "own.yaml"))
    job = live.submit_file(live.folder / "own.yaml", config=live.config.read_text())
    assert live.ended(job).state == "finished"
    accuracy, fingerprint = job.load(Result).metrics["accuracy"], job.load(Plan).snapshot.fingerprint
    (pod,) = live.step_pods(job, "score")
    assert f"models:/{live.name}/1 scores {accuracy:.4f} on {fingerprint}" in live.run_of(job).pod_log(pod.name)
