"""What reading and splitting data needs from a task. `Task` builds on it.

The tasks' models import this, so it must not need pydantic.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import pyarrow as pa

from textmill.data.columns import choose_text
from textmill.data.reading import ReadOptions, Table, read_table
from textmill.data.reading.blocks import read_blocks
from textmill.data.reading.table import Part

MUST_PASS = "must_pass"
"""The rows of gate.must_pass, which are read and stored like one more split."""

TaskConfig: TypeAlias = Any
"""An instance of the task's own `config` class."""


def key_of_source(split: str) -> str:
    """Return the config key that names a split's source."""
    return f"gate.{split}" if split == MUST_PASS else f"data.{split}"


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
    positive: str | None = None
    """The label that the annotators were asked about, if the source says so."""


class DataSpec(ABC):
    """How a task's files become rows. Only `parse` and `targets` have to be written."""

    strata: str | None = None
    """The column whose shares a sample keeps."""
    is_labelled: bool = True
    """Whether people have given the rows their answers. Of a labelling tool's export, only those rows then count."""
    is_running_text: bool = False
    """Whether rows are the pieces of one text. They keep their order, and `parse` splits them itself."""
    gathers_answers: bool = False
    """Whether `parse` gives each text one row with all its answers. Texts that differ only in case then stay apart."""
    input_names: Mapping[str, tuple[str, ...]] = {}
    """The columns in which a file to predict may have each input of the model, where that is not just its name."""

    @abstractmethod
    def parse(self, config: TaskConfig, tables: Mapping[str, Table], known: Targets) -> Parsed:
        """Find the task's columns, and return the usable rows. `known` holds the names that the champion uses."""

    @abstractmethod
    def targets(
        self, config: TaskConfig, parsed: Parsed, splits: Mapping[str, pa.Table], known: Targets
    ) -> tuple[Targets, list[str]]:
        """Return what to learn, and warnings. Raise UserError if these splits can't be trained on."""

    def read(self, source: str, data: Any, options: ReadOptions, split: str) -> Table:
        """Read one source, local or hf://, as text cells. `data` is that section of the config."""
        return read_table(source, options, split)

    def variant_for_tables(self, config: TaskConfig, tables: Mapping[str, Table], known: Targets) -> "DataSpec":
        """Return the variant of the task that this data calls for, such as multi-label classification."""
        return self

    def label_counts(self, rows: pa.Table) -> dict[str, int]:
        """Count the rows of each label, for `check` and for drift."""
        return {}

    def more_labels(self, rows: pa.Table) -> dict[str, set[str]]:
        """Return the rows' labels of other kinds, such as slots, by the key of `Targets.options` that lists them."""
        return {}

    def read_inputs(self, source: str, data: Any, options: ReadOptions) -> Iterator[Part]:
        """Read one source to predict, which need not have answers, a part at a time."""
        return read_blocks(source, options)

    def input_text(self, table: Table, taken: list[str]) -> str:
        """Choose the column to predict from, where nobody named one. Those in `taken` are other inputs."""
        return choose_text(table, None, taken)

    def model_inputs(self, cells: dict[str, list[str]]) -> dict[str, list[str]]:
        """Turn a file's cells, which mean what they do in training, into what the registered model takes."""
        return cells
