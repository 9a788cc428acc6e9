"""The tokenize step: encodes the snapshot once, unpadded, into the store."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from textmill.data.splits import iter_values
from textmill.jobs.records import Tokens
from textmill.jobs.spec import JobSpec
from textmill.jobs.trials import TrialSpec
from textmill.runtime.progress import announce, say, warn
from textmill.steps import base_model
from textmill.steps.context import StepContext
from textmill.store.entries import content_key
from textmill.training.tokenizer_fit import TokenizerFit, measure_fit

_LOGIC = 1  # raise it when rows are encoded differently, so that no stored tokens are reused


def tokenize(context: StepContext, skip_finished: bool) -> list[int]:
    """Tokenize the snapshot, or find it in the store, and return the numbers of the trials to train."""
    spec = context.spec
    key = _tokens_key(spec)
    entry, cached = context.store.ensure(key, context.scratch, lambda folder: _encode(context, folder))
    truncated = entry.facts["truncated"]
    concerns = _language_concerns(spec, TokenizerFit(**entry.facts.get("fit", {})))
    context.job.save(Tokens(entry=key, cache="hit" if cached else "miss", truncated=truncated, concerns=concerns))
    share = "under 0.1%" if 0 < truncated < 0.001 else f"{truncated:.1%}"
    say(f"{'Tokens are cached' if cached else 'Tokenized'}: {share} of rows cut at {spec.card.max_length} tokens")
    for concern in concerns:
        warn(concern)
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


def _encode(context: StepContext, folder: Path) -> dict[str, Any]:
    """Write the tokenizer and each split's encoded rows to `folder`, and return the entry's facts."""
    announce("Tokenizing")
    from textmill.training.encoding import save_rows  # it loads torch, which cached tokens don't need

    spec = context.spec
    model_class = spec.task.model_class()
    base = base_model.fetch(spec.plan.base, context.store, context.scratch, weights=False)
    train_rows = context.rows("train")
    tokenizer = model_class.build_tokenizer(base, train_rows, spec.card)
    fit = measure_fit(tokenizer, iter_values(train_rows["text"])) if spec.plan.base.revision else TokenizerFit()
    del train_rows
    tokenizer.save_pretrained(folder / "tokenizer")
    truncated = 0
    total = 0
    for split in spec.plan.snapshot.rows:
        rows = model_class.encode(tokenizer, context.rows(split), spec.card, split)
        truncated += int(rows["truncated"].to_numpy().sum())
        total += len(rows)
        save_rows(folder / f"{split}.arrow", rows)
    return {"truncated": truncated / total, "fit": asdict(fit)}


def _language_concerns(spec: JobSpec, fit: TokenizerFit) -> list[str]:
    """Return a concern if the tokenizer seems made for another language than the text's."""
    fault = fit.fault()
    if fault is None:
        return []
    return [
        f"The tokenizer of {spec.plan.base.name} doesn't fit the text's language: {fault}. Set model.name to a model "
        f"of that language, or to a multilingual one such as {spec.config.model.multilingual}."
    ]


def _reuse(context: StepContext, trial: TrialSpec) -> bool:
    """Make a trial that the store has already part of this job. Return whether there was one."""
    result = trial.finished(context.scratch)
    if result is None:
        return False
    from textmill.tracking.trial_log import record_trial  # it loads MLflow, which nothing else here needs

    say(f"{trial.title}: already done with these rows and settings")
    record_trial(context.environment, trial, result)
    return True
