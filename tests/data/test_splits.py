import random

import pyarrow as pa
import pytest
from xxhash import xxh3_64_intdigest

from support.rows import make_rows
from textmill.data import splits


def table(pairs):
    return splits.sort_by_content(
        splits.with_ids(pa.table({"text": [pair[0] for pair in pairs], "answer": [pair[1] for pair in pairs]}))
    )


def split_of(pairs, wanted=("validation", "test")):
    rows = table(pairs)
    found = splits.split_off(rows, rows["text_id"].to_numpy(), wanted)
    return {text: split for split, part in found.items() for text in part["text"].to_pylist()}


# These values are the stored format. If one changes, users' test rows move into training.
@pytest.mark.parametrize(
    ("text", "text_id"),
    [("abc", 0xBA7816BF8F01CFEA), (" ＡB\u00a0\n", 0xFB8E20FC2E4C3F24), ("Hello \t World", 0xB94D27B9934D3E08)],
)
def test_golden_ids_are_the_start_of_a_sha256(text, text_id):
    assert splits.text_ids([text]).tolist() == [text_id]


def test_golden_splits_sample_and_fingerprint():
    pairs = [(f"row {number}", "ab"[number % 2]) for number in range(30)]
    found = split_of(pairs)
    assert sorted(text for text in found if found[text] == "test") == []
    assert sorted(text for text in found if found[text] == "validation") == ["row 13", "row 25", "row 5", "row 7"]
    assert sorted(splits.sample(table(pairs), 4, "answer")["text"].to_pylist()) == ["row 26", "row 3", "row 4", "row 5"]
    assert splits.fingerprint(table(pairs)) == "f668995bbff586006144b012674088011c6edf422f7f15bd17432dee1c0610c0"
    assert splits.normalise("Straße ﬁn") == "strasse fin"


def test_a_row_keeps_its_split_as_data_grows_and_each_holdout_is_a_tenth():
    pairs = make_rows(5000)
    before, after = split_of(pairs[:500]), split_of(pairs)
    assert before.items() <= after.items()
    for split in ("validation", "test"):
        assert list(after.values()).count(split) == pytest.approx(500, abs=60)


def test_giving_a_test_file_leaves_validation_where_it_was():
    both, one = split_of(make_rows(300)), split_of(make_rows(300), ["validation"])
    assert one == {text: "train" if split == "test" else split for text, split in both.items()}


def test_spellings_of_one_text_share_a_split():
    pairs = make_rows(200)
    found = split_of(pairs + [(f" {text.upper()}  ", "other") for text, _ in pairs])
    assert all(found[text] == found[f" {text.upper()}  "] for text, _ in pairs)


def test_duplicates_merge_but_conflicting_labels_stay():
    rows = table([("a b", "x"), ("A  b", "x"), ("a b", "y"), ("c", "x")])
    rows = rows.filter(~splits.is_duplicate(rows))
    assert sorted(rows["answer"].to_pylist()) == ["x", "x", "y"]


def test_row_order_changes_nothing_and_one_cell_changes_the_fingerprint():
    pairs = make_rows(100)
    shuffled = random.Random(0).sample(pairs, len(pairs))
    assert table(pairs).equals(table(shuffled))
    others = [[("x", pairs[0][1])], [(pairs[0][0], "x")], [pairs[0], pairs[0]], [pairs[0]]]
    assert len({splits.fingerprint(table(first + pairs[1:])) for first in others}) == 4


def test_a_sample_of_sorted_rows_keeps_class_shares_and_rare_classes():
    pairs = [(f"row {number}", "a" if number < 750 else "b" if number < 999 else "rare") for number in range(1000)]
    small, large = (splits.sample(table(pairs), size, "answer") for size in (100, 200))
    assert splits.value_counts(small["answer"]) == {"a": 75, "b": 24, "rare": 1}
    assert set(small["text"].to_pylist()) < set(large["text"].to_pylist())
    assert len(splits.sample(table(pairs), 2, "answer")) == 2


def test_a_table_gets_the_ids_of_its_texts_whichever_way_they_are_normalised():
    texts = [
        "Plain Words!",
        "two  spaces",
        " edge",
        "edge ",
        "line\n",
        "tab\tbed",
        "\x1cx",
        "Straße",
        "ＷIDE",
        "I\u0307",
        "",
    ]
    rows = splits.with_ids(pa.table({"text": texts, "answer": ["é"] * len(texts)}))
    assert rows["text_id"].to_pylist() == splits.text_ids(texts).tolist()
    assert rows["row_id"].to_pylist() == [xxh3_64_intdigest(f"é\0{text}".encode()) for text in texts]
