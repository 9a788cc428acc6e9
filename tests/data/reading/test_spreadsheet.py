import pytest

from textmill.errors import UserError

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
