"""MLflow runs: one for a job, and one nested in it for each trial. Opening one twice finds the first."""

import hashlib
import json
import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, RunTag

from textmill.site import Site, without_credentials
from textmill.tracking.client import connect, experiment_id

_PARENT = "mlflow.parentRunId"
_SEND_SECONDS = 5


class Run:
    def __init__(self, client: MlflowClient, run_id: str) -> None:
        self.client, self.id = client, run_id
        found = client.get_run(run_id)
        self.experiment_id: str = found.info.experiment_id
        self._params = set(found.data.params)
        self._keys_with_points = set(found.data.metrics)
        self._last_step: dict[str, int] = {}
        self._unsent: list[Metric] = []
        self._sent_at = time.monotonic()

    @classmethod
    def attach(cls, site: Site, run_id: str) -> Self:
        return cls(connect(site), run_id)

    @classmethod
    def of_job(cls, site: Site, name: str, job_id: str) -> Self:
        client = connect(site)
        title = time.strftime("%Y-%m-%d %H:%M", time.gmtime())
        return cls._open(client, experiment_id(client, site, name), title, {"textmill.job": job_id})

    def of_trial(self, number: int) -> Self:
        tags = {_PARENT: self.id, "textmill.trial": str(number)}
        return self._open(self.client, self.experiment_id, f"trial {number}", tags)

    @classmethod
    def _open(cls, client: MlflowClient, experiment: str, title: str, tags: dict[str, str]) -> Self:
        found = client.search_runs([experiment], _having(tags), max_results=1)
        if found:
            client.update_run(found[0].info.run_id, status="RUNNING")
        run = found[0] if found else client.create_run(experiment, tags=tags, run_name=title)
        return cls(client, run.info.run_id)

    def log_params(self, params: Mapping[str, Any]) -> None:
        """MLflow refuses to change a parameter, so a retry leaves the first value."""
        new = [Param(key, _as_text(value)) for key, value in params.items() if key not in self._params]
        self.client.log_batch(self.id, params=new)
        self._params |= set(params)

    def set_tags(self, tags: Mapping[str, Any]) -> None:
        self.client.log_batch(self.id, tags=[RunTag(key, _as_text(value)) for key, value in tags.items()])

    def log_points(self, values: Mapping[str, float], step: int = 0) -> None:
        """Points go out in batches: call `flush` at the end. A step that has its point is skipped."""
        now = int(time.time() * 1000)
        for key, value in values.items():
            if key not in self._last_step and key in self._keys_with_points:
                self._last_step[key] = max(point.step for point in self.client.get_metric_history(self.id, key))
            if step > self._last_step.get(key, -1):
                self._last_step[key] = step
                self._unsent.append(Metric(key, value, now, step))
        if time.monotonic() - self._sent_at > _SEND_SECONDS:
            self.flush()

    def flush(self) -> None:
        self.client.log_batch(self.id, metrics=self._unsent)
        self._unsent, self._sent_at = [], time.monotonic()

    def log_dataset(self, name: str, source: str, fingerprint: str, rows: Mapping[str, int]) -> None:
        dataset = Dataset(
            name=name,
            digest=fingerprint[:32],  # all that MLflow's column holds
            source_type="local" if Path(source).is_absolute() else source.partition(":")[0],
            source=json.dumps({"uri": without_credentials(source)}),
            profile=json.dumps({"num_rows": sum(rows.values()), **rows}),
        )
        self.client.log_inputs(self.id, [DatasetInput(dataset, [InputTag("mlflow.data.context", "training")])])

    def log_folder(self, folder: Path) -> None:
        self.client.log_artifacts(self.id, str(folder))

    def close(self, status: Literal["FINISHED", "FAILED", "KILLED"]) -> None:
        """End this run, and any trial in it that is still running."""
        self.flush()
        running = f"{_having({_PARENT: self.id})} and attributes.status = 'RUNNING'"
        for trial in self.client.search_runs([self.experiment_id], running):
            self.client.set_terminated(trial.info.run_id, "FAILED" if status == "FINISHED" else status)
        self.client.set_terminated(self.id, status)


def key_part(text: str) -> str:
    """Any label or slice as part of a metric's key. Different texts stay different, whatever the database."""
    plain = re.sub(r"[^A-Za-z0-9_-]+", "_", text)[:40]
    return plain if plain == text.lower() and plain else f"{plain}-{hashlib.sha256(text.encode()).hexdigest()[:6]}"


def _having(tags: Mapping[str, str]) -> str:
    return " and ".join(f"tags.`{key}` = '{value}'" for key, value in tags.items())


def _as_text(value: Any) -> str:
    return without_credentials(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))[:5000]
