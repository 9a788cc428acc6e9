"""The typed records that steps leave in the store for each other.

They are part of the stored format: give a new field a default, and rename none.
"""

import math
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict

from textmill.config.auto import Choice, ModelSize
from textmill.data.drift import Drift
from textmill.data.spec import Targets
from textmill.evaluation.gate import Comparison, Decision
from textmill.evaluation.guards import Regressions
from textmill.evaluation.paired import Slice
from textmill.runtime.errors import HardwareError, TextmillError, UserError
from textmill.runtime.text import counted
from textmill.tasks.card import ModelCard


class Record(BaseModel):
    """A JSON document in a job's folder, named after its class's `file_stem`."""

    model_config = ConfigDict(ser_json_inf_nan="constants")
    file_stem: ClassVar[str]
    format: int = 1


class PinnedModel(BaseModel):
    """The model that training starts from, pinned."""

    name: str
    revision: str
    """The Hub commit, or a hash of the folder's files. Empty for a model that is trained from scratch."""
    entry: str | None
    """Its copy in the store, unless it comes from the Hub."""
    max_length: int
    trust_remote_code: bool = False
    size: ModelSize = ModelSize()


class Changes(BaseModel):
    """What has changed since the last completed run. A row whose label changed counts as removed and added."""

    rows_added: int | None
    rows_removed: int | None
    config: list[str]
    revision: tuple[str, str] | None

    def __str__(self) -> str:
        parts = []
        if self.rows_added:
            parts.append(f"{counted(self.rows_added, 'row')} added")
        if self.rows_removed:
            parts.append(f"{counted(self.rows_removed, 'row')} removed")
        if self.config:
            parts.append(", ".join(self.config))
        if self.revision:
            before, after = self.revision
            parts.append(f"model revision {before[:8]} to {after[:8]}")
        return "; ".join(parts) if parts else "no text, label or config key"


class Snapshot(BaseModel):
    """The job's data, read and split, and where it lies in the store."""

    entry: str
    lineage: str
    """The entry with the hashes of its rows, and its profile."""
    fingerprint: str
    """Of data.train, as `textmill check` shows it."""
    digest: str
    """Of the three splits, after sampling."""
    rows: dict[str, int]
    targets: Targets
    file_notes: list[str]
    """Warnings that may quote a cell."""
    warnings: list[str]
    drift: Drift | None
    places: str | None = None
    """The entry with the file and line of each row, in a task whose rows are right or wrong."""
    must_pass: str | None = None
    """The fingerprint of gate.must_pass."""
    shared: list[str] = []
    """The entries that spare the next run's snapshot its work on the same files and rows."""


class Start(Record):
    """What the exit handler needs, however early the run fails."""

    file_stem = "start"
    settings: dict[str, Any]
    run_id: str | None = None
    notified: str | None = None
    """What the webhook was last told. A job that failed can be retried, and then has other news."""


class Plan(Record):
    """All that snapshot settled for the steps after it. `JobSpec` resolves its task and config."""

    file_stem = "plan"
    settings: dict[str, Any]
    """The resolved config. It stays plain data, so that a record opens whatever keys came later."""
    base: PinnedModel
    snapshot: Snapshot
    metric: str
    nonce: str
    """Tells a forced training from the one before it."""
    forced: bool
    run_id: str
    changes: Changes | None


class Tokens(Record):
    """Where the tokenize step put the encoded rows."""

    file_stem = "tokens"
    entry: str
    cache: Literal["hit", "miss"]
    truncated: float
    """The share of rows that were cut to max_length."""
    concerns: list[str] = []
    """That the tokenizer doesn't fit the text's language."""
    shared: list[str] = []
    """The parts that spare the next run the tokenizing of the same rows."""


class Point(BaseModel):
    """Named values at one optimizer step."""

    step: int
    values: dict[str, Annotated[float, BeforeValidator(lambda value: math.nan if value is None else value)]]
    """One that is not finite is stored as null, and read as NaN."""
    at: int | None = None
    """When a point of a curve was measured, in milliseconds since 1970."""


class Trial(Record):
    """What became of one trial: its evaluations, its curves and its best checkpoint."""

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
    job: str | None = None
    """The job that trained it to its end."""
    resumed_from_step: int | None = None
    seconds: float = 0
    """What it has taken, without work that was lost and done again."""
    out_of_time: bool = False
    """Whether train.time_limit has shortened its schedule."""

    @staticmethod
    def checkpoint_key(trial_key: str, step: int) -> str:
        """Return the key of the checkpoint of this step, under an attempt's key."""
        return f"{trial_key}/step-{step}"


class Exported(BaseModel):
    """The ONNX graph that a model is served from."""

    precision: Literal["fp32", "int8"]
    reason: str
    """Why it has this precision."""
    entry: str
    digest: str
    """Of the entry's files."""
    megabytes: float
    torch_megabytes: float
    milliseconds: float
    """What one pass over a row of median length took, where the step ran."""
    torch_milliseconds: float

    def __str__(self) -> str:
        return (
            f"Served from ONNX in {self.precision}: {self.megabytes:,.1f} MB and {self.milliseconds:,.1f} ms a row, "
            f"against {self.torch_megabytes:,.1f} MB and {self.torch_milliseconds:,.1f} ms on torch. {self.reason}"
        )


class Selection(Record):
    """The checkpoint that the select step chose, with its calibrated model card."""

    file_stem = "selection"
    trial: int
    step: int
    checkpoint: str
    uri: str
    validation: dict[str, float]
    card: ModelCard
    identity: str
    """Of checkpoint and card. They are one model version, however often they are selected."""
    warnings: list[str]
    resumed_from_step: int | None = None
    """Of the first trial that this job took up half done."""
    export: Exported | None = None
    """Set by the export step, which also changes `card` and `identity`."""


class LabelChange(BaseModel):
    """How the data's labels differ from the champion's after data.label_map, and both models' scores by that."""

    counted_as: dict[str, str]
    """For each of its labels that the data has lost, the one that its answers were counted as."""
    looks_renamed: dict[str, str]
    """Those of them that were probably renamed or merged."""
    new: list[str]
    dropped: list[str] = []
    """Its labels that the data has lost, and that were counted as no other."""
    shared_rows: int
    """Compared rows whose labels both models know."""
    on_shared: dict[str, float]
    """The gate's metric there, for `challenger` and `champion`."""
    new_rows: int
    on_new: dict[str, float]


class Champion(BaseModel):
    """The model that was in production when the test rows were scored."""

    version: int
    age_days: float
    inconclusive_in_a_row: int
    """Verdicts against it so far, the latest included."""
    rows_left_out: int
    """Test rows that either model had trained on."""
    new_rows: int
    """Compared rows that were not in its data."""
    on_new_rows: dict[str, float]
    """The gate's metric there, for `challenger` and `champion`."""
    training_rows_known: bool = True
    """False if it was imported. It may then have trained on test rows."""
    labels: LabelChange | None = None
    """Set if the data's labels are not its own."""


class Evaluation(Record):
    """The selected model's scores on the test rows, beside the champion's and the baselines'."""

    file_stem = "evaluation"
    identity: str
    """The selection that was scored."""
    entry: str
    """Each model's per-row statistics on the test rows: see `evaluation.paired`."""
    metrics: dict[str, float]
    uncalibrated: dict[str, float]
    intervals: dict[str, tuple[float, float]]
    slices: list[Slice]
    scoreboard: dict[str, dict[str, float]]
    """The headline metrics of challenger, champion and baselines, on the compared rows."""
    compared_rows: int
    champion_version: int | None
    """What the alias pointed at. The verdict holds only while it still does."""
    champion: Champion | None
    """Set if the champion was scored: it was not, if it is the very model that is evaluated."""
    anchor_version: int | None = None
    """Set if the champion's anchor was scored too."""
    regressions: Regressions = Regressions()
    doubtful_labels: int | None = None
    """How many rows' labels are probably wrong, in a task with labels."""


class Failure(Record):
    """Why a step, or one trial of it, failed."""

    file_stem = "failure"
    step: str
    trial: int | None = None
    message: str
    users_mistake: bool = False
    lasting: bool = False
    """It would only come again, so a retry repeats the message and not the work."""
    outage: bool = False
    """MLflow was down. Retries and the exit handler then wait for it only briefly."""
    traceback: str | None = None

    def __str__(self) -> str:
        return f"{self.step} failed: {self.message}"

    def as_error(self) -> TextmillError:
        """Return the exception that stands for this failure."""
        if not self.users_mistake:
            return TextmillError(self.message)
        return UserError(self.message) if self.lasting else HardwareError(self.message)


class CancelRequest(Record):
    """Asks the process that runs a job on a laptop to stop it."""

    file_stem = "cancel"


class Ending(Record):
    """How a job ended. The exit handler writes it, or whoever finds that none will run."""

    file_stem = "ending"
    state: Literal["finished", "failed", "cancelled", "skipped"]
    reason: str | None = None
    """Why it has no result."""


class StartedTrainJob(Record):
    """The latest TrainJob of a trial, for a retry to follow and for the exit handler to delete."""

    file_stem = "train-job"
    name: str
    obstacle: str | None = None
    """Why one of its pods doesn't start."""
    obstacle_since: float = 0
    """Seconds since 1970."""


class Best(BaseModel):
    """The selected checkpoint, as a result names it."""

    trial: int
    step: int
    uri: str


class Version(BaseModel):
    """One version of a registered model."""

    name: str
    version: int


class Rollout(BaseModel):
    """Whether the Kubernetes object that serves a model is ready with its champion."""

    kind: str
    name: str
    namespace: str
    model_uri: str | None = None
    """What the object is pointed at, if it could be read."""
    ready: bool
    problem: str | None = None

    def __str__(self) -> str:
        subject = f"The {self.kind} {self.namespace}/{self.name}"
        if self.ready:
            return f"{subject} serves {self.model_uri}."
        return f"{subject} is not ready with the champion: {self.problem}"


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
    intervals: dict[str, tuple[float, float]] = {}
    """95% intervals of the headline metrics."""
    temperature: float = 1.0
    threshold: float | None = None
    abstain_below: float | None = None
    """The confidence under which the model hands a row to a person, with select.abstain."""
    doubtful_labels: int | None = None
    """The rows in doubtful_labels.csv, in a task with labels."""
    decision: Decision
    reason: str
    comparison: Comparison | None = None
    champion: Champion | None = None
    changes: Changes | None = None
    recipe: Choice | None = None
    """What the selected trial trained with."""
    export: Exported | None = None
    """Set with export.format."""
    deployment: Rollout | None = None
    """Set if the model was promoted, and the cluster profile says what serves it."""
    concerns: list[str] = []
    """The warnings that belong beside the verdict, such as that a baseline is better."""
    warnings: list[str]


class Latest(Record):
    """Names a model's last completed job. Each completed job keeps a copy."""

    file_stem = "completed"
    job: str
