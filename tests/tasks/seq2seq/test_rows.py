import gzip
import json

import pytest

from textmill.data import dataset
from textmill.data.spec import Targets
from textmill.runtime.errors import UserError
from textmill.tasks import get_task
from textmill.tasks.loading import example_config, load_config

TASK = get_task("seq2seq")


@pytest.fixture
def read(tmp_path):
    def read(files, source="", **data):
        for name, content in files.items():
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        config = load_config(tmp_path / source, {"task": "seq2seq", **{f"data.{key}": data[key] for key in data}})
        return config, dataset.read(config, TASK, Targets(), tmp_path)

    return read


def references(reading):
    return {row["text"]: row["references"] for row in reading.parsed.rows["train"].to_pylist()}


def test_rows_lists_numbered_columns_and_parallel_files_give_the_same_references(read):
    wanted = {"he go": ["He goes.", "He went."], "it rain": ["It rains.", "It rains."]}
    lines = [json.dumps({"sentence": text, "corrections": found}) for text, found in wanted.items()]
    files = {
        "rows.csv": "source,target\nhe go,He went.\nit rain,It rains.\nhe go,He goes.\nit rain,It rains.\n",
        "wide.csv": "id,text,ref_1,ref_2\n1,he go,He went.,He goes.\n2,it rain,It rains.,It rains.\n",
        "lists.jsonl": "\n".join(lines),
        "dev.src": "he go \r\nit rain \r\n",
        "dev.ref0": "He goes.\nIt rains.\n\n",
        "dev.ref1.gz": gzip.compress(b"He went.\nIt rains."),
    }
    readings = [read(files, source)[1] for source in ("rows.csv", "wide.csv", "lists.jsonl", "dev.*")]
    assert [references(reading) for reading in readings] == [wanted] * 4
    assert len({reading.fingerprints["train"] for reading in readings}) == 1


def test_the_references_of_a_text_share_a_split_and_are_no_conflict(read):
    lines = [f"text {number},{version} {number}" for version in ("one", "two") for number in range(60)]
    config, reading = read({"rows.csv": "\n".join(["source,target", *lines])})
    data = dataset.prepare(config, reading, Targets())
    assert sum(data.sizes.values()) == 60
    assert {len(found) for rows in data.splits.values() for found in rows["references"].to_pylist()} == {2}
    assert not [finding for finding in data.findings(reading) if "conflict" in finding]


def test_an_empty_line_keeps_parallel_files_in_step(read):
    _, reading = read({"a.src": "one\n\nthree\nfour\n", "a.ref0": "\n2\n3\n\n", "a.ref1": "1\n2\n\n\n"})
    assert references(reading) == {"one": ["1"], "three": ["3"]}
    assert reading.warnings == ["Dropped 1 row with no text: a.src:2.", "Dropped 1 row with no target: a.src:4."]


def test_endings_can_be_named_and_files_that_are_left_out_are_listed(read):
    files = {"a.de": "Haus\n", "a.en": "house\n", "b.de": "Baum\n", "b.en": "tree\n", "c.de": "Hund\n", "a.m2": "S\n"}
    _, reading = read(files | {"a.topic": "home\n", "b.topic": "park\n"}, text="de", target="en", slices=["topic"])
    assert references(reading) == {"Haus": ["house"], "Baum": ["tree"]}
    assert sorted(reading.parsed.rows["train"]["slice:topic"].to_pylist()) == ["home", "park"]
    assert "'a.m2', 'c.de'" in reading.file_notes[0]


@pytest.mark.parametrize(
    ("files", "data", "wanted"),
    [
        ({"source.txt": "he go\n", "target.txt": "he goes\n"}, {}, "he goes"),
        ({"a.tsv": "he go\the goes\n"}, {"header": False}, "he goes"),
        ({"a.csv": "bad,good,note\nhe go,[sic] he goes,x\n"}, {"text": "bad", "target": "good"}, "[sic] he goes"),
        ({"a.jsonl": '{"text": "he go", "target": "[1, 2]", "style_vector": [0.1]}'}, {}, "[1, 2]"),
    ],
)
def test_other_layouts(read, files, data, wanted):
    assert references(read(files, **data)[1]) == {"he go": [wanted]}


@pytest.mark.parametrize(
    ("files", "data", "words"),
    [
        ({"a.src": "x\ny\nz\n", "a.tgt": "x\ny\n"}, {}, "a.tgt has 2 lines, but a.src has 3"),
        ({"a.src": "x\ny\n"}, {}, r"(?s)no file of targets.*'dev\.\*'"),
        ({"a.src": "", "a.tgt": ""}, {}, "has no rows"),
        ({"a.csv": "text,first,second\nhe go,a,b\n"}, {}, r"(?s)text, first, second.*data\.target=COLUMN"),
        ({"a.csv": "text,target,output\nhe go,a,b\n"}, {}, "No single column"),
        ({"a.csv": "text,target\nhe go,a\n"}, {"target": "targt"}, "Did you mean 'target'"),
        ({"a.csv": "text,target\nhe go,a\n"}, {"text": "text", "target": 0}, "both the column 'text'"),
        ({"a.csv": "text,target\nhe go,he go\n"}, {}, "nothing to learn"),
        ({"a.csv": "text,target\nhe go,a\n"}, {"label": "target"}, r"data\.label"),
    ],
)
def test_bad_input_is_refused(read, files, data, words):
    def prepare():
        config, reading = read(files, **data)
        dataset.prepare(config, reading, Targets())

    with pytest.raises(UserError, match=words):
        prepare()


def test_the_bundled_example_is_ready_to_train(tmp_path):
    config = load_config(example_config("correction"))
    data = dataset.prepare(config, dataset.read(config, TASK, Targets(), tmp_path), Targets())
    assert min(data.sizes.values()) >= 30
    assert data.targets.options["prefix"] == "grammar: "


def test_texts_that_differ_only_in_case_stay_apart_within_one_split(read):
    spellings = (("text", "Text"), ("TEXT", "Text"), ("Text", "Other"))
    lines = [f"{text} {number},{target} {number}." for text, target in spellings for number in range(60)]
    config, reading = read({"rows.csv": "\n".join(["source,target", *lines])})
    data = dataset.prepare(config, reading, Targets())
    assert (sum(data.sizes.values()), data.duplicates) == (180, 0)
    assert sum(len({text.lower() for text in rows["text"].to_pylist()}) for rows in data.splits.values()) == 60
    assert not [finding for finding in data.findings(reading) if "conflict" in finding]
