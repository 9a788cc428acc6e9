"""Converts ordinary cron to KFP's, whose first field is seconds: there, `0 3 * * *` fires every hour."""

import re
from datetime import UTC, datetime

from croniter import CroniterError, croniter

from textmill.runtime.errors import UserError

_ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}
_VALUE = r"([0-9]+|[a-z]{3})"
_RANGE = rf"(\*|{_VALUE}(-{_VALUE})?)(/[0-9]+)?"
_CURE = "Write minute, hour, day of month, month and day of week, in quotes: --cron '0 3 * * 1' is Mondays at 03:00."


def to_kfp(cron: str) -> str:
    """Return a five-field cron expression as KFP's six fields, or raise UserError if it is invalid or never fires.

    Ranges and names are written out as numbers, since cron libraries disagree on them. KFP's has no day 7.
    """
    fields = _ALIASES.get(cron.strip().lower(), cron).lower().split()
    if len(fields) != 5:
        raise UserError(f"The cron expression {cron!r} should have five fields, not {len(fields)}.\n{_CURE}")
    for field in fields:
        if not re.fullmatch(rf"{_RANGE}(,{_RANGE})*", field):
            raise UserError(f"The cron expression {cron!r} has {field!r}, which is not ordinary cron.\n{_CURE}")
    try:
        values, _ = croniter.expand(" ".join(fields))
    except CroniterError:
        raise UserError(f"The cron expression {cron!r} has a value that is out of range.\n{_CURE}") from None
    kfp_fields = ["0"]  # the seconds
    for field, numbers in zip(fields, values, strict=True):
        # A star stays: unless one of the two day fields starts with it, either day matches.
        is_star = re.fullmatch(r"\*(/[0-9]+)?", field)
        kfp_fields.append(field if is_star else ",".join(map(str, numbers)))
    converted = " ".join(kfp_fields)
    try:
        next_firings(converted, datetime.now(UTC))
    except CroniterError:
        raise UserError(f"The cron expression {cron!r} names a day that never comes.\n{_CURE}") from None
    return converted


def next_firings(kfp_cron: str, after: datetime) -> list[datetime]:
    """Return the next three times, in UTC, which KFP's scheduler keeps unless CRON_SCHEDULE_TIMEZONE was changed."""
    _seconds, cron = kfp_cron.split(" ", 1)
    times = croniter(cron, after.astimezone(UTC), implement_cron_bug=True)
    return [times.get_next(datetime) for _ in range(3)]
