"""Entities as people save them, which all have to give the same rows."""

import json

import datasets
import pandas as pd
import pytest

from support.rows import write_jsonl
from textmill import pipelines
from textmill.runtime.errors import UserError

TASK = {"task": "ner"}
TOKENS = [["Ada", "Lovelace", "Byron", "saw", "New", "York", "."], ["#", "it's", '"', "raining", ","], ["#Oslo", "!"]]
TEXTS = [" ".join(tokens) for tokens in TOKENS]
SPANS = [[(0, 12, "PER"), (13, 18, "PER"), (23, 31, "LOC")], [], [(0, 5, "LOC")]]
SCHEMES = {
    "IOB2": "B-PER I-PER B-PER O B-LOC I-LOC O | O O O O O | B-LOC O",
    "IOB1": "I-PER I-PER B-PER O I-LOC I-LOC O | O O O O O | I-LOC O",
    "BIOES": "B-PER E-PER S-PER O B-LOC E-LOC O | O O O O O | S-LOC O",
    "BILUO": "B-PER L-PER U-PER O B-LOC L-LOC O | O O O O O | U-LOC O",
}
NAMES = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]


def tags(scheme="IOB2"):
    return [sentence.split() for sentence in SCHEMES[scheme].split("|")]


def conll(line, scheme="IOB2", before="", between="\n"):
    sentences = [
        before + "".join(line.format(n=n, token=token, tag=tag) + "\n" for n, (token, tag) in enumerate(pairs, 1))
        for pairs in map(zip, TOKENS, tags(scheme))
    ]
    return between.join(sentences)


def objects(spans, **keys):
    return [{"start": start, "end": end, "label": name, **keys} for start, end, name in spans]


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    records = [{"text": text, "entities": objects(spans)} for text, spans in zip(TEXTS, SPANS, strict=True)]
    found = pipelines.check(write_jsonl(tmp_path_factory.mktemp("clean") / "a.jsonl", records), TASK)
    assert (found.rows, found.labels) == (3, {"LOC": 2, "PER": 1})
    assert found.examples[0]["answer"] == "[PER: Ada Lovelace] [PER: Byron] [LOC: New York]"
    return found.fingerprint


@pytest.mark.parametrize(
    ("name", "content"),
    [
        *(("a.txt", conll("{token}\t{tag}", scheme)) for scheme in SCHEMES),
        ("a.tsv", conll("{token}\t{tag}", between="\t\n\n").replace("\n", "\r\n")),
        ("a.tsv", "token\ttag\n" + conll("{token}\t{tag}")),
        ("a.txt", conll("{n}0 {n}5 {token} {tag}")),
        ("a.conllu", conll("{n}\t{token}" + "\t_" * 7 + "\t{tag}", before="1-2\tdon't" + "\t_" * 8 + "\n")),
        ("a.bio", conll("{tag}\t{token}")),
        ("eng.train", "-DOCSTART- -X- -X- O\n\n" + conll("{token} NNP B-NP {tag}", "IOB1")),
        ("a.conll", conll("{token} -X- _ {tag}", before="-DOCSTART- -X- O\n")),
        ("a.tsv", conll("{n}\t{token}\t{tag}\tO", before="#\thttp://example.org [2009]\n")),
        ("a.iob2", "\ufeff" + conll("{n}\t{token}\t{tag}\t-\t-", before="# sent_id = 1\n# text = a b c\n")),
    ],
)
def test_conll(tmp_path, clean, name, content):
    (tmp_path / name).write_bytes(content.encode())
    found = pipelines.check(tmp_path / name, TASK)
    assert (found.fingerprint, found.formats[0][:5]) == (clean, "CoNLL")


def test_conll_has_documents_to_group_by_and_columns_to_choose_from(tmp_path):
    (tmp_path / "a.conll").write_text(conll("{token} {tag} B-WORD", before="-DOCSTART-\n\n"))
    assert pipelines.check(tmp_path / "a.conll", TASK).labels == {"WORD": 3}
    chosen = pipelines.check(tmp_path / "a.conll", TASK | {"data.label": 1, "data.group": "document"})
    assert chosen.labels == {"LOC": 2, "PER": 1}


def test_lists_of_tokens_and_tags(tmp_path, clean):
    frame = pd.DataFrame({"id": [7, 8, 9], "tokens": TOKENS, "ner_tags": tags()})
    frame.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    frame.to_csv(tmp_path / "pandas.csv", index=False)
    pd.DataFrame({"sentence": TEXTS, "tags": map(" ".join, tags())}).to_csv(tmp_path / "spaces.csv", index=False)
    numbers = datasets.Dataset.from_dict(
        {"tokens": TOKENS, "ner_tags": [list(map(NAMES.index, row)) for row in tags()]}
    )
    numbers.cast_column("ner_tags", datasets.List(datasets.ClassLabel(names=NAMES))).to_parquet(tmp_path / "a.parquet")
    for name in ("a.jsonl", "pandas.csv", "spaces.csv", "a.parquet"):
        assert pipelines.check(tmp_path / name, TASK).fingerprint == clean, name

    numbers.to_json(tmp_path / "numbers.jsonl")
    with pytest.raises(UserError, match=r"(?s)numbers\.jsonl:1: nothing says what the tag '1'.*data\.tag_names"):
        pipelines.check(tmp_path / "numbers.jsonl", TASK)
    assert pipelines.check(tmp_path / "numbers.jsonl", TASK | {"data.tag_names": NAMES}).fingerprint == clean


def label_studio(text, spans):
    values = [{"start": start, "end": end, "text": text[start:end], "labels": [name]} for start, end, name in spans]
    result = [{"from_name": "marks", "value": value} for value in values]
    return {"id": 1, "data": {"text": text}, "annotations": [{"result": result}]}


def label_studio_min(text, spans):
    values = [result["value"] for result in label_studio(text, spans)["annotations"][0]["result"]]
    return {"text": text, "annotation_id": 1, "annotator": 1, "lead_time": 2.5} | ({"label": values} if spans else {})


def prodigy(text, spans):
    tokens = [{"text": word, "id": number} for number, word in enumerate(text.split())]
    return {"text": text, "tokens": tokens, "answer": "accept", "_view_id": "ner_manual"} | (
        {"spans": objects(spans, token_start=0)} if spans else {}
    )


def spacy_2(text, spans):
    row = TEXTS.index(text)
    tokens = [{"orth": token, "ner": tag} for token, tag in zip(TOKENS[row], tags("BILUO")[row], strict=True)]
    return {"id": row, "paragraphs": [{"raw": text, "sentences": [{"tokens": tokens}]}]}


TOOLS = {
    "doccano": lambda text, spans: {"id": 1, "text": text, "label": spans, "Comments": []},
    "spaCy's pairs": lambda text, spans: [text, {"entities": spans}],
    "spaCy's to_json": lambda text, spans: {"text": text, "ents": objects(spans), "tokens": [{"id": 0}]},
    **{tool.__name__: tool for tool in (label_studio, label_studio_min, prodigy, spacy_2)},
}


@pytest.mark.parametrize("tool", TOOLS)
def test_a_tools_export_keeps_the_rows_without_entities(tmp_path, clean, tool):
    (tmp_path / "a.json").write_text(json.dumps(list(map(TOOLS[tool], TEXTS, SPANS))))
    assert pipelines.check(tmp_path / "a.json", TASK).fingerprint == clean


def test_spans_as_pandas_writes_them(tmp_path, clean):
    for spans in (SPANS, list(map(objects, SPANS)), [list(map(list, row)) for row in SPANS]):
        pd.DataFrame({"text": TEXTS, "entities": spans}).to_csv(tmp_path / "a.csv", index=False)
        assert pipelines.check(tmp_path / "a.csv", TASK).fingerprint == clean


@pytest.mark.parametrize(
    ("written", "name"), [("O B I O", "entity"), ("o b-gene i-gene o", "gene"), ("O gene gene O", "gene")]
)
def test_tags_without_a_type_without_a_place_or_in_lower_case(tmp_path, written, name):
    file = write_jsonl(tmp_path / "a.jsonl", [{"tokens": "the p 53 gene", "tags": written}] * 2)
    assert pipelines.check(file, TASK).examples[0]["answer"] == f"[{name}: p 53]"


def test_tokens_are_found_in_their_text(tmp_path):
    record = {"text": "Oslo's  port, Oslo", "tokens": ["Oslo", "'s", "port", ",", "Oslo"], "tags": "O O B-X I-X I-X"}
    (example,) = pipelines.check(write_jsonl(tmp_path / "a.jsonl", [record]), TASK).examples
    assert example == {"text": record["text"], "answer": "[X: port, Oslo]"}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.conll", "a O\nb O\n\nc\nd B-X\n", r"a\.conll:4 has 1 column, where most lines have 2"),
        ("a.conll", "a O\n\nb X-Y\nc O\n", r"a\.conll:3: 'X-Y' is no tag"),
        ("a.jsonl", '{"tokens": ["a", "b"], "ner_tags": ["O"]}', "1 tag for 2 words"),
        ("a.jsonl", '{"text": "a b", "spans": [{"start": 2}]}', "the spans can't be read"),
        ("a.csv", "text,mood\nit rains,sad\nit pours,sad", "no column of tags or spans"),
    ],
)
def test_a_fault_is_named_with_its_line(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(UserError, match=message):
        pipelines.check(tmp_path / name, TASK)


def test_unusable_rows_are_dropped_and_spellings_of_a_type_merged(tmp_path):
    spans = [[[0, 3, "city"], [2, 5, "city"]], [[0, 99, "city"]], [[0, 4, "City"]], [[0, 4, "city"]], [[0, 4, "town"]]]
    file = write_jsonl(tmp_path / "a.jsonl", [{"text": f"Oslo {row}", "spans": own} for row, own in enumerate(spans)])
    found = pipelines.check(file, TASK | {"data.label_map": {"town": "city"}})
    assert (found.dropped, found.labels) == ({"overlapping_spans": 1, "a_span_outside_the_text": 1}, {"city": 3})
