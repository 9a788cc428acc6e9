import bz2
import gzip
import io
import lzma
import tarfile

import pyarrow as pa
import pytest

from textmill.data.reading import ReadOptions, offered_splits, read_table, source_files
from textmill.runtime.errors import UserError

CSV = b"text,label\ngood one,a\nbad one,b\n"
ROWS = [("good one", "a"), ("bad one", "b")]


def test_a_folder_leaves_out_markers_and_hidden_files(save, tmp_path):
    kept = [save(name, CSV) for name in ("2024/b.csv", "_late.csv", "a.csv")]
    for name in ("_SUCCESS", ".a.csv.crc", ".git/x.csv", "_temporary/0/c.csv", "readme.txt", "~$book.xlsx"):
        save(name, "not data")
    for source in (tmp_path, tmp_path / "*", tmp_path / "**" / "*.csv"):
        assert list(map(str, source_files(str(source)))) == kept
    assert offered_splits(str(tmp_path)) == set()


def test_a_name_with_brackets_is_not_a_glob(read, rows):
    assert rows(read("a [1].csv", CSV)) == ROWS


def test_missing_sources(save, tmp_path):
    save("reviews.csv", CSV)
    (tmp_path / "empty").mkdir()
    for name, message in [
        ("review.csv", "Did you mean"),
        ("*.tsv", "No data file"),
        ("empty", "no data files"),
    ]:
        with pytest.raises(UserError, match=message):
            source_files(str(tmp_path / name))


def test_columns_are_matched_by_name_across_formats(save, tmp_path, rows):
    save("a.csv", CSV)
    save("b/empty.csv", "")
    save("b/more.tsv", "Label\t TEXT\nc\tthird one\n")
    save("c.jsonl", '{"label": "d", "text": "fourth one"}\n')
    table = read_table(str(tmp_path), ReadOptions())
    assert rows(table) == [*ROWS, ("third one", "c"), ("fourth one", "d")]
    assert [table.where(row) for row in range(3)] == ["a.csv:2", "a.csv:3", "b/more.tsv:2"]
    assert len(table.formats) == 3


def test_a_missing_column_and_a_missing_header_are_reported(save, tmp_path, rows):
    save("a.csv", CSV)
    save("b.csv", "this is the third,a\nthis is the fourth,a\n")
    save("c.csv", "text\nfifth\n")
    table = read_table(str(tmp_path), ReadOptions())
    assert rows(table)[3:] == [("this is the fourth", "a"), ("fifth", None)]
    assert ["b.csv has no header" in table.notes[0], "c.csv lacks" in table.notes[1]] == [True, True]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ("id,score\n1,2\n", "no column in common"),
        ("1,some text,x\n2,more text,x\n", "3 column"),
        ("a,this is the third\na,this is the fourth\n", "longest texts are in column 1"),
    ],
)
def test_files_that_do_not_belong_together(save, tmp_path, other, message):
    save("a.csv", CSV)
    save("b.csv", other)
    with pytest.raises(UserError, match=message):
        read_table(str(tmp_path), ReadOptions())


def tarred(data):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        member = tarfile.TarInfo("./data/a.csv")
        member.size = len(data)
        tar.addfile(member, io.BytesIO(data))
    return packed.getvalue()


@pytest.mark.parametrize(
    "pack", [gzip.compress, bz2.compress, lzma.compress, tarred, lambda data: pa.compress(data, "zstd", True)]
)
def test_packing_is_recognised_by_content(read, rows, pack):
    assert rows(read("download", pack(CSV))) == ROWS
    with pytest.raises(UserError, match="cannot be unpacked"):
        read("download", pack(CSV)[:-9])


def test_a_zip_is_read_like_a_folder(read, rows, zipped):
    table = read("a.zip", zipped({"d/2.csv": CSV, "d/1.csv.gz": gzip.compress(CSV), "__MACOSX/d/._2.csv": "x"}))
    assert (rows(table), table.where(2)) == (ROWS * 2, "a.zip/d/2.csv:2")


def test_one_folder_per_class(save, tmp_path, read, rows, zipped):
    files = {
        "neg/1.txt": "Bad, sadly.\nVery bad.\n",
        "pos/1.txt": "Good,really",
        "pos/2": "Fine",
        "urls.txt": "x",
    }
    for name, content in files.items():
        save(f"tree/{name}", content)
    expected = [("Bad, sadly.\nVery bad.", "neg"), ("Good,really", "pos"), ("Fine", "pos")]
    table = read_table(str(tmp_path / "tree"), ReadOptions())
    assert (rows(table), table.where(1)) == (expected, "pos/1.txt")
    assert "urls.txt" in table.notes[0]
    assert rows(read("tree.zip", zipped(files))) == expected


def test_folders_of_tables_are_not_classes(save, tmp_path, rows):
    save("march/part.txt", "good one\t1\nbad one\t0\n")
    save("april/part.txt", "fine one\t1\n")
    assert [label for _, label in rows(read_table(str(tmp_path), ReadOptions()))] == ["1", "1", "0"]
    assert [label for _, label in rows(read_table(str(tmp_path), ReadOptions("folders")))] == [
        "april",
        "march",
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [("version https://git-lfs.github.com/spec/v1\n", "Git LFS"), ("\n<!DOCTYPE html>\n<html>", "web page")],
)
def test_failed_downloads(read, content, message):
    with pytest.raises(UserError, match=message):
        read("a.csv", content)


@pytest.mark.parametrize("options", [{"format": "xml"}, {"delimiter": "::"}, {"skip_rows": -1}])
def test_bad_options_name_their_key(options):
    with pytest.raises(UserError, match=f"data.{next(iter(options))} is"):
        ReadOptions(**options)
