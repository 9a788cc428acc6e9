"""Reads, checks, splits and fingerprints the data, pins the model, and opens the MLflow run."""

import json
from datetime import datetime

from textmill import __version__
from textmill.config.loading import checked_config, overridden, with_macros_filled
from textmill.config.schema import Config
from textmill.config.yaml_text import parse_yaml
from textmill.errors import UserError
from textmill.progress import announce, say
from textmill.records import Ending, Plan, Start
from textmill.runtime.pod import own_namespace
from textmill.step import running
from textmill.store.entries import content_key


def snapshot(config: str, job_id: str, overrides: str = "", force: bool = False) -> str:
    """Snapshot the data. Returns the job, or "unchanged" if there is nothing to train.

    Args:
        config: A textmill config, as JSON or YAML.
        job_id: Unique to this pipeline run: dsl.PIPELINE_JOB_ID_PLACEHOLDER.
        overrides: Config keys to replace, as JSON or YAML, such as {train.epochs: 2}.
        force: Train afresh, even if nothing has changed.
    """
    from textmill.components.snapshot import run

    return run(config, job_id, overrides, force, interface=2)


def run(config_text: str, job_id: str, overrides: str = "", force: bool = False, *, interface: int) -> str:
    with running("snapshot", job_id, interface) as step:
        if step.job.find(Plan):  # a retry keeps the data that its first attempt saw
            return job_id
        namespace = own_namespace()
        workflow = namespace and namespace.own_workflow()
        if workflow:
            config = _config(workflow.as_written(config_text), workflow.as_written(overrides), workflow.scheduled)
        else:
            config = _config(config_text, overrides, None)
        start = step.job.find(Start) or Start(settings={})
        start.settings = config.model_dump(mode="json")
        step.job.save(start)
        if namespace and workflow and (earlier := namespace.earlier_run_of_schedule(workflow)):
            skipped = Ending(state="skipped", reason=f"The schedule's run {earlier.run_id} was still going.")
            say(f"Skipped. {skipped.reason}")
            step.job.save(skipped)
            return "unchanged"

        from textmill import base_model, history, planning, succession
        from textmill.tracking.promotion import Ledger
        from textmill.tracking.provenance import link_to_kfp, log_provenance
        from textmill.tracking.registry import Registry

        step.require_mlflow()
        registry = Registry(step.site)
        succession.close_abandoned(step.site, step.job, config.name)
        Ledger(registry, config.name).settle()
        base = base_model.pin(config.model, step.store, step.site, step.scratch)
        found = planning.survey(step, config, base, registry)
        last, changes = planning.last_run(step, config.name, registry), None
        if last:
            changes = history.changes_since(last.plan, planning.rows_of(step, last), config, base, found.lineage.rows)
            same_snapshot = found.key == last.plan.snapshot.entry
            if not force and (reason := history.reason_to_skip(changes, same_snapshot, config.data.min_new_rows)):
                say(f"{reason}. --force trains anyway.")
                result = planning.unchanged_result(last, registry)
                result.changes, result.tracking_uri = changes, step.site.shown_tracking_uri
                step.job.save(result)
                return "unchanged"
            say(f"Changed since the last run: {changes}")

        announce("Checking the data")
        nonce = last.plan.nonce if last else ""
        if force:  # the same until a run completes, so that repeating the command continues this attempt
            nonce = content_key("forced", config.name, history.last_job_id(step.store, config.name))
        work = content_key("work", start.settings, base.revision, found.key, nonce)
        tracked = succession.open_run(step.site, step.job, config.name, work)
        step.job.save(start.model_copy(update={"run_id": tracked.id}))
        link_to_kfp(tracked, job_id)
        plan = Plan(
            settings=start.settings,
            base=base,
            snapshot=planning.store_snapshot(step, found, base),
            metric=found.metric,
            nonce=nonce,
            forced=force,
            run_id=tracked.id,
            changes=changes,
        )
        log_provenance(tracked, plan)
        step.job.save(plan)
        return job_id


def _config(config_text: str, overrides: str, scheduled: datetime | None) -> Config:
    values, changes = _mapping(config_text, "config"), _mapping(overrides or "{}", "overrides")
    values = with_macros_filled(overridden(values, changes), scheduled)
    return checked_config(values, f"The config, as textmill {__version__} reads it")


def _mapping(text: str, parameter: str) -> dict[str, object]:
    try:
        value = json.loads(text)  # first, since YAML reads an escaped emoji as two broken halves
    except ValueError:
        value = parse_yaml(text, parameter)
    if not isinstance(value, dict):
        raise UserError(f"The parameter {parameter} should be a mapping, such as {{train.epochs: 2}}.")
    return value
