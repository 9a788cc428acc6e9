"""The trials of a job: each one's settings, and its place in the store."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from textmill.config.schema import Config
from textmill.config.sweep import trial_config, trial_overrides
from textmill.records import Plan, Tokens, Trial
from textmill.store.entries import content_key, require_known_format
from textmill.store.jobs import Job

_LOGIC = 1
_RECORD = "trial.json"


@dataclass(frozen=True)
class TrialPlan:
    job: Job
    number: int
    plan: Plan
    tokens: Tokens

    @classmethod
    def of(cls, job: Job, number: int) -> "TrialPlan":
        return cls(job, number, job.load(Plan), job.load(Tokens))

    @property
    def config(self) -> Config:
        return trial_config(self.plan.config, self.overrides)

    @property
    def overrides(self) -> dict[str, Any]:
        return trial_overrides(self.plan.config)[self.number]

    @property
    def title(self) -> str:
        swept = ", ".join(f"{key.partition('.')[2]} {value}" for key, value in self.overrides.items())
        return f"Trial {self.number} ({swept})" if swept else "Training"

    @property
    def settings(self) -> dict[str, Any]:
        """The config keys that shape the weights. The pinned model and its length show in the tokens."""
        others = {"model": {"name", "revision", "max_length"}, "train": {"checkpoint_minutes"}}
        return self.config.model_dump(mode="json", include={"train", "model"}, exclude=others)

    @property
    def key(self) -> str:
        plan = self.plan
        return content_key(
            "trials", _LOGIC, self.tokens.entry, self.settings, plan.metric, plan.card.positive, plan.nonce
        )

    @property
    def resume_key(self) -> str:
        return f"{self.key}/resume"

    def find(self) -> Trial | None:
        """The trial, if this job or another has run it to its end."""
        return self._parsed(self.job.store.backend.read(f"{self.key}/{_RECORD}"))

    def finished(self, scratch: Path) -> Trial | None:
        """The trial, if it needs no more training. What a kill has left of its attempts is deleted."""
        trial = self.find()
        if trial is None or not self._stands(trial, scratch):
            return None
        self._keep_only(trial)
        return trial

    def conclude(self, own: Trial, scratch: Path) -> None:
        """Make `own` the trial's record, unless another attempt was first. Only that record's model is kept.

        A record that no longer stands can't simply be overwritten, since two attempts might do so. They vie for
        a name that follows from it instead.
        """
        backend, name = self.job.store.backend, _RECORD
        while True:
            backend.create(f"{self.key}/{name}", own.model_dump_json(indent=1).encode())
            document = backend.read(f"{self.key}/{name}") or b""
            first = self._parsed(document)
            if first and (first.key == own.key or self._stands(first, scratch)):
                break
            name = f"successor-{hashlib.sha256(name.encode() + document).hexdigest()[:12]}.json"
        if name != _RECORD:
            backend.write(f"{self.key}/{_RECORD}", document)
        self._keep_only(first)

    def _parsed(self, document: bytes | None) -> Trial | None:
        require_known_format(document or b"", self.job.store.backend.uri(f"{self.key}/{_RECORD}"))
        try:
            return Trial.model_validate_json(document or b"")
        except ValidationError:
            return None

    def _stands(self, trial: Trial, scratch: Path) -> bool:
        if trial.best_step is None:
            return not self.plan.forced
        return self.job.store.find_intact(Trial.checkpoint_key(trial.key, trial.best_step), scratch) is not None

    def _keep_only(self, trial: Trial) -> None:
        store, key = self.job.store, self.key
        found = (re.match(rf"{key}/(resume/)?\w+/step-\d+(?=/)", name) for name in store.backend.keys(key))
        kept = {Trial.checkpoint_key(trial.key, trial.best_step)} if trial.best_step else set()
        for checkpoint in {match[0] for match in found if match} - kept:
            store.remove(checkpoint)
        store.backend.delete(self.resume_key)
