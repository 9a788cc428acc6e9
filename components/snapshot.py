"""Reads, checks, splits and fingerprints the data, pins the model, and opens the MLflow run."""

import json
import platform
from dataclasses import asdict

from textmill import __version__
from textmill.config.loading import overridden
from textmill.config.schema import Config
from textmill.config.validation import validate
from textmill.config.yaml_text import parse_yaml
from textmill.errors import UserError
from textmill.progress import announce, say, warn
from textmill.records import Plan, Snapshot, Start
from textmill.step import Step, running
from textmill.store.entries import content_key
from textmill.tasks import get_task
from textmill.tasks.protocol import Targets, Task
from textmill.wording import counted, listed

_LOGIC = 1


def snapshot(config: str, job_id: str, overrides: str = "", force: bool = False) -> str:
    """Snapshot the data. Returns the job, or "unchanged" if there is nothing to train.

    Args:
        config: A textmill config, as JSON or YAML.
        job_id: Unique to this pipeline run: dsl.PIPELINE_JOB_ID_PLACEHOLDER.
        overrides: Config keys to replace, as JSON or YAML, such as {train.epochs: 2}.
        force: Train afresh, even if nothing has changed.
    """
    from textmill.components.snapshot import run

    return run(config, job_id, overrides, force, interface=1)


def run(config_text: str, job_id: str, overrides: str = "", force: bool = False, *, interface: int) -> str:
    with running("snapshot", job_id, interface) as step:
        from textmill import base_model

        config = _config(config_text, overrides)
        settings = config.model_dump(mode="json")
        step.job.save(Start(settings=settings))
        task = get_task(config.task)
        base = base_model.pin(config.model, step.store, step.site, step.scratch)
        data = _snapshot(step, config, task)
        metric = _metric(task, data.targets, config.select.metric)
        run_id = _open_run(step, config)
        nonce = job_id if force else ""
        plan = Plan(settings=settings, base=base, snapshot=data, metric=metric, nonce=nonce, run_id=run_id)
        _describe(step, plan)
        step.job.save(plan)
        return job_id


def _config(config_text: str, overrides: str) -> Config:
    values = json.loads(config_text) if _is_json(config_text) else parse_yaml(config_text, "config")
    changes = parse_yaml(overrides, "overrides") or {}
    if not isinstance(values, dict) or not isinstance(changes, dict):
        raise UserError("config and overrides should each be a mapping, such as {train.epochs: 2}.")
    return validate(Config, overridden(values, changes), f"The config, as textmill {__version__} reads it")


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except ValueError:
        return False
    return True


def _snapshot(step: Step, config: Config, task: Task) -> Snapshot:
    from textmill.data import dataset

    announce("Reading the data")
    reading = dataset.read(config, task, Targets(), step.scratch)
    data = dataset.prepare(config, task, reading, Targets())
    key = content_key("snapshots", _LOGIC, data.digest, asdict(data.targets))
    if step.store.find_intact(key, step.scratch) is None:
        data.save(step.scratch / "snapshot")
        step.store.add(key, step.scratch / "snapshot")

    merged = f", {counted(data.duplicates, 'duplicate')} merged" if data.duplicates else ""
    sizes = ", ".join(f"{size:,} {split}" for split, size in data.sizes.items())
    say(f"Read {counted(len(reading.parsed.rows['train']), 'row')}{merged}: {sizes}")
    warnings = reading.warnings + data.warnings
    for warning in warnings:
        warn(warning)
    return Snapshot(
        entry=key,
        fingerprint=reading.fingerprint,
        digest=data.digest,
        rows=data.sizes,
        targets=data.targets,
        warnings=warnings,
    )


def _metric(task: Task, targets: Targets, wanted: str | None) -> str:
    if wanted is not None and wanted not in task.metrics(targets):
        raise UserError(f"select.metric is {wanted!r}. Choose one of {listed(task.metrics(targets), 30)}.")
    return wanted or task.default_metric(targets)


def _open_run(step: Step, config: Config) -> str:
    from textmill.tracking.runs import Run

    announce("Opening the MLflow run")
    run_id = Run.of_job(step.site, config.name, step.job.id).id
    step.job.save(Start(settings=config.model_dump(mode="json"), run_id=run_id))
    return run_id


def _describe(step: Step, plan: Plan) -> None:
    import yaml

    from textmill.site import without_credentials
    from textmill.tracking.packaging import library_versions
    from textmill.tracking.runs import Run, flattened

    run, config = Run.attach(step.site, plan.run_id), plan.config
    settled = {
        "model.revision": plan.base.revision,
        "model.max_length": plan.base.max_length,
        "data.positive": plan.snapshot.targets.positive,
        "select.metric": plan.metric,
    }
    resolved = overridden(plan.settings, settled)
    run.log_params({key: value for key, value in flattened(resolved).items() if value is not None})
    document = yaml.safe_dump(resolved, sort_keys=False, allow_unicode=True)
    run.client.log_text(run.id, without_credentials(document), "config.yaml")
    versions = library_versions("torch", "transformers", "mlflow", "kfp")
    versions |= {"textmill": __version__, "python": platform.python_version()}
    run.set_tags({"mlflow.source.name": "textmill", **{f"version.{name}": v for name, v in versions.items()}})
    run.log_dataset(config.name, config.data.train, plan.snapshot.fingerprint, plan.snapshot.rows)
