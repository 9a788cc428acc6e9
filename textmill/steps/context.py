"""What every step does around its work: find the store, make scratch space, log, and record a failure."""

import contextlib
import functools
import tempfile
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from textmill import __version__
from textmill.data import spill
from textmill.data.cache import Cache
from textmill.jobs.job import Job
from textmill.jobs.liveness import step_heartbeat
from textmill.jobs.logs import LogWriter
from textmill.jobs.records import Ending, Failure, Plan, Start
from textmill.jobs.spec import JobSpec
from textmill.runtime.disk import explaining_full_disk
from textmill.runtime.environment import Environment
from textmill.runtime.errors import HardwareError, TextmillError, UserError
from textmill.runtime.garbage import make_full_collections_rare
from textmill.runtime.pod import adopt_private_variables
from textmill.runtime.privacy import hiding_cells, without_quotations
from textmill.runtime.progress import say
from textmill.runtime.redaction import redact_logs, without_credentials
from textmill.store.claims import wait_for_gc
from textmill.store.entries import Store
from textmill.tracking.outages import OutageError, mlflow_timeouts
from textmill.training.remote_code import trusting_remote_code

READABLE_INTERFACES = (1, 2)
"""A compiled pipeline outlives the image that it names, so each step says how it calls `run`.

The number is a literal in the step's KFP interface. Raise it when the arguments or variables change meaning.
Interface 2 may get its S3 settings as TEXTMILL_AWS_* variables.
"""


@dataclass(frozen=True)
class StepContext:
    """What a step works with."""

    environment: Environment
    job: Job
    scratch: Path
    """A folder that is deleted when the step ends."""
    follows_outage: bool = False
    """Whether an earlier attempt found MLflow down, so that this one waits for it only briefly."""

    @property
    def store(self) -> Store:
        """The store that the job lives in."""
        return self.job.store

    @functools.cached_property
    def spec(self) -> JobSpec:
        """The job's task and config. Only the steps after snapshot have it."""
        return JobSpec.of(self.job.load(Plan))

    @functools.cached_property
    def cache(self) -> Cache:
        """What earlier runs have computed of files and rows."""
        return Cache(self.store, self.scratch)

    def fetch(self, key: str) -> Path:
        """Return a local folder with the files of a store entry."""
        return self.store.fetch(key, self.scratch)

    def fetch_file(self, key: str, name: str) -> Path:
        """Return a local path to one file of a store entry."""
        return self.store.fetch(key, self.scratch, [name]) / name

    def rows(self, split: str) -> pa.Table:
        """Return the raw rows of one split of the job's snapshot. Many are kept on disk: see `spill`."""
        return spill.load_parquet(self.fetch_file(self.spec.plan.snapshot.entry, f"{split}.parquet"))

    def places(self, split: str) -> pa.Table:
        """Return the `file` and the `row` that each of a split's rows came from."""
        assert self.spec.plan.snapshot.places
        return spill.load_parquet(self.fetch_file(self.spec.plan.snapshot.places, f"{split}.parquet"))


@contextlib.contextmanager
def step_context(
    name: str, job_id: str, interface: int, trial: int | None = None, *, is_rank: bool = False
) -> Iterator[StepContext]:
    """Set a step up, keep its log and heartbeat while it runs, and record its failure.

    A failure is recorded under its trial and for the job. A rank leaves the latter to the step that started it.
    """
    make_full_collections_rare()
    redact_logs()
    adopt_private_variables()
    environment = Environment.from_environment()
    job = Job(Store.open(environment.store), job_id)
    log = LogWriter(job, name, trial, is_rank)
    with log.recording(), _recording_failure(job, log, name, trial, is_rank):
        earlier = None if is_rank else _clear_earlier_attempt(job, name, trial)
        if interface not in READABLE_INTERFACES:
            raise UserError(
                f"This pipeline calls its steps by interface {interface}, which textmill {__version__} in this "
                "image can't read. Use images of the textmill version that compiled the pipeline."
            )
        plan = job.find(Plan)
        with (
            explaining_full_disk(),
            contextlib.nullcontext() if is_rank else step_heartbeat(job, is_last_step=name == "finish"),
            tempfile.TemporaryDirectory(prefix=f"textmill-{name}-") as scratch,
            trusting_remote_code(plan is not None and plan.base.trust_remote_code),
            hiding_cells(plan is not None and _hides_cells(plan)),
            mlflow_timeouts(environment),
        ):
            if not is_rank:
                wait_for_gc(job.store)
            yield StepContext(environment, job, Path(scratch), follows_outage=bool(earlier and earlier.outage))


def _clear_earlier_attempt(job: Job, name: str, trial: int | None) -> Failure | None:
    """Clear what an earlier attempt left, and return the job's last failure. Raise one that would only come again."""
    earlier = job.find(Failure)
    if name != "finish" and job.find(Ending):  # a person retries the run, and may have mended the cause
        for failed_trial in [*job.trials_with(Failure), None]:
            job.forget(Failure, failed_trial)
        job.forget(Ending)
        return earlier
    own = earlier if trial is None else job.find(Failure, trial)
    if own and own.step == name and own.lasting:
        say("This retry does no work, since the first attempt's error would only come again")
        raise own.as_error()
    if earlier and (earlier.step, earlier.trial) == (name, trial):
        job.forget(Failure)
    return earlier


@contextlib.contextmanager
def _recording_failure(job: Job, log: LogWriter, name: str, trial: int | None, is_rank: bool) -> Iterator[None]:
    """Save an exception of the `with` block as a `Failure` and in the log, and raise it without what is private."""
    try:
        yield
    except Exception as error:
        explained = isinstance(error, TextmillError)
        trace = traceback.format_exc()
        message = str(error) if explained else f"{type(error).__name__}: {error}"
        shown_trace = trace
        if not explained and _may_hide_cells(job):
            message = without_quotations(message)
            shown_trace = f"Traceback:\n{''.join(traceback.format_tb(error.__traceback__))}{message}"
        failure = Failure(
            step=name,
            trial=trial,
            message=without_credentials(message),
            users_mistake=isinstance(error, UserError),
            lasting=isinstance(error, UserError) and not isinstance(error, HardwareError),
            outage=isinstance(error, OutageError),
            traceback=None if explained else without_credentials(shown_trace),
        )
        log.add("error", (failure.traceback or failure.message).rstrip())
        with contextlib.suppress(TextmillError):  # the store itself may be what failed
            if trial is not None:
                _save_failure(job, failure, trial)
            if not is_rank:
                _save_failure(job, failure, None)
        if without_credentials(shown_trace) != trace:  # it would go to the pod's log
            raise failure.as_error() from None
        raise


def _hides_cells(record: Plan | Start) -> bool:
    return record.settings.get("report", {}).get("examples") is False


def _may_hide_cells(job: Job) -> bool:
    """Return whether the job's config hides cells. If the store can't tell, it may."""
    try:
        record = job.find(Plan) or job.find(Start)
    except TextmillError:
        return True
    return record is not None and _hides_cells(record)


def _save_failure(job: Job, failure: Failure, trial: int | None) -> None:
    """Keep a mistake that another rank or trial has found: what fails after it must not cover it up."""
    first = job.find(Failure, trial)
    if not (first and first.users_mistake and first.step == failure.step and not failure.lasting):
        job.save(failure, trial)
