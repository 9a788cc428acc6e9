"""Encodes the snapshot once, unpadded, into the store."""

import json
from pathlib import Path

from textmill.config.sweep import trial_overrides
from textmill.progress import announce, say
from textmill.records import Plan, Tokens
from textmill.step import Step, running
from textmill.store.entries import content_key
from textmill.trials import TrialPlan

_LOGIC = 1


def tokenize(job: str, skip_finished: bool = False) -> list[str]:
    """Tokenize the snapshot, or find it in the cache. Returns the trials to train.

    Args:
        job: The output of snapshot.
        skip_finished: Leave out the trials that the store has already, so that they take no GPU. The list may then
            be empty, which dsl.Collected can't take: give select the job instead.
    """
    from textmill.components.tokenize import run

    return run(job, skip_finished, interface=2)


def run(job: str, skip_finished: bool = False, *, interface: int) -> list[str]:
    with running("tokenize", job, interface) as step:
        plan = step.job.load(Plan)
        card, base = plan.card, plan.base
        tokenizer = base.entry or f"{base.name}@{base.revision}{'+code' * base.trust_remote_code}"
        key = content_key(
            "tokens", _LOGIC, plan.snapshot.digest, card.task, card.labels, tokenizer, card.max_length, card.options
        )
        entry, cached = step.store.ensure(key, step.scratch, lambda folder: _encode(step, plan, folder))
        truncated = entry.facts["truncated"]
        step.job.save(Tokens(entry=key, cache="hit" if cached else "miss", truncated=truncated))
        share = "under 0.1%" if 0 < truncated < 0.001 else f"{truncated:.1%}"
        say(f"{'Tokens are cached' if cached else 'Tokenized'}: {share} of rows cut at {card.max_length} tokens")
        trials = [TrialPlan.of(step.job, number) for number in range(len(trial_overrides(plan.config)))]
        if skip_finished:
            trials = [trial for trial in trials if not _reuse(step, trial)]
        return [json.dumps({"job": job, "trial": trial.number}) for trial in trials]


def _reuse(step: Step, trial: TrialPlan) -> bool:
    """Make a trial that the store has already part of this job. Return whether there was one."""
    result = trial.finished(step.scratch)
    if result:
        from textmill.tracking.trial_log import record_trial

        say(f"{trial.title}: already done with these rows and settings")
        record_trial(step.site, trial, result)
    return result is not None


def _encode(step: Step, plan: Plan, folder: Path) -> dict[str, float]:
    announce("Tokenizing")
    from textmill import base_model
    from textmill.data.dataset import stored_split
    from textmill.tasks import get_task
    from textmill.training.encoding import save_rows

    modelling = get_task(plan.card.task).modelling()
    base = base_model.fetch(plan.base, step.store, step.scratch, weights=False)
    tokenizer = modelling.tokenizer(base, stored_split(step, plan, "train"), plan.card)
    tokenizer.save_pretrained(folder / "tokenizer")
    truncated = total = 0
    for split in plan.snapshot.rows:
        rows = modelling.encode(tokenizer, stored_split(step, plan, split), plan.card, split)
        truncated += int(rows["truncated"].to_numpy().sum())
        total += len(rows)
        save_rows(folder / f"{split}.arrow", rows)
    return {"truncated": truncated / total}
