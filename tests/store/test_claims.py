"""Claims, and telling a live job from a dead one."""

import json
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from textmill.jobs.job import Job
from textmill.jobs.liveness import RunnerPulse, StepPulse, is_live, runner_heartbeat, step_heartbeat
from textmill.runtime.errors import TextmillError
from textmill.store import heartbeat
from textmill.store.claims import claimed, is_claimed
from textmill.store.entries import Store
from textmill.store.heartbeat import Process

ELSEWHERE = Process(host="another machine", pid=1)


@pytest.fixture
def store(tmp_path):
    return Store.open(str(tmp_path / "store"))


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(heartbeat, "BEAT_SECONDS", 0.02)
    monkeypatch.setattr(heartbeat, "SILENCE_SECONDS", 1)


@pytest.fixture(scope="module")
def gone():
    with subprocess.Popen([sys.executable, "-S", "-c", ""]) as process:
        return Process(host=Process.this().host, pid=process.pid)


def leave_ticket(store, process):
    store.backend.write("claims/name/old", json.dumps({"process": process.model_dump(), "beat": 1}).encode())


@pytest.mark.parametrize("in_s3", [False, True])
def test_contenders_take_turns_after_a_dead_holder_and_leave_nothing(request, store, gone, in_s3, monkeypatch):
    store = Store.open(f"s3://{request.getfixturevalue('bucket')}/store") if in_s3 else store
    monkeypatch.setattr(heartbeat, "SILENCE_SECONDS", float("inf"))
    leave_ticket(store, gone)
    assert not is_claimed(store, "name")
    store.backend.write("count", b"0")

    def count(_):
        with claimed(store, "name", "Waiting"):
            before = int(store.backend.read("count"))
            time.sleep(0.01)
            store.backend.write("count", b"%d" % (before + 1))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(count, range(12)))
    assert (store.backend.read("count"), list(store.backend.keys("claims"))) == (b"12", [])


def test_a_silent_holder_elsewhere_is_replaced(store, quick):
    leave_ticket(store, ELSEWHERE)
    assert is_claimed(store, "name")
    with claimed(store, "name", "Waiting"):
        assert store.backend.read("claims/name/old") is None


def test_a_holder_that_beats_keeps_its_claim(store, quick):
    entered = threading.Event()

    def contend():
        with claimed(store, "name", "Waiting"):
            entered.set()

    with claimed(store, "name", "Waiting"):
        threading.Thread(target=contend).start()
        assert not entered.wait(2 * heartbeat.SILENCE_SECONDS)
    assert entered.wait(60)


def test_a_holder_that_stood_still_knows_it(store, monkeypatch):
    with claimed(store, "name", "Waiting") as claim:
        claim.confirm()
        later = time.time() + 3600
        monkeypatch.setattr(time, "time", lambda: later)
        with pytest.raises(TextmillError, match="another may have taken over"):
            claim.confirm()


def test_no_name_leaves_the_folder_of_claims(store):
    with claimed(store, "..", "Waiting"), claimed(store, "../jobs", "Waiting"):
        assert len(list(store.backend.keys("claims"))) == 2


def test_a_job_on_a_cluster_lives_between_its_steps_until_the_last(store):
    job = Job(store, "job")
    assert not is_live(job)
    with step_heartbeat(job, is_last_step=False):
        assert is_live(job)
    assert is_live(job)
    with step_heartbeat(job, is_last_step=True):
        assert is_live(job)
    assert not is_live(job)


def test_a_killed_pod_may_be_retried_but_not_after_days(store):
    job = Job(store, "job")
    job.save(StepPulse(state="working", process=ELSEWHERE, at=time.time() - 3 * 3600))
    assert is_live(job)
    job.save(StepPulse(state="working", process=ELSEWHERE, at=time.time() - 3 * 86_400))
    assert not is_live(job)


def test_a_local_job_lives_as_long_as_its_runner(store, gone):
    job = Job(store, "job")
    job.save(StepPulse(state="waiting", process=gone, at=time.time()))
    with runner_heartbeat(job):
        assert is_live(job)
    assert not is_live(job)
    job.save(RunnerPulse(state="working", process=gone, at=time.time()))
    assert not is_live(job)


def test_a_runner_elsewhere_is_judged_by_its_beat_and_not_its_clock(store, quick):
    job = Job(store, "job")

    def beat():
        job.save(RunnerPulse(state="working", process=ELSEWHERE, at=time.time() - 3600))

    beat()
    with heartbeat.beating(beat, lambda: None):
        assert is_live(job)
    job.save(RunnerPulse(state="working", process=ELSEWHERE, at=time.time() + 3600))
    assert not is_live(job)
