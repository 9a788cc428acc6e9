import pytest

from textmill.runtime.errors import UserError

TEXTS = {
    "cp1252": "The café’s crème brûlée costs £5 – “naïve”",
    "cp1254": "Ürün gayet başarılı ama kargo çok yavaş geldiği için üzgünüm",
    "cp1250": "Przesyłka dotarła późno i była zupełnie zniszczona więc zwracam ją",
    "mac_roman": "Le café était très bon et la crème brûlée à côté aussi",
    "cp1251": "Посылка пришла поздно и коробка была сильно помята но товар хороший",
    "cp1253": "Το δέμα ήρθε αργά και το κουτί ήταν χτυπημένο αλλά το προϊόν είναι καλό",
    "cp932": "荷物が届くのが遅くて、箱もつぶれていましたが、商品はとても良かったです。",
    "gb18030": "包裹到得很晚，盒子也被压坏了，但是这个产品的质量还是很好的，我们都很喜欢。",
}


def content(text, count=6):
    return "text\tlabel\n" + "".join(f"{text} {n}\t{n % 2}\n" for n in range(count))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
def test_byte_order_marks(read, rows, encoding):
    table = read("a.txt", ("\ufeff" + content("naïve 😀")).encode(encoding))
    assert (table.cells.column_names, rows(table)[0], table.notes) == (
        ["text", "label"],
        ("naïve 😀 0", "0"),
        [],
    )


@pytest.mark.parametrize(
    ("encoding", "text"), [*TEXTS.items(), ("utf-16-le", TEXTS["cp1252"]), ("utf-16-be", TEXTS["cp1251"])]
)
def test_a_guess_is_right_and_reported(read, rows, encoding, text):
    table = read("a.tsv", content(text).encode(encoding))
    assert rows(table)[0] == (f"{text} 0", "0")
    assert "data.encoding" in table.notes[0]


def test_the_whole_file_is_judged(read, rows):
    table = read("a.tsv", (content("plain words", 30_000) + "café\t1\n").encode("cp1252"))
    assert rows(table)[-1] == ("café", "1")
    assert "'café' on line 30002" in table.notes[0]


def test_joined_files_of_two_encodings(read, rows):
    table = read("a.tsv", content("déjà vu").encode() + "café noir\t1\n".encode("cp1252"))
    assert [rows(table)[0][0], rows(table)[-1][0]] == ["déjà vu 0", "café noir"]
    assert table.notes[0].startswith("a.tsv:8: not UTF-8")


def test_the_setting_overrides_the_guess(read, rows):
    table = read("a.tsv", content("café").encode("cp1252"), encoding="cp1251")
    assert (rows(table)[0][0], table.notes) == ("cafй 0", [])


def test_a_wrong_setting_names_the_line(read):
    with pytest.raises(UserError, match=r"a\.tsv:2 is not valid utf-8"):
        read("a.tsv", content("café").encode("cp1252"), encoding="utf-8")
    with pytest.raises(UserError, match=r"data\.encoding is 'base64'"):
        read("a.tsv", content("x"), encoding="base64")


def test_binary_files_are_refused(read):
    with pytest.raises(UserError, match="neither text nor a table"):
        read("a.csv", bytes(range(256)) * 4)
