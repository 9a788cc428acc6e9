"""What a task gives the steps. No step and no trainer code branches on a task's name.

Importing a task is cheap: only `modelling()` may import torch.
"""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from textmill.evaluation.figures import Figures

if TYPE_CHECKING:
    import pyarrow as pa
    from numpy.typing import NDArray
    from transformers import PreTrainedTokenizerBase

    from textmill.config.schema import Config
    from textmill.data.reading import ReadOptions, Table
    from textmill.data.reading.table import Part
    from textmill.training.learner import Learner

    Arrays = dict[str, NDArray[Any]]
    """Named arrays with one element, or one line, per row."""

TaskConfig: TypeAlias = Any
"""An instance of the task's own `config` class."""


@dataclass(frozen=True)
class Targets:
    """What the model is to tell apart."""

    labels: list[str] = field(default_factory=list)
    positive: str | None = None
    unseen: list[str] = field(default_factory=list)
    """Labels that only validation or test have. Their rows count as mistakes."""
    options: dict[str, Any] = field(default_factory=dict)
    """Whatever else encoding, scoring and serving need, as JSON data. The card gets a copy."""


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
    options: dict[str, Any] = field(default_factory=dict)
    trust_remote_code: bool = False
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

    `answer` spells all else of the row that training sees, in a way that never changes. With the text it identifies the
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
    """If so, the metric's best value is 1."""
    can_judge: Callable[[Arrays], bool] = lambda statistics: True
    """False for rows on which every model scores the same, such as F1 without a positive row."""
    on_validation: bool = True
    """False if it needs more than the trainer's forward pass gives, such as generated text."""

    def gain(self, new: float, old: float) -> float:
        """Positive if `new` is the better score. Rounded, so that equal scores never differ by float noise."""
        return round(new - old if self.higher_is_better else old - new, 12) + 0.0


@dataclass(frozen=True)
class Answers:
    """Each row's outcome, for people to read."""

    expected: NDArray[Any]
    given: NDArray[Any]
    correct: NDArray[Any]
    confidence: NDArray[Any] | None = None
    are_edits: bool = False
    """Whether the answers are rewritings of the text, to be shown as word diffs."""


@dataclass(frozen=True)
class Serving:
    """How the registered model is called."""

    code: Path
    """A models-from-code file. Each `from textmill… import` in it is replaced by that module's source."""
    outputs: dict[str, Any]
    """The type of each field of a prediction: str, float, int, `[item]`, `{"name": type}` or `{str: type}`."""
    example: dict[str, list[str]]
    """An input frame. Columns other than `text` are inputs of the model too."""
    params: dict[str, float | int] = field(default_factory=dict)
    """What a caller may set for one prediction, with its default."""


class Modelling(ABC):
    """The half of a task that needs torch. It imports with only what the trainer imports."""

    def tokenizer(self, base: Path | None, train: pa.Table, card: ModelCard) -> PreTrainedTokenizerBase:
        """`base` is None for a model that is trained from scratch."""
        from textmill.training.encoding import load_tokenizer

        assert base is not None
        return load_tokenizer(base)

    @abstractmethod
    def encode(self, tokenizer: PreTrainedTokenizerBase, rows: pa.Table, card: ModelCard, split: str) -> pa.Table:
        """Unpadded model inputs and targets, plus `length` in tokens and `truncated`. Any number of rows."""

    @abstractmethod
    def learner(
        self, base: Path | None, tokenizer: PreTrainedTokenizerBase, rows: pa.Table, card: ModelCard, config: TaskConfig
    ) -> Learner:
        """A model that starts from `base`, ready to train on the encoded `rows`."""

    @abstractmethod
    def infer(self, folder: Path, rows: pa.Table, card: ModelCard, activity: str, *, fast: bool = True) -> Arrays:
        """What the model in `folder` makes of raw test rows, through its own tokenizer. `fast` is train.fast."""


class Task(ABC):
    config: type[Config]
    """The config with this task's own keys and defaults.

    A key under `data` must act through the rows or `Targets`, since those are what runs are compared by.
    """
    strata: str | None = None
    """The column whose shares a sample keeps."""
    is_running_text: bool = False
    """Whether rows are the pieces of one text. They keep their order, and `parse` splits them itself."""
    gathers_answers: bool = False
    """Whether `parse` gives each text one row with all its answers. Texts that differ only in case then stay apart."""

    def read(self, source: str, data: Any, options: ReadOptions, split: str) -> Table:
        """One source, local or hf://, as text cells. `data` is that section of the config."""
        from textmill.data.reading import read_table

        return read_table(source, options, split)

    def read_inputs(self, source: str, data: Any, options: ReadOptions) -> Iterator[Part]:
        """One source to predict, which need not have answers, a piece at a time."""
        from textmill.data.reading.blocks import read_blocks

        return read_blocks(source, options)

    def input_text(self, table: Table, taken: list[str]) -> str:
        """The column to predict from, where nobody named one. Those in `taken` are other inputs."""
        from textmill.data.columns import choose_text

        return choose_text(table, None, taken)

    def model_inputs(self, cells: dict[str, list[str]]) -> dict[str, list[str]]:
        """What the registered model takes for these cells of a file, which mean what they do in training."""
        return cells

    @abstractmethod
    def parse(self, config: TaskConfig, tables: Mapping[str, Table], known: Targets) -> Parsed:
        """Find the task's columns. `known` holds the names that the model in production uses."""

    @abstractmethod
    def targets(
        self, config: TaskConfig, parsed: Parsed, splits: Mapping[str, pa.Table], known: Targets
    ) -> tuple[Targets, list[str]]:
        """What to learn, and warnings. Raises UserError if these splits can't be trained on."""

    def label_counts(self, rows: pa.Table) -> dict[str, int]:
        """For `check` and for drift."""
        return {}

    @abstractmethod
    def metrics(self, targets: Targets) -> Mapping[str, Metric]: ...

    def possible_metrics(self) -> Mapping[str, Metric]:
        """Those that a config may name before its data is known."""
        return self.metrics(Targets())

    @abstractmethod
    def default_metric(self, targets: Targets) -> str: ...

    def default_gate_metric(self, targets: Targets) -> str:
        """For a config that names no metric at all. It has to be comparable between any two models."""
        return self.default_metric(targets)

    @abstractmethod
    def headline(self, targets: Targets) -> list[str]:
        """The metrics that are shown first, with intervals and by slice."""

    def calibrate(
        self, outputs: Arrays, rows: pa.Table, card: ModelCard, targets: Targets, config: TaskConfig
    ) -> tuple[ModelCard, list[str]]:
        """The card with all that is fitted on these validation rows, and warnings."""
        return card, []

    @abstractmethod
    def statistics(self, outputs: Arrays, rows: pa.Table, card: ModelCard, targets: Targets) -> Arrays:
        """Statistics of each raw row, for `metrics`. `outputs` are from `infer`, or on validation from `keep`."""

    @abstractmethod
    def baselines(
        self, train: pa.Table, test: pa.Table, targets: Targets, starting_model: Callable[[], Arrays]
    ) -> dict[str, Arrays]:
        """The statistics of simple methods on the test rows. `starting_model()` gives those of model.name."""

    @abstractmethod
    def first_hurdle(self, targets: Targets) -> tuple[str, str]:
        """The baseline that a model has to beat when there is no champion, and by which metric."""

    def mismatch(self, card: ModelCard, targets: Targets) -> str | None:
        """Why the model with this card can't be scored fairly on these targets, if it can't."""
        return None

    def answers(self, statistics: Arrays, rows: pa.Table, targets: Targets) -> Answers | None:
        """None for a task whose rows are not right or wrong."""
        return None

    def figures(self, statistics: Arrays, targets: Targets) -> Figures:
        """Tables, curves and samples that say more than single numbers."""
        return Figures()

    @abstractmethod
    def serving(self, card: ModelCard) -> Serving: ...

    @abstractmethod
    def show(self, text: str, prediction: Mapping[str, Any]) -> str:
        """One prediction, as `textmill predict` prints it."""

    @abstractmethod
    def modelling(self) -> Modelling: ...
