import pytest

from textmill.runtime.errors import UserError

NUMBERED = "".join(f"review number {n} is here,{n % 2}\n" for n in range(12))
WORDED = "".join(f"review number {n} is here,{('good', 'bad')[n % 2]}\n" for n in range(12))


@pytest.mark.parametrize(
    ("header", "body", "names", "warns"),
    [
        (" Text , LABEL ", WORDED, ["Text", "LABEL"], False),
        ("Metin,Durum", NUMBERED, ["Metin", "Durum"], False),
        ("Metin,Durum", WORDED, ["Metin", "Durum"], True),
        ("What did you think of it?,Liked", NUMBERED, ["What did you think of it?", "Liked"], True),
        ("0,1", NUMBERED, ["0", "1"], True),
        ("text,text", WORDED, ["text", "text (2)"], True),
    ],
)
def test_headers(read, header, body, names, warns):
    table = read("a.csv", f"{header}\n{body}")
    assert (table.has_header, table.cells.column_names, table.cells.num_rows) == (True, names, 12)
    assert bool(table.notes) == warns


@pytest.mark.parametrize(
    "content",
    [
        "Great,1\n" + NUMBERED,
        "review,good\n" + WORDED,
        "Nobody rated this one.,n/a\n" + NUMBERED,
        "The only one of its class.,odd\n" + WORDED,
        "a line without its label\n" + NUMBERED,
        "Why,question\nI see that,comment\nand who is it,question\n",
    ],
)
def test_a_first_row_of_data_is_kept(read, content):
    table = read("a.csv", content)
    assert (table.has_header, table.cells.column_names) == (False, ["0", "1"])
    assert table.cells.num_rows == content.count("\n")


@pytest.mark.parametrize("header", ["text,label", "Metin,Durum"])
@pytest.mark.parametrize(
    "title",
    ["Reviews\n", "Reviews,\n,\n", "Reviews, March\n\n", "Exported,2024-03-01\nBy,Ann\n\n", "# note\n"],
)
def test_title_rows_are_skipped_with_a_note(read, header, title):
    table = read("a.csv", f"{title}{header}\n{NUMBERED}")
    assert (table.cells.column_names, table.cells.num_rows) == (header.split(","), 12)
    assert table.where(0) == f"a.csv:{title.count(chr(10)) + 2}"
    assert "data.skip_rows" in table.notes[0]


def test_the_users_column_names_find_the_header(read):
    table = read("a.csv", "x,y\nOpinion,2024\n" + NUMBERED, columns=("opinion", 1))
    assert (table.cells.column_names, table.cells.num_rows) == (["Opinion", "2024"], 12)


def test_overrides(read):
    assert read("a.csv", "text,label\n" + WORDED, header=False).cells.num_rows == 13
    assert read("a.csv", WORDED, header=True).cells.num_rows == 11
    table = read("a.csv", 'text,label\n\n"\nx,y\n' + WORDED, skip_rows=3, header=True)
    assert (table.cells.column_names, table.where(0), table.notes) == (["x", "y"], "a.csv:5", [])


@pytest.mark.parametrize("again", ["text,label", '\ufeff"Text", LABEL'])
def test_a_repeated_header_is_not_data(read, again):
    table = read("a.csv", f"text,label\n{WORDED}{again}\n{WORDED}text,good\n")
    assert (table.cells.num_rows, table.where(12)) == (25, "a.csv:15")
    assert "a.csv:14: the header again" in table.notes[0]


def test_a_repeated_header_in_another_order_is_refused(read):
    with pytest.raises(UserError, match=r"a\.csv:14 repeats the header"):
        read("a.csv", f"text,label\n{WORDED}label,text\ngood,so it is\n")


@pytest.mark.parametrize("content", ["", "\n \n", "text,label\n"])
def test_no_rows(read, content):
    with pytest.raises(UserError, match="has no rows"):
        read("a.csv", content)


def test_rows_above_a_gap_are_not_mistaken_for_titles(read):
    table = read("a.csv", f"a good one,1\na bad one,0\n\nUnsure,NA\n{NUMBERED}")
    assert (table.has_header, table.cells.num_rows) == (False, 15)


def test_a_second_header_and_totals_are_kept_and_reported(read):
    table = read("a.csv", f"Survey,Result\nMetin,Durum\n{NUMBERED}Total,6\n")
    assert table.cells.num_rows == 14
    assert table.notes[0].startswith("a.csv:2 looks like a second header")
    assert table.notes[1].startswith("a.csv:15 looks like a row of totals")
