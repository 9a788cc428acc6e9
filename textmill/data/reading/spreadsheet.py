"""Reads one sheet of an Excel or OpenDocument workbook."""

import datetime
import io
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from textmill.data.reading import limits
from textmill.data.reading.expansion import check_xlsx_sheets
from textmill.data.reading.header import HEAD_ROWS, build_part, find_layout, to_columns, used_width
from textmill.data.reading.names import name_key, named_hints
from textmill.data.reading.table import Part, ReadOptions
from textmill.runtime.errors import UserError
from textmill.runtime.privacy import unless_hidden

if TYPE_CHECKING:
    from python_calamine import CalamineSheet


@dataclass(frozen=True)
class _Sheet:
    """The non-empty rows of a sheet, and their row numbers."""

    name: str
    rows: list[list[str]]
    lines: list[int]


def read_workbook(data: bytes, file: str, options: ReadOptions) -> Part:
    """Return the rows of the sheet that data.sheet names, or else of the only one that holds a table."""
    sheets = _load_sheets(data, file, options)
    sheet = _choose_sheet(sheets, file, options)
    layout = find_layout(sheet.rows[:HEAD_ROWS], sheet.lines[:HEAD_ROWS], file, options)
    rows = sheet.rows[layout.body :]
    lines = sheet.lines[layout.body :]
    width = max(map(used_width, sheet.rows), default=0)
    limits.check_columns(width, file)
    description = f"Excel, sheet {sheet.name!r}"
    part = build_part(to_columns(rows, width), np.array(lines, np.int64), layout, file, description)

    named = used_width(layout.header) if layout.header else width
    if spilled := [line for row, line in zip(rows, lines, strict=True) if used_width(row) > named]:
        part.notes.append(
            f"{limits.name_lines(file, spilled)}: cells to the right of the named columns. "
            "If they are part of the text, move them back into it."
        )
    if others := [repr(other.name) for other in sheets if other is not sheet and other.rows]:
        part.notes.append(
            f"{file}: read the sheet {sheet.name!r} and not {', '.join(others)}. data.sheet chooses another."
        )
    return part


def _load_sheets(data: bytes, file: str, options: ReadOptions) -> list[_Sheet]:
    """Return the sheet that the user chose, or else all visible ones."""
    # Only workbooks need it, and a bare training image lacks it.
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    try:
        with CalamineWorkbook.from_filelike(io.BytesIO(data)) as workbook:
            if options.sheet is not None:
                names = [_find_sheet_name(options.sheet, workbook.sheet_names, file)]
            else:
                names = [
                    sheet.name
                    for sheet in workbook.sheets_metadata
                    if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
                ]
            check_xlsx_sheets(data, names, file)
            return [_read_sheet(workbook.get_sheet_by_name(name), file, options) for name in names]
    except (CalamineError, OSError) as error:
        # calamine has a higher limit of its own, which it meets before it allocates the cells.
        if cells := re.search(r"(\d+) cells requested", str(error)):
            limits.check_sheet(int(cells[1]), file)
        raise UserError(
            f"{file} cannot be read as a workbook: {unless_hidden(str(error))}.\n"
            "Save it again as xlsx without a password, or as CSV."
        ) from error


def _read_sheet(source: "CalamineSheet", file: str, options: ReadOptions) -> _Sheet:
    last_row, last_column = source.end or (0, 0)
    limits.check_sheet((last_row + 1) * (last_column + 1), file)
    sheet = _Sheet(source.name, [], [])
    for line, values in enumerate(source.to_python(skip_empty_area=False), 1):
        row = [_value_to_text(value) for value in values] if values.count("") < len(values) else []
        if line > (options.skip_rows or 0) and used_width(row):
            sheet.rows.append(row)
            sheet.lines.append(line)
    return sheet


def _find_sheet_name(sheet: str | int, names: list[str], file: str) -> str:
    # A name comes first, since YAML makes a number of a sheet called 2024.
    if str(sheet) in names:
        return str(sheet)
    if alike := [name for name in names if name_key(name) == name_key(str(sheet))]:
        return alike[0]
    if str(sheet).isdecimal() and int(sheet) < len(names):
        return names[int(sheet)]
    raise UserError(
        f"data.sheet is {sheet!r}, but {file} has no such sheet.\nIts sheets are: {', '.join(names)}.\n"
        "Set data.sheet to a name, or to a number counted from 0."
    )


def _choose_sheet(sheets: list[_Sheet], file: str, options: ReadOptions) -> _Sheet:
    """Return the sheet with the user's columns, or else with a table. Raise UserError if there are several."""
    filled = [sheet for sheet in sheets if sheet.rows]
    if not filled:
        return _Sheet("", [], [])
    hints = named_hints(options.columns)
    tables = [sheet for sheet in filled if _holds_table(sheet)]
    named = [sheet for sheet in filled if hints and _has_columns(sheet, hints)]
    # A lone table that is shorter than a list on another sheet is more likely a legend than the data.
    if len(tables) == 1 and len(tables[0].rows) < max(len(sheet.rows) for sheet in filled):
        tables = []
    candidates = named or tables or filled
    if len(candidates) > 1:
        listing = ", ".join(f"{sheet.name} ({len(sheet.rows):,} rows)" for sheet in candidates)
        raise UserError(
            f"{file} has several sheets that could hold the data: {listing}.\n"
            f"Choose one, for example with --set 'data.sheet={candidates[0].name}'"
        )
    return candidates[0]


def _holds_table(sheet: _Sheet) -> bool:
    """Return whether at least two rows have at least two cells."""
    wide_rows = [row for row in sheet.rows if len(row) - row.count("") > 1]
    return len(wide_rows) > 1


def _has_columns(sheet: _Sheet, keys: set[str]) -> bool:
    """Return whether one of the first rows has all these column names."""
    return any(keys <= set(map(name_key, row)) for row in sheet.rows[:20])


def _value_to_text(value: object) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float):
        # Excel stores every number as a float, and shows 15 digits of it.
        return str(int(value)) if value.is_integer() else f"{value:.15g}"
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    return str(value)
