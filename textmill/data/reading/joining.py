"""Puts the files of a source together as one table, matching columns by name."""

from collections import Counter
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from textmill.data import spill
from textmill.data.reading import limits
from textmill.data.reading.arrays import TEXT, repeated, to_numbers
from textmill.data.reading.names import name_key
from textmill.data.reading.table import Part, Table
from textmill.runtime.errors import UserError

_MAX_NOTES = 20
_COLUMNS_CURE = "Give all files the same columns, or pick the right ones with a glob such as 'folder/*.csv'."


def join_parts(source: str, parts: Sequence[Part]) -> Table:
    """Return the parts as one table. Raise UserError if there are no rows, or the columns can't be matched."""
    filled = [part for part in parts if part.cells.num_rows and part.cells.num_columns]
    if not filled:
        hint = ""
        if any(part.has_header and part.cells.num_columns for part in parts):
            hint = " If its only row is data rather than column names, use --set data.header=false."
        raise UserError(f"{source} has no rows. Check that it is the right file and completely saved.{hint}")

    notes = [note for part in parts for note in part.notes]
    reference = next((part for part in filled if part.has_header), filled[0])
    spellings = {name_key(name): name for name in reversed(reference.cells.column_names)}
    pieces = [_align_columns(part, reference, spellings, notes) for part in filled]
    names = list(dict.fromkeys(name for piece in pieces for name in piece.column_names))
    limits.check_columns(len(names), source)
    for part, piece in zip(filled, pieces, strict=True):
        if missing := [name for name in names if name not in piece.column_names]:
            notes.append(f"{part.file} lacks columns that other files have: {', '.join(missing[:10])}.")
    notes = list(dict.fromkeys(notes))
    if len(notes) > _MAX_NOTES:
        notes[_MAX_NOTES:] = [f"{len(notes) - _MAX_NOTES:,} more notes on the files of {source} are left out."]

    table = Table(
        source=source,
        cells=pa.concat_tables(pieces, promote_options="default"),
        has_header=reference.has_header,
        formats=list(dict.fromkeys(part.format for part in filled)),
        notes=notes,
        class_names=_merge_class_names(filled, spellings),
        origins=[origin for part in filled for origin in part.origins],
    )
    for column in table.cells.columns:
        sizes = spill.per_row(lambda block: to_numbers(pc.binary_length(block)), column)
        limits.check_cell(int(sizes.max()), table.where(int(sizes.argmax())))
    return table


def match_names(names: list[str], spellings: dict[str, str]) -> list[str]:
    """Return the names as `spellings` has them, by their keys. New ones are added to it."""
    # Columns of one file that differ only in case must stay apart.
    repeats = Counter(map(name_key, names))
    return [spellings.setdefault(name_key(name), name) if repeats[name_key(name)] == 1 else name for name in names]


def _align_columns(part: Part, reference: Part, spellings: dict[str, str], notes: list[str]) -> pa.Table:
    """Return the part's cells under the names that the other files use.

    New names are added to `spellings`, and warnings to `notes`.
    """
    names = list(part.cells.column_names)
    reference_names = reference.cells.column_names
    # Blocks of one file have their numbers in common, even if some lack the last columns.
    if part.has_header or part.file == reference.file:
        names = match_names(names, spellings)
        if not set(names) & set(reference_names):
            raise UserError(
                f"{part.file} ({', '.join(names[:10])}) and {reference.file} ({', '.join(reference_names[:10])}) "
                f"have no column in common.\n{_COLUMNS_CURE}"
            )
    elif len(names) != len(reference_names):
        raise UserError(
            f"{part.file} has no header and {len(names)} column(s), but {reference.file} has {len(reference_names)}."
            f"\n{_COLUMNS_CURE}"
        )
    else:
        names = reference_names
        if reference.has_header:
            notes.append(f"{part.file} has no header; its columns are taken in the order of {reference.file}.")
        _check_same_order(part, reference)

    cells = pa.Table.from_arrays([column.cast(TEXT) for column in part.cells.columns], names)
    for name, value in part.partition.items():
        if name_key(name) not in map(name_key, names):
            cells = cells.append_column(name, repeated(value, cells.num_rows))
    return cells


def _check_same_order(part: Part, reference: Part) -> None:
    """Raise UserError if a file without a header has its long texts where the reference has short ones."""
    ours = _mean_sizes(part)
    theirs = _mean_sizes(reference)
    our_text = ours.index(max(ours))
    their_text = theirs.index(max(theirs))
    if ours[our_text] > 3 * ours[their_text] and theirs[their_text] > 3 * theirs[our_text]:
        raise UserError(
            f"{part.file} has no header and its longest texts are in column {our_text}, "
            f"but those of {reference.file} are in column {their_text}.\n"
            "Give each file a header, or put their columns in the same order."
        )


def _mean_sizes(part: Part) -> list[float]:
    return [pc.mean(pc.binary_length(column)).as_py() or 0.0 for column in part.cells.slice(0, 1000).columns]


def _merge_class_names(parts: Sequence[Part], spellings: dict[str, str]) -> dict[str, list[str]]:
    merged: dict[str, list[str]] = {}
    for part in parts:
        for column, names in part.class_names.items():
            column = spellings.get(name_key(column), column)
            merged[column] = list(dict.fromkeys([*merged.get(column, []), *names]))
    return merged
