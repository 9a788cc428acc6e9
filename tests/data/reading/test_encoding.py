import pytest

from textmill.data.reading.encoding import Text, decode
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


@pytest.mark.parametrize(
    ("first", "second", "cause"), [("utf-8", "cp1252", "is not UTF-8"), ("cp1252", "utf-8", "is UTF-8")]
)
def test_joined_files_of_two_encodings_are_refused(read, first, second, cause):
    with pytest.raises(UserError, match=rf"a\.tsv:8 {cause}, unlike earlier lines.*two encodings.*\nSave each part"):
        read("a.tsv", content("déjà vu").encode(first) + "café noir\t1\n".encode(second))


def test_a_legacy_line_that_is_utf8_by_accident_is_no_second_encoding(read, rows):
    body = content(TEXTS["gb18030"])
    table = read("a.tsv", f"{body}值\t1\n{TEXTS['gb18030']}\t0\n".encode("gb18030"))
    assert rows(table)[-2] == ("值", "1")


@pytest.mark.parametrize("start", ["+/v8 a +AGE-", "~{<:Ky2;S{#,~}", '<meta charset="koi8-r">', "a\x01b\x01", "a\0b"])
def test_valid_utf8_is_read_as_utf8_whatever_else_it_looks_like(start):
    data = f"{start} and some more words in a line\n".encode()
    assert decode(data, "a.txt", None) == Text("a.txt", data, "UTF-8")


def test_a_nul_on_every_line_leaves_utf8_as_it_is():
    data = f"{TEXTS['cp1252']}\0\n".encode() * 200
    assert decode(data, "a.txt", None) == Text("a.txt", data, "UTF-8")


def test_shift_jis_keeps_its_backslashes():
    text = content(TEXTS["cp932"] + r" C:\new ~")
    assert decode(text.encode("cp932"), "a.tsv", None).data.decode() == text


def test_the_setting_overrides_the_guess(read, rows):
    table = read("a.tsv", content("café").encode("cp1252"), encoding="cp1251")
    assert (rows(table)[0][0], table.notes) == ("cafй 0", [])


def test_a_wrong_setting_names_the_line(read):
    with pytest.raises(UserError, match=r"a\.tsv:2 is not valid utf-8"):
        read("a.tsv", content("café").encode("cp1252"), encoding="utf-8")
    with pytest.raises(UserError, match=r"data\.encoding is 'base64'"):
        read("a.tsv", content("x"), encoding="base64")


@pytest.mark.parametrize("data", [bytes(range(256)) * 4, bytes(1000), b"%PDF-1.4\n1 0 obj\n<< >>\nendobj\n"])
def test_binary_files_are_refused(read, data):
    with pytest.raises(UserError, match="neither text nor a table"):
        read("a.csv", data)
