"""A real MLflow server that refuses, hangs or fails at the worst moments."""

import traceback
import uuid

import pytest

from support.mill import QUICK
from support.mlflow_proxy import Proxy, mlflow_server
from textmill import pipelines
from textmill.components import select, train
from textmill.config.cluster import Cluster
from textmill.jobs.records import Trial
from textmill.jobs.status import result_or_raise
from textmill.pipelines.cluster.doctor import _check_mlflow
from textmill.runtime.errors import TextmillError
from textmill.steps.context import step_context
from textmill.steps.train.runner import TrialRunner
from textmill.tracking import health, outages, trial_log

pytestmark = pytest.mark.xdist_group("outages")


@pytest.fixture(scope="module")
def server(tmp_path_factory, empty_database):
    with mlflow_server(tmp_path_factory.mktemp("server"), empty_database) as port:
        yield port


@pytest.fixture
def proxy(server, mill, monkeypatch):
    proxy = Proxy(server)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", proxy.url.replace("//", "//ada:hunter2@"))
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_BACKOFF_JITTER", "0")
    monkeypatch.setattr(trial_log, "SEND_SECONDS", 0)
    monkeypatch.setattr(trial_log, "STALL_SECONDS", 0.2)
    yield proxy
    proxy.switch("refusing")


@pytest.fixture
def named():
    return {"name": f"error-403-{uuid.uuid4().hex[:8]}"}


def go_down(proxy, mode, patch):
    proxy.switch(mode)
    patch.setattr(health, "PATIENCE_SECONDS", 0.3)
    patch.setattr(health, "SECOND_LOOK_SECONDS", 0.3)


def runs_of(mill, named):
    experiment = mill.mlflow.get_experiment_by_name(named["name"]).experiment_id
    return mill.mlflow.search_runs([experiment], order_by=["attributes.start_time"])


def assert_every_point_arrived_once(mill, run):
    measured = [(key, at.step, value) for at in mill.job.load(Trial, 0).curves for key, value in at.values.items()]
    history = [point for key in run.data.metrics for point in mill.mlflow.get_metric_history(run.info.run_id, key)]
    assert measured
    assert sorted((point.key, point.step, point.value) for point in history) == sorted(measured)


def test_what_a_hanging_server_missed_is_delivered_by_evaluate(mill, proxy, named, monkeypatch, capsys):
    (trial,) = mill.tokenize(QUICK | named)
    with monkeypatch.context() as patch:
        patch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "3600")  # a step that waited for a request would never end
        go_down(proxy, "hanging", patch)
        job = select.select([train.train(trial)])
    assert "takes no metrics: it doesn't answer" in capsys.readouterr().err
    proxy.switch("up")
    mill.evaluate(job)
    _, tracked = runs_of(mill, named)
    assert tracked.data.params["train.max_steps"] == "2"
    assert_every_point_arrived_once(mill, tracked)


def test_after_an_outage_that_lasts_the_next_run_completes_the_work(mill, proxy, named, monkeypatch, capsys):
    evaluated = TrialRunner.on_evaluation
    with monkeypatch.context() as patch, pytest.raises(outages.OutageError):
        patch.setattr(
            TrialRunner, "on_evaluation", lambda *given: go_down(proxy, "refusing", patch) or evaluated(*given)
        )
        mill.run(named | {"train.max_steps": 20, "train.eval_steps": 10})
    with pytest.raises(TextmillError, match=r"is down: connection refused.\nNothing is lost"):
        result_or_raise(mill.job, "")

    proxy.switch("up")
    proxy.lose_answer = {"model-versions/create", "logged-models", "runs/outputs", "runs/log-batch"}
    monkeypatch.setattr("textmill.steps.train.step.launch", lambda *_: pytest.fail("trained again"))
    result = mill.run(named | {"train.max_steps": 20, "train.eval_steps": 10})
    parent, tracked = runs_of(mill, named)
    assert (parent.info.run_id, parent.info.status, tracked.info.status) == (result.run_id, "FINISHED", "FINISHED")
    assert_every_point_arrived_once(mill, tracked)
    assert (proxy.lose_answer, len(pipelines.status(named["name"]).versions)) == (set(), 1)
    assert len(mill.mlflow.search_logged_models([result.experiment_id])) == 1
    assert "hunter2" not in f"{capsys.readouterr()} {parent.to_dictionary()} {result}"


def test_a_lost_answer_opens_no_second_run(mill, proxy, named):
    proxy.lose_answer = {"runs/create"}
    mill.snapshot(named)
    assert (proxy.lose_answer, len(runs_of(mill, named))) == (set(), 1)


def test_server_errors_are_an_outage_for_steps_and_commands(mill, proxy, monkeypatch):
    go_down(proxy, "failing", monkeypatch)
    for attempt in (mill.run, lambda: pipelines.rollback("reviews")):
        with pytest.raises(outages.OutageError, match="it answers with status 503") as raised:
            attempt()
        assert "hunter2" not in str(raised.value)


def test_no_traceback_of_a_step_shows_a_password(mill):
    secret = "hunter2"
    with pytest.raises(TextmillError) as raised, step_context("select", "job", 1):
        raise ValueError(f"http://ada:{secret}@127.0.0.1/ said no")
    assert "said no" in str(raised.value)
    assert secret not in "".join(traceback.format_exception(raised.value))


DENIED = (403, b"Permission denied")
UNFIT_SERVERS = {
    "old": ({"GET /version": (200, b"2.22.1")}, r"is version 2\.22\.1.*Upgrade the server"),
    "no uploads": ({"PUT /api/2.0/mlflow-artifacts": DENIED}, "Artifacts can't be uploaded.*403"),
    "no aliases": ({"POST /api/2.0/mlflow/registered-models/alias": DENIED}, "may not set aliases.*Permission denied"),
    "no runs": ({"POST /api/2.0/mlflow/runs/create": DENIED}, "may edit the experiment"),
}


@pytest.mark.parametrize(("answers", "words"), UNFIT_SERVERS.values(), ids=UNFIT_SERVERS)
def test_what_promotion_needs_is_named_at_the_start_and_by_doctor(mill, proxy, named, answers, words):
    cluster = Cluster(host=proxy.url, store="s3://unused/store", mlflow=proxy.url, images={"cpu": "unused:1"})
    assert "You can upload artifacts and set aliases" in _check_mlflow(cluster)
    assert not mill.mlflow.search_experiments(filter_string="name LIKE 'textmill-probe%'")
    proxy.answers = answers
    for start in (lambda: mill.snapshot(named), lambda: _check_mlflow(cluster)):
        with pytest.raises(TextmillError, match=words) as raised:
            start()
        assert "hunter2" not in str(raised.value)
