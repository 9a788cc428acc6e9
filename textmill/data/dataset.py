"""Turns a config into the rows that a run trains, selects and tests on: `read`, then `prepare`."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import pyarrow as pa

from textmill.config.schema import Config
from textmill.data import extras, spill, splits
from textmill.data.cache import Cache
from textmill.data.findings import (
    warn_of_conflicts,
    warn_of_mixed_splits,
    warn_of_spoiled_cells,
)
from textmill.data.lookalikes import Lookalike, find_lookalike
from textmill.data.near_duplicates import warn_of_near_duplicates
from textmill.data.reading import Table
from textmill.data.reading.exports.adapter import describe_skipped
from textmill.data.sources import read_sources
from textmill.data.spec import MUST_PASS, DataSpec, Parsed, Targets, key_of_source
from textmill.runtime.errors import UserError
from textmill.runtime.privacy import listed_cells
from textmill.runtime.text import counted

SPLITS = ("train", "validation", "test")


@dataclass(frozen=True)
class Reading:
    """The usable rows of each source before they are split, and how the sources were understood."""

    spec: DataSpec
    """The variant of the task that the data calls for."""
    parsed: Parsed
    source: pa.Table
    """All usable rows of data.train, even if the task has split them already."""
    origins: dict[str, Table]
    """Each source's table without its cells, which still says where a row came from."""
    fingerprints: dict[str, str]
    """Of each source's usable rows."""
    file_notes: list[str]
    """The reader's warnings. Unlike the others, they may quote a cell."""
    warnings: list[str]
    refusal: str | None
    """Set if so many rows were dropped that no run should go on."""
    lookalike: Lookalike | None = None
    """What shows that the data is meant for another task."""

    def spoiled_cell_warnings(self) -> list[str]:
        """Return warnings on cells that an export has probably spoiled."""
        if self.spec.is_running_text:
            return []
        warnings = []
        for split, origin in self.origins.items():
            warnings += warn_of_spoiled_cells(self.parsed.rows[split], origin)
        return warnings


@dataclass(frozen=True)
class Dataset:
    """The train, validation and test rows of a run, and what the model is to learn from them."""

    splits: dict[str, pa.Table]
    targets: Targets
    given: frozenset[str]
    """The splits that have a source of their own."""
    duplicates: int
    """How many rows of data.train were merged into an equal one."""
    warnings: list[str]
    must_pass: pa.Table | None = None
    """The rows of gate.must_pass."""

    @property
    def stored_splits(self) -> dict[str, pa.Table]:
        """The splits, and the rows of gate.must_pass if there are any."""
        return self.splits if self.must_pass is None else self.splits | {MUST_PASS: self.must_pass}

    @property
    def sizes(self) -> dict[str, int]:
        """The number of rows in each split."""
        return {split: len(self.splits[split]) for split in SPLITS}

    @cached_property
    def digest(self) -> str:
        """A hash of the text and answer of every row of every split."""
        parts = " ".join(splits.fingerprint(self.splits[split]) for split in SPLITS)
        return hashlib.sha256(parts.encode()).hexdigest()

    @property
    def extras_digest(self) -> list[str]:
        """A hash of the groups and slices of each split, and one of the rows of gate.must_pass if there are any."""
        digests = [extras.extras_digest(self.splits[split]) for split in SPLITS]
        return digests if self.must_pass is None else [*digests, splits.fingerprint(self.must_pass)]

    def findings(self, reading: Reading, cache: Cache | None = None) -> list[str]:
        """Return warnings on spoiled cells, conflicting labels and near-duplicates.

        They take a closer look at the rows than an unchanged run needs, so `prepare` leaves them out.
        """

        def place(split: str, row: int) -> str:
            source = reading.origins[split if split in self.given else "train"]
            return source.where(self.splits[split]["source_row"][row].as_py())

        if reading.spec.is_running_text:
            return []
        conflicts = [] if reading.spec.gathers_answers else warn_of_conflicts(self.splits, place)
        return reading.spoiled_cell_warnings() + conflicts + warn_of_near_duplicates(self.splits, place, cache)

    def save(self, folder: Path) -> None:
        """Write each split to `<split>.parquet` in the folder."""
        folder.mkdir(parents=True, exist_ok=True)
        for split, rows in self.stored_splits.items():
            repetitive = [name for name in rows.column_names if name != "text" and not name.endswith("_id")]
            spill.save_parquet(folder / f"{split}.parquet", rows.drop_columns("source_row"), repetitive)


def read(config: Config, spec: DataSpec, known: Targets, scratch: Path, cache: Cache | None = None) -> Reading:
    """Read and parse the sources that the config names, and return their usable rows.

    `known` holds the champion's labels. Remote sources are copied to `scratch`, and `cache` spares work on known rows.
    """
    tables = read_sources(spec, config.data, scratch, config.gate.must_pass, cache)
    train = tables["train"]
    names_columns = any(getattr(config.data, key, None) is not None for key in ("text", "label", "target"))
    try:
        reading = parse(config, spec.variant_for_tables(config, tables, known), tables, known, cache=cache)
    except UserError as error:
        if lookalike := _lookalike(config, train, [] if names_columns else train.cells.column_names):
            raise UserError(f"{error}\n{lookalike}") from None
        raise
    columns = reading.parsed.columns
    lookalike = _lookalike(config, train, [columns["label"]] if "label" in columns else [])
    if lookalike is None:
        return reading
    if lookalike.spoils(columns) and not names_columns:
        raise UserError(f"{lookalike}\nTo keep task={config.task}, name the text column in data.text.")
    return replace(reading, lookalike=lookalike, warnings=[str(lookalike), *reading.warnings])


def _lookalike(config: Config, table: Table, labels: list[str]) -> Lookalike | None:
    """Return what shows that a table is meant for another task. `labels` are the columns that may be its label."""
    lookalike = find_lookalike(table, labels)
    return None if lookalike is None or lookalike.task == config.task else lookalike


def parse(
    config: Config,
    spec: DataSpec,
    tables: Mapping[str, Table],
    known: Targets,
    name_of: Callable[[str], str] = key_of_source,
    cache: Cache | None = None,
) -> Reading:
    """Return the usable rows of each split's table. `name_of` gives what messages call a split's source."""
    parsed = spec.parse(config, tables, known)
    warnings = warn_of_mixed_splits(tables["train"]) + parsed.notes
    refusal = None
    for split, table in tables.items():
        notes = [_dropped_note(table, reason, rows) for reason, rows in parsed.dropped[split].items()]
        warnings += notes
        key = name_of(split)
        if table.skipped:
            warnings.append(f"Left out of {key}, as its export marks them: {describe_skipped(table.skipped)}.")
        dropped = sum(map(len, parsed.dropped[split].values()))
        if not len(parsed.rows[split]):
            raise UserError("\n".join([f"{key} has no usable rows. Check the file and its columns.", *notes]))
        if dropped > max(2, config.data.max_dropped * len(table.cells)):
            refusal = (
                f"{dropped:,} of the {len(table.cells):,} rows of {key} can't be used. {' '.join(notes)}\n"
                f"Mend them, check the columns, or raise data.max_dropped from {config.data.max_dropped}."
            )
    rows, notes = extras.with_extras(parsed.rows, tables, config.data)
    rows = {split: splits.with_ids(found, cache) for split, found in rows.items()}
    parsed = replace(parsed, rows=rows)
    file_notes = list(dict.fromkeys(note for table in tables.values() for note in table.notes))
    origins = {split: replace(table, cells=pa.table({})) for split, table in tables.items()}
    source = pa.concat_tables(rows[split] for split in rows if split == "train" or split not in tables)
    fingerprints = {split: splits.fingerprint(source if split == "train" else rows[split]) for split in tables}
    return Reading(spec, parsed, source, origins, fingerprints, file_notes, warnings + notes, refusal)


def prepare(config: Config, reading: Reading, known: Targets) -> Dataset:
    """Split, sample and check the rows, and return them. Raise UserError if they can't be trained on."""
    try:
        return _prepare(config, reading, known)
    except UserError as error:
        if reading.lookalike:
            raise UserError(f"{error}\n{reading.lookalike}") from None
        raise


def _prepare(config: Config, reading: Reading, known: Targets) -> Dataset:
    if reading.refusal:
        raise UserError(reading.refusal)
    spec = reading.spec
    found = _split_rows(spec, reading)
    limits = {split: config.data.max_train_rows if split == "train" else config.data.max_eval_rows for split in SPLITS}
    sampled = {split: splits.sample(found.rows[split], limits[split], spec.strata) for split in SPLITS}
    targets, task_warnings = spec.targets(config, reading.parsed, sampled, known)
    for split, rows in sampled.items():
        if not len(rows):
            raise UserError(f"There are too few rows to leave any for {split}. Add rows, or give a data.{split}.")
    must_pass = found.rows.get(MUST_PASS)
    if must_pass is not None:
        _require_learnable(spec, must_pass, sampled["train"])
    return Dataset(sampled, targets, found.given, found.duplicates, found.warnings + task_warnings, must_pass)


def _require_learnable(spec: DataSpec, must_pass: pa.Table, train: pa.Table) -> None:
    """Raise UserError if gate.must_pass has answers that no model can give."""

    def labels_of(rows: pa.Table) -> set[str]:
        return set(spec.label_counts(rows)).union(*spec.more_labels(rows).values())

    texts, answers = (len(must_pass[column].unique()) for column in ("text_id", "row_id"))
    if answers > texts and not spec.gathers_answers:
        raise UserError("gate.must_pass has a text twice with different answers, so no model can pass. Keep one.")
    if unknown := sorted(labels_of(must_pass) - labels_of(train)):
        raise UserError(
            f"gate.must_pass has the labels {listed_cells(unknown)}, which no training row has, so no model can pass.\n"
            "Spell them as in data.train, add other rows with them there, or take them out."
        )


@dataclass(frozen=True)
class _Unsampled:
    """The rows of each split before sampling. The other fields are those of `Dataset`."""

    rows: dict[str, pa.Table]
    given: frozenset[str]
    duplicates: int
    warnings: list[str]


def _split_rows(spec: DataSpec, reading: Reading) -> _Unsampled:
    """Return the three splits, without duplicates or overlap. Those without a source are taken from data.train."""
    if spec.is_running_text:
        return _Unsampled(reading.parsed.rows, frozenset(reading.origins) - {"train"}, 0, [])
    given = {split: splits.sort_by_content(rows) for split, rows in reading.parsed.rows.items()}
    source = given.pop("train")
    notes = []
    if given.keys() >= {"validation", "test"} and _has_only_texts_of(given["validation"], given["test"]):
        del given["validation"]
        notes.append("Every validation row is also in test, which must not steer choices. A tenth of train validates.")
    duplicates = None if spec.gathers_answers else splits.is_duplicate(source)
    found = splits.split_off(source, extras.groups_of(source), set(SPLITS) - set(given), duplicates)
    merged = len(source) - sum(map(len, found.values()))
    del source  # which frees its room on disk
    found, warnings = _drop_overlap(found | given)
    return _Unsampled(found, frozenset(given), merged, notes + warnings)


def _drop_overlap(found: dict[str, pa.Table]) -> tuple[dict[str, pa.Table], list[str]]:
    """Return the splits with each text and each group in only one of them, and warnings. Test stays whole."""
    kept = dict(found)
    warnings = []
    pairs = [("train", "test"), ("train", "validation"), ("validation", "test")]
    if MUST_PASS in found:
        pairs += [("train", MUST_PASS), ("validation", MUST_PASS)]
    for split, other in pairs:
        for shared_by in ("text", "group"):
            column = f"{shared_by}_id"
            if column not in kept[split].column_names or column not in kept[other].column_names:
                continue
            shared = splits.shares(kept[split], kept[other], column)
            if not shared.any():
                continue
            if shared.all() and other == MUST_PASS:
                raise UserError(
                    f"Every {split} row is also in gate.must_pass, whose rows no model may learn from.\n"
                    "Keep only a few telling rows in that file."
                )
            if shared.all():
                held_out = other if split == "train" else split
                raise UserError(
                    f"The {shared_by} of every {split} row is also in {other}, so no {split} rows are left.\n"
                    f"Give different rows in each, or leave data.{held_out} out to have it split off data.train."
                )
            kept[split] = spill.select(kept[split], ~shared)
            rows = counted(int(shared.sum()), f"{split} row")
            warnings.append(f"Dropped {rows} whose {shared_by} is also in {other}.")
    return kept, warnings


def _has_only_texts_of(rows: pa.Table, others: pa.Table) -> bool:
    return bool(splits.shares(rows, others, "text_id").all())


def _dropped_note(table: Table, reason: str, rows: list[int]) -> str:
    return f"Dropped {counted(len(rows), 'row')} with {reason.replace('_', ' ')}: {table.places(rows)}."
