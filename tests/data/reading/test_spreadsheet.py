import io
import zipfile
from pathlib import Path

import pytest

from textmill.runtime.errors import UserError

DATA = [["Review", "Liked"], ["good one", 1], ["bad one", 0]]


def test_cells_read_as_they_are_shown(read, rows, workbook):
    grid = [["Title"], [], ["text", "label"], ["007", 1.0], [12, True], [], ["a\nb", 0.1 + 0.2], ["x", None]]
    table = read("book.bin", workbook(Data=grid))
    assert rows(table) == [("007", "1"), ("12", "true"), ("a\nb", "0.3"), ("x", None)]
    assert (table.where(2), table.formats) == ("book.bin:7", ["Excel, sheet 'Data', header"])


def test_the_only_sheet_with_a_table_is_taken(read, workbook):
    table = read("a.xlsx", workbook(About=[["Made in March"]], Empty=[], Data=DATA))
    assert table.cells.column_names == ["Review", "Liked"]
    assert "data.sheet" in table.notes[0]


def test_several_tables_need_a_choice(read, workbook):
    book = workbook(March=DATA, April=[["text", "label"], ["so so", 2]])
    with pytest.raises(UserError, match=r"(?s)March \(3 rows\), April.*data\.sheet=March"):
        read("a.xlsx", book)
    for options in ({"sheet": "april"}, {"sheet": 1}, {"columns": ("text",)}):
        assert read("a.xlsx", book, **options).cells.num_rows == 1
    with pytest.raises(UserError, match="Its sheets are: March, April"):
        read("a.xlsx", book, sheet="May")


def test_cells_beyond_the_header_are_reported(read, workbook):
    table = read("a.xlsx", workbook(Data=[*DATA, ["so", 1, "and more"]]))
    assert "a.xlsx:4: cells to the right" in table.notes[0]


def test_a_damaged_workbook(read, zipped):
    with pytest.raises(UserError, match="cannot be read as a workbook"):
        read("a.xlsx", zipped({"xl/workbook.xml": "<"}))


@pytest.mark.parametrize("corner", ["BZ1000000", "XFD1048576"])
def test_a_stray_cell_far_from_the_table_is_refused(read, workbook, zipped, corner):
    with zipfile.ZipFile(
        io.BytesIO(workbook(Data=[[], [], [], [1]] if corner == "BZ1000000" else [*DATA, [1]]))
    ) as book:
        files = {name: book.read(name).replace(b'r="A4"', f'r="{corner}"'.encode()) for name in book.namelist()}
    with pytest.raises(UserError, match=r"(?s)a sheet that spans .* the limit is 50,000,000.*Ctrl-End"):
        read("a.xlsx", zipped(files))


@pytest.mark.parametrize("name", ["reviews.xls", "reviews.ods"])
def test_older_and_open_formats(read, rows, name):
    table = read(name, (Path(__file__).parent / "workbooks" / name).read_bytes())
    assert table.cells.column_names == ["Review", "Liked"]
    assert rows(table) == [("good café", "1"), ("two\nlines", "-1"), ("007", "true")]
