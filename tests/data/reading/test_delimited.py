import pytest

from textmill.runtime.errors import UserError

PLAIN = [(f"plain review number {n}", str(n % 2)) for n in range(30)]


def lines(delimiter, rows=PLAIN):
    return "".join(delimiter.join(row) + "\n" for row in rows)


def test_cells_stay_as_written(read, rows):
    table = read("a.csv", 'text,label\nnull,NA\n 007 ,1.10\n"",None\nnan,\n')
    assert rows(table) == [("null", "NA"), (" 007 ", "1.10"), (None, "None"), ("nan", None)]
    assert (table.formats, table.notes) == (["CSV, commas, UTF-8, header"], [])


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("title", [[], ["Export"]], ids=["regular", "irregular"])
def test_rows_know_their_lines(read, rows, end, title):
    content = [*title, "text,label", "", '"two', 'lines",a', ",", "one\x85line\u2028only,b"]
    table = read("a.csv", end.join(content))
    assert rows(table) == [(f"two{end}lines", "a"), ("one\x85line\u2028only", "b")]
    assert [table.where(0), table.where(1)] == [f"a.csv:{3 + len(title)}", f"a.csv:{6 + len(title)}"]


@pytest.mark.parametrize("delimiter", "\t;|")
def test_commas_in_every_text_do_not_win(read, rows, delimiter):
    expected = [(f"well, it was number {n}", str(n % 2)) for n in range(30)]
    assert rows(read("a.csv", lines(delimiter, expected))) == expected


def test_two_fitting_delimiters_are_reported_and_can_be_overridden(read, rows):
    content = "good;1,5\nbad;2,5\nfair;2,5\n"
    assert "data.delimiter" in read("a.csv", content).notes[-1]
    assert rows(read("a.csv", content, delimiter="comma"))[0] == ("good;1", "5")


def test_sep_line(read, rows):
    table = read("a.csv", "\ufeffsep=:\r\ntext:label\r\na, b; c:x\r\n")
    assert (rows(table), table.where(0)) == ([("a, b; c", "x")], "a.csv:3")


@pytest.mark.parametrize("delimiter", "\t,;")
@pytest.mark.parametrize("label_first", [False, True])
@pytest.mark.parametrize(
    "texts",
    [
        ['"never closed', "next one"],
        ['"opens here', "in between", 'closes here"'],
        ['"opens here', '"and again', 'closes here"'],
        ['"Quoted" words first', 'a 5" screen', '"wholly quoted"'],
    ],
)
def test_stray_quotes_swallow_no_rows(read, rows, delimiter, label_first, texts):
    expected = [*PLAIN[:10], *((text, "1") for text in texts), *PLAIN[10:]]
    expected = [row[::-1] for row in expected] if label_first else expected
    assert rows(read("a.txt", lines(delimiter, expected))) == expected


def test_a_stray_quote_among_properly_quoted_cells(read, rows):
    table = read("a.csv", 'text,label\n"a, b",x\n"oops,y\n"say ""hi""",x\n"two\nlines",y\n')
    assert rows(table) == [("a, b", "x"), ('"oops', "y"), ('say "hi"', "x"), ("two\nlines", "y")]
    assert "a.csv:3" in table.notes[0]


def test_a_cell_whose_lines_have_commas_is_one_cell(read, rows):
    table = read("a.csv", lines(",") + '"Hello, dear team\nthanks a lot",1\n')
    assert rows(table) == [*PLAIN, ("Hello, dear team\nthanks a lot", "1")]


def test_quotes_that_could_mean_either_are_refused(read, rows):
    content = 'text,label\n"first text,a\nsecond text",b\n'
    with pytest.raises(UserError, match=r"(?s)a\.csv:2.*data\.quoting=true"):
        read("a.csv", content)
    assert rows(read("a.csv", content, quoting=True)) == [("first text,a\nsecond text", "b")]
    assert rows(read("a.csv", content, quoting=False)) == [('"first text', "a"), ('second text"', "b")]


def test_csv_quoting_in_a_tsv(read, rows):
    assert rows(read("a.tsv", 'text\tlabel\n"say ""hi"""\ta\nplain\tb\n')) == [
        ('say "hi"', "a"),
        ("plain", "b"),
    ]


def test_backslash_escapes(read, rows):
    table = read("a.csv", 'text,label\n"say \\"hi\\", C:\\\\",a\nplain \\ one,b\n')
    assert rows(table) == [('say "hi", C:\\', "a"), ("plain \\ one", "b")]


def test_a_space_after_each_delimiter(read, rows):
    assert rows(read("a.csv", 'label, text\na, "one, two"\nb, three\n')) == [
        ("a", "one, two"),
        ("b", "three"),
    ]


def test_trailing_empty_columns_are_removed(read, rows):
    assert rows(read("a.csv", "text;label;;\ngood;a;;\nbad;b\n;;;\n")) == [("good", "a"), ("bad", "b")]


def test_text_in_unnamed_columns_is_joined_again(read, rows):
    table = read("a.csv", "v1,v2,,,\n" + lines(",", [(b, a, "", "", "") for a, b in PLAIN]) + "1,yes, and, so,\n")
    assert (table.cells.column_names, rows(table)[-1]) == (["v1", "v2"], ("1", "yes, and, so"))
    assert "a.csv:32: text spilled" in table.notes[-1]


def test_text_that_pushes_its_label_aside_is_joined_again(read, rows):
    assert rows(read("a.csv", "text,label\n" + lines(",") + "well, well,0\n"))[-1] == ("well, well", "0")


def test_sparse_cells_without_a_header_are_reported(read):
    table = read("a.csv", lines(",", [(b, a, "") for a, b in PLAIN]) + "1,yes, and so\n")
    assert "a.csv:31" in table.notes[-1]


def test_a_few_unexplained_rows_are_emptied_and_many_refused(read, rows):
    table = read("a.csv", "text,label\n" + lines(",") + "fine,1,why\n")
    assert (rows(table)[-1], table.where(30)) == ((None, None), "a.csv:32")
    assert "a.csv:32: more cells" in table.notes[0]
    with pytest.raises(UserError, match=r"a\.csv:32, 33, 34 and 2 more: more cells"):
        read("a.csv", "text,label\n" + lines(",") + "fine,1,why\n" * 5)


def test_short_rows_are_padded_and_reported(read, rows):
    table = read("a.csv", "text,label\n" + lines(",") + "no label\n")
    assert rows(table)[-1] == ("no label", None)
    assert "a.csv:32: fewer cells" in table.notes[0]


def test_row_numbers_that_the_header_leaves_out(read):
    table = read("a.tsv", '"text"\t"label"\n"1"\t"good one"\t"a"\n"2"\t"bad one"\t"b"\n')
    assert table.cells.to_pydict() == {"0": ["1", "2"], "text": ["good one", "bad one"], "label": ["a", "b"]}


def test_one_column_keeps_its_commas(read, rows):
    assert rows(read("a.csv", 'text\nyes,no\n"a, ""b"""\n')) == [("yes,no",), ('a, "b"',)]


def test_a_cell_larger_than_a_parser_block(read, rows):
    text = "word " * 1_000_000
    assert rows(read("a.csv", f'text,label\n"{text}",a\nshort,b\n')) == [(text, "a"), ("short", "b")]
