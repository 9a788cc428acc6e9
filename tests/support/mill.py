"""Drives the steps in this process, in the DAG's order, over a real store and a real MLflow database."""

import contextlib
import json
import subprocess
import sys
import uuid
from pathlib import Path

import yaml
from kfp import dsl

from support.rows import make_rows, write_csv
from textmill import pipelines
from textmill.components import evaluate, export, finish, promote, select, snapshot, tokenize, train
from textmill.config.parameters import config_parameter
from textmill.jobs.job import Job
from textmill.jobs.records import Plan, Result
from textmill.runtime.environment import Environment
from textmill.runtime.errors import TextmillError
from textmill.store.entries import Store
from textmill.tasks.loading import load_config
from textmill.tracking.client import connect

QUICK = {"train.max_steps": 2}
"""For tests that don't need the model to have learnt anything."""


def textmill(*arguments, timeout=900, **options):
    """The installed command, in a process of its own."""
    command = [Path(sys.executable).with_name("textmill"), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)


def with_versions(mill, name, count, promoted):
    """Registers versions without files, promotes those in `promoted` in turn, and returns the name."""
    mill.mlflow.create_registered_model(name)
    for _ in range(count):
        mill.mlflow.create_model_version(name, str(mill.folder))
    for version in promoted:
        pipelines.promote(name, version)
    return name


class Mill:
    """`config_file` trains the tiny model on `data_file` until it gets nearly every row right."""

    def __init__(self, folder, model):
        self.folder, self.data_file, self.config_file = folder, folder / "rows.csv", folder / "reviews.yaml"
        self.write(make_rows(400))
        keys = {
            "data": {"train": "rows.csv"},
            "model": {"name": str(model), "max_length": 16},
            "train": {"epochs": 3, "batch_size": 16, "learning_rate": 0.01, "precision": "fp32"},
        }
        self.config_file.write_text(yaml.safe_dump(keys))
        self.report_file = folder / "kfp" / "report"
        self.copy_files = False
        """Whether the Dataset and the Model artifact get their files, as on a cluster."""
        self.job = None
        """The latest job."""

    @property
    def environment(self):
        return Environment.from_environment()

    @property
    def store(self):
        return Store.open(self.environment.store)

    @property
    def mlflow(self):
        return connect(self.environment)

    def write(self, rows, name="rows.csv", **options):
        return write_csv(self.folder / name, rows, **options)

    def snapshot(self, overrides=(), force=False, job_id=None):
        config = config_parameter(load_config(self.config_file, overrides))
        self.job = Job(self.store, job_id or uuid.uuid4().hex)
        return snapshot.snapshot(config, self.job.id, force=force)

    def tokenize(self, overrides=(), **options):
        return tokenize.tokenize(self.snapshot(overrides, **options))

    def select(self, overrides=(), **options):
        return self._select(self.snapshot(overrides, **options))

    def evaluate(self, job):
        self.kfp_metrics, self.kfp_plots = dsl.Metrics(), dsl.ClassificationMetrics()
        self.kfp_dataset = dsl.Dataset(uri=str(self.folder / "kfp" / "dataset"))
        return evaluate.evaluate(job, self.kfp_metrics, self.kfp_plots, self.kfp_dataset, self.copy_files)

    def promote(self, job):
        report, self.kfp_model = dsl.HTML(uri=str(self.report_file)), dsl.Model(uri=str(self.folder / "kfp" / "model"))
        return json.loads(promote.promote(job, report, self.kfp_model, copy_files=self.copy_files))

    def run(self, overrides=(), before_promote=lambda: None, **options):
        """All steps, the exit handler too. Returns the result."""
        try:
            job = self.snapshot(overrides, **options)
            if job != "unchanged":
                job = self.evaluate(self._select(job))
                before_promote()
                assert self.promote(job)["status"] == "trained"
        except Exception:
            if self.job:
                with contextlib.suppress(TextmillError):
                    finish.run(self.job.id, cancelled=False, interface=1)
            raise
        finish.run(self.job.id, cancelled=False, interface=1)
        return self.job.load(Result)

    def runs(self):
        """Every MLflow run, oldest first."""
        experiments = [experiment.experiment_id for experiment in self.mlflow.search_experiments()]
        return self.mlflow.search_runs(experiments, order_by=["attributes.start_time"])

    def aliases(self, name="reviews"):
        return {alias: int(version) for alias, version in self.mlflow.get_registered_model(name).aliases.items()}

    def _select(self, job):
        for trial in tokenize.tokenize(job, skip_finished=True):
            train.train(trial)
        select.select(job=job)
        return export.export(job) if self.job.load(Plan).settings["export"]["format"] else job
