"""What became of a job, read from the store."""

from textmill.jobs.job import Job
from textmill.jobs.logs import explain_silent_end
from textmill.jobs.records import Ending, Failure, Result
from textmill.runtime.disk import find_full_disk
from textmill.runtime.errors import TextmillError, UserError


def outcome(job: Job, where_to_look: str) -> Result:
    """Return the job's result, or raise the error that it ended with. `where_to_look` is added to the message."""
    result = job.find(Result)
    failure = job.find(Failure)
    ending = job.find(Ending)
    if result and failure:
        what = f"Version {result.model.version} was {result.decision}, but then the {failure.step} step failed."
        raise TextmillError(f"{what} {failure.message}\n{where_to_look}")
    if result:
        return result
    if ending and ending.state in ("cancelled", "skipped"):
        raise TextmillError(ending.reason)
    if failure and failure.users_mistake:
        raise UserError(failure.message)
    if failure:
        raise TextmillError(f"The {failure.step} step failed. {failure.message}\n{where_to_look}")
    if full := find_full_disk(job.store.backend.uri("")):
        raise TextmillError(f"A step ended without a word. {full}\n{where_to_look}")
    raise TextmillError(f"{ending.reason if ending else explain_silent_end(job)}\n{where_to_look}")
