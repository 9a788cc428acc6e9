"""The tokenize step: encodes the snapshot once, unpadded, into the store."""

import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from textmill.data import spill
from textmill.data.splits import iter_values
from textmill.jobs.records import Tokens
from textmill.jobs.spec import JobSpec
from textmill.jobs.trials import TrialSpec
from textmill.runtime.progress import announce, say, warn
from textmill.steps.context import StepContext
from textmill.steps.encoder import Encoder, tokens_key
from textmill.store.entries import Entry
from textmill.training.tokenizer_fit import TokenizerFit, measure_fit


def tokenize(context: StepContext, skip_finished: bool) -> list[int]:
    """Tokenize the snapshot, or find it in the store, and return the numbers of the trials to train."""
    spec = context.spec
    key = tokens_key(spec)
    entry, cached = context.store.ensure(key, context.scratch, lambda folder: _encode(context, folder))
    concerns = _language_concerns(spec, TokenizerFit(**entry.facts.get("fit", {})))
    tokens = Tokens(
        entry=key,
        cache="hit" if cached else "miss",
        truncated=entry.facts["truncated"],
        concerns=concerns,
        shared=entry.facts.get("shared", []),
    )
    context.job.save(tokens)
    say(_summary(spec, entry, cached))
    for concern in concerns:
        warn(concern)
    if skip_finished:
        return [number for number in spec.trial_numbers if not _reuse(context, TrialSpec.of(context.job, number))]
    return list(spec.trial_numbers)


def _encode(context: StepContext, folder: Path) -> dict[str, Any]:
    """Write the tokenizer and each split's encoded rows to `folder`, and return the entry's facts."""
    announce("Tokenizing")
    spec = context.spec
    train_rows = context.rows("train")
    encoder = Encoder(context, train_rows)
    shutil.copytree(encoder.tokenizer_folder, folder / "tokenizer")
    fit = measure_fit(encoder.tokenizer, iter_values(train_rows["text"])) if spec.plan.base.revision else TokenizerFit()
    truncated = 0
    total = 0
    for split in spec.plan.snapshot.rows:
        rows = encoder.encode(train_rows if split == "train" else context.rows(split), split)
        truncated += int(spill.per_row(np.asarray, rows["truncated"]).sum())
        total += len(rows)
        spill.save_rows(folder / f"{split}.arrow", rows)
    shared = sorted(context.cache.used)
    return {"truncated": truncated / total, "fit": asdict(fit), "new_rows": encoder.tokenized, "shared": shared}


def _summary(spec: JobSpec, entry: Entry, cached: bool) -> str:
    """Return how many rows were tokenized, and how many were cut."""
    truncated = entry.facts["truncated"]
    share = "under 0.1%" if 0 < truncated < 0.001 else f"{truncated:.1%}"
    cut = f"{share} of rows cut at {spec.card.max_length} tokens"
    if cached:
        return f"Tokens are cached: {cut}"
    total = sum(spec.plan.snapshot.rows.values())
    new = entry.facts.get("new_rows", total)
    if new == total:
        return f"Tokenized: {cut}"
    return f"Tokenized {new:,} of {total:,} rows, and the store had the others: {cut}"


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
