"""A real KFP, named by a profile. Each test has a model and a store of its own there, which it removes again."""

import contextlib
import json
import subprocess
import time
import uuid

import yaml
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from support.rows import make_rows, write_csv
from textmill import pipelines
from textmill.config.cluster import load_cluster
from textmill.jobs.job import Job
from textmill.jobs.records import Start
from textmill.pipelines.cluster.addresses import mlflow_address, open_store
from textmill.pipelines.cluster.connection import connected, ensure_experiment
from textmill.pipelines.cluster.kfp_runs import KfpRun
from textmill.pipelines.cluster.kubeconfig import profile_namespace
from textmill.pipelines.cluster.placement import pipeline_root

LONG = {"train.max_steps": 10_000_000, "train.eval_steps": 10_000_000}
"""For a training that lasts until it is stopped."""


def eventually(condition, what, seconds=1800, pause=2):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause)
    return found


class Live:
    def __init__(self, given, folder, model):
        self.folder, self.name = folder, f"textmill-live-{uuid.uuid4().hex[:8]}"
        self.names = [self.name]
        """The models to remove afterwards."""
        self._keys = load_cluster(given).model_dump(mode="json", exclude_unset=True)
        # The tiny model needs no GPU, and nobody should hear of its verdicts.
        self._keys |= {"store": f"{self._keys['store']}/{self.name}", "gpu": None, "webhook_secret": None, "retries": 2}
        self.path = self.profile()
        self.cluster = load_cluster(self.path)
        self.store = open_store(self.cluster)
        self.mlflow = MlflowClient(*[mlflow_address(self.cluster)] * 2)
        self.store.backend.upload({f"inputs/model/{file.name}": file for file in model.iterdir()})
        self.config = folder / "config.yaml"
        keys = {
            "name": self.name,
            "data": {"train": self.put("rows/first.csv", make_rows(400)).removesuffix("first.csv")},
            "model": {"name": self.store.backend.uri("inputs/model"), "max_length": 16},
            "train": {"max_steps": 100, "batch_size": 16, "learning_rate": 0.005, "precision": "fp32"},
        }
        self.config.write_text(yaml.safe_dump(keys))

    def profile(self, **keys):
        """Writes the profile with these keys replaced, or merged if they are sections, and returns its path."""
        merged = {
            key: (self._keys.get(key) or {}) | value if isinstance(value, dict) else value
            for key, value in keys.items()
        }
        path = self.folder / f"cluster-{uuid.uuid4().hex[:4]}.yaml"
        path.write_text(yaml.safe_dump(self._keys | merged))
        return path

    def put(self, name, rows):
        self.store.backend.upload({f"inputs/{name}": self.folder / write_csv(self.folder / "upload.csv", rows)})
        return self.store.backend.uri(f"inputs/{name}")

    def submit(self, overrides=(), profile=None, **options):
        submission = pipelines.submit(self.config, profile or self.path, overrides, **options)
        return Job(self.store, submission.kfp_run_id)

    def submit_file(self, file, **parameters):
        """As a user of the plain kfp client does."""
        with connected(self.cluster) as client:
            experiment = ensure_experiment(client, self.name)
            options = {"service_account": self.cluster.service_account, "pipeline_root": pipeline_root(self.cluster)}
            run = client.run_pipeline(experiment, self.name, str(file), parameters, **options)
        return Job(self.store, run.run_id)

    def run_of(self, job):
        return KfpRun.read(self.cluster, job.id)

    def ended(self, job):
        eventually(lambda: self.run_of(job).has_ended, "the run's end")
        return self.run_of(job).status(self.store)

    def log(self, job):
        return "\n".join(map(str, pipelines.logs(job.id, cluster=self.path)))

    def hears(self, job, words, times=1):
        def has_said():
            has_ended, log = self.run_of(job).has_ended, self.log(job)
            assert log.count(words) >= times or not has_ended, log
            return log.count(words) >= times

        eventually(has_said, repr(words))

    def mlflow_run(self, job):
        return self.mlflow.get_run(job.load(Start).run_id)

    def kubectl(self, *arguments, check=True):
        context = [f"--context={self.cluster.client.kube_context}"] if self.cluster.client.kube_context else []
        command = ["kubectl", *context, "-n", profile_namespace(self.cluster), *arguments]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300)
        assert not check or done.returncode == 0, done.stderr
        return done.stdout

    def pods(self, selector):
        return json.loads(self.kubectl("get", "pods", "-l", selector, "-ojson"))["items"]

    def unfinished_pods(self, selector):
        return [pod for pod in self.pods(selector) if pod["status"]["phase"] not in ("Succeeded", "Failed")]

    def step_pods(self, job, step):
        return [pod for pod in self.run_of(job).workflow.pods if pod.step == step and not pod.is_driver]

    def kill_process(self, pod, container, word, signal="kill"):
        """Kills or suspends the container's Python processes that have this argument."""
        code = (
            "import psutil, sys\n"
            "for process in psutil.process_iter(['cmdline']):\n"
            "    words = process.info['cmdline']\n"
            "    if words and 'python' in words[0] and '-c' not in words and sys.argv[1] in words:\n"
            f"        process.{signal}()"
        )
        self.kubectl("exec", pod, "-c", container, "--", "python3", "-c", code, word, check=False)

    def remove(self):
        schedules = [found for found in pipelines.list_schedules(self.path) if found.name == self.name]
        if schedules:
            pipelines.pause_schedule(self.name, self.path)
        for run in pipelines.runs(self.name, cluster=self.path):
            if not run.has_ended:
                pipelines.cancel(run.id, cluster=self.path)
        if schedules:
            pipelines.delete_schedule(self.name, self.path)
        for name in self.names:
            with contextlib.suppress(MlflowException):
                self.mlflow.delete_registered_model(name)
            if experiment := self.mlflow.get_experiment_by_name(name):
                self.mlflow.delete_experiment(experiment.experiment_id)
        for top in {key.partition("/")[0] for key in self.store.backend.keys("")}:
            self.store.backend.delete(top)
