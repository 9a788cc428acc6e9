"""The trials of a job: each one's settings, and its place in the store."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError

from textmill.config.schema import Config, Section
from textmill.config.sweep import trial_config, trial_overrides
from textmill.jobs.job import Job
from textmill.jobs.records import Plan, Tokens, Trial
from textmill.jobs.spec import JobSpec
from textmill.store.entries import content_key, require_known_format

_LOGIC = 1
_RECORD = "trial.json"
# The pinned model and its length show in the tokens, and checkpoints have no effect on the weights.
_NOT_SETTINGS = {"model": {"name", "revision", "max_length"}, "train": {"checkpoint_minutes"}}
# The keys that format 1 put into every trial's key. Never add to them: see `keyed_settings`.
_FORMAT_1_KEYS = {
    *("scratch", "n_layer", "n_head", "n_embd", "block_size", "dropout"),
    *("freeze_backbone", "trust_remote_code", "num_beams", "max_new_tokens"),
    *("epochs", "max_steps", "batch_size", "micro_batch_size", "eval_steps", "patience", "precision", "fast", "seed"),
    *("learning_rate", "warmup", "decay", "floor", "weight_decay", "betas", "max_grad_norm"),
    *("label_weights", "slot_weights", "doc_weight", "word_weight", "mask_rate"),
}


def keyed_settings(config: Config) -> dict[str, Any]:
    """Return the settings that a trial's key covers.

    A config key that came after format 1 counts only when it is not at its default, so that adding one makes no stored
    trial train again. Its default must therefore train as textmill did without it.
    """
    settings = _training_settings(config)
    for name in settings:
        _drop_later_defaults(getattr(config, name), settings[name])
    return settings


def _training_settings(config: Config) -> dict[str, Any]:
    return config.model_dump(mode="json", include={"train", "model"}, exclude=_NOT_SETTINGS)


def _drop_later_defaults(section: Section, settings: dict[str, Any]) -> None:
    for key in list(settings):
        value = getattr(section, key)
        if key not in _FORMAT_1_KEYS and value == type(section).model_fields[key].default:
            del settings[key]
        elif isinstance(value, Section):
            _drop_later_defaults(value, settings[key])


@dataclass(frozen=True)
class TrialSpec:
    """One trial of a job. The `Trial` record holds what became of it."""

    job: Job
    number: int
    spec: JobSpec
    tokens: Tokens

    @classmethod
    def of(cls, job: Job, number: int) -> Self:
        return cls(job, number, JobSpec.of(job.load(Plan)), job.load(Tokens))

    @property
    def config(self) -> Config:
        """The job's config, with this trial's point of the sweep."""
        return trial_config(self.spec.config, self.overrides)

    @property
    def overrides(self) -> dict[str, Any]:
        return trial_overrides(self.spec.config)[self.number]

    @property
    def title(self) -> str:
        swept = ", ".join(f"{key.partition('.')[2]} {value}" for key, value in self.overrides.items())
        return f"Trial {self.number} ({swept})" if swept else "Training"

    @property
    def settings(self) -> dict[str, Any]:
        """The config keys that shape the weights."""
        return _training_settings(self.config)

    @property
    def key(self) -> str:
        """The trial's place in the store: a hash of all that determines its result."""
        plan = self.spec.plan
        settings = keyed_settings(self.config)
        positive = self.spec.targets.positive
        return content_key("trials", _LOGIC, self.tokens.entry, settings, plan.metric, positive, plan.nonce)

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
            return not self.spec.plan.forced
        return self.job.store.find_intact(Trial.checkpoint_key(trial.key, trial.best_step), scratch) is not None

    def _keep_only(self, trial: Trial) -> None:
        store, key = self.job.store, self.key
        found = (re.match(rf"{key}/(resume/)?\w+/step-\d+(?=/)", name) for name in store.backend.keys(key))
        kept = {Trial.checkpoint_key(trial.key, trial.best_step)} if trial.best_step else set()
        for checkpoint in {match[0] for match in found if match} - kept:
            store.remove(checkpoint)
        store.backend.delete(self.resume_key)
