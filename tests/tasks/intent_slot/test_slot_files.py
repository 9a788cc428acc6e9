import json
from pathlib import Path

import pytest

import textmill
from textmill.pipelines.commands.check import check
from textmill.runtime.errors import UserError

FEATURES = '[{"tokenIdx": 1, "features": {"drink": 0.8, "song": 0.2}}]'
GOOD = "order\t6:9:item\torder tea\n"


def only_row(reading):
    (row,) = reading.parsed.rows["train"].to_pylist()
    return row


def tagged(bench, words, tags, labels, folder="set"):
    for name, content in {"seq.in": words, "seq.out": tags, "label": labels}.items():
        bench.write(f"{folder}/{name}", content)
    return bench.folder / folder


def test_every_format_gives_the_same_rows(bench):
    row = bench.row("travel", "visit [SL:city new york] [when now]")
    sources = [
        bench.write("a.jsonl", [row]),
        bench.write(
            "b.jsonl", [{"text": row["text"], "label": "travel", "spans": [[15, 18, "when"], [5, 15, "SL:city"]]}]
        ),
        bench.write("c.tsv", "travel\t6:14:SL:city,15:18:when\tvisit new york now\r\n"),
        bench.write("d.tsv", "text\tslots\tintent\nvisit new york now\t6:14:SL:city,15:18:when\ttravel\n"),
        tagged(bench, "visit new york now \n", "O B-SL:city I-SL:city B-when \n", "travel\n"),
    ]
    readings = [bench.read(source) for source in sources]
    assert json.loads(only_row(readings[0])["slots"]) == [[6, 14, "SL:city"], [15, 18, "when"]]
    assert len({reading.fingerprints["train"] for reading in readings}) == 1


@pytest.mark.parametrize(
    ("later", "has_features", "weights", "dense"),
    [
        ("", False, (None, None), False),
        ("\t[1.0]", False, (None, None), True),
        ("\t0.2\t0.5", False, (0.2, 0.5), False),
        ("\t\t0.2\t0.5", False, (0.2, 0.5), False),
        (f"\t{FEATURES}", True, (None, None), False),
        (f"\t{FEATURES}\t0.2", True, (0.2, None), False),
        (f'\t{{"tokenFeatList": {FEATURES}}}\t0\t0.5\t[0,1,2]', True, (0, 0.5), True),
    ],
)
def test_pytext_files_leave_columns_out(bench, later, has_features, weights, dense):
    reading = bench.read(bench.write("a.tsv", f'order\t7:10:item\t"order tea{later}\n'))
    row = only_row(reading)
    assert (row["text"], row["doc_weight"], row["word_weight"]) == ('"order tea', *weights)
    assert json.loads(row["features"] or "[]") == (json.loads(FEATURES) if has_features else [])
    assert any("Dense features" in note and "a.tsv:1" in note for note in reading.file_notes) == dense


def test_the_last_turn_is_labelled_and_the_others_are_context(bench):
    row = only_row(bench.read(bench.write("a.tsv", 'order\t0:3:item\t["Hi", "A drink?", "tea"]\n')))
    assert (row["text"], row["context"]) == ("tea", "Hi\nA drink?")


def test_all_that_training_sees_is_in_the_fingerprint(bench):
    changes = [{}, {"doc_weight": 2}, {"word_weight": 2}, {"features": json.loads(FEATURES)}, {"context": "hi"}]
    rows = [bench.row("order", "order [item tea]", **more) for more in changes] + [bench.row("order", "order tea")]
    assert len({bench.read(bench.write("a.jsonl", [row])).fingerprints["train"] for row in rows}) == len(rows)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"order tea\t{FEATURES}", "has 2 columns"),
        ("order\t\ttea\t\t1\t1\t1", "has 7 columns"),
        ("order\t6-9-item\torder tea", "slots can't be read"),
        ("order\t9:6:item\torder tea", "slots can't be read"),
        ('order\t[{"start": 0}]\torder tea', "slots can't be read"),
        ('order\t\ttea\t[{"tokenIdx": -1, "features": {}}]', "features can't be read"),
        ('order\t\ttea\t[{"tokenIdx": 0, "features": {"a": NaN}}]', "features can't be read"),
        ("order\t\ttea\t\t-1", "doc_weight is '-1'"),
        ("order\t\ttea\t\t1\theavy", "word_weight is 'heavy'"),
    ],
)
def test_a_malformed_row_is_refused_by_line(bench, line, message):
    with pytest.raises(UserError, match=rf"a\.tsv:3.*{message}"):
        bench.read(bench.write("a.tsv", f"{GOOD}\n{line}\n"))


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("order\t0:4:item\ttea", "a slot outside the text"),
        ("order\t0:5:a,3:9:b\torder tea", "overlapping slots"),
        ("order\t5:6:a\torder tea", "an empty slot"),
        (f"order\t\ttea\t{FEATURES}", "a feature past the last token"),
        ("\t\ttea", "no label"),
        ("order\t\t[]", "no text"),
    ],
)
def test_an_unusable_row_is_dropped_by_line(bench, line, reason):
    assert bench.read(bench.write("a.tsv", f"{GOOD}{line}\n")).warnings == [f"Dropped 1 row with {reason}: a.tsv:2."]


def test_a_slot_that_ends_inside_a_word_is_pointed_out(bench):
    (warning,) = bench.read(bench.write("a.tsv", f"{GOOD}order\t0:3:item\ttea?\norder\t0:2:item\ttea\n")).warnings
    assert "inside a word in 1 row, such as a.tsv:3" in warning


def test_an_inside_tag_that_continues_nothing_begins_a_slot(bench):
    row = only_row(bench.read(tagged(bench, "a b c d e\n", "I-x B-x I-x I-y O\n", "go\n")))
    assert json.loads(row["slots"]) == [[0, 1, "x"], [2, 5, "x"], [6, 7, "y"]]


@pytest.mark.parametrize(
    ("tags", "message"),
    [("O\nO\n", r"seq.out:2 .*1 tag for 2 words"), ("O\nO Q-x\n", r"seq.out:2 .*'Q-x'"), ("O\n", "seq.out has 1")],
)
def test_tags_that_do_not_fit_are_refused(bench, tags, message):
    with pytest.raises(UserError, match=message):
        bench.read(tagged(bench, "a\nb c\n", tags, "go\ngo\n"))


def test_a_folder_of_splits_is_not_trained_on_whole(bench):
    for split in ("train", "test"):
        tagged(bench, "a\n", "B-x\n", "go\n", f"all/{split}")
    with pytest.raises(UserError, match="several splits: test, train"):
        bench.read(bench.folder / "all")


def test_data_without_slots_is_refused(bench):
    with pytest.raises(UserError, match="no column called slots"):
        bench.read(bench.write("a.csv", "text,label\nplay jazz,music\n"))
    with pytest.raises(UserError, match="task: classify"):
        bench.load([bench.row("music", "play jazz")])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("oslo,city\nrome,city\n", "needs a header"),
        ("phrase,feature\noslo,city\nrome,\n", r"g\.csv:3: the phrase or the feature is empty"),
        ("phrase,feature,weight\noslo,city,much\n", r"g\.csv:2: weight is 'much'"),
        ("phrase,feature,weight\noslo,city,1\nOSLO,city,2\n", r"g\.csv:3: an earlier row"),
    ],
)
def test_a_bad_gazetteer_is_refused(bench, content, message):
    with pytest.raises(UserError, match=message):
        bench.load([bench.row("travel", "visit [city oslo]")], gazetteer=bench.write("g.csv", content))


def test_the_bundled_example_is_usable():
    found = check(Path(textmill.__file__).parent / "examples" / "assistant.yaml")
    assert (found.rows, len(found.labels), found.dropped) == (630, 7, {})
    assert found.splits and not any("inside a word" in warning for warning in found.warnings)
