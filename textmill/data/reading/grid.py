"""The last step for delimited files and sheets: names the columns and removes what is not data."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textmill.data.reading import limits
from textmill.data.reading.arrays import Flags, Numbers, blank_out, matches, text_column, to_mask
from textmill.data.reading.header import Layout
from textmill.data.reading.names import name_key, tidy_name, unique_names
from textmill.data.reading.table import Origin, Part
from textmill.runtime.errors import UserError

_TOTAL = re.compile(r"\s*((grand )?totals?|sum):?\s*", re.IGNORECASE)


def to_columns(rows: Sequence[Sequence[str]], width: int) -> list[pa.ChunkedArray]:
    return [text_column([row[index] if index < len(row) else "" for row in rows]) for index in range(width)]


def build_part(columns: list[pa.ChunkedArray], lines: Numbers, layout: Layout, file: str, format: str) -> Part:
    """`columns` and `lines` hold the rows below the header. Empty rows are the caller's to remove."""
    header = [tidy_name(cell) for cell in layout.header or ()][: len(columns)]
    header += [""] * (len(columns) - len(header))
    while columns and not header[-1] and not matches(columns[-1], r"\S").any():
        columns, header = columns[:-1], header[:-1]
    notes = list(layout.notes)
    names = unique_names(header)
    if renamed := [name for name, cell in zip(names, header, strict=True) if cell and name != cell]:
        notes.append(f"{file} has several columns of one name; the later ones are called {', '.join(renamed)}.")

    if layout.header is None and len(columns) > 2 and columns[-1].null_count > 0.9 * len(lines):
        places = limits.name_lines(file, lines[matches(columns[-1], r"\S")].tolist())
        notes.append(f"{places}: cells in column {names[-1]}, which most rows leave empty. Did text spill?")

    cells = pa.Table.from_arrays(columns, names)
    if layout.header is not None and cells.num_rows and _is_rule([column[0].as_py() or "" for column in columns]):
        notes.append(f"{file}:{lines[0]} only underlines the header; skipped, like the padding around each cell.")
        trimmed = [pc.utf8_trim(column[1:], " ") for column in columns]
        cells, lines = (
            pa.Table.from_arrays([blank_out(one, ~matches(one, "(?s).")) for one in trimmed], names),
            lines[1:],
        )
    if layout.header is not None and columns:
        repeats = _repeated_headers(cells, header, lines, file)
        if repeats.any():
            places = limits.name_lines(file, lines[repeats].tolist())
            notes.append(f"{places}: the header again, as in joined files; skipped.")
            cells, lines = cells.filter(to_mask(~repeats)), lines[~repeats]
    if cells.num_rows and _TOTAL.fullmatch(cells.column(0)[-1].as_py() or ""):
        notes.append(f"{file}:{lines[-1]} looks like a row of totals, but was read as data. Remove it if it is.")
    has_header = layout.header is not None
    format = f"{format}, {'header' if has_header else 'no header'}"
    return Part(cells, [Origin(file, cells.num_rows, lines)], format, has_header, notes, header_line=layout.header_line)


def _is_rule(row: Sequence[str]) -> bool:
    """As Markdown, psql and sqlcmd draw one."""
    return len(row) > 1 and "---" in "".join(row) and all(re.fullmatch(r" *(:?-[-+]*:?)? *", cell) for cell in row)


def _repeated_headers(cells: pa.Table, header: Sequence[str], lines: Numbers, file: str) -> Flags:
    keys = [name_key(name) for name in header]
    repeats = np.zeros(cells.num_rows, np.bool_)
    probe = next((index for index, key in enumerate(keys) if key), None)
    if probe is None:
        return repeats
    # A loose pattern finds the few rows that are worth comparing in Python.
    loose = (re.sub(r"[^a-z0-9]+", ".*", key[:30]) + (".*" if len(key) > 30 else "") for key in keys[:50] if key)
    suspects = matches(cells.column(probe), rf'(?i)^[\s\x{{feff}}"_-]*({"|".join(loose)})[\s"_-]*$')
    found = cells.filter(to_mask(suspects))
    rows = zip(*(column.to_pylist() for column in found.columns), strict=True)
    for index, row in zip(np.flatnonzero(suspects), rows, strict=True):
        row_keys = [name_key(tidy_name(cell or "").strip('"')) for cell in row]
        if row_keys == keys:
            repeats[index] = True
        elif sorted(row_keys) == sorted(keys):
            raise UserError(
                f"{file}:{lines[index]} repeats the header with its columns in another order.\n"
                "Keep the joined files apart and name their folder: then columns are matched by name."
            )
    return repeats
