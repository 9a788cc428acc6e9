"""The trials of a job: each one's settings, and its place in the store."""

import hashlib
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from textmill.config.auto import Choice
from textmill.config.schema import AUTO, Config, Section, flattened
from textmill.config.sweep import trial_config, trial_overrides
from textmill.jobs.job import Job, parse_record
from textmill.jobs.records import Plan, Tokens, Trial
from textmill.jobs.spec import JobSpec
from textmill.runtime.text import one_line
from textmill.store.entries import content_key

_LOGIC = 1  # raise it when the same settings train to other weights, so that no stored trial is reused
_RECORD = "trial.json"
# The pinned model and its length show in the tokens, and checkpoints have no effect on the weights.
_EXCLUDED_FROM_KEY = {"model": {"name", "revision", "max_length"}, "train": {"checkpoint_minutes"}}
# The keys that format 1 put into every trial's key, by section. Never add to them: see `keyed_settings`.
_FORMAT_1_KEYS = {
    "model": {"scratch", "freeze_backbone", "trust_remote_code", "num_beams", "max_new_tokens"},
    "model.scratch": {"n_layer", "n_head", "n_embd", "block_size", "dropout"},
    "train": {
        *("epochs", "max_steps", "batch_size", "micro_batch_size", "eval_steps", "patience", "precision", "fast"),
        *("seed", "learning_rate", "warmup", "decay", "floor", "weight_decay", "betas", "max_grad_norm"),
        *("label_weights", "slot_weights", "doc_weight", "word_weight", "mask_rate"),
    },
}


def keyed_settings(config: Config) -> dict[str, Any]:
    """Return the settings that a trial's key covers.

    A config key that came after format 1 counts only when it is not at its default, so that adding one makes no stored
    trial train again. Its default must therefore train as textmill did without it.
    """
    settings = _training_settings(config)
    for name in settings:
        _drop_later_defaults(name, getattr(config, name), settings[name])
    return settings


def _chosen_settings(config: Config, choice: Choice) -> dict[str, Any]:
    """Return what a trial's key has under `train` in place of `auto`, so that another choice is another trial."""
    chosen: dict[str, Any] = {"learning_rate": choice.learning_rate, "patience": choice.patience}
    if config.train.epochs == AUTO:  # beside max_steps, format 1 hashed its default all the same
        chosen["epochs"] = choice.epochs or config.train.fixed_defaults["epochs"]
    if choice.head_learning_rate:
        chosen["head_learning_rate"] = choice.head_learning_rate
    if choice.layer_decay < 1:
        chosen["layer_decay"] = choice.layer_decay
    if choice.eval_epochs > 1:
        chosen["eval_epochs"] = choice.eval_epochs
    return chosen


def _training_settings(config: Config) -> dict[str, Any]:
    return config.model_dump(mode="json", include={"train", "model"}, exclude=_EXCLUDED_FROM_KEY)


def _drop_later_defaults(path: str, section: Section, settings: dict[str, Any]) -> None:
    """Remove from a section's `settings` each key that came after format 1 and is at its default."""
    for key in list(settings):
        value = getattr(section, key)
        default = type(section).model_fields[key].get_default(call_default_factory=True)
        if key not in _FORMAT_1_KEYS.get(path, ()) and value == default:
            del settings[key]
        elif isinstance(value, Section):
            _drop_later_defaults(f"{path}.{key}", value, settings[key])


@dataclass(frozen=True)
class TrialSpec:
    """One trial of a job. The `Trial` record holds what became of it."""

    job: Job
    number: int
    spec: JobSpec
    tokens: Tokens

    @classmethod
    def of(cls, job: Job, number: int) -> Self:
        """Return the trial of this number, in a job that has been tokenized."""
        return cls(job, number, JobSpec.of(job.load(Plan)), job.load(Tokens))

    @property
    def config(self) -> Config:
        """The job's config, with this trial's point of the sweep."""
        return trial_config(self.spec.config, self.overrides)

    @property
    def choice(self) -> Choice:
        """Its learning rates, epochs and patience, with none left at `auto`."""
        return self.spec.choice(self.config)

    @property
    def overrides(self) -> dict[str, Any]:
        """This trial's point of the sweep, by dotted config key."""
        return trial_overrides(self.spec.config)[self.number]

    @property
    def title(self) -> str:
        """What messages and the report call this trial."""
        swept = ", ".join(f"{key.partition('.')[2]} {value}" for key, value in self.overrides.items())
        return f"Trial {self.number} ({swept})" if swept else "Training"

    @property
    def run_name(self) -> str:
        """The name of its MLflow run: the values in which it differs from the sweep's other trials."""
        sweep = self.spec.config.sweep
        own = [f"{key.partition('.')[2]}={value}" for key, value in self.overrides.items() if len(sweep[key]) > 1]
        return one_line(", ".join(own), 200) or f"trial {self.number}"

    @property
    def settings(self) -> dict[str, Any]:
        """The config keys that shape the weights, dotted and as chosen, for display."""
        return flattened(_training_settings(self.config)) | self.choice.config_keys()

    @cached_property
    def key(self) -> str:
        """The trial's place in the store: a hash of all that determines its result.

        The micro batch leaves the gradient as it is, so a trial resumes with another. Format 1 hashed it too, and a
        trial that was stored so keeps its place.
        """
        settings = keyed_settings(self.config)
        settings["train"] |= _chosen_settings(self.config, self.choice)
        if self.config.train.micro_batch_size is not None:
            format_1_key = self._key_of(settings)
            if any(self.job.store.backend.keys(format_1_key)):
                return format_1_key
            settings["train"]["micro_batch_size"] = None
        return self._key_of(settings)

    @property
    def resume_key(self) -> str:
        """Where the states to resume this trial from are kept."""
        return f"{self.key}/resume"

    def find(self) -> Trial | None:
        """Return the trial's record, or None unless this job or another has run it to its end."""
        return self._parse_record(self.job.store.backend.read(f"{self.key}/{_RECORD}"))

    def finished(self, scratch: Path) -> Trial | None:
        """Return the trial's record if it needs no more training, or else None.

        What a kill has left of a finished trial's attempts is deleted.
        """
        trial = self.find()
        if trial is None or not self._is_usable(trial, scratch):
            return None
        self._delete_other_checkpoints(trial)
        return trial

    def conclude(self, own: Trial, scratch: Path) -> None:
        """Make `own` the trial's record, unless another attempt was first. Only that record's model is kept.

        A record that is no longer usable can't simply be overwritten, since two attempts might do so. They compete to
        create a file whose name is derived from it instead.
        """
        backend = self.job.store.backend
        own_document = own.model_dump_json(indent=1).encode()
        name = _RECORD
        while True:
            backend.create(f"{self.key}/{name}", own_document)
            document = backend.read(f"{self.key}/{name}") or b""
            first = own if document == own_document else self._parse_record(document)
            if first and (first.key == own.key or self._is_usable(first, scratch)):
                break
            name = f"successor-{hashlib.sha256(name.encode() + document).hexdigest()[:12]}.json"
        if name != _RECORD:
            backend.write(f"{self.key}/{_RECORD}", document)
        self._delete_other_checkpoints(first)

    def _key_of(self, settings: dict[str, Any]) -> str:
        plan = self.spec.plan
        positive = self.spec.targets.positive
        return content_key("trials", _LOGIC, self.tokens.entry, settings, plan.metric, positive, plan.nonce)

    def _parse_record(self, document: bytes | None) -> Trial | None:
        return parse_record(document or b"", Trial, self.job.store.backend.uri(f"{self.key}/{_RECORD}"))

    def _is_usable(self, trial: Trial, scratch: Path) -> bool:
        """Return whether a record can be reused: its checkpoint is intact, or it failed and the run is not forced."""
        if trial.best_step is None:
            return not self.spec.plan.forced
        return self.job.store.find_intact(Trial.checkpoint_key(trial.key, trial.best_step), scratch) is not None

    def _delete_other_checkpoints(self, trial: Trial) -> None:
        """Delete all checkpoints and resume states of every attempt, except the best checkpoint of `trial`."""
        store = self.job.store
        key = self.key
        matches = (re.match(rf"{key}/(resume/)?\w+/step-\d+(?=/)", name) for name in store.backend.keys(key))
        checkpoints = {match[0] for match in matches if match}
        if trial.best_step:
            checkpoints.discard(Trial.checkpoint_key(trial.key, trial.best_step))
        for checkpoint in checkpoints:
            store.remove(checkpoint)
        store.backend.delete(self.resume_key)
