"""From a config to the rows that a run trains, selects and tests on."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from textmill.config.schema import Config
from textmill.data import extras, holdout, splits
from textmill.data.oddities import oddities
from textmill.data.reading import Table
from textmill.data.sources import read_sources
from textmill.data.spec import DataSpec, Parsed, Targets
from textmill.runtime.errors import UserError
from textmill.runtime.text import counted

SPLITS = ("train", "validation", "test")


@dataclass(frozen=True)
class Reading:
    """How the sources were understood."""

    spec: DataSpec
    """The variant of the task that the data calls for."""
    parsed: Parsed
    source: pa.Table
    """All usable rows of data.train, even if the task has split them already."""
    origins: dict[str, Table]
    fingerprints: dict[str, str]
    """Of each source's usable rows."""
    file_notes: list[str]
    """The reader's warnings. Unlike the others, they may quote a cell."""
    warnings: list[str]
    refusal: str | None
    """Set if so many rows were dropped that no run should go on."""

    def oddities(self) -> list[str]:
        sources = {} if self.spec.is_running_text else self.origins
        return [warning for split, origin in sources.items() for warning in oddities(self.parsed.rows[split], origin)]


@dataclass(frozen=True)
class Dataset:
    splits: dict[str, pa.Table]
    targets: Targets
    given: frozenset[str]
    """The splits that have a source of their own."""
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

    @property
    def extras_digest(self) -> list[str]:
        return [extras.extras_digest(self.splits[split]) for split in SPLITS]

    def findings(self, reading: Reading) -> list[str]:
        """Warnings that take a closer look at the rows than an unchanged run needs."""

        def place(split: str, row: int) -> str:
            source = reading.origins[split if split in self.given else "train"]
            return source.where(self.splits[split]["source_row"][row].as_py())

        if reading.spec.is_running_text:
            return []
        conflicts = [] if reading.spec.gathers_answers else holdout.conflicts(self.splits, place)
        return reading.oddities() + conflicts + holdout.near_repeats(self.splits, place)

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for split, rows in self.splits.items():
            pq.write_table(rows.drop_columns("source_row"), folder / f"{split}.parquet", compression="zstd")


def read(config: Config, spec: DataSpec, known: Targets, scratch: Path) -> Reading:
    tables = read_sources(spec, config.data, scratch)
    spec = spec.variant_for_tables(config, tables)
    parsed = spec.parse(config, tables, known)
    warnings = holdout.mixed_splits(tables["train"]) + parsed.notes
    refusal = None
    for split, table in tables.items():
        notes = [_dropped_note(table, reason, rows) for reason, rows in parsed.dropped[split].items()]
        warnings += notes
        dropped = sum(map(len, parsed.dropped[split].values()))
        if not len(parsed.rows[split]):
            raise UserError("\n".join([f"data.{split} has no usable rows. Check the file and its columns.", *notes]))
        if dropped > max(2, config.data.max_dropped * len(table.cells)):
            refusal = (
                f"{dropped:,} of the {len(table.cells):,} rows of data.{split} can't be used. {' '.join(notes)}\n"
                f"Mend them, check the columns, or raise data.max_dropped from {config.data.max_dropped}."
            )
    rows, notes = extras.with_extras(parsed.rows, tables, config.data)
    rows = {split: splits.identified(found) for split, found in rows.items()}
    parsed = replace(parsed, rows=rows)
    quoting = list(dict.fromkeys(note for table in tables.values() for note in table.notes))
    # Without their cells, the tables still say where a row came from.
    origins = {split: replace(table, cells=pa.table({})) for split, table in tables.items()}
    source = pa.concat_tables(rows[split] for split in rows if split == "train" or split not in tables)
    fingerprints = {split: splits.fingerprint(source if split == "train" else rows[split]) for split in tables}
    return Reading(spec, parsed, source, origins, fingerprints, quoting, warnings + notes, refusal)


def prepare(config: Config, reading: Reading, known: Targets) -> Dataset:
    """Split, sample and check the rows. Raises UserError if they can't be trained on."""
    if reading.refusal:
        raise UserError(reading.refusal)
    spec = reading.spec
    found = _divide(spec, reading)
    limits = {split: config.data.max_train_rows if split == "train" else config.data.max_eval_rows for split in SPLITS}
    sampled = {split: splits.sample(found.rows[split], limits[split], spec.strata) for split in SPLITS}
    targets, of_task = spec.targets(config, reading.parsed, sampled, known)
    for split, rows in sampled.items():
        if not len(rows):
            raise UserError(f"There are too few rows to leave any for {split}. Add rows, or give a data.{split}.")
    return Dataset(sampled, targets, found.given, found.duplicates, found.warnings + of_task)


@dataclass(frozen=True)
class _Division:
    """The rows of each split before sampling. The other fields are those of `Dataset`."""

    rows: dict[str, pa.Table]
    given: frozenset[str]
    duplicates: int
    warnings: list[str]


def _divide(spec: DataSpec, reading: Reading) -> _Division:
    if spec.is_running_text:
        return _Division(reading.parsed.rows, frozenset(reading.origins) - {"train"}, 0, [])
    given = {split: splits.ordered(rows) for split, rows in reading.parsed.rows.items()}
    source = given.pop("train")
    notes = []
    if given.keys() == {"validation", "test"} and holdout.is_within(given["validation"], given["test"]):
        del given["validation"]
        notes.append("Every validation row is also in test, which must not steer choices. A tenth of train validates.")
    distinct = source if spec.gathers_answers else splits.without_duplicates(source)
    found = splits.split_off(distinct, extras.groups_of(distinct), set(SPLITS) - set(given)) | given
    found, warnings = holdout.separated(found)
    return _Division(found, frozenset(given), len(source) - len(distinct), notes + warnings)


def _dropped_note(table: Table, reason: str, rows: list[int]) -> str:
    return f"Dropped {counted(len(rows), 'row')} with {reason.replace('_', ' ')}: {table.places(rows)}."
