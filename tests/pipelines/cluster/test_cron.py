from datetime import UTC, datetime

import pytest

from textmill.pipelines.cluster.cron import next_firings, to_kfp
from textmill.runtime.errors import UserError


@pytest.mark.parametrize(
    ("cron", "converted"),
    [
        ("0 3 * * *", "0 0 3 * * *"),
        (" 30  3 * * MON ", "0 30 3 * * 1"),
        ("0 3 * * 7", "0 0 3 * * 0"),
        ("0 3 * * 5-7", "0 0 3 * * 0,5,6"),
        ("*/15 0-6/3 1,15 jan-feb *", "0 */15 0,3,6 1,15 1,2 *"),
        ("@weekly", "0 0 0 * * 0"),
    ],
)
def test_seconds_come_first_and_sunday_is_0(cron, converted):
    assert to_kfp(cron) == converted


@pytest.mark.parametrize(
    "cron",
    ["", "weekly", "0 0 3 * * 1", "60 3 * * *", "0 3 * * 8", "0 3 L * *", "0 3 * * 1#2", "*/0 * * * *", "0 0 30 2 *"],
)
def test_what_kfp_would_misread_or_never_fire_is_refused(cron):
    with pytest.raises(UserError, match="Mondays at 03:00"):
        to_kfp(cron)


@pytest.mark.parametrize(
    ("cron", "days"), [("0 3 * * 1", [7, 14, 21]), ("0 3 2 * 1", [2, 7, 14]), ("0 3 */3 * 1", [7, 28, 4])]
)
def test_either_day_field_matches_unless_one_has_a_star(cron, days):
    times = next_firings(to_kfp(cron), datetime(2030, 1, 1, 12, tzinfo=UTC))
    assert [(time.day, time.hour, time.tzname()) for time in times] == [(day, 3, "UTC") for day in days]
