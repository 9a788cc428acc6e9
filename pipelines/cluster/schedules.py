"""Recurring runs, one for each model name. KFP can't change a recurring run, so `apply` replaces it."""

import hashlib
import json
import os
import re
from datetime import UTC, datetime
from typing import Any

from pydantic import BaseModel

from textmill.config.cluster import Cluster, load_cluster
from textmill.config.loading import Overrides, load_config
from textmill.errors import TextmillError, UserError
from textmill.pipelines.cluster.compiling import pipeline_file, pipeline_yaml, require_remote
from textmill.pipelines.cluster.connection import connected, experiment_id
from textmill.pipelines.cluster.cron import next_firings, to_kfp
from textmill.wording import listed

# A recurring run is textmill's if it has this description. Later releases must go on recognising it.
_DESCRIPTION = re.compile(r"textmill schedule \[(?P<cron>.+)\] (?P<digest>[0-9a-f]{16})")


class Schedule(BaseModel):
    """As `textmill schedule list --json` prints it."""

    name: str
    cron: str
    enabled: bool
    next_runs: list[datetime]
    """The next three, in UTC. Empty while it is paused."""
    kfp_id: str
    kfp_url: str


def apply_schedule(
    target: str | os.PathLike[str], cluster: str | os.PathLike[str], overrides: Overrides = (), *, cron: str
) -> Schedule:
    """Make this the one, enabled schedule of the config's name. `cron` has five fields, in UTC.

    Repeating it changes nothing, and completes a change that was interrupted.
    """
    config, profile = load_config(target, overrides), load_cluster(cluster)
    cron, kfp_cron = " ".join(cron.split()), to_kfp(cron)
    require_remote(config, profile, "a schedule would never see new data there")
    pipeline = pipeline_yaml(config, profile)
    digest = hashlib.sha256(json.dumps([pipeline, kfp_cron, profile.service_account]).encode()).hexdigest()
    description = f"textmill schedule [{cron}] {digest[:16]}"
    with connected(profile) as client:
        existing = [run for run in _recurring_runs(client) if run.display_name == config.name]
        wanted = max((run for run in existing if run.description == description), key=_is_enabled, default=None)
        if wanted is None:
            # Disabled at first, so that two never fire together, and the old one stays if KFP refuses this one.
            with pipeline_file(pipeline) as file:
                wanted = client.create_recurring_run(
                    experiment_id=experiment_id(client, config.name),
                    job_name=config.name,
                    description=description,
                    cron_expression=kfp_cron,
                    max_concurrency=1,
                    no_catchup=True,
                    pipeline_package_path=file,
                    service_account=profile.service_account,
                    enabled=False,
                )
    others = [run for run in existing if run is not wanted]
    try:
        with connected(profile) as client:
            _enable_only(client, wanted, others)
            for run in others:
                client.delete_recurring_run(run.recurring_run_id)
    except TextmillError as error:
        raise type(error)(f"{error}\nThe schedule is half changed and may be paused. Repeat this command.") from None
    return _schedule(profile, wanted, enabled=True)


def list_schedules(cluster: str | os.PathLike[str]) -> list[Schedule]:
    """The schedules that textmill made in the profile's namespace, by name."""
    profile = load_cluster(cluster)
    with connected(profile) as client:
        runs = sorted(_recurring_runs(client), key=lambda run: run.display_name)
    return [_schedule(profile, run, enabled=_is_enabled(run)) for run in runs]


def pause_schedule(name: str, cluster: str | os.PathLike[str]) -> Schedule:
    """Start no more runs. One in progress goes on."""
    profile = load_cluster(cluster)
    with connected(profile) as client:
        runs = _named(client, name)
        for run in filter(_is_enabled, runs):
            client.disable_recurring_run(run.recurring_run_id)
    return _schedule(profile, runs[-1], enabled=False)


def resume_schedule(name: str, cluster: str | os.PathLike[str]) -> Schedule:
    """Start runs again, without a backlog of those that were missed."""
    profile = load_cluster(cluster)
    with connected(profile) as client:
        *older, newest = _named(client, name)
        _enable_only(client, newest, older)
    return _schedule(profile, newest, enabled=True)


def delete_schedule(name: str, cluster: str | os.PathLike[str]) -> None:
    """Remove the schedule. Its past runs and models stay."""
    with connected(load_cluster(cluster)) as client:
        for run in _named(client, name):
            client.delete_recurring_run(run.recurring_run_id)


def _recurring_runs(client: Any) -> list[Any]:
    """textmill's, oldest first."""
    runs, token = [], ""
    while True:
        page = client.list_recurring_runs(
            page_token=token, page_size=50, sort_by="created_at", namespace=client.get_user_namespace() or None
        )
        runs += [run for run in page.recurring_runs or [] if _DESCRIPTION.fullmatch(run.description or "")]
        if not (token := page.next_page_token):
            return runs


def _named(client: Any, name: str) -> list[Any]:
    """More than one only after an interrupted `apply`."""
    runs = _recurring_runs(client)
    if found := [run for run in runs if run.display_name == name]:
        return found
    names = sorted({run.display_name for run in runs})
    cure = f"The schedules are {listed(names, 20)}." if names else "Make one with `textmill schedule apply`."
    raise UserError(f"There is no schedule {name!r} in the profile's namespace. {cure}")


def _enable_only(client: Any, wanted: Any, others: list[Any]) -> None:
    for run in filter(_is_enabled, others):
        client.disable_recurring_run(run.recurring_run_id)
    if not _is_enabled(wanted):
        client.enable_recurring_run(wanted.recurring_run_id)


def _is_enabled(run: Any) -> bool:
    return bool(run.status == "ENABLED")


def _schedule(cluster: Cluster, run: Any, *, enabled: bool) -> Schedule:
    described = _DESCRIPTION.fullmatch(run.description)
    assert described
    return Schedule(
        name=run.display_name,
        cron=described["cron"],
        enabled=enabled,
        next_runs=next_firings(run.trigger.cron_schedule.cron, datetime.now(UTC)) if enabled else [],
        kfp_id=run.recurring_run_id,
        kfp_url=f"{cluster.host}/#/recurringrun/details/{run.recurring_run_id}",
    )
