import json
import time
from datetime import UTC, datetime, timedelta

import pytest

from support.live import eventually
from support.rows import make_rows
from textmill import pipelines
from textmill.jobs.job import Job
from textmill.jobs.records import Plan, Result

pytestmark = pytest.mark.live


def schedule_of(live):
    (found,) = [found for found in pipelines.list_schedules(live.path) if found.name == live.name]
    return found


def test_a_schedule_trains_skips_unchanged_data_and_retrains(live):
    days = [f"{datetime.now(UTC) + timedelta(days=ahead):%Y-%m-%d}" for ahead in (0, 1)]  # it may pass midnight
    for day in days:
        live.put(f"day={day}/first.csv", make_rows(400))
    data = {"data.train": live.store.backend.uri("inputs/day=[[ScheduledTime.2006-01-02]]/")}

    def runs():
        return pipelines.runs(live.name, cluster=live.path)

    def pause_and_wait():
        pipelines.pause_schedule(live.name, live.path)
        eventually(lambda: all(run.has_ended for run in runs()), "the runs' end", pause=5)

    def fire_once():
        """It has missed at least one time, and is resumed well before the next."""
        before = {run.id for run in runs()}
        time.sleep(65 - datetime.now(UTC).second)
        promised = pipelines.resume_schedule(live.name, live.path).next_runs[0]
        (run,) = eventually(lambda: [run for run in runs() if run.id not in before], "a run")
        pause_and_wait()
        assert run.started >= promised - timedelta(seconds=5)
        return Job(live.store, run.id).load(Result)

    root = live.store.backend.uri("kfp")
    pipelines.apply_schedule(live.config, live.profile(pipeline_root=root), data, cron="* * * * *")
    first = Job(live.store, eventually(lambda: schedule_of(live).blocked_by, "a run that outlasts a minute").id)
    pause_and_wait()
    assert {run.decision or run.state for run in runs() if run.id != first.id} <= {"skipped", "unchanged"}
    assert first.load(Result).decision == "promoted"
    assert first.load(Plan).settings["data"]["train"].rpartition("=")[2] in [f"{day}/" for day in days]
    assert any(key.endswith("/model/MLmodel") for key in live.store.backend.keys("kfp"))
    if live.cluster.service_account:
        pods = live.pods(f"pipeline/runid={first.id}")
        assert {pod["spec"]["serviceAccountName"] for pod in pods} == {live.cluster.service_account}

    assert fire_once().status == "unchanged"
    assert schedule_of(live).last_run.decision == "unchanged"
    for day in days:
        live.put(f"day={day}/second.csv", make_rows(100, seed=1))
    result = fire_once()
    assert (result.status, result.model.version) == ("trained", 2)
    assert result.changes.rows_added > 90


def test_a_stuck_run_shows_as_holding_its_schedule_and_outlives_a_change_of_it(live):
    broken = live.profile(images={"cpu": "localhost/textmill:mistyped"})
    pipelines.apply_schedule(live.config, broken, cron="* * * * *")

    def stuck():
        blocking = schedule_of(live).blocked_by
        return blocking if blocking and blocking.state == "stuck" else None

    run = eventually(stuck, "a stuck run")
    assert "textmill:mistyped" in run.message
    pipelines.apply_schedule(live.config, broken, cron="@yearly")
    time.sleep(10)
    workflows = json.loads(live.kubectl("get", "workflows", "-l", f"pipeline/runid={run.id}", "-ojson"))["items"]
    assert [workflow["status"]["phase"] for workflow in workflows] == ["Running"]
    assert schedule_of(live).cron == "@yearly"
