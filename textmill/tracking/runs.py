"""MLflow runs: one for a job, and one nested in it for each trial. Opening one twice finds the first."""

import hashlib
import json
import re
import threading
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, Self

from mlflow import MlflowClient, entities
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, RunTag
from mlflow.exceptions import MlflowException

from textmill.jobs.records import Point
from textmill.runtime.environment import Environment
from textmill.runtime.redaction import without_credentials
from textmill.tracking.client import connect, experiment_id
from textmill.tracking.outages import create_once

JOB, KFP_URL, DESCRIPTION = "textmill.job", "textmill.kfp_url", "mlflow.note.content"
_PARENT, _TRIAL = "mlflow.parentRunId", "textmill.trial"
_RUNNING = "attributes.status = 'RUNNING'"
_opening = threading.Lock()  # a thread that hung on the server may wake while another opens the same run

Status = Literal["FINISHED", "FAILED", "KILLED"]


class Experiment:
    def __init__(self, environment: Environment, name: str) -> None:
        self.client = connect(environment)
        self._id = experiment_id(self.client, environment, name)

    def runs(self, tags: Mapping[str, str]) -> list[entities.Run]:
        """Newest first."""
        return list(self.client.search_runs([self._id], _having(tags)))

    def open(self, known_by: dict[str, str], tags: dict[str, str]) -> "Run":
        return _open(self.client, self._id, time.strftime("%Y-%m-%d %H:%M", time.gmtime()), known_by, tags)

    def unfinished(self) -> list["Run"]:
        """The jobs' runs that are running, or have a trial that is."""
        running = self.client.search_runs([self._id], _RUNNING)
        ids = {run.info.run_id for run in running if JOB in run.data.tags}
        ids |= {run.data.tags[_PARENT] for run in running if _TRIAL in run.data.tags}
        return [Run(self.client, run_id) for run_id in ids]


class Run:
    def __init__(self, client: MlflowClient, run_id: str) -> None:
        self.client, self.id = client, run_id
        found = client.get_run(run_id)
        self.experiment_id: str = found.info.experiment_id
        self.tags: dict[str, str] = found.data.tags
        """As they were when the run was attached."""
        self._params = set(found.data.params)
        self._latest: dict[str, float] = dict(found.data.metrics)
        self._steps: dict[str, set[int]] = {}

    @classmethod
    def attach(cls, environment: Environment, run_id: str) -> Self:
        return cls(connect(environment), run_id)

    def of_trial(self, number: int) -> "Run":
        return _open(self.client, self.experiment_id, f"trial {number}", {_PARENT: self.id, _TRIAL: str(number)}, {})

    def find_trial(self, number: int) -> entities.Run | None:
        return _first(self.client, self.experiment_id, {_PARENT: self.id, _TRIAL: str(number)})

    def log_params(self, params: Mapping[str, Any]) -> None:
        """MLflow refuses to change a parameter, so a retry leaves the first value."""
        new = [Param(key, _as_text(value)) for key, value in params.items() if key not in self._params]
        self.client.log_batch(self.id, params=new)
        self._params |= set(params)

    def set_tags(self, tags: Mapping[str, Any]) -> None:
        self.client.log_batch(self.id, tags=[RunTag(key, _as_text(value)) for key, value in tags.items()])

    def log_curves(self, points: Iterable[Point]) -> None:
        """A step that has its point is skipped.

        A point keeps the time at which it was measured. So if a request that hung arrives after its repetition,
        MLflow sees the same point twice, and keeps one.
        """
        new = {
            (key, point.step): Metric(key, value, point.at or _now(), point.step)
            for point in points
            for key, value in point.values.items()
            if point.step not in self._steps_of(key)
        }
        self._send(list(new.values()))

    def log_figures(self, values: Mapping[str, float]) -> None:
        """Numbers that are no curve. One gets a second point only if it has changed, as with a new champion."""
        changed = {key: value for key, value in values.items() if self._latest.get(key) != value}
        self._send([Metric(key, value, _now(), len(self._steps_of(key))) for key, value in changed.items()])

    def _steps_of(self, key: str) -> set[int]:
        if key not in self._steps:
            history = self.client.get_metric_history(self.id, key) if key in self._latest else []
            self._steps[key] = {point.step for point in history}
        return self._steps[key]

    def _send(self, metrics: list[Metric]) -> None:
        self.client.log_batch(self.id, metrics=metrics)
        for metric in metrics:
            self._steps[metric.key].add(metric.step)
            self._latest[metric.key] = metric.value

    def log_dataset(self, name: str, source: str, fingerprint: str, rows: Mapping[str, int]) -> None:
        dataset = Dataset(
            name=name,
            digest=fingerprint[:32],  # all that MLflow's column holds
            source_type="local" if Path(source).is_absolute() else source.partition(":")[0],
            source=json.dumps({"uri": without_credentials(source)}),
            profile=json.dumps({"num_rows": sum(rows.values()), **rows}),
        )
        inputs = [DatasetInput(dataset, [InputTag("mlflow.data.context", "training")])]
        try:
            self.client.log_inputs(self.id, inputs)
        except MlflowException as error:
            # Runs share a dataset, which MLflow looks for and then inserts. Another run may have come in between.
            if error.error_code != "BAD_REQUEST":
                raise
            self.client.log_inputs(self.id, inputs)

    def log_folder(self, folder: Path) -> None:
        self.client.log_artifacts(self.id, str(folder))

    def close(self, status: Status) -> None:
        """End this run, and any trial in it that is still running."""
        for trial in self.client.search_runs([self.experiment_id], f"{_having({_PARENT: self.id})} and {_RUNNING}"):
            self.client.set_terminated(trial.info.run_id, "FAILED" if status == "FINISHED" else status)
        self.client.set_terminated(self.id, status)


def key_part(text: str) -> str:
    """Any label or slice as part of a metric's key. Different texts stay different, whatever the database."""
    plain = re.sub(r"[^A-Za-z0-9_-]+", "_", text)[:40]
    return plain if plain == text.lower() and plain else f"{plain}-{hashlib.sha256(text.encode()).hexdigest()[:6]}"


def _open(client: MlflowClient, experiment: str, title: str, known_by: dict[str, str], tags: dict[str, str]) -> Run:
    with _opening:
        found = create_once(
            lambda: _first(client, experiment, known_by),
            lambda: client.create_run(experiment, tags=known_by | tags, run_name=title),
        )
        if found.info.status != "RUNNING":
            client.update_run(found.info.run_id, status="RUNNING")
        if "failure" in found.data.tags:
            client.delete_tag(found.info.run_id, "failure")
    return Run(client, found.info.run_id)


def _first(client: MlflowClient, experiment: str, tags: Mapping[str, str]) -> entities.Run | None:
    found = client.search_runs([experiment], _having(tags), max_results=1, order_by=["attributes.start_time"])
    return found[0] if found else None


def _now() -> int:
    return int(time.time() * 1000)


def _having(tags: Mapping[str, str]) -> str:
    return " and ".join(f"tags.`{key}` = '{value}'" for key, value in tags.items())


def _as_text(value: Any) -> str:
    return without_credentials(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))[:5000]
