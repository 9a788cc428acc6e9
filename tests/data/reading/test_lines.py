import pytest


def test_fasttext(read, rows):
    content = "__label__a one, two\n__label__b , three\nfour __label__a\n\n__label__z __label__b five\nsix\n"
    table = read("a.train", content)
    assert table.cells.column_names == ["label", "text"]
    assert rows(table) == [
        ("a", "one, two"),
        ("b", "three"),
        ("a", "four"),
        ('["b", "z"]', "five"),
        (None, "six"),
    ]
    assert "a.train:5: several labels" in table.notes[0]


@pytest.mark.parametrize("labels", [("0", "-1"), ("spam", "ham"), ("billing", "delivery")])
def test_label_then_text(read, rows, labels):
    expected = [(labels[n % 2], f"well , this is\x85number {n} .") for n in range(30)]
    table = read("a.dev", "".join(f"{label} {text}\n" for label, text in expected))
    assert (rows(table), table.has_header) == (expected, False)


@pytest.mark.parametrize(
    "texts",
    [
        ["Hello, world", "Yes, please", '"Quoted"'],
        ["It cost 1,000 dollars", "It cost 2,500 dollars"],
        [f"{('How', 'What')[n % 2]} about number {n}?" for n in range(30)],
        [f"{n} reasons to stay" for n in range(30)],
    ],
)
def test_plain_lines_stay_whole(read, texts):
    assert read("a.txt", "\n".join(texts)).cells.to_pydict() == {"0": texts}


def test_the_format_can_be_set(read, rows):
    assert rows(read("a.txt", "1 a,b\n0 c,d\n", format="lines")) == [("1 a,b",), ("0 c,d",)]
    assert rows(read("a.txt", "1 a,b\n0 c,d\n", format="label-text")) == [("1", "a,b"), ("0", "c,d")]
