"""What in the store is still needed, and when the rest was last used.

A registered version holds all of its own files, so serving, rollback, the gate and a `models:/` starting point read
nothing of the store. What an alias keeps here is the job that made it, and the checkpoint that `best.uri` names.
"""

import functools
import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from mlflow.exceptions import MlflowException

from textmill.gc.inventory import ObjectGroup
from textmill.jobs.history import last_job_id
from textmill.jobs.job import Job
from textmill.jobs.liveness import is_live
from textmill.jobs.records import Evaluation, Plan, Result, Selection, Start, Tokens, Trial
from textmill.jobs.spec import JobSpec
from textmill.jobs.trials import TrialSpec
from textmill.runtime.text import counted
from textmill.store.entries import Store
from textmill.tracking.client import is_missing
from textmill.tracking.registry import Registry


@dataclass
class References:
    keys: set[str] = field(default_factory=set)
    in_work: set[str] = field(default_factory=set)
    """Those of them that a live job may be writing to."""
    used: dict[str, float] = field(default_factory=dict)
    """When the latest job that read a key was last heard of."""
    work_since: float = math.inf
    """When the oldest live job began, by the store's clock. Whatever is newer may be its work."""
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Account:
    """What one job's records say."""

    job: Job
    thing: ObjectGroup
    is_live: bool
    start: Start | None
    plan: Plan | None
    tokens: Tokens | None
    selection: Selection | None
    evaluation: Evaluation | None
    result: Result | None
    trials: set[str]

    @classmethod
    def of(cls, store: Store, thing: ObjectGroup) -> "_Account":
        job = Job(store, thing.key.removeprefix("jobs/"))
        live = is_live(job)  # first: a job that ends after this has all the more records
        plan, tokens, trials = job.find(Plan), job.find(Tokens), set()
        if plan and tokens:
            spec = JobSpec.of(plan)
            for number in spec.trial_numbers:
                # The record is surer, since another version of textmill may have derived the key.
                done = job.find(Trial, number)
                trials.add(_thing_of(done.key) if done else TrialSpec(job, number, spec, tokens).key)
        later = job.find(Selection), job.find(Evaluation), job.find(Result)
        return cls(job, thing, live, job.find(Start), plan, tokens, *later, trials)

    @property
    def inputs(self) -> set[str]:
        keys = [self.plan.base.entry, self.plan.snapshot.entry, self.plan.snapshot.lineage] if self.plan else []
        keys += [_thing_of(record.entry) for record in (self.tokens, self.evaluation) if record]
        return {*filter(None, keys), *self.trials, *(f"{trial}/resume" for trial in self.trials)}


def find_references(store: Store, jobs: list[ObjectGroup], registry: Registry) -> References:
    with ThreadPoolExecutor(16) as pool:
        accounts = list(pool.map(functools.partial(_Account.of, store), jobs))
    needs, strangers = References(), 0
    last_of, aliased = functools.cache(functools.partial(last_job_id, store)), functools.cache(_aliased)
    for account in sorted(accounts, key=lambda account: account.thing.modified):
        key, plan, selection = account.thing.key, account.plan, account.selection
        needs.used |= dict.fromkeys(account.inputs, account.thing.modified)
        if account.is_live:
            _add_live(needs, account)
        status = _run_status(registry, account.start.run_id) if account.start and account.start.run_id else ""
        if status == "RUNNING":  # the next run closes it, and delivers the metrics that it lacks
            needs.keys.add(key)
        if plan and selection:
            name, is_stranger = plan.settings["name"], status is None and account.result is not None
            strangers += is_stranger
            if is_stranger or last_of(name) == account.job.id or selection.identity in aliased(registry, name):
                needs.keys |= {key, plan.snapshot.lineage, _thing_of(selection.checkpoint)}
    if strangers:
        needs.notes.append(
            f"This MLflow doesn't know {counted(strangers, 'run')} of this store. Their models may have aliases in "
            "another, so they are kept."
        )
    return needs


def _add_live(needs: References, account: _Account) -> None:
    needs.in_work |= {account.thing.key, *account.inputs}
    needs.keys |= needs.in_work
    needs.work_since = min(needs.work_since, *(found.modified for found in account.thing.objects))
    if not (account.trials or account.result):
        needs.work_since = -math.inf
        needs.notes.append(
            f"The run {account.job.id} is starting and may use anything, so nothing is freed. Try again once it trains."
        )


def _aliased(registry: Registry, name: str) -> set[str | None]:
    return {registry.identity_of(name, version) for version in registry.aliases(name).values()}


def _run_status(registry: Registry, run_id: str) -> str | None:
    try:
        return str(registry.client.get_run(run_id).info.status)
    except MlflowException as error:
        if is_missing(error):
            return None
        raise


def _thing_of(key: str) -> str:
    return "/".join(key.split("/")[:2])
