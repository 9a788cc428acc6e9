import functools
import json

import pytest

from support.kfp_server import Refusal
from textmill.pipelines import (
    TextmillError,
    UserError,
    apply_schedule,
    delete_schedule,
    list_schedules,
    pause_schedule,
    resume_schedule,
    submit,
)

DATA = "s3://acme/reviews/"
pytestmark = pytest.mark.usefixtures("each_pipeline_compiled_once")


@pytest.fixture
def profile(profile, on_s3):
    """`list` looks into the store."""
    return functools.partial(profile, **on_s3)


def crons(runs):
    return [run["trigger"]["cron_schedule"]["cron"] for run in runs]


def test_apply_makes_one_recurring_run_and_repeating_it_changes_nothing(server, profile, command):
    arguments = ["schedule", "apply", DATA, "--cluster", profile(), "--cron", "0 3 * * 1"]
    first = command(*arguments)
    assert (first.code, first.out.count("03:00 UTC"), first.out.count("Mon ")) == (0, 3, 3)
    (run,) = server.recurring.values()
    assert crons(server.enabled) == ["0 0 3 * * 1"]
    assert (run["display_name"], run["no_catchup"], run["max_concurrency"]) == ("reviews", True, 1)
    changes = server.changes
    assert json.loads(command(*arguments, "--json").out)["kfp_id"] == run["recurring_run_id"]
    assert server.changes == changes


@pytest.mark.parametrize("version", [(2, 15), (2, 17)])
def test_a_changed_config_replaces_the_schedule_and_spares_its_run_in_progress(server, profile, version):
    server.version = version
    old = apply_schedule(DATA, profile(), cron="@daily")
    (run,) = server.come_due()
    new = apply_schedule(DATA, profile(), {"train.epochs": 1}, cron="@daily")
    assert [schedule["recurring_run_id"] for schedule in server.enabled] == [new.kfp_id] != [old.kfp_id]
    assert (run["state"], old.kfp_id in server.recurring) == ("RUNNING", version == (2, 15))
    run["state"] = "SUCCEEDED"
    apply_schedule(DATA, profile(), {"train.epochs": 1}, cron="@daily")
    assert list(server.recurring) == [new.kfp_id]


def test_a_kfp_that_would_end_a_run_with_its_schedule_only_pauses_it(server, profile):
    server.version = (2, 15)
    apply_schedule(DATA, profile(), cron="@daily")
    (run,) = server.come_due()
    for _ in range(120):
        server.come_due()[0]["state"] = "SUCCEEDED"  # started beside it, and skipped
    with pytest.raises(UserError, match=f"paused, but not deleted.*{run['run_id']}"):
        delete_schedule("reviews", profile())
    assert (run["state"], server.enabled) == ("RUNNING", [])


@pytest.mark.parametrize("version", [(2, 15), (2, 17)])
def test_it_runs_as_the_profiles_account_and_resuming_makes_up_for_no_missed_time(server, profile, version):
    server.version = version
    server.service_accounts.add("textmill")
    path = profile(service_account="textmill")
    apply_schedule(DATA, path, cron="@weekly")
    pause_schedule("reviews", path)
    assert server.come_due() == []
    resume_schedule("reviews", path)
    assert (server.runs, len(server.recurring)) == ({}, 1)
    assert [run["service_account"] for run in server.come_due()] == ["textmill"]


def test_resuming_during_a_run_keeps_the_recurring_run_that_counts_it(server, profile):
    schedule = apply_schedule(DATA, profile(), cron="@daily")
    server.come_due()
    pause_schedule("reviews", profile())
    assert resume_schedule("reviews", profile()).kfp_id == schedule.kfp_id


def test_the_pipeline_root_goes_with_each_request(server, profile):
    path = profile(pipeline_root="s3://acme/kfp")
    apply_schedule(DATA, path, cron="@daily")
    submit(DATA, path)
    root = "s3://acme/kfp?region=us-east-1&use_path_style=true"
    requests = [*server.recurring.values(), *server.runs.values()]
    assert [request["runtime_config"]["pipeline_root"] for request in requests] == [root] * 2


def test_time_macros_are_left_for_each_run_to_fill_in(server, profile):
    path = f"{DATA}day=[[ScheduledTime.2006-01-02]]/"
    apply_schedule(DATA, profile(), {"data.train": path}, cron="@daily")
    (schedule,) = server.enabled
    config = schedule["pipeline_spec"]["pipeline_spec"]["root"]["inputDefinitions"]["parameters"]["config"]
    assert json.loads(config["defaultValue"])["data"]["train"] == path


@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize("change", range(4), ids=["create", "disable", "enable", "delete"])
def test_a_change_that_breaks_off_never_enables_two_and_is_completed_by_repeating_it(server, profile, change, moment):
    apply = functools.partial(apply_schedule, DATA, profile())
    apply(cron="0 3 * * 1")
    server.requests.clear()

    def break_off(method, path):
        assert len(server.enabled) <= 1
        if len(server.changes) == change + 1:
            raise Refusal(500, "The connection broke")

    setattr(server, moment, break_off)
    with pytest.raises(TextmillError, match="Repeat this command" if change else "Try again"):
        apply(cron="0 4 * * 2")
    assert len(server.enabled) <= 1
    setattr(server, moment, lambda method, path: None)
    apply(cron="0 4 * * 2")
    assert crons(server.recurring.values()) == crons(server.enabled) == ["0 0 4 * * 2"]


def test_the_old_schedule_stays_if_kfp_refuses_the_new_one(server, profile):
    apply_schedule(DATA, profile(), cron="0 3 * * 1")
    with pytest.raises(UserError, match="ALLOWEDSERVICEACCOUNTS"):
        apply_schedule(DATA, profile(service_account="textmill"), cron="0 4 * * 1")
    assert crons(server.enabled) == ["0 0 3 * * 1"]


def test_list_pause_resume_and_delete_follow_pages_and_leave_other_recurring_runs_alone(server, profile, command):
    foreign = {"display_name": "reviews", "namespace": "ml", "status": "ENABLED"}
    server.recurring |= {f"foreign-{n}": foreign | {"recurring_run_id": f"foreign-{n}"} for n in range(5)}
    path = profile()
    apply_schedule(DATA, path, cron="0 3 * * 1")
    assert not pause_schedule("reviews", path).enabled
    assert [(found.name, found.cron, found.enabled, found.next_runs) for found in list_schedules(path)] == [
        ("reviews", "0 3 * * 1", False, [])
    ]
    assert len(resume_schedule("reviews", path).next_runs) == 3
    assert [found["enabled"] for found in json.loads(command("schedule", "list", "--cluster", path, "--json").out)] == [
        True
    ]
    with pytest.raises(UserError, match="The schedules are 'reviews'"):
        delete_schedule("review", path)
    for verb, words in (("pause", "paused"), ("resume", "enabled"), ("delete", "Deleted")):
        assert words in command("schedule", verb, "reviews", "--cluster", path).out
    assert "no schedules" in command("schedule", "list", "--cluster", path).out
    assert len(server.enabled) == len(server.recurring) == 5


def test_a_schedule_on_a_local_file_is_refused(server, profile, command):
    refused = command("schedule", "apply", "reviews.csv", "--cluster", profile(), "--cron", "@daily")
    assert (refused.code, server.requests) == (2, [])
    assert "never see new data" in refused.err
    assert "--set data.train=s3://bucket-" in refused.err
