"""The work of the snapshot step: from a config to a plan, or to the finding that nothing has changed."""

from dataclasses import asdict, dataclass
from pathlib import Path

from textmill.champion import Production, needed_if
from textmill.config.schema import Config
from textmill.data import dataset, drift
from textmill.data.profile import Lineage, profile_of
from textmill.data.splits import Ids
from textmill.errors import UserError
from textmill.history import Completed, last_completed
from textmill.progress import announce, say, warn
from textmill.records import LINEAGE_FILE, PROFILE_FILE, Base, Drift, Profile, Result, Snapshot
from textmill.step import Step
from textmill.store.entries import DamagedEntryError, content_key
from textmill.tasks import get_task
from textmill.tasks.protocol import Targets
from textmill.tracking.registry import CHAMPION, Registry
from textmill.wording import counted

_LOGIC = 1


@dataclass(frozen=True)
class Survey:
    """The data as it is now. Nothing of it is stored yet."""

    config: Config
    reading: dataset.Reading
    data: dataset.Dataset
    lineage: Lineage
    key: str
    metric: str
    champion: tuple[Production, Profile] | None


def survey(step: Step, config: Config, base: Base, registry: Registry) -> Survey:
    announce("Reading the data")
    task, champion = get_task(config.task), None
    if production := Production.find(registry, config.name, step.scratch):
        with needed_if(config.gate.enabled):
            champion = production, production.profile()
    known = champion[1].targets if champion else Targets()
    reading = dataset.read(config, task, known, step.scratch)
    data = dataset.prepare(config, task, reading, known)
    merged = f", {counted(data.duplicates, 'duplicate')} merged" if data.duplicates else ""
    sizes = ", ".join(f"{size:,} {split}" for split, size in data.sizes.items())
    say(f"Read {counted(len(reading.source), 'row')}{merged}: {sizes}")

    key = content_key("snapshots", _LOGIC, data.digest, data.extras_digest, asdict(data.targets))
    lineage = Lineage.of(reading, data, stored_lineage(step, base.entry))
    metric = config.select.metric or task.default_metric(data.targets)
    return Survey(config, reading, data, lineage, key, metric, champion)


def stored_lineage(step: Step, key: str | None) -> Lineage | None:
    entry = step.store.find(key) if key else None
    if entry is None or LINEAGE_FILE not in entry.files:
        return None
    return Lineage.load(step.store.fetch(entry.key, step.scratch, [LINEAGE_FILE]) / LINEAGE_FILE)


def rows_of(step: Step, last: Completed) -> Ids | None:
    """None if the store has lost them. They only serve to count what has changed."""
    try:
        lineage = stored_lineage(step, last.plan.snapshot.lineage)
    except DamagedEntryError:
        return None
    return lineage.rows if lineage else None


def last_run(step: Step, name: str, registry: Registry) -> Completed | None:
    """The last completed run, unless this MLflow doesn't have its version: it is new, or someone deleted that."""
    last = last_completed(step.store, name)
    return last if last and registry.identity_of(name, last.result.model.version) == last.identity else None


def unchanged_result(last: Completed, registry: Registry) -> Result:
    """The last run's result, with the verdict that its version has now: someone may have overruled the gate."""
    result, model = last.result.model_copy(update={"status": "unchanged"}), last.result.model
    is_champion = registry.aliases(model.name).get(CHAMPION) == model.version
    if result.decision == "promoted" and not is_champion:
        result.decision, result.reason = "rejected", "It was promoted, but has since been rolled back or replaced."
        result.champion = None
    elif result.decision != "promoted" and is_champion and result.comparison:
        result.decision, result.reason = "promoted", f"It was {result.decision}, but has since been promoted by hand."
        result.champion = None
    return result


def store_snapshot(step: Step, found: Survey, base: Base) -> Snapshot:
    """Check the rows closely, compare them with the champion's, and put them in the store."""
    task, reading, data = get_task(found.config.task), found.reading, found.data
    profile = profile_of(task, reading, data)
    measured = _drift(found, profile)
    warnings = (
        reading.warnings + data.warnings + data.findings(task, reading) + (drift.notable(measured) if measured else [])
    )
    for warning in reading.file_notes + warnings:
        warn(warning)
    if measured and (breaches := drift.breaches(measured, found.config.drift)):
        raise UserError(
            f"The data has drifted from the champion's: {'; '.join(breaches.values())}. Nothing was trained.\n"
            f"Mend the data, or if the change is meant, relax {', '.join(f'drift.{key}' for key in breaches)}."
        )

    def save_lineage(folder: Path) -> None:
        found.lineage.save(folder / LINEAGE_FILE)
        (folder / PROFILE_FILE).write_text(profile.model_dump_json(), encoding="utf-8")

    lineage_key = content_key("lineages", _LOGIC, found.key, reading.fingerprints, base.revision)
    step.store.ensure(found.key, step.scratch, data.save)
    step.store.ensure(lineage_key, step.scratch, save_lineage)
    return Snapshot(
        entry=found.key,
        lineage=lineage_key,
        fingerprint=reading.fingerprints["train"],
        digest=data.digest,
        rows=data.sizes,
        targets=data.targets,
        file_notes=reading.file_notes,
        warnings=warnings,
        drift=measured,
    )


def _drift(found: Survey, profile: Profile) -> Drift | None:
    if found.champion:
        production, then = found.champion
        with needed_if(found.config.gate.enabled):
            return drift.measure(then, production.lineage().train_texts, profile, found.lineage.train_texts)
    return None
