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
from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException

from textmill.jobs.records import Point
from textmill.runtime.environment import Environment
from textmill.runtime.redaction import without_credentials
from textmill.runtime.text import escape_markdown, one_line
from textmill.tracking.client import TAG_CHARACTERS, connect, experiment_id
from textmill.tracking.outages import create_once

JOB = "textmill.job"
KFP_URL = "textmill.kfp_url"
DESCRIPTION = "mlflow.note.content"
VERSION = "model.version"
RUN_DECISION = "decision"
FAILURE = "failure"
LEAD_CHARACTERS = 1200
"""The most that a standing or a failure takes up in front of a run's description."""
_LEAD = re.compile(r"^\*\*(Now|Failed|Stopped):\*\* .*\n*", re.MULTILINE)
_SHORTEST_LEAD = 40
_DATE_AS_NAME = "%Y-%m-%d %H:%M"
_OWN_NAME = re.compile(
    r"\d{4}-\d\d-\d\d \d\d:\d\d|v\d+ (promoted|rejected|inconclusive|pending|imported|replaced|rolled back|restored)"
)
_PARENT = "mlflow.parentRunId"
_TRIAL = "textmill.trial"
_RUNNING = "attributes.status = 'RUNNING'"
_opening_lock = threading.Lock()  # a thread that hung on the server may wake while another opens the same run

Status = Literal["FINISHED", "FAILED", "KILLED"]


class Experiment:
    """The MLflow experiment that holds one model's runs. It is created if it is new."""

    def __init__(self, environment: Environment, name: str) -> None:
        self.client = connect(environment)
        self._id = experiment_id(self.client, environment, name)

    def runs(self, tags: Mapping[str, str]) -> list[entities.Run]:
        """Return the runs that have these tags, newest first."""
        return list(self.client.search_runs([self._id], _tag_filter(tags)))

    def open(self, identifying_tags: dict[str, str], tags: dict[str, str]) -> "Run":
        """Return the run with `identifying_tags`, marked as running. A new one gets `tags` too."""
        return _open_run(self.client, self._id, time.strftime(_DATE_AS_NAME, time.gmtime()), identifying_tags, tags)

    def unfinished(self) -> list["Run"]:
        """Return the jobs' runs that are running, or have a trial that is."""
        running = self.client.search_runs([self._id], _RUNNING)
        ids = {run.info.run_id for run in running if JOB in run.data.tags}
        ids |= {run.data.tags[_PARENT] for run in running if _TRIAL in run.data.tags}
        return [Run(self.client, run_id) for run_id in ids]


class Run:
    """An MLflow run, with ways to log to it that a retry can safely repeat."""

    def __init__(self, client: MlflowClient, run_id: str) -> None:
        self.client = client
        self.id = run_id
        found = client.get_run(run_id)
        self.experiment_id: str = found.info.experiment_id
        self.tags: dict[str, str] = found.data.tags
        """As they were when the run was attached, and as they were set through this object since."""
        self.name: str = found.info.run_name
        self._params = set(found.data.params)
        self._latest: dict[str, float] = dict(found.data.metrics)
        self._steps: dict[str, set[int]] = {}

    @classmethod
    def attach(cls, environment: Environment, run_id: str) -> Self:
        """Connect to MLflow, and return the existing run with this id."""
        return cls(connect(environment), run_id)

    def open_trial(self, number: int, name: str) -> "Run":
        """Return the nested run of a trial, marked as running. It is created under this name if it is new."""
        return _open_run(self.client, self.experiment_id, name, {_PARENT: self.id, _TRIAL: str(number)}, {})

    def find_trial(self, number: int) -> entities.Run | None:
        """Return the nested run of a trial, or None if it has none yet."""
        return _oldest_run(self.client, self.experiment_id, {_PARENT: self.id, _TRIAL: str(number)})

    def log_params(self, params: Mapping[str, Any]) -> None:
        """Log the parameters that the run lacks. MLflow refuses to change one, so a retry leaves the first value."""
        new = [Param(key, _as_text(value)) for key, value in params.items() if key not in self._params]
        self.client.log_batch(self.id, params=new)
        self._params |= set(params)

    def set_tags(self, tags: Mapping[str, Any]) -> None:
        """Set tags, as text and without credentials."""
        texts = {key: _as_text(value) for key, value in tags.items()}
        self.client.log_batch(self.id, tags=[RunTag(key, text) for key, text in texts.items()])
        self.tags |= texts

    def rename(self, name: str) -> None:
        """Give the run the name that MLflow's list of runs shows."""
        if name != self.name:
            self.client.update_run(self.id, name=name)
            self.name = name

    def name_after(self, version: int, standing: str) -> None:
        """Name the run after its version and where that stands, unless someone has given it a name."""
        if _OWN_NAME.fullmatch(self.name):
            self.rename(f"v{version} {standing}")

    def set_lead(self, lead: tuple[Literal["Now", "Failed", "Stopped"], str] | None) -> None:
        """Put a heading with its text in front of the description, in place of an earlier one. None removes that.

        The rest may be someone's notes, so it is the lead that is shortened or left out if both don't fit.
        """
        before = self.tags.get(DESCRIPTION, "")
        description = _LEAD.sub("", before)
        room = min(TAG_CHARACTERS - len(description), LEAD_CHARACTERS)
        if lead and room > _SHORTEST_LEAD:
            heading, text = lead
            line = f"**{heading}:** {escape_markdown(without_credentials(text))}"
            description = f"{one_line(line, room - 2)}\n\n{description}"
        if description != before:
            self.client.set_tag(self.id, DESCRIPTION, description)
            self.tags[DESCRIPTION] = description

    def record_failure(self, cause: str, status: Status) -> None:
        """Say in a tag, and first in the description, why the run has no result."""
        self.set_tags({FAILURE: cause})
        self.set_lead(("Stopped" if status == "KILLED" else "Failed", cause))

    def clear_failure(self) -> None:
        """Undo `record_failure`, if it was done."""
        if FAILURE in self.tags:
            self.set_lead(None)
            self.client.delete_tag(self.id, FAILURE)
            del self.tags[FAILURE]

    def log_curves(self, points: Iterable[Point]) -> None:
        """Log the points of curves, except where a curve has that step already.

        A point keeps the time at which it was measured. So if a request that hung arrives after its repetition,
        MLflow sees the same point twice, and keeps one.
        """
        new = {}
        for point in points:
            for key, value in point.values.items():
                if point.step not in self._steps_of(key):
                    new[key, point.step] = Metric(key, value, point.at or _now_ms(), point.step)
        self._send(list(new.values()))

    def log_metrics(self, values: Mapping[str, float]) -> None:
        """Log numbers that are no curve. One gets a second point only if it has changed, as with a new champion."""
        changed = {key: value for key, value in values.items() if self._latest.get(key) != value}
        self._send([Metric(key, value, _now_ms(), len(self._steps_of(key))) for key, value in changed.items()])

    def _steps_of(self, key: str) -> set[int]:
        """Return the steps at which the run has a value of this metric."""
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
        """Log the training data as the run's input, with its source, fingerprint and split sizes."""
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
        """Upload the files in `folder` as the run's artifacts."""
        self.client.log_artifacts(self.id, str(folder))

    def close(self, status: Status) -> None:
        """End this run, and any trial in it that is still running."""
        running_trials = f"{_tag_filter({_PARENT: self.id})} and {_RUNNING}"
        for trial in self.client.search_runs([self.experiment_id], running_trials):
            self.client.set_terminated(trial.info.run_id, "FAILED" if status == "FINISHED" else status)
        self.client.set_terminated(self.id, status)


def runs_of(client: MlflowClient, version: ModelVersion) -> list[Run]:
    """Return the run that registered a version, and those that have judged it since.

    An older run with its number belongs to a model of that name that was deleted.
    """
    experiment = client.get_experiment_by_name(version.name)
    found = (
        client.search_runs([experiment.experiment_id], _tag_filter({VERSION: version.version})) if experiment else []
    )
    return [
        Run(client, run.info.run_id)
        for run in found
        if run.info.run_id == version.run_id or (run.info.end_time or _now_ms()) >= version.creation_timestamp
    ]


def key_part(text: str) -> str:
    """Return a label or slice as part of a metric's key. Different texts stay different, whatever the database."""
    plain = re.sub(r"[^A-Za-z0-9_-]+", "_", text)[:40]
    if plain and plain == text.lower():
        return plain
    return f"{plain}-{hashlib.sha256(text.encode()).hexdigest()[:6]}"


def _open_run(
    client: MlflowClient, experiment: str, title: str, identifying_tags: dict[str, str], tags: dict[str, str]
) -> Run:
    """Find or create the run with `identifying_tags`, mark it as running, and clear an earlier failure."""
    with _opening_lock:
        found = create_once(
            lambda: _oldest_run(client, experiment, identifying_tags),
            lambda: client.create_run(experiment, tags=identifying_tags | tags, run_name=title),
        )
        if found.info.status != "RUNNING":
            client.update_run(found.info.run_id, status="RUNNING")
    run = Run(client, found.info.run_id)
    run.clear_failure()
    return run


def _oldest_run(client: MlflowClient, experiment: str, tags: Mapping[str, str]) -> entities.Run | None:
    found = client.search_runs([experiment], _tag_filter(tags), max_results=1, order_by=["attributes.start_time"])
    return found[0] if found else None


def _now_ms() -> int:
    return int(time.time() * 1000)


def _tag_filter(tags: Mapping[str, str]) -> str:
    return " and ".join(f"tags.`{key}` = '{value}'" for key, value in tags.items())


def _as_text(value: Any) -> str:
    return without_credentials(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))[
        :TAG_CHARACTERS
    ]
