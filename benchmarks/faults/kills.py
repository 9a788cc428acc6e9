"""Kills a job, runs it again in one of the ways that people and KFP do, and compares the end with an unbroken run."""

import collections
import dataclasses
import functools
import itertools
import os
import random
import signal
import time
from collections.abc import Callable, Iterator

import psutil
from mlflow import MlflowClient

from benchmarks.faults.forking import Child, Violation, require
from benchmarks.faults.jobs import Attempt
from benchmarks.faults.lab import Case, Lab
from benchmarks.faults.spying import HALF, Trap
from benchmarks.faults.workloads import DDP, FIRST, LONG, LOSER, STEPS, TASKS, WINNER, Workload
from textmill.jobs.records import Result

RETRY = "retry"
"""KFP starts the step again, under the same job id."""
AGAIN = "same command"
"""The runner died with the step, and no exit handler ran. A new job follows."""
NEXT_RUN = "next run"
"""The exit handler runs, as on a cluster with no retry left. A new job follows."""

RESUMED = "resumed from a checkpoint"
_ALWAYS = (f"{HALF}store upload trials/*/resume", "MLflow create_model_version", "MLflow set_registered_model_alias ch")


class MissedError(Violation):
    """The job ended before it was hit."""


@dataclasses.dataclass(frozen=True)
class Kill:
    """How a job is killed, and how it is run again."""

    workload: Workload
    rerun: str
    preset: bool
    """Whether MLFLOW_RUN_ID names a run, another in each process, as KFP's MLflow plugin has it."""
    number: signal.Signals = signal.SIGKILL

    def __str__(self) -> str:
        preset = ", MLFLOW_RUN_ID set" if self.preset else ""
        return f"{self.workload.name}, {self.number.name}, then {self.rerun}{preset}"

    def at_write(self, lab: Lab, trap: Trap) -> str | None:
        """Kill the job at the trap's write, check its rerun, and return any remark."""
        try:
            return self._survive(lab, lambda child: None, trap)
        except MissedError:  # how often a heartbeat or a batch of metrics is written depends on the clock
            return self._survive(lab, lambda child: None, Trap(trap.kind))

    def at_moment(self, lab: Lab, anchor: tuple[str, object], delay: float) -> str | None:
        """Signal the job `delay` seconds after the event `anchor`, check its rerun, and return any remark."""

        def wait(child: Child) -> None:
            child.until(*anchor)
            time.sleep(delay)
            child.signal(self.number)

        try:
            return self._survive(lab, wait)
        except MissedError:
            require(delay > 0.001, "the job always ended before the signal")
            return self.at_moment(lab, anchor, delay / 2)

    def from_outside(self, lab: Lab, *, as_command: bool) -> str:
        """Signal a job that trains in processes which no spy is in, check its rerun, and return a remark."""
        expected = lab.unbroken(self.workload)
        lab.prepare(self.workload)
        attempt = self._attempt(lab)
        killed = lab.start(attempt.command if as_command else attempt.steps)
        killed.until_it_prints(" 30  validation")  # in a later epoch
        descendants = killed.signal(self.number)
        require(killed.join() != 0, "the job ended before it was hit")
        require(not _survivors(descendants), "a process outlived the job")
        if as_command:
            if self.number == signal.SIGTERM:
                require("same command to resume" in killed.log.read_text(), "it did not say how to resume")
            rerun = lab.start(self._attempt(lab).command)
            rerun.result()
            result = Result.model_validate_json((rerun.folder / "result.json").read_bytes())
        else:
            result = self._rerun(lab, attempt, killed).result()
        lab.require_unharmed(expected, result, [])
        require((result.resumed_from_step or 0) >= 30, f"it resumed from step {result.resumed_from_step}")
        return RESUMED

    def _survive(self, lab: Lab, hit: Callable[[Child], None], trap: Trap | None = None) -> str | None:
        expected = lab.unbroken(self.workload)
        lab.prepare(self.workload)
        attempt = self._attempt(lab, trap=trap)
        killed = lab.start(attempt.steps)
        hit(killed)
        if killed.join() == 0:
            raise MissedError("the job ended before it was hit")
        is_orderly = self.number == signal.SIGTERM and "SIGTERM" in str(killed.told("raised"))
        require(killed.status == -self.number or is_orderly, f"it failed by itself: {killed.told('raised')}")
        rerun = self._rerun(lab, attempt, killed)
        lab.require_unharmed(expected, rerun.result(), [killed, rerun])

        # SIGKILL may cost the steps since the last checkpoint, and SIGTERM none.
        kept = max(killed.told("stepped" if self.number == signal.SIGTERM else "saved"), default=0)
        repeated = [step for step in rerun.told("stepped") if step <= kept]
        require(not repeated, f"steps {repeated} were trained again")
        return RESUMED if "resumed from step" in rerun.log.read_text() else None

    def _attempt(self, lab: Lab, **options: object) -> Attempt:
        environment = {"MLFLOW_RUN_ID": lab.ask(_foreign_run)} if self.preset else {}
        return lab.attempt(self.workload, attended=self.rerun == AGAIN, environment=environment, **options)

    def _rerun(self, lab: Lab, attempt: Attempt, killed: Child) -> Child:
        if self.rerun == RETRY:
            step = ["snapshot", *killed.told("begins")][-1]
            return lab.start(self._attempt(lab, job_id=attempt.job_id, first=step).steps)
        if self.rerun == NEXT_RUN:
            lab.start(self._attempt(lab, job_id=attempt.job_id, first="finish").steps).join()
        return lab.start(self._attempt(lab).steps)


def at_boundaries(lab: Lab, seed: int, short: bool) -> Iterator[Case]:
    """Yield one kill for each kind of write, at a seeded one of its repeats.

    A kind that gets a retry on one store gets a new job on the other.
    """
    found: dict[str, tuple[Workload, int]] = {}
    for workload in (WINNER, FIRST) if short else (WINNER, FIRST, LOSER):
        for kind, count in collections.Counter(lab.unbroken(workload).told("write")).items():
            found.setdefault(kind, (workload, count))
    always = [next((kind for kind in found if kind.startswith(start)), None) for start in _ALWAYS]
    require(all(always), f"the trace lacks one of {_ALWAYS}")
    others = random.Random(f"{seed} {lab.store}").sample(sorted(found.keys() - set(always)), 2)
    for kind in [*always, *others] if short else found:
        workload, count = found[kind]
        is_retried = (random.Random(f"{seed} {kind}").random() < 0.5) == (lab.store == "folder")
        chance = random.Random(f"{seed} {kind} {lab.store}")
        kill = Kill(workload, RETRY if is_retried else chance.choice([AGAIN, NEXT_RUN]), chance.random() < 0.25)
        trap = Trap(kind, chance.randint(1, count))
        title = f"{kind} ({trap.nth} of {count}): {kill}"
        yield Case("kill at a write", title, functools.partial(kill.at_write, lab, trap))


def at_random(lab: Lab, seed: int, short: bool) -> Iterator[Case]:
    """Yield kills at random moments. Training is a small part of so tiny a job, so every other one falls in it.

    A moment is counted from the start of its step, or its optimizer step, so it holds on a slower machine too.
    """
    chance = random.Random(f"{seed} {lab.store}")
    for number in range(2 if short else 30):
        workload = FIRST if short else TASKS[number % len(TASKS)]
        marks = [event for event in lab.unbroken(workload).events if event.kind in ("begins", "stepped", "returned")]
        spans = [((mark.kind, mark.value), later.at - mark.at) for mark, later in itertools.pairwise(marks)]
        if number % 2 == 0:
            anchor = ("stepped", chance.randint(1, STEPS - 1))
        else:
            (anchor,) = chance.choices(*zip(*spans, strict=True))
        delay = chance.random() * dict(spans)[anchor]
        which = signal.SIGTERM if (number // 2 + number) % 2 == (lab.store == "folder") else signal.SIGKILL
        kill = Kill(workload, (RETRY, AGAIN, NEXT_RUN)[number % 3], chance.random() < 0.25, which)
        title = f"{delay * 1000:.0f} ms after {anchor[0]} {anchor[1]}: {kill}"
        yield Case(f"{which.name} at random", title, functools.partial(kill.at_moment, lab, anchor, delay))


def of_whole_programs(lab: Lab, seed: int, short: bool) -> Iterator[Case]:
    """Yield a kill of DDP and one of `textmill run`. They are slow to start, so each store gets one signal each."""
    if short:
        return
    turn = (seed + 1) % 2 if lab.store == "minio" else seed % 2
    signals = signal.SIGKILL, signal.SIGTERM
    ddp = Kill(DDP, (RETRY, AGAIN)[turn], False, signals[turn])
    command = Kill(LONG, AGAIN, True, signals[1 - turn])
    yield Case(f"{ddp.number.name} of 2-process DDP", str(ddp), lambda: ddp.from_outside(lab, as_command=False))
    scenario = f"{command.number.name} of `textmill run`"
    yield Case(scenario, str(command), lambda: command.from_outside(lab, as_command=True))


def _survivors(processes: list[psutil.Process]) -> list[psutil.Process]:
    _, left = psutil.wait_procs(processes, timeout=3)
    left = [process for process in left if process.status() != psutil.STATUS_ZOMBIE]
    for process in left:
        process.kill()
    return left


def _foreign_run() -> str:
    client = MlflowClient(os.environ["MLFLOW_TRACKING_URI"])
    run_id = client.create_run("0").info.run_id
    client.set_terminated(run_id)
    return run_id
