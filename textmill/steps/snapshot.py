"""The snapshot step: turns a config into a plan, or finds that nothing has changed."""

import json
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from pathlib import Path

from textmill import __version__
from textmill.config.overrides import apply_overrides
from textmill.config.schema import Config
from textmill.config.yaml_text import parse_yaml
from textmill.data import dataset, drift
from textmill.data.places import save_places
from textmill.data.profile import LINEAGE_FILE, PROFILE_FILE, Lineage, Profile, profile_of
from textmill.data.spec import MUST_PASS, Targets
from textmill.data.splits import Ids
from textmill.evaluation.settings import check_settings, configured_metrics
from textmill.jobs import history
from textmill.jobs.history import Completed
from textmill.jobs.records import Changes, Ending, PinnedModel, Plan, Result, Snapshot, Start
from textmill.jobs.spec import JobSpec
from textmill.runtime.errors import UserError
from textmill.runtime.pod import own_namespace
from textmill.runtime.privacy import hiding_cells
from textmill.runtime.progress import announce, say, warn
from textmill.runtime.text import counted
from textmill.steps import base_model
from textmill.steps.context import StepContext
from textmill.store.entries import DamagedEntryError, Store, content_key
from textmill.tasks import get_task
from textmill.tasks.loading import checked_config, with_macros_filled
from textmill.tracking.aliases import AliasManager
from textmill.tracking.champion import ChampionModel, champion_required
from textmill.tracking.health import require_mlflow
from textmill.tracking.job_log import link_to_kfp, log_provenance
from textmill.tracking.recovery import close_abandoned, open_run
from textmill.tracking.registry import CHAMPION, Registry
from textmill.tracking.requirements import require_recent_server, require_right_to_set_aliases

_LOGIC = 1  # raise it when a snapshot's or a lineage's files change, so that no stored ones are reused


@dataclass(frozen=True)
class PreparedData:
    """The data as it is now, read and split. Nothing of it is stored yet."""

    reading: dataset.Reading
    data: dataset.Dataset
    lineage: Lineage
    key: str
    """Of its snapshot in the store."""
    select_metric: str
    warnings: list[str]
    """About the config's gate, given these rows."""
    champion: tuple[ChampionModel, Profile] | None
    """The champion, and the profile of the data that it was trained on."""


def snapshot(context: StepContext, config_text: str, overrides: str, force: bool) -> bool:
    """Read the config and the data, and return whether there is something to train. Both texts are JSON or YAML."""
    job = context.job
    if job.find(Plan):  # a retry keeps the data that its first attempt saw
        return True
    namespace = own_namespace()
    workflow = namespace.own_workflow() if namespace else None
    if workflow:
        config = _parse_config(
            workflow.original_parameter(config_text), workflow.original_parameter(overrides), workflow.scheduled
        )
    else:
        config = _parse_config(config_text, overrides, None)
    start = job.find(Start) or Start(settings={})
    start.settings = config.model_dump(mode="json")
    job.save(start)

    if namespace and workflow and (earlier := namespace.earlier_run_of_schedule(workflow)):
        skipped = Ending(state="skipped", reason=f"The schedule's run {earlier.run_id} was still going.")
        say(f"Skipped. {skipped.reason}")
        job.save(skipped)
        return False
    with hiding_cells(not config.report.examples):
        return _plan_job(context, config, start, force)


def _plan_job(context: StepContext, config: Config, start: Start, force: bool) -> bool:
    """Save the job's plan and return True, or save the last run's result and return False."""
    require_mlflow(context.environment, was_down=context.follows_outage)
    require_recent_server(context.environment)
    registry = Registry(context.environment)
    close_abandoned(context.environment, context.job, config.name)
    require_right_to_set_aliases(context.environment, config.name)
    AliasManager(registry, config.name).complete_unfinished_move()
    _require_own_start(config, registry)
    base = base_model.pin(config.model, context.store, context.environment, context.scratch)
    prepared = prepare_data(context, config, base, registry)

    last = _last_run(context, config.name, registry)
    changes = None
    if last:
        rows_then = _previous_row_ids(context, last)
        changes = history.changes_since(context.store, last.plan, rows_then, config, base, prepared.lineage.rows)
        same_snapshot = prepared.key == last.plan.snapshot.entry
        same_must_pass = prepared.reading.fingerprints.get(MUST_PASS) == last.plan.snapshot.must_pass
        min_new_rows = config.data.min_new_rows if same_must_pass else None
        if not force and (reason := history.reason_to_skip(changes, same_snapshot, min_new_rows)):
            say(f"{reason}. --force trains anyway.")
            context.job.save(_unchanged_result(last, changes, registry, context.store))
            return False
        changes.config += [key for key in history.keys_that_became_auto(last.plan, config) if key not in changes.config]
        say(f"Changed since the last run: {changes}")
        if not force and history.only_judges_again(changes, prepared.data.digest == last.plan.snapshot.digest):
            base, prepared = _with_last_start(context, last.plan.base, base, prepared)

    announce("Checking the data")
    nonce = last.plan.nonce if last else ""
    if force:  # the same until a run completes, so that repeating the command continues this attempt
        nonce = content_key("forced", config.name, history.last_job_id(context.store, config.name))
    work = content_key("work", start.settings, base.revision, prepared.key, nonce)
    run = open_run(context.environment, context.job, config.name, work)
    context.job.save(start.model_copy(update={"run_id": run.id}))
    link_to_kfp(run, context.job.id)
    plan = Plan(
        settings=start.settings,
        base=base,
        snapshot=store_snapshot(context, config, prepared, base),
        metric=prepared.select_metric,
        nonce=nonce,
        forced=force,
        run_id=run.id,
        changes=changes,
    )
    log_provenance(context.environment, run, JobSpec.of(plan))
    context.job.save(plan)
    return True


def _with_last_start(
    context: StepContext, last: PinnedModel, base: PinnedModel, prepared: PreparedData
) -> tuple[PinnedModel, PreparedData]:
    """Return the start and the data under which the last run's trials are stored, though an alias has moved since."""
    if last.entry in (None, base.entry) or not context.store.find(str(last.entry)):
        return base, prepared
    lineage = Lineage.of(prepared.reading, prepared.data, _stored_lineage(context, last.entry))
    return base.model_copy(update={"entry": last.entry, "revision": last.revision}), replace(prepared, lineage=lineage)


def _require_own_start(config: Config, registry: Registry) -> None:
    """Raise UserError if the model is to start from its own champion, and has none yet."""
    own = f"models:/{config.name}"
    if config.model.name in (own, f"{own}@{CHAMPION}") and CHAMPION not in registry.aliases(config.name):
        raise UserError(
            f"model.name is {config.model.name}, but {config.name!r} has no champion yet.\n"
            "Train the first one from a pretrained model: run once with --set model.name=MODEL."
        )


def prepare_data(context: StepContext, config: Config, base: PinnedModel, registry: Registry) -> PreparedData:
    """Read, split and fingerprint the data, with labels spelled as the champion spells them."""
    announce("Reading the data")
    champion = None
    known = Targets()
    if model := ChampionModel.find(registry, config.name, context.scratch):
        with champion_required(config.gate.enabled):
            profile = model.profile().relabelled(config.data.renames())
            champion = (model, profile)
            known = profile.targets
    reading = dataset.read(config, get_task(config.task), known, context.scratch, context.cache)
    data = dataset.prepare(config, reading, known)
    metrics = get_task(config.task, data.targets.options).metrics(data.targets)
    warnings = check_settings(config, metrics, data.splits)

    merged = f", {counted(data.duplicates, 'duplicate')} merged" if data.duplicates else ""
    sizes = ", ".join(f"{size:,} {split}" for split, size in data.sizes.items())
    say(f"Read {counted(len(reading.source), 'row')}{merged}: {sizes}")
    return PreparedData(
        reading=reading,
        data=data,
        lineage=Lineage.of(reading, data, _stored_lineage(context, base.entry)),
        key=content_key("snapshots", _LOGIC, data.digest, data.extras_digest, asdict(data.targets)),
        select_metric=configured_metrics(config, metrics).select,
        warnings=warnings,
        champion=champion,
    )


def store_snapshot(context: StepContext, config: Config, prepared: PreparedData, base: PinnedModel) -> Snapshot:
    """Check the rows closely, compare them with the champion's, put them in the store, and return their record."""
    reading = prepared.reading
    data = prepared.data
    profile = profile_of(reading, data)
    lineage_parts = [prepared.key, reading.fingerprints, base.revision]
    if data.targets.unseen and not config.report.examples:
        profile = profile.without_unseen()
        lineage_parts.append("without unseen labels")
    lineage_key = content_key("lineages", _LOGIC, *lineage_parts)
    places = f"jobs/{context.job.id}/places-{uuid.uuid4().hex[:8]}" if get_task(config.task).has_answers else None
    measured = _measure_drift(config, prepared, profile)
    breaches = drift.exceeded_limits(measured, config.drift) if measured else {}

    def save_lineage(folder: Path) -> None:
        prepared.lineage.save(folder / LINEAGE_FILE)
        (folder / PROFILE_FILE).write_text(profile.model_dump_json(), encoding="utf-8")

    def save() -> None:
        if breaches:  # nothing of refused data is kept
            return
        context.store.ensure(prepared.key, context.scratch, data.save)
        context.store.ensure(lineage_key, context.scratch, save_lineage)
        if places:
            context.store.ensure(places, context.scratch, lambda folder: save_places(reading, data, folder))

    with ThreadPoolExecutor(1) as meanwhile:
        saving = meanwhile.submit(copy_context().run, save)
        warnings = reading.warnings + data.warnings + prepared.warnings + data.findings(reading, context.cache)
    if measured:
        warnings += drift.drift_warnings(measured)
    for warning in reading.file_notes + warnings:
        warn(warning)
    if breaches:
        raise UserError(
            f"The data has drifted from the champion's: {'; '.join(breaches.values())}. Nothing was trained.\n"
            f"Mend the data, or if the change is meant, relax {', '.join(f'drift.{key}' for key in breaches)}."
        )
    saving.result()
    return Snapshot(
        entry=prepared.key,
        lineage=lineage_key,
        fingerprint=reading.fingerprints["train"],
        digest=data.digest,
        rows=data.sizes,
        targets=data.targets,
        file_notes=reading.file_notes,
        warnings=warnings,
        drift=measured,
        places=places,
        must_pass=reading.fingerprints.get(MUST_PASS),
        shared=sorted(context.cache.used),
    )


def _measure_drift(config: Config, prepared: PreparedData, profile: Profile) -> drift.Drift | None:
    if prepared.champion is None:
        return None
    model, then = prepared.champion
    if then.rows:
        with champion_required(config.gate.enabled):
            return drift.measure(then, model.lineage().train_texts, profile, prepared.lineage.train_texts)
    return None


def _last_run(context: StepContext, name: str, registry: Registry) -> Completed | None:
    """Return the last completed run, unless this MLflow lacks its version: it is new, or someone deleted that."""
    last = history.last_completed(context.store, name)
    if last and registry.identity_of(name, last.result.model.version) == last.selection.identity:
        return last
    return None


def _previous_row_ids(context: StepContext, last: Completed) -> Ids | None:
    """Return the last run's row ids, or None if the store has lost them."""
    try:
        lineage = _stored_lineage(context, last.plan.snapshot.lineage)
    except DamagedEntryError:
        return None
    return lineage.rows if lineage else None


def _stored_lineage(context: StepContext, key: str | None) -> Lineage | None:
    entry = context.store.find(key) if key else None
    if entry is None or LINEAGE_FILE not in entry.files:
        return None
    return Lineage.load(context.fetch_file(entry.key, LINEAGE_FILE))


def _unchanged_result(last: Completed, changes: Changes, registry: Registry, store: Store) -> Result:
    """Return the last run's result, with the verdict that its version has now: someone may have overruled the gate."""
    update = {"status": "unchanged", "changes": changes, "tracking_uri": registry.environment.shown_tracking_uri}
    result = last.result.model_copy(update=update)
    if checkpoint := store.find(last.selection.checkpoint):  # the store may have been moved
        result.best = result.best.model_copy(update={"uri": store.uri(checkpoint)})
    if result.deployment:  # which says how things stood then
        result.concerns = [concern for concern in result.concerns if concern != str(result.deployment)]
        result.warnings = [warning for warning in result.warnings if warning != str(result.deployment)]
        result.deployment = None
    aliases = AliasManager(registry, result.model.name)
    is_champion = aliases.champion == result.model.version
    was_approved = result.decision == "pending" and not aliases.is_pending(result.model.version)
    if (result.decision == "promoted" or was_approved) and not is_champion:
        result.reason = "It was promoted, but has since been rolled back or replaced."
        result.decision = "rejected"
        result.champion = None
    elif result.decision != "promoted" and is_champion and (result.comparison or result.decision == "pending"):
        result.reason = f"It was {result.decision}, but has since been promoted by hand."
        result.decision = "promoted"
        result.champion = None
    return result


def _parse_config(config_text: str, overrides: str, scheduled: datetime | None) -> Config:
    values = apply_overrides(_parse_mapping(config_text, "config"), _parse_mapping(overrides or "{}", "overrides"))
    return checked_config(with_macros_filled(values, scheduled), f"The config, as textmill {__version__} reads it")


def _parse_mapping(text: str, parameter: str) -> dict[str, object]:
    try:
        value = json.loads(text)  # first, since YAML reads an escaped emoji as two broken halves
    except ValueError:
        value = parse_yaml(text, parameter)
    if not isinstance(value, dict):
        raise UserError(f"The parameter {parameter} should be a mapping, such as {{train.epochs: 2}}.")
    return value
