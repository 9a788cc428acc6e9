"""Recurring runs, one for each model name. KFP can't change a recurring run, so `apply` replaces it.

So does `resume`, since a recurring run that is enabled again fires at once if it has missed a time.
"""

import functools
import hashlib
import json
import os
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from pydantic import BaseModel

from textmill.config.cluster import Cluster, load_cluster
from textmill.config.overrides import Overrides
from textmill.jobs.job import Job
from textmill.jobs.records import Ending
from textmill.jobs.status import RunStatus
from textmill.pipelines.cluster.addresses import store_if_reachable
from textmill.pipelines.cluster.compile import pipeline_file, pipeline_name, pipeline_yaml, require_remote
from textmill.pipelines.cluster.connection import SCHEDULE_DESCRIPTION, connected, ensure_experiment, without_links
from textmill.pipelines.cluster.cron import next_firings, to_kfp
from textmill.pipelines.cluster.kfp_runs import ENDED_STATES, KfpRun
from textmill.pipelines.cluster.kfp_version import KfpVersion
from textmill.pipelines.cluster.placement import pipeline_root
from textmill.runtime.errors import TextmillError, UserError
from textmill.runtime.text import listed
from textmill.store.entries import Store
from textmill.tasks.loading import load_config


class Schedule(BaseModel):
    """One model's schedule, as `textmill schedule list --json` prints it."""

    name: str
    cron: str
    enabled: bool
    next_runs: list[datetime]
    """The next three, in UTC. Empty while it is paused."""
    kfp_id: str
    kfp_url: str
    last_run: RunStatus | None = None
    """Only `list` fills in this and `blocked_by`."""
    blocked_by: RunStatus | None = None
    """A run that keeps the next from starting: it is stuck, or was still going when the next was due."""


def apply_schedule(
    target: str | os.PathLike[str], cluster: str | os.PathLike[str], overrides: Overrides = (), *, cron: str
) -> Schedule:
    """Make this the one, enabled schedule of the config's name. `cron` has five fields, in UTC.

    Repeating it changes nothing, and completes a change that was interrupted.
    """
    config = load_config(target, overrides, keep_macros=True)
    profile = load_cluster(cluster)
    kfp_cron = to_kfp(cron)
    cron = " ".join(cron.split())
    require_remote(config, profile, "a schedule would never see new data there")
    pipeline = pipeline_yaml(config, profile)
    digest = hashlib.sha256(json.dumps([pipeline, kfp_cron, profile.service_account]).encode()).hexdigest()
    description = f"textmill schedule [{cron}] {digest[:16]}"
    with connected(profile) as client:
        KfpVersion.of(client).require_support(profile)
        existing = [run for run in client.schedules() if run.display_name == config.name]
        wanted = next((run for run in existing if run.description == description and _is_enabled(run)), None)
        if wanted is None:
            # Disabled at first, so that two never fire together, and the old one stays if KFP refuses this one.
            create = functools.partial(
                client.create_recurring_run,
                experiment_id=ensure_experiment(client, config.name),
                job_name=config.name,
                description=description,
                cron_expression=kfp_cron,
                max_concurrency=1,
                no_catchup=True,
                pipeline_root=pipeline_root(profile),
                service_account=profile.service_account,
                enabled=False,
            )
            wanted = _create(client, profile, create, pipeline, f"{pipeline_name(config.name)}-{digest[:10]}")
    return _replace(profile, existing, wanted)


def list_schedules(cluster: str | os.PathLike[str]) -> list[Schedule]:
    """Return the schedules that textmill made in the profile's namespace, sorted by name, with their last runs."""
    profile = load_cluster(cluster)
    by_name = {}
    with connected(profile) as client:
        for run in sorted(client.schedules(), key=_is_enabled):
            by_name[run.display_name] = run  # the enabled one, or else the newest
    store = store_if_reachable(profile) if by_name else None
    return [_as_schedule_with_runs(profile, store, run) for _, run in sorted(by_name.items())]


def pause_schedule(name: str, cluster: str | os.PathLike[str]) -> Schedule:
    """Stop a model's schedule from starting runs, and return it. A run in progress goes on."""
    profile = load_cluster(cluster)
    with connected(profile) as client:
        runs = _recurring_runs_of(client, name)
        _disable(client, runs)
    return _as_schedule(profile, runs[-1], enabled=False)


def resume_schedule(name: str, cluster: str | os.PathLike[str]) -> Schedule:
    """Let a model's schedule start runs again from its next time on, and return it. Missed times are not made up."""
    profile = load_cluster(cluster)
    with connected(profile) as client:
        existing = _recurring_runs_of(client, name)
        wanted = next(filter(_is_enabled, existing), existing[-1])
        # One with a run in progress is kept: it holds back its next run, which a copy would start beside it.
        if not (_is_enabled(wanted) or _runs_in_progress(client, wanted)):
            wanted = client.copy_recurring_run(wanted.recurring_run_id)
    return _replace(profile, existing, wanted)


def delete_schedule(name: str, cluster: str | os.PathLike[str]) -> None:
    """Remove the schedule. Its past runs and models stay, and a run in progress goes on."""
    with connected(load_cluster(cluster)) as client:
        runs = _recurring_runs_of(client, name)
        _disable(client, runs)
        if in_progress := _delete_unless_busy(client, runs):
            raise UserError(
                f"The schedule is paused, but not deleted: this KFP would end its run {in_progress[0]} with it. "
                "Repeat this when the run has ended, or after `textmill cancel`."
            )


def _create(client: Any, cluster: Cluster, create: Callable[..., Any], pipeline: str, stored_name: str) -> Any:
    """Create a recurring run of `pipeline` with the profile's service account, and return it.

    `create` has all its arguments but the pipeline. If KFP has to store the pipeline, it does so as `stored_name`.
    """
    with pipeline_file(pipeline) as file, without_links():
        created = create(pipeline_package_path=file)
        if cluster.service_account in (None, created.service_account):
            return created
        # Before 2.17, KFP puts its own account in, unless the schedule names a stored pipeline and no version of it.
        client.delete_recurring_run(created.recurring_run_id)
        namespace = cluster.namespace if KfpVersion.of(client).is_multi_user else None
        pipeline_id = client.get_pipeline_id(stored_name, namespace)
        if not pipeline_id:
            pipeline_id = client.upload_pipeline(file, stored_name, namespace=namespace).pipeline_id
        return create(pipeline_id=pipeline_id)


def _replace(cluster: Cluster, existing: list[Any], wanted: Any) -> Schedule:
    """Enable the recurring run `wanted`, remove the others of `existing`, and return the schedule."""
    others = [run for run in existing if run is not wanted]
    try:
        with connected(cluster) as client:
            _disable(client, others)
            if not _is_enabled(wanted):
                client.enable_recurring_run(wanted.recurring_run_id)
            _delete_unless_busy(client, others)
    except TextmillError as error:
        raise type(error)(f"{error}\nThe schedule is half changed and may be paused. Repeat this command.") from None
    return _as_schedule(cluster, wanted, enabled=True)


def _disable(client: Any, runs: list[Any]) -> None:
    for run in filter(_is_enabled, runs):
        client.disable_recurring_run(run.recurring_run_id)


def _delete_unless_busy(client: Any, schedules: list[Any]) -> list[str]:
    """Delete recurring runs, and return the ids of the runs in progress that kept one from being deleted.

    Before 2.16, KFP ends a recurring run's runs with it.
    """
    spared = []
    for schedule in schedules:
        if KfpVersion.of(client).is_before(2, 16) and (in_progress := _runs_in_progress(client, schedule)):
            spared += in_progress
        else:
            client.delete_recurring_run(schedule.recurring_run_id)
    return spared


def _runs_in_progress(client: Any, schedule: Any) -> list[str]:
    """Return the ids of a recurring run's unfinished runs, newest first."""
    unfinished = [("state", "NOT_EQUALS", state) for state in ENDED_STATES]
    return _run_ids(client, schedule, ("recurring_run_id", "EQUALS", schedule.recurring_run_id), *unfinished)


def _run_ids(client: Any, schedule: Any, *conditions: tuple[str, str, str]) -> list[str]:
    """Return the ids of the latest runs in a schedule's experiment that meet all conditions, newest first."""
    predicates = [{"key": key, "operation": operation, "stringValue": value} for key, operation, value in conditions]
    page = client.list_runs(
        page_size=100,
        sort_by="created_at desc",
        experiment_id=schedule.experiment_id,
        filter=json.dumps({"predicates": predicates}),
    )
    return [run.run_id for run in page.runs or []]


def _as_schedule_with_runs(cluster: Cluster, store: Store | None, recurring: Any) -> Schedule:
    """Return a recurring run as a Schedule, with its last run and any run that holds back the next."""
    schedule = _as_schedule(cluster, recurring, enabled=_is_enabled(recurring))
    with connected(cluster) as client:
        # Those of the recurring runs that it has replaced count too.
        fired = _run_ids(client, recurring, ("recurring_run_id", "NOT_EQUALS", ""))
        in_progress = _runs_in_progress(client, recurring)
    for run_id in fired:
        if store and _was_skipped(Job(store, run_id)):
            continue
        schedule.last_run = KfpRun.read(cluster, run_id).status(store)
        break
    if in_progress and schedule.enabled:
        oldest = KfpRun.read(cluster, in_progress[-1]).status(store)
        next_due = next_firings(recurring.trigger.cron_schedule.cron, oldest.started)[0]
        if oldest.state == "stuck" or (not oldest.has_ended and next_due < datetime.now(UTC)):
            schedule.blocked_by = oldest
    return schedule


def _was_skipped(job: Job) -> bool:
    ending = job.find(Ending)
    return ending is not None and ending.state == "skipped"


def _recurring_runs_of(client: Any, name: str) -> list[Any]:
    """Return a model's recurring runs, oldest first, or raise UserError if it has none.

    It has more than one after an interrupted `apply`, or while a replaced one still has a run in progress.
    """
    runs = client.schedules()
    if found := [run for run in runs if run.display_name == name]:
        return found
    names = sorted({run.display_name for run in runs})
    cure = f"The schedules are {listed(names, 20)}." if names else "Make one with `textmill schedule apply`."
    raise UserError(f"There is no schedule {name!r} in the profile's namespace. {cure}")


def _is_enabled(run: Any) -> bool:
    return bool(run.status == "ENABLED")


def _as_schedule(cluster: Cluster, run: Any, *, enabled: bool) -> Schedule:
    described = SCHEDULE_DESCRIPTION.fullmatch(run.description)
    assert described
    return Schedule(
        name=run.display_name,
        cron=described["cron"],
        enabled=enabled,
        next_runs=next_firings(run.trigger.cron_schedule.cron, datetime.now(UTC)) if enabled else [],
        kfp_id=run.recurring_run_id,
        kfp_url=f"{cluster.host}/#/recurringrun/details/{run.recurring_run_id}",
    )
