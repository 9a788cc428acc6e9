"""The last completed run of a model, and what has changed since."""

from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import numpy as np

from textmill.config.schema import AUTO, Config, flattened
from textmill.data.splits import Ids, is_among
from textmill.jobs.job import Job, read_record, write_record
from textmill.jobs.records import Changes, Latest, PinnedModel, Plan, Result, Selection
from textmill.jobs.spec import JobSpec
from textmill.store.entries import Store

# `drift` changes no model. What the others do shows in the snapshot or the pinned model, which are compared by content.
_JUDGED_BY_EFFECT = ("data.", "drift.", "model.name", "model.revision", "gate.must_pass")
_AFTER_TRAINING = (
    *("export.", "gate.", "report."),
    *("select.temperature", "select.threshold", "select.abstain", "select.outside_penalty"),
)
_WITHOUT_EFFECT = ("train.checkpoint_minutes", "train.micro_batch_size")


@dataclass(frozen=True)
class Completed:
    """A job that ran to its end, with what a later job compares itself to."""

    job_id: str
    plan: Plan
    result: Result
    selection: Selection


def last_job_id(store: Store, name: str) -> str | None:
    """Return the id of the model's last completed job, or None if it has none."""
    latest = read_record(store, _latest_key(name), Latest)
    return latest.job if latest else None


def last_completed(store: Store, name: str) -> Completed | None:
    """Return the model's last completed job, or None if it has none or the store has lost its records."""
    if (job_id := last_job_id(store, name)) is None:
        return None
    job = Job(store, job_id)
    plan = job.find(Plan)
    selection = job.find(Selection)
    result = job.find(Result)
    return Completed(job.id, plan, result, selection) if plan and selection and result else None


def mark_completed(job: Job, name: str) -> None:
    """Record that the job has completed, and is now the last one of the model `name`."""
    write_record(job.store, _latest_key(name), Latest(job=job.id))
    job.save(Latest(job=job.id))


def is_completed(job: Job, name: str) -> bool:
    """Return whether the job has ever been marked as completed."""
    return job.find(Latest) is not None or last_job_id(job.store, name) == job.id


def changes_since(
    store: Store, last: Plan, rows_then: Ids | None, config: Config, base: PinnedModel, rows_now: Ids
) -> Changes:
    """Return what differs from the last run: rows, config keys and the starting model's revision.

    `rows_then` is None if the store has lost them.
    """
    then = flattened(JobSpec.of(last).config.model_dump(mode="json"))
    now = flattened(config.model_dump(mode="json"))
    if _is_of_first_release(last):
        now |= _first_releases_defaults(config)
    same_start = _is_same_start(store, last, base, config.name)
    return Changes(
        rows_added=None if rows_then is None else int(np.count_nonzero(~is_among(rows_now, rows_then))),
        rows_removed=None if rows_then is None else int(np.count_nonzero(~is_among(rows_then, rows_now))),
        config=[key for key in now if now[key] != then.get(key) and key not in _WITHOUT_EFFECT],
        revision=None if same_start else (last.base.revision, base.revision),
    )


def reason_to_skip(changes: Changes, same_snapshot: bool, min_new_rows: int | None) -> str | None:
    """Return why these changes need no training, or None if they do."""
    if changes.revision or any(not key.startswith(_JUDGED_BY_EFFECT) for key in changes.config):
        return None
    if "data.label_map" in changes.config:  # which also applies to the champion's answers
        return None
    if same_snapshot:
        return "Nothing has changed that training would see"
    only_rows = set(changes.config) <= {"data.train", "data.validation", "data.test", "data.min_new_rows"}
    if not (only_rows and min_new_rows) or changes.rows_added is None or changes.rows_removed is None:
        return None
    if max(changes.rows_added, changes.rows_removed) < min_new_rows:
        return f"Only {changes.rows_added:,} of the {min_new_rows:,} rows that data.min_new_rows asks for are new"
    return None


def only_judges_again(changes: Changes, same_rows: bool) -> bool:
    """Return whether the last run's trials still hold, and only what follows training has changed."""
    harmless = _JUDGED_BY_EFFECT + _AFTER_TRAINING
    return same_rows and not changes.revision and all(key.startswith(harmless) for key in changes.config)


def keys_that_became_auto(last: Plan, config: Config) -> list[str]:
    """Return the keys for which the last run took the first release's default, and which are `auto` now."""
    return sorted(_first_releases_defaults(config)) if _is_of_first_release(last) else []


def _is_same_start(store: Store, last: Plan, base: PinnedModel, name: str) -> bool:
    """Return whether the starting model gives no reason to train the model `name` again."""
    if base.revision == last.base.revision:
        return True
    if base.name != last.base.name:
        return False
    if base.name.partition("@")[0] == f"models:/{name}":  # its own alias, which each promotion moves
        return True
    if _is_of_first_release(last) and base.entry and last.base.entry:  # which pinned fewer kinds of files
        pinned_then = store.find(last.base.entry)
        return pinned_then is not None and pinned_then.files.items() <= store.require(base.entry).files.items()
    return False


def _is_of_first_release(plan: Plan) -> bool:
    return "time_limit" not in plan.settings["train"]


def _first_releases_defaults(config: Config) -> dict[str, Any]:
    """Return what the first release took for each key that the config leaves at `auto` without saying so."""
    keys = config.train.fixed_defaults.keys() - config.train.model_fields_set
    return {f"train.{key}": config.train.fixed_defaults[key] for key in keys if getattr(config.train, key) == AUTO}


def _latest_key(name: str) -> str:
    return f"models/{quote(name, safe='')}/latest.json"
