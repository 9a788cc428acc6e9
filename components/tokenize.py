"""Encodes the snapshot once, unpadded, into the store."""

import json
from pathlib import Path

from textmill.config.sweep import trial_overrides
from textmill.progress import announce, say
from textmill.records import Plan, Tokens
from textmill.step import Step, running
from textmill.store.entries import content_key

_LOGIC = 1


def tokenize(job: str) -> list[str]:
    """Tokenize the snapshot, or find it in the cache. Returns the trials to train.

    Args:
        job: The output of snapshot.
    """
    from textmill.components.tokenize import run

    return run(job, interface=1)


def run(job: str, *, interface: int) -> list[str]:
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
        return [json.dumps({"job": job, "trial": number}) for number in range(len(trial_overrides(plan.config)))]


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
