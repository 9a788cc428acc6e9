"""The trials of a job: each one's settings, and its place in the store."""

from dataclasses import dataclass
from typing import Any

from textmill.config.schema import Config
from textmill.config.sweep import trial_config, trial_overrides
from textmill.records import Plan, Tokens, Trial
from textmill.store.entries import content_key
from textmill.store.jobs import Job, read_record, write_record

_LOGIC = 1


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
        """The config keys that training reads. The pinned model and its length show in the tokens."""
        return self.config.model_dump(
            mode="json", include={"train", "model"}, exclude={"model": {"name", "revision", "max_length"}}
        )

    @property
    def key(self) -> str:
        plan = self.plan
        return content_key(
            "trials", _LOGIC, self.tokens.entry, self.settings, plan.metric, plan.card.positive, plan.nonce
        )

    def save(self, trial: Trial) -> None:
        write_record(self.job.store, f"{self.key}/trial.json", trial)

    def find(self) -> Trial | None:
        """The trial, if this job or another has run it to its end."""
        return read_record(self.job.store, f"{self.key}/trial.json", Trial)
