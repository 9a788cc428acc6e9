"""The tokenize step: encodes the snapshot once, unpadded, into the store."""

from pathlib import Path

from textmill.jobs.records import Tokens
from textmill.jobs.spec import JobSpec
from textmill.jobs.trials import TrialSpec
from textmill.runtime.progress import announce, say
from textmill.steps import base_model
from textmill.steps.context import StepContext
from textmill.store.entries import content_key

_LOGIC = 1  # raise it when rows are encoded differently, so that no stored tokens are reused


def tokenize(context: StepContext, skip_finished: bool) -> list[int]:
    """Tokenize the snapshot, or find it in the store, and return the numbers of the trials to train."""
    spec = context.spec
    key = _tokens_key(spec)
    entry, cached = context.store.ensure(key, context.scratch, lambda folder: _encode(context, folder))
    truncated = entry.facts["truncated"]
    context.job.save(Tokens(entry=key, cache="hit" if cached else "miss", truncated=truncated))
    share = "under 0.1%" if 0 < truncated < 0.001 else f"{truncated:.1%}"
    say(f"{'Tokens are cached' if cached else 'Tokenized'}: {share} of rows cut at {spec.card.max_length} tokens")
    if skip_finished:
        return [number for number in spec.trial_numbers if not _reuse(context, TrialSpec.of(context.job, number))]
    return list(spec.trial_numbers)


def _tokens_key(spec: JobSpec) -> str:
    """Return the key of the encoded rows: a hash of the rows, the tokenizer and the model card."""
    base = spec.plan.base
    card = spec.card
    code = "+code" if base.trust_remote_code else ""
    tokenizer = base.entry or f"{base.name}@{base.revision}{code}"
    rows = spec.plan.snapshot.digest
    return content_key("tokens", _LOGIC, rows, card.task, card.labels, tokenizer, card.max_length, card.options)


def _encode(context: StepContext, folder: Path) -> dict[str, float]:
    """Write the tokenizer and each split's encoded rows to `folder`, and return the entry's facts."""
    announce("Tokenizing")
    from textmill.training.encoding import save_rows  # it loads torch, which cached tokens don't need

    spec = context.spec
    model_class = spec.task.model_class()
    base = base_model.fetch(spec.plan.base, context.store, context.scratch, weights=False)
    tokenizer = model_class.build_tokenizer(base, context.rows("train"), spec.card)
    tokenizer.save_pretrained(folder / "tokenizer")
    truncated = 0
    total = 0
    for split in spec.plan.snapshot.rows:
        rows = model_class.encode(tokenizer, context.rows(split), spec.card, split)
        truncated += int(rows["truncated"].to_numpy().sum())
        total += len(rows)
        save_rows(folder / f"{split}.arrow", rows)
    return {"truncated": truncated / total}


def _reuse(context: StepContext, trial: TrialSpec) -> bool:
    """Make a trial that the store has already part of this job. Return whether there was one."""
    result = trial.finished(context.scratch)
    if result is None:
        return False
    from textmill.tracking.trial_log import record_trial  # it loads MLflow, which nothing else here needs

    say(f"{trial.title}: already done with these rows and settings")
    record_trial(context.environment, trial, result)
    return True
