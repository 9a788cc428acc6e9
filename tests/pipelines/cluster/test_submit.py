import json

import pytest

from support.kfp_server import Refusal
from support.rows import make_rows, write_csv
from textmill.data.sources import read_sources
from textmill.jobs.job import Job
from textmill.jobs.records import Best, Failure, Result, Start, Version
from textmill.pipelines import TextmillError, UserError, submit
from textmill.pipelines.cluster.uploads import with_inputs_uploaded
from textmill.store.entries import Store
from textmill.tasks import get_task
from textmill.tasks.loading import load_config

pytestmark = pytest.mark.usefixtures("each_pipeline_compiled_once")

DATA = "s3://acme/reviews/"
STARTED = Start(settings={}, run_id="abc")
RESULT = Result(
    status="trained",
    run_id="abc",
    experiment_id="1",
    tracking_uri="http://mlflow.ml.svc:5000",
    rows={"train": 8, "validation": 1, "test": 1},
    cache={"tokenize": "miss"},
    truncated=0,
    best=Best(trial=0, step=2, uri="s3://acme/best"),
    positive=None,
    metrics={"accuracy": 0.5},
    model=Version(name="reviews", version=2),
    decision="rejected",
    reason="It is worse.",
    warnings=[],
)


def play(server, store, states, records):
    """Each time it is asked, the run is in the next state. None is an outage."""
    states, store = iter(states), Store.open(store)

    def advance(method, path):
        if path.startswith("runs/"):
            run = server.runs[path.removeprefix("runs/")]
            for record in records:
                Job(store, run["run_id"]).save(record)
            run["state"] = next(states)
            if run["state"] is None:
                raise Refusal(503, "Restarting")

    server.before = advance


def test_submit_needs_only_kfp_for_remote_data_and_prints_both_links(server, profile, command):
    server.service_accounts.add("textmill")
    path = profile(service_account="textmill", client={"mlflow": "https://mlflow.example.com"})
    done = command("submit", DATA, "--cluster", path, "--force")
    (run,) = server.runs.values()
    assert f"{server.url}/#/runs/details/{run['run_id']}" in done.out
    assert "https://mlflow.example.com" in done.out
    assert (run["service_account"], run["runtime_config"]["parameters"]) == ("textmill", {"force": True})
    assert json.loads(command("submit", DATA, "--cluster", path, "--json").out)["kfp_run_id"] in server.runs
    assert [(one["display_name"], one["namespace"]) for one in server.experiments.values()] == [("reviews", "ml")]


def test_wait_outlasts_an_outage_and_prints_what_run_prints(server, profile, on_s3, command):
    play(server, on_s3["store"], ["PENDING", None, None, "RUNNING", "SUCCEEDED"], [STARTED, RESULT])
    path = profile(**on_s3, client={"mlflow": "https://mlflow.example.com"})
    done = command("submit", DATA, "--cluster", path, "--wait", "--json", "--require-promotion")
    shown = RESULT.model_dump(mode="json", exclude={"format"}) | {"tracking_uri": "https://mlflow.example.com"}
    assert (done.code, json.loads(done.out)) == (3, shown)
    assert (done.err.count("https://mlflow.example.com/#/runs/abc"), done.err.count("Trying again")) == (1, 1)


@pytest.mark.parametrize(
    ("states", "records", "kind", "words"),
    [
        (["FAILED"], [Failure(step="snapshot", message="No label.", users_mistake=True)], UserError, "No label"),
        (["SUCCEEDED"], [STARTED], TextmillError, "ended without a word"),
        (["FAILED"], [], TextmillError, "textmill doctor"),
        (["CANCELING", "CANCELED"], [STARTED], TextmillError, "cancelled"),
        ([None] * 61, [], TextmillError, "was not stopped"),
    ],
)
def test_a_run_without_a_result_has_failed_whatever_kfp_says(server, profile, on_s3, states, records, kind, words):
    play(server, on_s3["store"], states, records)
    with pytest.raises(TextmillError, match=words) as failed:
        submit(DATA, profile(**on_s3), wait=True)
    assert isinstance(failed.value, UserError) == (kind is UserError)


@pytest.mark.parametrize(
    ("version", "keys", "words"),
    [
        ((2, 5), {}, "is KFP 2.5.0, which can't run textmill's DAG. Upgrade"),
        ((2, 14), {"mlflow_secret": "login"}, "pods.secret_env instead"),
        ((2, 17), {"retry_policy": "Always"}, r"(?s)Remove retry_policy.*workflow-defaults\.yaml"),
    ],
)
def test_what_this_kfp_cannot_run_is_refused_with_what_to_do(server, profile, version, keys, words):
    server.version = version
    with pytest.raises(UserError, match=words):
        submit(DATA, profile(**keys))
    assert server.changes == []


@pytest.mark.parametrize(("version", "keys"), [((2, 14), {"hub_secret": "hub"}), ((2, 18), {"retry_policy": "Always"})])
def test_what_it_can_run_is_not_refused(server, profile, version, keys):
    server.version = version
    assert submit(DATA, profile(**keys)).kfp_run_id in server.runs


def test_no_run_is_made_if_the_store_or_the_data_is_not_there(server, profile, on_s3, tmp_path):
    with pytest.raises(UserError, match="no bucket 'missing'"):
        submit(DATA, profile(**on_s3 | {"store": "s3://missing/mill"}), wait=True)
    with pytest.raises(UserError, match="no file or folder"):
        submit(tmp_path / "missing.csv", profile(**on_s3))
    assert server.runs == {}


@pytest.mark.parametrize("source", ["a/rows [1].csv", "a", "*/*.csv", "tree"])
def test_uploaded_data_reads_as_it_does_here_and_is_uploaded_once(on_s3, tmp_path, source):
    for folder in ("a", "b", "tree/spam", "tree/ham"):
        (tmp_path / folder).mkdir(parents=True)
    for seed, name in enumerate(("a/rows [1].csv", "a/more.csv", "b/more.csv")):
        write_csv(tmp_path / name, make_rows(20, seed=seed))
    for name in ("spam/1.txt", "spam/2.txt", "ham/1.txt", "ham/2.txt"):
        (tmp_path / "tree" / name).write_text(f"A text in {name}")
    config, store, events = load_config(tmp_path / source), Store.open(on_s3["store"]), []
    uploaded = with_inputs_uploaded(config, store, events.append)
    assert uploaded.data.train.startswith(f"{on_s3['store']}/uploads/")
    there, here = (read_sources(get_task("classify"), one.data, tmp_path / "copy") for one in (uploaded, config))
    assert there["train"].cells == here["train"].cells
    assert events
    events.clear()
    assert (with_inputs_uploaded(config, store, events.append), events) == (uploaded, [])


def test_a_model_folder_is_uploaded_by_its_content_without_training_state(on_s3, tmp_path):
    (tmp_path / "bert").mkdir()
    config, store = load_config(DATA, {"model.name": tmp_path / "bert"}), Store.open(on_s3["store"])
    with pytest.raises(UserError, match=r"no config\.json"):
        with_inputs_uploaded(config, store, print)
    for name in ("config.json", "model.safetensors", "optimizer.pt"):
        (tmp_path / "bert" / name).write_text("1")
    first = with_inputs_uploaded(config, store, print).model.name
    stored = [key.removeprefix(f"uploads/{first.split('/')[-2]}") for key in store.backend.keys("uploads")]
    assert stored == [".used", "/config.json", "/model.safetensors"]
    (tmp_path / "bert" / "model.safetensors").write_text("2")
    assert with_inputs_uploaded(config, store, print).model.name != first
