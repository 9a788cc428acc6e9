"""Which job an MLflow run belongs to. A job closes the runs of dead jobs, and continues one that had the same work."""

from contextlib import AbstractContextManager

from mlflow.exceptions import MlflowException

from textmill.jobs.history import is_completed
from textmill.jobs.job import Job
from textmill.jobs.liveness import is_live
from textmill.jobs.records import Ending, Evaluation, Failure, Result, Start
from textmill.runtime.environment import Environment
from textmill.runtime.progress import say
from textmill.store.claims import claimed
from textmill.tracking.client import explain_error
from textmill.tracking.job_log import link_to_kfp
from textmill.tracking.runs import JOB, Experiment, Run, Status
from textmill.tracking.trial_log import deliver_trials

_WORK = "textmill.work"


def open_run(environment: Environment, job: Job, name: str, work: str) -> Run:
    """Return the job's MLflow run: its own, or that of a dead job with the same `work`, or a new one.

    `work` is a hash of all that the job is to do.
    """
    experiment = Experiment(environment, name)
    try:
        if not experiment.runs({JOB: job.id}):
            _take_over_dead_run(experiment, job, name, work)
        run = experiment.open({JOB: job.id}, {_WORK: work})
        if _WORK not in run.tags:  # `open_failed_run` made it, and a person retries the job
            run.set_tags({_WORK: work})
        return run
    except MlflowException as error:
        raise explain_error(environment, error) from error


def open_failed_run(environment: Environment, job: Job, name: str) -> Run:
    """Return a new MLflow run for a job that has failed before it knew its work, such as on a broken file."""
    run = Experiment(environment, name).open({JOB: job.id}, {"mlflow.source.name": "textmill"})
    link_to_kfp(run, job.id)
    return run


def close_abandoned(environment: Environment, job: Job, name: str) -> None:
    """Close the MLflow runs that dead jobs of this model have left running."""
    for run in Experiment(environment, name).unfinished():
        other = _job_of(run.tags, job)
        if other and other.id != job.id and not is_live(other):
            failure = other.find(Failure)
            ending = other.find(Ending)
            if ending:
                has_failed = ending.state == "failed"
                reason = ending.reason
            else:
                has_failed = failure is not None
                reason = str(failure or "The run was killed.")
            if other.find(Result):
                reason = None
            with _claim_runs(job, name):
                close_run(environment, other, run.id, "FAILED" if has_failed else "KILLED", reason)


def close_run(environment: Environment, job: Job, run_id: str, if_failed: Status, failure: str | None) -> None:
    """Send what the job's trials still owe, and end its run: with the status `if_failed` if there is a `failure`.

    It does nothing if another job has continued the run.
    """
    run = Run.attach(environment, run_id)
    if run.tags.get(JOB) == job.id:
        deliver_trials(run, job)
        if failure:
            run.record_failure(failure, if_failed)
        else:
            run.clear_failure()
        run.close(if_failed if failure else "FINISHED")


def _take_over_dead_run(experiment: Experiment, job: Job, name: str, work: str) -> None:
    """Give `job` the newest run of the same work whose job died before it completed, if there is one."""
    for found in experiment.runs({_WORK: work}):
        earlier = _job_of(found.data.tags, job)
        if earlier is None or is_completed(earlier, name) or is_live(earlier):
            continue
        with _claim_runs(job, name):
            run = Run(experiment.client, found.info.run_id)
            if run.tags[JOB] == earlier.id:
                # It may have promoted its model already, and this is what it had compared that with.
                if evaluation := earlier.find(Evaluation):
                    job.save(evaluation)
                run.set_tags({JOB: job.id})
                say("Continuing the MLflow run of an attempt that did not complete")
                return


def _job_of(tags: dict[str, str], own: Job) -> Job | None:
    """Return the job that a run's tags name, or None if the run is not textmill's or its job is in another store."""
    job = Job(own.store, tags[JOB]) if JOB in tags else None
    return job if job and job.find(Start) else None


def _claim_runs(job: Job, name: str) -> AbstractContextManager[object]:
    """Hold the sole right to take over or close this model's runs, for the `with` block."""
    return claimed(job.store, f"runs/{name}", "Waiting for another run that is starting")
