import json
import os
import shutil
import threading
import time
from pathlib import Path

import boto3
import pytest
from typer.testing import CliRunner

from support.mill import QUICK
from support.rows import make_rows
from support.servers import free_port, wait_until
from textmill import pipelines
from textmill.components import finish, select, tokenize, train
from textmill.jobs.job import Job
from textmill.jobs.records import Plan, Selection, Tokens
from textmill.pipelines.cli import app
from textmill.pipelines.commands import gc as gc_command
from textmill.runtime.errors import TextmillError, UserError
from textmill.steps.context import step_context
from textmill.store import claims
from textmill.store.entries import Store, file_hashes
from textmill.tracking import health

SETTINGS = QUICK | {"gate.enabled": False}
SOME, OTHER = "0" * 32, "1" * 32


@pytest.fixture(scope="module")
def history(new_mill):
    """Three runs, each on its own data. The first has lost its alias."""
    with pytest.MonkeyPatch.context() as patch:
        mill, runs = new_mill(patch), []
        for seed in range(3):
            mill.write(make_rows(120, seed=seed))
            runs.append((mill.run(SETTINGS), mill.job.id))
    return mill, runs, shutil.copytree(mill.folder, mill.folder.with_name(f"{mill.folder.name}-copy"))


@pytest.fixture
def past(history, monkeypatch):
    mill, runs, copy = history
    shutil.rmtree(mill.folder / "home" / "store", ignore_errors=True)
    shutil.copytree(copy, mill.folder, dirs_exist_ok=True)
    monkeypatch.setenv("TEXTMILL_HOME", str(mill.folder / "home"))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{mill.folder}/home/mlflow.db")
    return mill, [result for result, _ in runs], [Job(mill.store, job) for _, job in runs]


def age(folder, days):
    for path in Path(folder).rglob("*"):
        os.utime(path, (time.time() - days * 86_400,) * 2)


def size(store):
    return sum(found.size for found in store.backend.listing(""))


def test_all_goes_but_what_the_aliases_need_and_every_command_still_works(past):
    mill, results, jobs = past
    assert pipelines.gc().freed == []
    before, room = file_hashes(Path(mill.environment.store)), size(mill.store)
    planned = pipelines.gc(older_than_days=0, dry_run=True)
    assert file_hashes(Path(mill.environment.store)) == before

    done = pipelines.gc(older_than_days=0)
    assert (done.freed, done.freed_bytes) == (planned.freed, room - size(mill.store))
    assert [Path(result.best.uri).exists() for result in results] == [False, True, True]
    assert [job.find(Plan) is not None for job in jobs] == [False, True, True]
    kinds = {key.split("/")[0] for key in mill.store.backend.keys("")}
    assert kinds == {"store.json", "models", "jobs", "lineages", "trials", "parts"}
    kept_parts = {key.rpartition("/")[0] for key in mill.store.backend.keys("parts") if key.endswith("manifest.json")}
    assert kept_parts == set(jobs[2].load(Tokens).shared)  # the next run will ask for those of the last
    assert pipelines.gc(older_than_days=0).freed == []

    unchanged = mill.run(SETTINGS)
    assert (unchanged.status, unchanged.best) == ("unchanged", results[2].best)
    assert pipelines.rollback("reviews").aliases["champion"] == 2
    assert pipelines.promote("reviews", 1).aliases["champion"] == 1
    assert len(pipelines.predict("reviews", ["good"])) == 1
    again = mill.run(QUICK | {"model.name": "models:/reviews/1"})
    assert (again.cache["tokenize"], again.comparison.against, again.changes.rows_added) == ("miss", "champion", 0)


def test_any_alias_counts_and_so_does_the_last_run(past):
    mill, results, _ = past
    for alias in mill.aliases():
        mill.mlflow.delete_registered_model_alias("reviews", alias)
    mill.mlflow.set_registered_model_alias("reviews", "canary", "1")
    pipelines.gc(older_than_days=0)
    assert [Path(result.best.uri).exists() for result in results] == [True, False, True]


def test_age_counts_from_the_last_use(past):
    mill, _, jobs = past
    tokens = [job.load(Tokens).entry for job in jobs]
    age(mill.environment.store, 8)
    age(mill.store.backend.uri(f"jobs/{jobs[1].id}"), 6)
    pipelines.gc()
    assert [mill.store.find(key) is not None for key in tokens] == [False, True, False]


def test_leftovers_go_even_from_what_is_kept_and_others_files_stay(past):
    mill, results, jobs = past
    checkpoint, backend = jobs[2].load(Selection).checkpoint, mill.store.backend
    trial = "/".join(checkpoint.split("/")[:2])
    leftovers = {
        f"{checkpoint}/{SOME[:12]}/model.safetensors": "orphans",
        f"{trial}/{SOME[:12]}/step-9/{SOME[:12]}/model.safetensors": "orphans",
        f"{trial}/resume/{SOME[:12]}/step-9/manifest.json": "trials",
        f"{trial}/{SOME}.draft": "unfinished",
        f"uploads/{SOME}/rows.csv": "uploads",
    }
    others = ["notes.txt", "jobs/payroll/march.csv", "tokens/mine.txt", f"uploads/{OTHER}/rows.csv"]
    pipelines.gc(older_than_days=0)
    for key in [*leftovers, *others]:
        backend.write(key, b"12345")
    age(mill.environment.store, 2)
    backend.write(f"uploads/{OTHER}.used", b"")

    done = pipelines.gc(older_than_days=0)
    assert sorted((item.kind, item.bytes) for item in done.freed) == sorted((kind, 5) for kind in leftovers.values())
    assert [key for key in [*leftovers, *others] if backend.read(key)] == others
    assert str(mill.store.fetch(checkpoint, mill.folder)) == results[2].best.uri


def test_a_live_run_keeps_what_it_will_use_at_every_step(past, tmp_path):
    """It has the first run's data and settings, so all that it finds in the store is old, and has no alias."""
    mill, results, _ = past
    age(mill.environment.store, 30)
    mill.write(make_rows(120, seed=0))
    job = mill.snapshot(SETTINGS)
    held = pipelines.gc(older_than_days=0)
    assert held.freed == [] and f"{job} is starting" in held.warnings[0]

    (trial,) = tokenize.tokenize(job)
    assert pipelines.gc(older_than_days=0).freed
    select.select([train.train(trial)])
    pipelines.gc(older_than_days=0)
    mill.evaluate(job)
    pipelines.gc(older_than_days=0)
    result = mill.promote(job)
    finish.run(job, cancelled=False, interface=1)
    assert (result["best"]["uri"], result["model"]["version"]) == (results[0].best.uri, 1)


def test_a_run_that_starts_during_gc_waits_for_its_end(past, monkeypatch):
    _, _, jobs = past
    old, free, waiting, seen = jobs[0].load(Tokens).entry, gc_command.delete_garbage, [], []

    def step():
        with step_context("snapshot", "newcomer", 1) as step:
            seen.append(step.store.find(old))

    newcomer = threading.Thread(target=step)

    def free_after_it_has_started(*arguments):
        newcomer.start()
        wait_until(lambda: waiting or seen, "the step")
        free(*arguments)

    monkeypatch.setattr(claims, "announce", waiting.append)
    monkeypatch.setattr(gc_command, "delete_garbage", free_after_it_has_started)
    pipelines.gc(older_than_days=0)
    newcomer.join()
    assert (waiting, seen) == (["Waiting for `textmill gc` to end"], [None])


@pytest.mark.parametrize("registry", ["absent", "damaged", "down"])
def test_nothing_goes_if_the_registry_cannot_be_read(past, tmp_path, monkeypatch, registry):
    mill, _, _ = past
    (tmp_path / "damaged").write_text("not a database" * 100)
    uri = f"http://127.0.0.1:{free_port()}" if registry == "down" else f"sqlite:///{tmp_path}/{registry}"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    monkeypatch.setattr(health, "PATIENCE_SECONDS", 0.3)
    monkeypatch.setattr("mlflow.store.db.utils.MAX_RETRY_COUNT", 1)
    before = file_hashes(Path(mill.environment.store))
    with pytest.raises(TextmillError, match="Nothing was freed"):
        pipelines.gc(older_than_days=0)
    assert file_hashes(Path(mill.environment.store)) == before


def test_the_models_of_another_mlflow_are_kept(past, empty_database, tmp_path, monkeypatch):
    _, results, _ = past
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{shutil.copy(empty_database, tmp_path)}")
    assert "doesn't know 3 runs" in pipelines.gc(older_than_days=0).warnings[0]
    assert all(Path(result.best.uri).exists() for result in results)


def test_a_wrong_store_is_not_created(mill, tmp_path):
    with pytest.raises(UserError, match=f"There is no store in {tmp_path}/typo"):
        pipelines.gc(store=str(tmp_path / "typo"))
    assert not (tmp_path / "typo").exists()


def test_the_command_frees_a_buckets_abandoned_uploads(mill, bucket, s3_server):
    store, client = Store.open(f"s3://{bucket}/root"), boto3.Session().client("s3", endpoint_url=s3_server)
    store.backend.write(f"tokens/{SOME}/{SOME[:12]}/train.arrow", b"1" * 2000)
    for key in (f"root/bases/{SOME}/{SOME[:12]}/model.safetensors", "root/theirs", "elsewhere"):
        upload = client.create_multipart_upload(Bucket=bucket, Key=key)["UploadId"]
        client.upload_part(Bucket=bucket, Key=key, UploadId=upload, PartNumber=1, Body=b"1" * 3000)
    command = ["gc", "--store", f"s3://{bucket}/root", "--older-than", "0"]
    assert json.loads(CliRunner().invoke(app, [*command, "--dry-run", "--json"]).stdout)["freed_bytes"] == 5000
    assert [" ".join(line.split()) for line in CliRunner().invoke(app, command).stdout.splitlines()] == [
        f"Freed 5.0 kB in s3://{bucket}/root. 0 bytes stay.",
        "tokenized data 1 2.0 kB",
        "unfinished writes 1 3.0 kB",
    ]
    assert list(store.backend.keys("")) == ["store.json"]
    assert {found["Key"] for found in client.list_multipart_uploads(Bucket=bucket)["Uploads"]} == {
        "root/theirs",
        "elsewhere",
    }


def test_a_profile_names_the_store_and_the_registry(mill, bucket, s3_server, tmp_path, monkeypatch):
    address = f"http://127.0.0.1:{free_port()}"
    keys = {"host": address, "namespace": "ml", "images": {"cpu": "textmill:1"}}
    keys |= {"store": f"s3://{bucket}/root", "s3_endpoint": s3_server, "mlflow": address}
    (profile := tmp_path / "cluster.yaml").write_text(json.dumps(keys))
    monkeypatch.setattr(health, "PATIENCE_SECONDS", 0.3)
    with pytest.raises(UserError, match=f"There is no store in s3://{bucket}/root"):
        pipelines.gc(cluster=profile)
    Store.open(keys["store"])
    with pytest.raises(TextmillError, match=f"MLflow at {address} can't be read"):
        pipelines.gc(cluster=profile)
