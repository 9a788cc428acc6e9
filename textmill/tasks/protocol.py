"""What a task gives the steps. No step and no trainer code branches on a task's name.

Importing a task is cheap: only `modelling()` may import torch.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    import pyarrow as pa
    from numpy.typing import NDArray
    from transformers import PreTrainedTokenizerBase

    from textmill.config.schema import Config
    from textmill.data.reading import Table
    from textmill.evaluation.figures import Figures
    from textmill.training.learner import Learner

    Arrays = dict[str, NDArray[Any]]
    """Named arrays with one element, or one line, per row."""


@dataclass(frozen=True)
class Targets:
    """What the model is to tell apart."""

    labels: list[str] = field(default_factory=list)
    positive: str | None = None
    unseen: list[str] = field(default_factory=list)
    """Labels that only validation or test have. Their rows count as mistakes."""


@dataclass(frozen=True)
class ModelCard:
    """What a model needs beside its weights and tokenizer. It ships in the model as textmill.json."""

    task: str
    max_length: int
    labels: list[str] = field(default_factory=list)
    positive: str | None = None
    temperature: float = 1.0
    """Logits are divided by it."""
    threshold: float | None = None
    """The probability from which a row is positive. None: the likeliest label wins."""
    format: int = 1

    def save(self, folder: Path) -> None:
        (folder / "textmill.json").write_text(json.dumps(asdict(self), indent=1), encoding="utf-8")

    @classmethod
    def load(cls, folder: Path) -> ModelCard:
        return cls(**json.loads((folder / "textmill.json").read_text(encoding="utf-8")))


@dataclass(frozen=True)
class Parsed:
    """The usable rows of each source."""

    rows: dict[str, pa.Table]
    """By split. Each has `text`, the task's own columns, `answer` and `source_row`.

    `answer` is the row's target in a spelling that never changes. With the text it identifies the
    row. `source_row` is its number in the table that was read.
    """
    columns: dict[str, str]
    """The column that each config key, such as `text`, stands for."""
    dropped: dict[str, dict[str, list[int]]]
    """By split and reason, the numbers of rows that can't be used."""
    notes: list[str]


@dataclass(frozen=True)
class Metric:
    """Reduces per-row statistics to one number, or NaN where it is undefined.

    `compute(statistics, counts)` takes row i `counts[i]` times, so it also scores any resample.
    """

    compute: Callable[[Arrays, NDArray[Any]], float]
    higher_is_better: bool = True
    """Those that are run up to 1."""
    can_judge: Callable[[Arrays], bool] = lambda statistics: True
    """False for rows on which every model scores the same, such as F1 without a positive row."""

    def gain(self, new: float, old: float) -> float:
        """Positive if `new` is the better score. Rounded, so that equal scores never differ by float noise."""
        return round(new - old if self.higher_is_better else old - new, 12) + 0.0


@dataclass(frozen=True)
class Answers:
    """Each row's outcome, for people to read."""

    expected: NDArray[Any]
    given: NDArray[Any]
    correct: NDArray[Any]
    confidence: NDArray[Any]


@dataclass(frozen=True)
class Serving:
    """How the registered model is called."""

    code: Path
    """A models-from-code file that never imports textmill."""
    outputs: dict[str, str]
    """The fields of a prediction: `string`, `double` or `map`."""
    example: list[str]


class Modelling(Protocol):
    """The half of a task that needs torch. It imports with only what the trainer imports."""

    def encode(self, tokenizer: PreTrainedTokenizerBase, rows: pa.Table, card: ModelCard) -> pa.Table:
        """Unpadded model inputs and targets, plus `length` in tokens and `truncated`."""

    def learner(
        self, base: Path, tokenizer: PreTrainedTokenizerBase, rows: pa.Table, card: ModelCard, config: Config
    ) -> Learner:
        """A model that starts from `base`, ready to train on the encoded `rows`."""

    def infer(self, folder: Path, rows: pa.Table, card: ModelCard, activity: str) -> Arrays:
        """What the model in `folder` makes of raw rows, through its own tokenizer."""


class Task(Protocol):
    strata: str | None
    """The column whose shares a sample keeps."""
    first_hurdle: tuple[str, str]
    """The baseline that a model has to beat when there is no champion, and by which metric."""
    serving: Serving

    def parse(self, config: Config, tables: Mapping[str, Table], known: Targets) -> Parsed:
        """Find the task's columns. `known` holds the names that the model in production uses."""

    def targets(
        self, config: Config, parsed: Parsed, splits: Mapping[str, pa.Table], known: Targets
    ) -> tuple[Targets, list[str]]:
        """What to learn, and warnings. Raises UserError if these splits can't be trained on."""

    def metrics(self, targets: Targets) -> Mapping[str, Metric]: ...

    def default_metric(self, targets: Targets) -> str: ...

    def headline(self, targets: Targets) -> list[str]:
        """The metrics that are shown first, with intervals and by slice."""

    def calibrate(
        self, outputs: Arrays, rows: pa.Table, card: ModelCard, targets: Targets, config: Config
    ) -> tuple[ModelCard, list[str]]:
        """The card with all that is fitted on these validation rows, and warnings."""

    def statistics(self, outputs: Arrays, rows: pa.Table, card: ModelCard, targets: Targets) -> Arrays:
        """Per-row statistics for `metrics`, from the outputs of the model that `card` describes."""

    def baselines(self, train: pa.Table, test: pa.Table, targets: Targets) -> dict[str, Arrays]:
        """The statistics of simple methods on the test rows."""

    def mismatch(self, card: ModelCard, targets: Targets) -> str | None:
        """Why the model with this card can't be scored fairly on these targets, if it can't."""

    def answers(self, statistics: Arrays, targets: Targets) -> Answers: ...

    def figures(self, statistics: Arrays, targets: Targets) -> Figures:
        """Tables and curves that say more than single numbers."""

    def modelling(self) -> Modelling: ...
