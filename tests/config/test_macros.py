from datetime import UTC, datetime

import pytest

from textmill.runtime.errors import UserError
from textmill.tasks.loading import load_config, with_macros_filled

DUE = datetime(2026, 3, 9, 4, 5, 6, tzinfo=UTC)


@pytest.mark.parametrize(
    ("path", "filled"),
    [
        ("day=[[ScheduledTime.2006-01-02]]/", "day=2026-03-09/"),
        ("[[ScheduledTime]].csv", "20260309040506.csv"),
        ("[[ScheduledTime.2006]]/[[ScheduledTime.1/2]]/[[ScheduledTime.15h]]", "2026/3/9/04h"),
        ("[[ScheduledTime.Mon-02-Jan-06]]", "Mon-09-Mar-26"),
        ("[[ab]].csv", "[[ab]].csv"),
    ],
)
def test_a_path_gets_the_time_at_which_its_schedule_was_due(path, filled):
    values = with_macros_filled({"data": {"train": f"s3://a/{path}", "text": path}}, DUE)
    assert values["data"] == {"train": f"s3://a/{filled}", "text": path}


def test_the_default_name_comes_from_the_folder_before_the_first_macro():
    assert load_config("s3://acme/reviews/[[ScheduledTime.2006/01/02]]/").name == "reviews"


def test_outside_a_schedule_both_times_mean_now():
    before = datetime.now(UTC).replace(microsecond=0)
    train = load_config("s3://a/[[ScheduledTime]]/[[CurrentTime]]", {"name": "a"}).data.train
    for text in train.split("/")[-2:]:
        assert before <= datetime.strptime(text, "%Y%m%d%H%M%S").replace(tzinfo=UTC) <= datetime.now(UTC)


@pytest.mark.parametrize(
    ("macro", "words"),
    [
        ("[[ScheduledTime.YYYY-MM-DD]]", "whose layout textmill can't read"),
        ("[[ScheduledTime.2024-12-31]]", "whose layout textmill can't read"),
        ("[[scheduledtime.2006]]", "which nothing fills in"),
        ("[[RunUUID]]", "which nothing fills in"),
        ("{{$.pipeline_job_schedule_time_utc}}", "which nothing fills in"),
    ],
)
def test_one_that_would_fail_at_each_run_is_refused_at_once(macro, words):
    with pytest.raises(UserError, match=words):
        load_config("s3://a/rows/", {"data.test": f"s3://a/{macro}/"}, keep_macros=True)
