"""The typed records that steps leave in the store for each other.

They are part of the stored format: give a new field a default, and rename none.
"""

from typing import Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict

from textmill.config.schema import Config
from textmill.errors import TextmillError, UserError
from textmill.tasks.protocol import ModelCard, Targets


class Record(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="constants")
    file_stem: ClassVar[str]
    format: int = 1


class Base(BaseModel):
    """The model that training starts from, pinned."""

    name: str
    revision: str
    """The Hub commit, or a hash of the folder's files."""
    entry: str | None
    """Its copy in the store, unless it comes from the Hub."""
    max_length: int


class Snapshot(BaseModel):
    entry: str
    fingerprint: str
    """Of data.train, as `textmill check` shows it."""
    digest: str
    """Of the three splits, after sampling."""
    rows: dict[str, int]
    targets: Targets
    warnings: list[str]


class Start(Record):
    """What the exit handler needs, however early the run fails."""

    file_stem = "start"
    settings: dict[str, Any]
    run_id: str | None = None


class Plan(Record):
    """All that snapshot settled for the steps after it."""

    file_stem = "plan"
    settings: dict[str, Any]
    """The resolved config. It stays plain data, so that a record opens whatever keys came later."""
    base: Base
    snapshot: Snapshot
    metric: str
    nonce: str
    run_id: str

    @property
    def config(self) -> Config:
        return Config.model_validate(self.settings)

    @property
    def card(self) -> ModelCard:
        targets = self.snapshot.targets
        return ModelCard(self.settings["task"], self.base.max_length, targets.labels, targets.positive)


class Tokens(Record):
    file_stem = "tokens"
    entry: str
    cache: Literal["hit", "miss"]
    truncated: float
    """The share of rows that were cut to max_length."""


class Point(BaseModel):
    step: int
    values: dict[str, float]


class Trial(Record):
    file_stem = "trial"
    VALIDATION_OUTPUTS: ClassVar[str] = "validation.npz"
    """In a checkpoint, what its model made of the validation rows."""
    key: str
    """Where its checkpoints are. Each attempt at a trial has its own place."""
    evaluations: list[Point]
    """Validation metrics of each checkpoint."""
    best_step: int | None
    """The checkpoint that is kept. None if the trial failed."""
    curves: list[Point]
    """All that went to the trial's MLflow run, so that a later run can show it again."""
    hardware: dict[str, str]
    failure: str | None = None

    @staticmethod
    def checkpoint_key(trial_key: str, step: int) -> str:
        return f"{trial_key}/step-{step}"


class Selection(Record):
    file_stem = "selection"
    trial: int
    step: int
    checkpoint: str
    uri: str
    validation: dict[str, float]
    card: ModelCard


class Evaluation(Record):
    file_stem = "evaluation"
    entry: str
    """Per-row statistics on the test rows."""
    metrics: dict[str, float]


class Failure(Record):
    file_stem = "failure"
    step: str
    message: str
    users_mistake: bool = False
    traceback: str | None = None

    def as_error(self) -> TextmillError:
        return (UserError if self.users_mistake else TextmillError)(self.message)


class Best(BaseModel):
    trial: int
    step: int
    uri: str


class Version(BaseModel):
    name: str
    version: int


class Result(Record):
    """The outcome of a completed run, as `textmill run --json` prints it."""

    file_stem = "result"
    status: Literal["trained", "unchanged"]
    run_id: str
    experiment_id: str
    tracking_uri: str
    rows: dict[str, int]
    cache: dict[str, str]
    truncated: float
    best: Best
    resumed_from_step: int | None = None
    positive: str | None
    metrics: dict[str, float]
    model: Version
    decision: Literal["promoted", "rejected", "inconclusive"]
    reason: str
    warnings: list[str]
