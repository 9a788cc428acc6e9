"""From a config to the rows that a run trains, selects and tests on."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from textmill.config.schema import Config
from textmill.data import holdout, splits
from textmill.data.reading import Table
from textmill.data.sources import read_sources
from textmill.errors import UserError
from textmill.tasks.protocol import Parsed, Targets, Task
from textmill.wording import counted

SPLITS = ("train", "validation", "test")


@dataclass(frozen=True)
class Reading:
    """How the sources were understood."""

    parsed: Parsed
    formats: list[str]
    fingerprint: str
    """Of data.train's usable rows."""
    warnings: list[str]
    refusal: str | None
    """Set if so many rows were dropped that no run should go on."""


@dataclass(frozen=True)
class Dataset:
    splits: dict[str, pa.Table]
    targets: Targets
    duplicates: int
    warnings: list[str]

    @property
    def sizes(self) -> dict[str, int]:
        return {split: len(self.splits[split]) for split in SPLITS}

    @property
    def digest(self) -> str:
        """Follows every row of every split."""
        parts = " ".join(splits.fingerprint(self.splits[split]) for split in SPLITS)
        return hashlib.sha256(parts.encode()).hexdigest()

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True)
        for split, rows in self.splits.items():
            pq.write_table(rows.drop_columns("source_row"), folder / f"{split}.parquet", compression="zstd")


def read(config: Config, task: Task, known: Targets, scratch: Path) -> Reading:
    tables = read_sources(config.data, scratch)
    parsed = task.parse(config, tables, known)
    warnings = [note for table in tables.values() for note in table.notes] + parsed.notes
    refusal = None
    for split, table in tables.items():
        notes = [_dropped_note(table, reason, rows) for reason, rows in parsed.dropped[split].items()]
        warnings += notes
        dropped = len(table.cells) - len(parsed.rows[split])
        if not len(parsed.rows[split]):
            raise UserError("\n".join([f"data.{split} has no usable rows. Check the file and its columns.", *notes]))
        if dropped > max(2, config.data.max_dropped * len(table.cells)):
            refusal = (
                f"{dropped:,} of the {len(table.cells):,} rows of data.{split} can't be used. {' '.join(notes)}\n"
                f"Mend them, check the columns, or raise data.max_dropped from {config.data.max_dropped}."
            )
    rows = {split: splits.identified(found) for split, found in parsed.rows.items()}
    parsed = Parsed(rows, parsed.columns, parsed.dropped, parsed.notes)
    warnings = list(dict.fromkeys(warnings))
    return Reading(parsed, tables["train"].formats, splits.fingerprint(rows["train"]), warnings, refusal)


def prepare(config: Config, task: Task, reading: Reading, known: Targets) -> Dataset:
    """Split, sample and check the rows. Raises UserError if they can't be trained on."""
    if reading.refusal:
        raise UserError(reading.refusal)
    given = dict(reading.parsed.rows)
    source = given.pop("train")
    distinct = splits.without_duplicates(source)
    found = splits.split_off(distinct, distinct["text_id"].to_numpy(), set(SPLITS) - set(given)) | given
    found, warnings = holdout.separated(found)
    data = config.data
    sampled = {
        split: splits.sample(found[split], data.max_train_rows if split == "train" else data.max_eval_rows, task.strata)
        for split in SPLITS
    }
    targets, of_task = task.targets(config, reading.parsed, sampled, known)
    return Dataset(sampled, targets, len(source) - len(distinct), warnings + of_task)


def _dropped_note(table: Table, reason: str, rows: list[int]) -> str:
    places = ", ".join(table.where(row) for row in rows[:3]) + (", …" if len(rows) > 3 else "")
    return f"Dropped {counted(len(rows), 'row')} with {reason.replace('_', ' ')}: {places}."
