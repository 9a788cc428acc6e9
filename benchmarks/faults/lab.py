"""Where the cases run, one at a time, each on a new store and a new copy of MLflow's database."""

import contextlib
import functools
import gc
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from botocore.loaders import JSONFileLoader
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

from benchmarks.faults.audit import Remains, audit, require_same_verdict
from benchmarks.faults.forking import Child, Event, Line, require
from benchmarks.faults.jobs import Attempt
from benchmarks.faults.workloads import FIRST, MODEL, Workload, write_inputs
from support.services import minio, s3_client
from textmill.jobs.records import Result
from textmill.store.entries import Store

_KEYS = {"AWS_ACCESS_KEY_ID": "test-key", "AWS_SECRET_ACCESS_KEY": "test-secret", "AWS_DEFAULT_REGION": "us-east-1"}


@dataclass(frozen=True)
class Case:
    """One fault, with the checks that follow it."""

    scenario: str
    title: str
    run: Callable[[], str | None]
    """Raises Violation. It may return a remark, and the table counts those that are alike."""


@dataclass(frozen=True)
class Unbroken:
    """A run that nothing disturbed, to compare the others with."""

    result: Result
    remains: Remains
    events: list[Event]
    objects: dict[str, bytes]
    """All of its store."""
    home: Path

    def told(self, kind: str) -> list[Any]:
        """Return the values of its events of this kind."""
        return [event.value for event in self.events if event.kind == kind]


class Lab:
    """Sets up each case and forks its processes. So that they inherit no thread or connection, it runs none itself."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.inputs = folder / "inputs"
        self.store = "folder"
        self.place = folder / "case"  # always the same, since MLflow's database names its artifacts by their path
        self._children: list[Child] = []
        self._unbroken: dict[Workload, Unbroken] = {}
        self.empty_home = folder / "empty"
        self.inputs.mkdir()
        self.empty_home.mkdir()
        write_inputs(self.inputs)
        SqlAlchemyStore(f"sqlite:///{self.empty_home}/mlflow.db", str(self.place / "home")).engine.dispose()
        self._warm_up()

    def _warm_up(self) -> None:
        """Run one job in this process, which imports all that the steps do."""
        os.environ["TEXTMILL_HOME"] = str(shutil.copytree(self.empty_home, self.folder / "warm"))
        with contextlib.chdir(self.folder / "warm"), Path("log").open("w") as log, contextlib.redirect_stderr(log):
            self.attempt(FIRST).drive()
            audit(MODEL)
        # Each S3 client would parse botocore's description of the service again.
        JSONFileLoader.load_file = staticmethod(functools.cache(JSONFileLoader().load_file))
        gc.freeze()

    @contextlib.contextmanager
    def using(self, store: str) -> Iterator[None]:
        """Run the cases of the `with` block on this kind of store, with a MinIO server if it needs one."""
        self.store = store
        with contextlib.ExitStack() as stack:
            if store == "minio":
                endpoint = stack.enter_context(minio(self.folder / "minio", _KEYS))
                s3_client(endpoint, _KEYS).create_bucket(Bucket="faults")
                os.environ.update(_KEYS | {"AWS_ENDPOINT_URL": endpoint})
                gc.freeze()
            stack.callback(self.clear)
            yield

    def prepare(self, workload: Workload) -> None:
        """Create the store and the MLflow database that `workload` starts from."""
        before = self.unbroken(workload.after) if workload.after else None
        self.clear()
        home = shutil.copytree(before.home if before else self.empty_home, self.place / "home")
        store = f"s3://faults/{uuid.uuid4().hex}" if self.store == "minio" else str(self.place / "store")
        os.environ.update({"TEXTMILL_HOME": str(home), "TEXTMILL_STORE": store})
        os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{home}/mlflow.db"
        if before:
            self.ask(lambda: _fill(Store.open(store), before.objects))

    def clear(self, keep_as: Path | None = None) -> None:
        """End the case's processes, and delete its files or move them to `keep_as`."""
        while self._children:
            self._children.pop().end()
        if keep_as and self.place.exists():
            shutil.move(self.place, keep_as)
        shutil.rmtree(self.place, ignore_errors=True)

    def attempt(self, workload: Workload, **options: Any) -> Attempt:
        """Return an attempt at a job of this workload."""
        return Attempt(self.inputs, workload, **options)

    def start(self, work: Callable[[Line], Any]) -> Child:
        """Fork a child that runs `work`, and return it."""
        child = Child(self.place, work)
        self._children.append(child)
        return child

    def ask(self, question: Callable[[], Any]) -> Any:
        """Return `question()`, called in a child."""
        return self.start(lambda line: question()).result()

    def audit(self, name: str = MODEL) -> Remains:
        """Return what the case has left in the store and in MLflow."""
        return self.ask(lambda: audit(name))

    def unbroken(self, workload: Workload) -> Unbroken:
        """Return the undisturbed run, made once on the first store. Ask before `prepare`: making it clears the case."""
        if workload not in self._unbroken:
            self.prepare(workload)
            child = self.start(self.attempt(workload).steps)
            result = child.result()
            remains = self.audit()
            jobs = 2 if workload.after else 1
            require(len(remains.versions) == jobs, f"an unbroken run left {len(remains.versions)} versions")
            require(remains.statuses == [("job", "FINISHED"), ("trial", "FINISHED")] * jobs, str(remains.statuses))
            steps = [step for step, _ in remains.metric_points[-1]["train/loss"]]
            require(steps == list(range(1, steps[-1] + 1)), "an unbroken run lost metric points")
            objects = self.ask(lambda: _contents(Store.open(os.environ["TEXTMILL_STORE"])))
            home = shutil.copytree(self.place / "home", self.folder / "unbroken" / workload.name)
            self._unbroken[workload] = Unbroken(result, remains, child.events, objects, home)
        return self._unbroken[workload]

    def require_unharmed(self, expected: Unbroken, result: Result, children: list[Child], name: str = MODEL) -> None:
        """Raise Violation unless the weights, the remains and the verdict are those of the unbroken run."""
        final = {digest for child in children for digest in child.told("final weights")}
        if any(child.told("stepped") for child in children):
            require(final == set(expected.told("final weights")), "the weights after the last step differ")
        else:
            last_step = expected.remains.metric_points[-1]["train/loss"][-1][0]
            require(expected.result.best.step == last_step, "the weights after the last step can't be seen")
        self.audit(name).require_same(expected.remains)
        require_same_verdict(result, expected.result)


def _contents(store: Store) -> dict[str, bytes]:
    return {found.key: store.backend.read(found.key) for found in store.backend.listing("")}


def _fill(store: Store, objects: dict[str, bytes]) -> None:
    for key, content in objects.items():
        store.backend.write(key, content)
