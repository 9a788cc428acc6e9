"""Keeps the held-out rows clean, and reports what could still flatter a score."""

import re
from collections.abc import Callable, Mapping

import numpy as np
import pyarrow as pa

from textmill.data.near_duplicates import near_duplicates
from textmill.data.reading import Table
from textmill.data.reading.hub import SPLIT_NAMES
from textmill.data.splits import whole_texts
from textmill.runtime.errors import UserError
from textmill.runtime.text import counted

Place = Callable[[str, int], str]
"""The file and line of a split's row. Findings name places, never text, since they go to MLflow."""


def separated(found: Mapping[str, pa.Table]) -> tuple[dict[str, pa.Table], list[str]]:
    """The splits with each text and each group in only one of them, and what was dropped. Test stays whole."""
    kept, warnings = dict(found), []
    for split, other in (("train", "test"), ("train", "validation"), ("validation", "test")):
        for shared_by in ("text", "group"):
            if (column := f"{shared_by}_id") not in kept[split].column_names:
                continue
            shared = np.isin(kept[split][column].to_numpy(), kept[other][column].to_numpy())
            if shared.any() and shared.all():
                raise UserError(
                    f"The {shared_by} of every {split} row is also in {other}, so no {split} rows are left.\n"
                    f"Give different rows in each, or leave data.{'validation' if split != 'train' else other} "
                    "out to have it split off data.train."
                )
            if shared.any():
                kept[split] = kept[split].filter(~shared)
                rows = counted(int(shared.sum()), f"{split} row")
                warnings.append(f"Dropped {rows} whose {shared_by} is also in {other}.")
    return kept, warnings


def is_within(rows: pa.Table, others: pa.Table) -> bool:
    return bool(np.isin(rows["text_id"].to_numpy(), others["text_id"].to_numpy()).all())


def mixed_splits(source: Table) -> list[str]:
    """A warning if the files of data.train are named for different splits."""
    files: dict[str, str] = {}
    for origin in source.origins:
        words = set(re.split(r"[^a-z]+", origin.file.lower()))
        if len(named := [split for split, names in SPLIT_NAMES.items() if words.intersection(names)]) == 1:
            files.setdefault(named[0], origin.file)
    if len(files) < 2:
        return []
    return [
        f"data.train holds {' and '.join(files.values())}, which were read as one table. "
        f"To keep them apart, name each in {' and '.join(f'data.{split}' for split in files)}."
    ]


def conflicts(splits: Mapping[str, pa.Table], place: Place) -> list[str]:
    """A warning if a text has several labels. Nothing is dropped for it."""
    found = [(split, row) for split, rows in splits.items() for row in _conflicts(rows)]
    if not found:
        return []
    split, row = found[0]
    return [
        f"Found {counted(len(found), 'conflict')} of labels for one text, "
        f"such as {place(split, row)} and {place(split, row + 1)}."
    ]


def near_repeats(splits: Mapping[str, pa.Table], place: Place) -> list[str]:
    """Warnings on held-out rows that nearly repeat a training row. Nothing is dropped for them."""
    warnings = []
    held_out = {split: whole_texts(rows) for split, rows in splits.items() if split != "train"}
    for split, pairs in near_duplicates(whole_texts(splits["train"]), held_out).items():
        if pairs:
            row, twin = pairs[0]
            warnings.append(
                f"Found a near-duplicate in train for {counted(len(pairs), f'{split} row')} of "
                f"{len(splits[split]):,}, such as {place(split, row)} and {place('train', twin)}."
            )
    return warnings


def _conflicts(rows: pa.Table) -> list[int]:
    """Ordered rows are sorted by text, so a conflict is between a row and the next."""
    ids, answers = rows["text_id"].to_numpy(), rows["answer"]
    return [int(row) for row in np.flatnonzero(ids[1:] == ids[:-1]) if answers[int(row)] != answers[int(row) + 1]]
