"""One job: its steps in a forked child, in the DAG's order, or the real `textmill run`."""

import contextlib
import json
import os
import sys
import uuid
from dataclasses import dataclass, field
from pathlib import Path

from kfp import dsl

from benchmarks.faults.forking import Line
from benchmarks.faults.spying import Spy, Trap
from benchmarks.faults.workloads import Workload
from textmill.components import evaluate, finish, promote, select, snapshot, tokenize, train
from textmill.config.parameters import config_parameter
from textmill.evaluation import bootstrap, permutation
from textmill.jobs.job import Job
from textmill.jobs.liveness import runner_heartbeat
from textmill.jobs.records import Result
from textmill.jobs.status import result_or_raise
from textmill.report import plots
from textmill.runtime.environment import Environment
from textmill.steps.train.launch import PROCESSES_VARIABLE
from textmill.store.entries import Store
from textmill.tasks.loading import load_config


@dataclass(frozen=True)
class Attempt:
    """One attempt at a job, and how it is to be disturbed."""

    inputs: Path
    workload: Workload
    job_id: str = field(default_factory=lambda: uuid.uuid4().hex)
    first: str = "snapshot"
    """The step to begin with. A retry leaves out those that had ended."""
    attended: bool = False
    """Whether the process also stands for the runner of a local run. On a cluster there is none."""
    trap: Trap | None = None
    paced: bool = False
    environment: dict[str, str] = field(default_factory=dict)

    def steps(self, line: Line) -> Result:
        """Run the steps under a `Spy`, and return the job's result.

        A step that fails ends the process. Whether a retry or the exit handler follows is the caller's choice.
        """
        os.environ.update(self.environment | {PROCESSES_VARIABLE: str(self.workload.processes)})
        spy = Spy(line, self.trap, self.paced)
        if self.workload.hasty:
            bootstrap._INTERVAL_RESAMPLES = bootstrap._MOST_RESAMPLES = permutation._MOST_BLOCKS = 40
            plots._png = lambda *_, **__: b""
        with runner_heartbeat(self._job()) if self.attended else contextlib.nullcontext():
            self.drive(spy.begins)
        return result_or_raise(self._job(), "")

    def drive(self, begins=lambda step: None) -> None:
        """Call the steps in the DAG's order from `first` on, and `begins` before each."""
        job = self.job_id
        trial = json.dumps({"job": self.job_id, "trial": 0})
        config = config_parameter(load_config(self.inputs / self.workload.file, self.workload.overrides))
        steps = {
            "snapshot": lambda: snapshot.snapshot(config, job),
            "tokenize": lambda: tokenize.tokenize(job),
            "train": lambda: train.train(trial),
            "select": lambda: select.select([trial]),
            "evaluate": lambda: evaluate.run(job, dsl.Metrics(), dsl.ClassificationMetrics(), interface=2),
            "promote": lambda: promote.run(job, dsl.HTML(uri=str(Path("report").absolute())), interface=2),
            "finish": lambda: finish.run(job, cancelled=False, interface=1),
        }
        unchanged = False
        for name in list(steps)[list(steps).index(self.first) :]:
            if name == "finish" or not unchanged:
                begins(name)
                unchanged = steps[name]() == "unchanged"

    def command(self, line: Line) -> None:
        """Replace this process with `textmill run`. Its JSON goes to `result.json`, beside its log."""
        sets = [f"--set={key}={json.dumps(value)}" for key, value in self.workload.overrides.items()]
        program = Path(sys.executable).with_name("textmill")
        os.dup2(os.open("../result.json", os.O_WRONLY | os.O_CREAT), 1)
        arguments = [program, "run", self.inputs / self.workload.file, *sets, "--json"]
        os.execve(program, arguments, os.environ | self.environment)

    def _job(self) -> Job:
        return Job(Store.open(Environment.from_environment().store), self.job_id)
