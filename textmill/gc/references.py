"""What in the store is still needed, and when the rest was last used.

A registered version holds all of its own files, so serving, rollback, the gate and a `models:/` starting point read
nothing of the store. What an alias keeps here is the job that made it, and the checkpoint that `best.uri` names.
"""

import functools
import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Self

from textmill.gc.inventory import ObjectGroup
from textmill.jobs.history import last_job_id
from textmill.jobs.job import Job
from textmill.jobs.liveness import is_live
from textmill.jobs.records import Evaluation, Plan, Result, Selection, Start, Tokens, Trial
from textmill.jobs.spec import JobSpec
from textmill.jobs.trials import TrialSpec
from textmill.runtime.text import counted
from textmill.store.entries import Store
from textmill.tracking.registry import Registry


@dataclass
class References:
    """The keys of the groups that are still needed, and when the others were last used."""

    keys: set[str] = field(default_factory=set)
    in_work: set[str] = field(default_factory=set)
    """Those of them that a live job may be writing to."""
    used: dict[str, float] = field(default_factory=dict)
    """When the latest job that read a key was last heard of."""
    work_since: float = math.inf
    """When the oldest live job began, by the store's clock. Whatever is newer may be its work."""
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _JobRecords:
    """What one job's records say."""

    job: Job
    group: ObjectGroup
    is_live: bool
    start: Start | None
    plan: Plan | None
    tokens: Tokens | None
    selection: Selection | None
    evaluation: Evaluation | None
    result: Result | None
    trials: set[str]

    @classmethod
    def of(cls, store: Store, group: ObjectGroup) -> Self:
        job = Job(store, group.key.removeprefix("jobs/"))
        live = is_live(job)  # first: a job that ends after this has all the more records
        plan = job.find(Plan)
        tokens = job.find(Tokens)
        trials = set()
        if plan and tokens:
            spec = JobSpec.of(plan)
            for number in spec.trial_numbers:
                # The record is surer, since another version of textmill may have derived the key.
                done = job.find(Trial, number)
                trials.add(_group_of(done.key) if done else TrialSpec(job, number, spec, tokens).key)
        return cls(
            job=job,
            group=group,
            is_live=live,
            plan=plan,
            tokens=tokens,
            trials=trials,
            selection=job.find(Selection),
            evaluation=job.find(Evaluation),
            result=job.find(Result),
            start=job.find(Start),
        )

    @property
    def shared(self) -> set[str]:
        """The keys of the parsed files and the parts that spare a later run the same work."""
        return {*(self.plan.snapshot.shared if self.plan else ()), *(self.tokens.shared if self.tokens else ())}

    @property
    def inputs(self) -> set[str]:
        """The keys of the groups that the job reads."""
        keys = self.shared | self.trials | {f"{trial}/resume" for trial in self.trials}
        if self.plan:
            keys |= {self.plan.snapshot.entry, self.plan.snapshot.lineage}
            if self.plan.base.entry:
                keys.add(self.plan.base.entry)
        export = self.selection.export if self.selection else None
        return keys | {_group_of(record.entry) for record in (self.tokens, export, self.evaluation) if record}


def find_references(store: Store, jobs: list[ObjectGroup], registry: Registry) -> References:
    """Return what live jobs, open MLflow runs, each model's last run and the aliased versions need."""
    with ThreadPoolExecutor(16) as pool:
        all_records = list(pool.map(functools.partial(_JobRecords.of, store), jobs))
    last_job_of = functools.cache(functools.partial(last_job_id, store))
    aliased_of = functools.cache(functools.partial(_aliased_identities, registry))
    references = References()
    unknown_runs = 0
    for records in sorted(all_records, key=lambda records: records.group.modified):
        references.used |= dict.fromkeys(records.inputs, records.group.modified)
        if records.is_live:
            _add_live(references, records)
        run_id = records.start.run_id if records.start else None
        status = _run_status(registry, run_id) if run_id else ""
        if status == "RUNNING":  # the next run closes it, and delivers the metrics that it lacks
            references.keys.add(records.group.key)
        plan = records.plan
        selection = records.selection
        if plan and selection:
            name = plan.settings["name"]
            unknown_to_mlflow = status is None and records.result is not None
            if unknown_to_mlflow:
                unknown_runs += 1
            if unknown_to_mlflow or last_job_of(name) == records.job.id or selection.identity in aliased_of(name):
                references.keys |= {records.group.key, plan.snapshot.lineage, _group_of(selection.checkpoint)}
            if last_job_of(name) == records.job.id:
                references.keys |= records.shared
    if unknown_runs:
        references.notes.append(
            f"This MLflow doesn't know {counted(unknown_runs, 'run')} of this store. Their models may have aliases in "
            "another, so they are kept."
        )
    return references


def _add_live(references: References, records: _JobRecords) -> None:
    """Keep all that a live job reads or may write."""
    references.in_work |= {records.group.key, *records.inputs}
    references.keys |= references.in_work
    references.work_since = min(references.work_since, *(found.modified for found in records.group.objects))
    if not (records.trials or records.result):
        references.work_since = -math.inf
        references.notes.append(
            f"The run {records.job.id} is starting and may use anything, so nothing is freed. Try again once it trains."
        )


def _aliased_identities(registry: Registry, name: str) -> set[str | None]:
    return {registry.identity_of(name, version) for version in registry.aliases(name).values()}


def _run_status(registry: Registry, run_id: str) -> str | None:
    """Return an MLflow run's status, or None if this MLflow has no such run."""
    run = registry.find_run(run_id)
    return str(run.info.status) if run else None


def _group_of(key: str) -> str:
    """Return the key of the group that a key lies in: its first two parts."""
    return "/".join(key.split("/")[:2])
