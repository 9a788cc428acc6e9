"""What every step does around its work: find the store, make scratch space, log, and record a failure."""

import contextlib
import tempfile
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from textmill import __version__
from textmill.disk import naming_full_disk
from textmill.errors import HardwareError, TextmillError, UserError
from textmill.jobs.logs import LogWriter
from textmill.progress import say
from textmill.records import Ending, Failure, Plan
from textmill.redaction import redact_logs, without_credentials
from textmill.runtime.pod import adopt_private_variables
from textmill.site import Site
from textmill.store.entries import Store
from textmill.store.gc_claim import wait_for_gc
from textmill.store.jobs import Job
from textmill.store.liveness import working_on
from textmill.tracking.outages import OutageError, require_mlflow, talking_to
from textmill.training.remote_code import trusting

READABLE_INTERFACES = (1, 2)
"""A compiled pipeline outlives the image that it names, so each step says how it calls `run`.

The number is a literal in the step's KFP interface. Raise it when the arguments or variables change meaning.
Interface 2 may get its S3 settings as TEXTMILL_AWS_* variables.
"""


@dataclass(frozen=True)
class Step:
    site: Site
    store: Store
    job: Job
    scratch: Path
    follows_outage: bool = False

    def require_mlflow(self) -> None:
        """For a step that can't do without it, before it spends any time."""
        require_mlflow(self.site, was_down=self.follows_outage)


@contextlib.contextmanager
def running(
    name: str, job_id: str, interface: int, trial: int | None = None, *, is_rank: bool = False
) -> Iterator[Step]:
    """A failure is recorded under its trial and for the job. A rank leaves the latter to the step that started it."""
    redact_logs()
    adopt_private_variables()
    site = Site.from_environment()
    job = Job(Store.open(site.store), job_id)
    log = LogWriter(job, name, trial, is_rank)
    with log.recording(), _recording_failure(job, log, name, trial, is_rank):
        earlier = None if is_rank else _take_up(job, name, trial)
        if interface not in READABLE_INTERFACES:
            raise UserError(
                f"This pipeline calls its steps by interface {interface}, which textmill {__version__} in this "
                "image can't read. Use images of the textmill version that compiled the pipeline."
            )
        with (
            naming_full_disk(),
            contextlib.nullcontext() if is_rank else working_on(job, is_last_step=name == "finish"),
            tempfile.TemporaryDirectory(prefix=f"textmill-{name}-") as scratch,
            trusting(bool((plan := job.find(Plan)) and plan.base.trust_remote_code)),
            talking_to(site),
        ):
            if not is_rank:
                wait_for_gc(job.store)
            yield Step(site, job.store, job, Path(scratch), follows_outage=bool(earlier and earlier.outage))


def _take_up(job: Job, name: str, trial: int | None) -> Failure | None:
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
    try:
        yield
    except Exception as error:
        explained, trace = isinstance(error, TextmillError), traceback.format_exc()
        failure = Failure(
            step=name,
            trial=trial,
            message=without_credentials(str(error) if explained else f"{type(error).__name__}: {error}"),
            users_mistake=isinstance(error, UserError),
            lasting=isinstance(error, UserError) and not isinstance(error, HardwareError),
            outage=isinstance(error, OutageError),
            traceback=None if explained else without_credentials(trace),
        )
        log.add("error", (failure.traceback or failure.message).rstrip())
        with contextlib.suppress(TextmillError):  # the store itself may be what failed
            if trial is not None:
                _save_failure(job, failure, trial)
            if not is_rank:
                _save_failure(job, failure, None)
        if without_credentials(trace) != trace:  # it would go to the pod's log
            raise failure.as_error() from None
        raise


def _save_failure(job: Job, failure: Failure, trial: int | None) -> None:
    """Keep a mistake that another rank or trial has found: what fails after it must not cover it up."""
    first = job.find(Failure, trial)
    if not (first and first.users_mistake and first.step == failure.step and not failure.lasting):
        job.save(failure, trial)
