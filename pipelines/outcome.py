"""What became of a job, read from the store."""

from textmill.closing import KILLED_SILENTLY
from textmill.disk import full_disk
from textmill.errors import TextmillError, UserError
from textmill.records import Failure, Result
from textmill.store.jobs import Job


def outcome(job: Job, where_to_look: str) -> Result:
    """The job's result, or its failure raised."""
    result, failure = job.find(Result), job.find(Failure)
    if result and failure:
        what = f"Version {result.model.version} was {result.decision}, but then the {failure.step} step failed."
        raise TextmillError(f"{what} {failure.message}\n{where_to_look}")
    if result:
        return result
    if failure and failure.users_mistake:
        raise UserError(failure.message)
    if failure is None and (full := full_disk(job.store.backend.uri(""))):
        raise TextmillError(f"A step ended without a word. {full}\n{where_to_look}")
    what = f"The {failure.step} step failed. {failure.message}" if failure else KILLED_SILENTLY
    raise TextmillError(f"{what}\n{where_to_look}")
