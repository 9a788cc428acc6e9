"""What runs have left in the store and in MLflow. It is read past textmill's own readers, which mend what they find."""

import collections
import hashlib
import json
import tempfile
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import mlflow
from mlflow import MlflowClient

from benchmarks.faults.forking import Violation, require
from textmill.jobs.records import Result
from textmill.runtime.environment import Environment
from textmill.store.entries import Store, file_hashes
from textmill.tracking.client import connect


@dataclass(frozen=True)
class Remains:
    """What runs have left behind, which has to be the same after any fault. Runs and versions are oldest first."""

    versions: list[tuple[str, ...]]
    """The SHA-256 of each one's weight files, as the registry hands them out."""
    aliases: dict[str, int]
    verdicts: list[tuple[Any, ...]]
    """Each version's decision, the champion that it replaced, and the number of events in its history."""
    unfinished_moves: list[str]
    statuses: list[tuple[str, str]]
    metric_points: list[dict[str, list[tuple[int, float | None]]]]
    artifacts: list[list[str]]
    logged_models: list[str]
    trial_entries: int

    def require_same(self, expected: "Remains") -> None:
        """Raise Violation at the first field that differs from `expected`."""
        for name in (field.name for field in fields(self)):
            _require_equal(name.replace("_", " "), getattr(self, name), getattr(expected, name))


def audit(name: str) -> Remains:
    """Return what the runs of the model `name` have left, and raise Violation if any of it is damaged or open."""
    environment = Environment.from_environment()
    client = connect(environment)
    experiment = client.get_experiment_by_name(name).experiment_id
    for foreign in client.search_runs(["0"]):
        require(foreign.info.status == "FINISHED" and not foreign.data.metrics, "the run of MLFLOW_RUN_ID was used")
    runs = client.search_runs([experiment], order_by=["attributes.start_time"])
    require(all(run.info.status != "RUNNING" for run in runs), "a run is still RUNNING")
    model = client.get_registered_model(name)
    versions = sorted(client.search_model_versions(f"name = '{name}'"), key=lambda version: int(version.version))
    return Remains(
        versions=[_weights(client, name, version.version) for version in versions],
        aliases={alias: int(version) for alias, version in model.aliases.items()},
        verdicts=[_verdict(version.tags) for version in versions],
        unfinished_moves=[tag for tag in model.tags if tag == "textmill.move"],
        statuses=[("trial" if "textmill.trial" in run.data.tags else "job", run.info.status) for run in runs],
        metric_points=[{key: _points(client, run.info.run_id, key) for key in run.data.metrics} for run in runs],
        artifacts=[sorted(file.path for file in client.list_artifacts(run.info.run_id)) for run in runs],
        logged_models=[str(logged.status) for logged in client.search_logged_models([experiment])],
        trial_entries=sum(key.startswith("trials/") for key in _verified_manifests(Store.open(environment.store))),
    )


def _stable_part(result: Result) -> dict[str, Any]:
    """Return the part of a job's result that no fault may change."""
    shown = result.model_dump(include={"rows", "metrics", "intervals", "temperature", "decision", "comparison"})
    return shown | {"version": result.model.version, "best step": result.best.step}


def require_same_verdict(found: Result, expected: Result) -> None:
    """Raise Violation if two results differ in anything that no fault may change."""
    _require_equal("results", _stable_part(found), _stable_part(expected))


def _require_equal(what: str, found: Any, wanted: Any) -> None:
    if found != wanted:
        raise Violation(f"the {what} differ: {_difference(found, wanted)}")


def _verified_manifests(store: Store) -> list[str]:
    keys = [found.key for found in store.backend.listing("") if found.key.endswith("/manifest.json")]
    for key in keys:
        manifest = json.loads(store.backend.read(key))
        for name, digest in manifest["files"].items():
            content = store.backend.read(f"{manifest['key']}/{manifest['writer']}/{name}")
            require(content is not None and hashlib.sha256(content).hexdigest() == digest, f"{key}: {name} is damaged")
    return keys


def _weights(client: MlflowClient, name: str, version: str) -> tuple[str, ...]:
    uri = client.get_model_version_download_uri(name, version)
    hashes = file_hashes(Path(mlflow.artifacts.download_artifacts(uri, dst_path=tempfile.mkdtemp())))
    weights = tuple(digest for file, digest in hashes.items() if file.endswith(".safetensors"))
    require(weights and "MLmodel" in hashes, f"version {version} is not whole")
    return weights


def _verdict(tags: dict[str, str]) -> tuple[Any, ...]:
    events = sum(key.startswith("textmill.event.") for key in tags)
    return tags.get("textmill.decision"), tags.get("textmill.replaced"), events


def _points(client: MlflowClient, run_id: str, key: str) -> list[tuple[int, float | None]]:
    """Return a metric's steps and values. A speed has to be there, but may have any value."""
    history = client.get_metric_history(run_id, key)
    doubled = [step for step, count in collections.Counter(point.step for point in history).items() if count > 1]
    require(not doubled, f"{key} has more than one point at steps {doubled}")
    return sorted((point.step, None if "second" in key else point.value) for point in history)


def _difference(found: Any, wanted: Any) -> str:
    if isinstance(found, dict) and isinstance(wanted, dict):
        key = next(key for key in (*found, *wanted) if found.get(key) != wanted.get(key))
        return f"{key}: {_difference(found.get(key), wanted.get(key))}"
    if isinstance(found, list) and isinstance(wanted, list) and len(found) == len(wanted):
        return next(_difference(ours, theirs) for ours, theirs in zip(found, wanted, strict=True) if ours != theirs)
    return f"{str(found)[:200]}, not {str(wanted)[:200]}"
