"""Fills in KFP's time macros, such as [[ScheduledTime.2006-01-02]], in a config's paths.

KFP leaves them as they are in a pipeline like ours, so snapshot does it.
"""

import copy
import re
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any

from textmill.runtime.errors import UserError

MACRO = re.compile(r"\[\[(?P<name>ScheduledTime|CurrentTime)(?:\.(?P<layout>.*?))?\]\]")
_DEFAULT_LAYOUT = "20060102150405"
# Go writes a layout as one fixed moment: Monday, 2 January 2006, 15:04:05. Longer parts must come first.
_PARTS = {
    "January": "%B",
    "Jan": "%b",
    "Monday": "%A",
    "Mon": "%a",
    "2006": "%Y",
    "002": "%j",
    "01": "%m",
    "02": "%d",
    "04": "%M",
    "05": "%S",
    "06": "%y",
    "15": "%H",
    "1": "%-m",
    "2": "%-d",
}
_PART = re.compile("|".join(_PARTS))


def fill_time_macros(
    values: Mapping[str, Any], keys: Iterable[str], scheduled: datetime | None = None
) -> dict[str, Any]:
    """Return a config's values with the macros in `keys` filled in, in UTC. Outside a schedule, both mean now."""
    now = datetime.now(UTC)
    filled = copy.deepcopy(dict(values))
    times = {"ScheduledTime": scheduled or now, "CurrentTime": now}
    for key in keys:
        section, leaf = key.split(".")
        if isinstance(filled.get(section), dict) and isinstance(path := filled[section].get(leaf), str):
            filled[section][leaf] = _fill_macros(key, path, times)
    return filled


def _fill_macros(key: str, path: str, times: Mapping[str, datetime]) -> str:
    """Return `path` with its time macros filled in. Raise UserError, naming `key`, for any other macro."""

    def format_time(macro: re.Match[str]) -> str:
        layout = macro["layout"] or _DEFAULT_LAYOUT
        if not _PART.search(layout) or re.search(r"\d", _PART.sub("", layout)):
            raise UserError(
                f"{key} has {macro[0]}, whose layout textmill can't read. "
                "Write how 15:04:05 on 2 January 2006 would look, as in [[ScheduledTime.2006-01-02]]."
            )
        return _PART.sub(lambda part: times[macro["name"]].strftime(_PARTS[part[0]]), layout)

    filled = MACRO.sub(format_time, path)
    if other := re.search(r"(?i)\[\[(RunUUID|Index|Schedule|Current).*?\]\]|\{\{\$\..*?\}\}", filled):
        raise UserError(
            f"{key} has {other[0]}, which nothing fills in. "
            "The macros are [[ScheduledTime.LAYOUT]] and [[CurrentTime.LAYOUT]], with a layout such as 2006-01-02."
        )
    return filled
