"""The same tickets and utterances as each labelling tool exports them, read with no flag."""

import csv
import io
import json
import re
from collections import Counter

import pytest

from textmill.data import dataset
from textmill.data.spec import Targets
from textmill.pipelines import check
from textmill.runtime.errors import UserError
from textmill.tasks import get_task
from textmill.tasks.loading import load_config

TOPICS = ["billing", "delivery", "returns"]
TICKETS = [(f"Ticket {n} is about the {TOPICS[n % 3]} of my parcel", [TOPICS[n % 3]]) for n in range(60)]
SEVERAL = [(text, [*labels, "urgent"] if n % 4 == 0 else labels) for n, (text, labels) in enumerate(TICKETS)]
CITIES = ["Oslo", "New York", "Lima"]
SLOT_TASK = {"task": "intent-slot"}


def utterances(prefix=""):
    """Text, intent, and the start and end of a city."""
    rows = []
    for n in range(60):
        before, city = f"{prefix if n % 2 else ''}trip {n} to ", CITIES[n % 3]
        rows.append((f"{before}{city} please", ["book", "cancel"][n % 2], len(before), len(before) + len(city)))
    return rows


def jsonl(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def table(records, delimiter=","):
    out = io.StringIO()
    writer = csv.DictWriter(out, list(records[0]), delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC)
    writer.writeheader()
    for record in records:
        writer.writerow({key: json.dumps(v) if isinstance(v, dict | list) else v for key, v in record.items()})
    return out.getvalue()


def studio_task(text, *values, **annotation):
    results = [{"from_name": name, "to_name": "text", "value": value} for name, value in values]
    return {"id": 1, "data": {"text": text}, "annotations": [{"result": results, **annotation}], "predictions": []}


def studio_flat(text, **controls):
    return {"annotation_id": 1, "annotator": 1, "id": 1, "lead_time": 2.5, **controls, "text": text}


def studio_choice(labels):
    return labels[0] if len(labels) == 1 else {"choices": labels}


def cats(labels):
    return {name: float(name in labels) for name in [*TOPICS, "urgent"]}


def doc_bin(rows):
    from spacy.tokens import Doc, DocBin
    from spacy.vocab import Vocab

    docs = DocBin()
    for text, labels in rows:
        doc = Doc(Vocab(), text.split(), [True] * text.count(" ") + [False])
        doc.cats = cats(labels)
        docs.add(doc)
    return docs.to_bytes()


def spacy_2(text, labels):
    sentence = {"tokens": [{"orth": word} for word in text.split()]}
    scores = [{"label": name, "value": value} for name, value in cats(labels).items()]
    return {"id": 0, "paragraphs": [{"raw": text, "sentences": [sentence], "cats": scores}]}


CLASSIFIED = {
    "Label Studio JSON": lambda rows: json.dumps([studio_task(t, ("topic", {"choices": found})) for t, found in rows]),
    "Label Studio JSON-MIN": lambda rows: json.dumps([studio_flat(t, topic=studio_choice(found)) for t, found in rows]),
    "Label Studio CSV": lambda rows: table([studio_flat(t, topic=studio_choice(found)) for t, found in rows]),
    "Label Studio TSV": lambda rows: table([studio_flat(t, topic=studio_choice(found)) for t, found in rows], "\t"),
    "doccano JSONL": lambda rows: jsonl({"id": 1, "text": t, "label": found, "Comments": []} for t, found in rows),
    "doccano CSV": lambda rows: table([{"id": 1, "text": t, "label": "#".join(f), "Comments": []} for t, f in rows]),
    "Prodigy JSONL": lambda rows: jsonl({"text": t, "accept": f, "answer": "accept", "_task_hash": 1} for t, f in rows),
    "spaCy JSONL": lambda rows: jsonl({"text": t, "cats": cats(found)} for t, found in rows),
    "spaCy JSON": lambda rows: json.dumps([[t, {"cats": cats(found)}] for t, found in rows]),
    "spaCy version-2 JSON": lambda rows: json.dumps([spacy_2(*row) for row in rows]),
    "spaCy SPACY": doc_bin,
}


def file_name(kind):
    return f"export.{kind.split()[-1].lower().removesuffix('-min')}"


def rows_of(source, overrides, folder):
    config = load_config(source, overrides)
    rows = dataset.read(config, get_task(config.task), Targets(), folder).source
    return rows.sort_by("source_row").to_pylist()


@pytest.mark.parametrize("kind", CLASSIFIED)
def test_an_export_is_the_plain_table(save, kind):
    for rows in (TICKETS, SEVERAL):
        plain = jsonl({"text": text, "label": found if rows is SEVERAL else found[0]} for text, found in rows)
        found = check(save(file_name(kind), CLASSIFIED[kind](rows)))
        assert found.labels == Counter(label for _, labels in rows for label in labels)
        assert found.fingerprint == check(save("plain.jsonl", plain)).fingerprint
        assert kind.startswith(found.formats[0].split(",")[0])


def rasa_markup(rows):
    return [(intent, f"{text[:start]}[{text[start:end]}](city){text[end:]}") for text, intent, start, end in rows]


def studio_span(text, start, end):
    return {"start": start, "end": end, "text": text[start:end], "labels": ["city"]}


TAGGED = {
    "Label Studio JSON": lambda rows: json.dumps(
        [studio_task(t, ("goal", {"choices": [i]}), ("marks", studio_span(t, s, e))) for t, i, s, e in rows]
    ),
    "Label Studio TSV": lambda rows: table(
        [studio_flat(t, goal=i, marks=[studio_span(t, s, e)]) for t, i, s, e in rows], "\t"
    ),
    "doccano JSONL": lambda rows: jsonl({"text": t, "cats": [i], "entities": [[s, e, "city"]]} for t, i, s, e in rows),
    "Prodigy JSONL": lambda rows: jsonl(
        {"text": t, "label": i, "spans": [{"start": s, "end": e, "label": "city"}], "answer": "accept", "_view_id": "x"}
        for t, i, s, e in rows
    ),
    "spaCy JSON": lambda rows: json.dumps(
        [[t, {"cats": {"book": 0, "cancel": 0, i: 1}, "entities": [[s, e, "city"]]}] for t, i, s, e in rows]
    ),
    "Rasa JSON": lambda rows: json.dumps(
        {
            "rasa_nlu_data": {
                "regex_features": [],
                "common_examples": [
                    {"text": t, "intent": i, "entities": [{"start": s, "end": e, "entity": "city"}]}
                    for t, i, s, e in rows
                ],
            }
        }
    ),
    "Rasa YML": lambda rows: (
        "version: '3.1'\nnlu:\n- synonym: NYC\n  examples: |\n    - New York\n"
        + "".join(f"- intent: {intent}\n  examples: |\n    - {text}\n" for intent, text in rasa_markup(rows))
    ),
    "Rasa MD": lambda rows: "".join(f"## intent:{intent}\n- {text}\n\n" for intent, text in rasa_markup(rows)),
}


def frames(source, folder):
    rows = rows_of(source, SLOT_TASK, folder)
    return [(row["text"], row["label"], *json.loads(row["slots"])[0]) for row in rows]


@pytest.mark.parametrize("kind", TAGGED)
def test_intents_and_slots(save, tmp_path, kind):
    source = save(file_name(kind), TAGGED[kind](utterances("😀 ")))
    assert frames(source, tmp_path) == [(*row, "city") for row in utterances("😀 ")]
    assert check(source).labels == {"book": 30, "cancel": 30}


def test_a_role_is_part_of_a_rasa_slots_name(save, tmp_path):
    source = save(
        "nlu.yml", 'nlu:\n- intent: go\n  examples: |\n    - from [Oslo]{"entity": "city", "role": "start"}\n'
    )
    assert frames(source, tmp_path) == [("from Oslo", "go", 5, 9, "city.start")]


@pytest.mark.parametrize("states_text", [True, False])
def test_offsets_in_utf16_units_are_converted(save, tmp_path, states_text):
    records = []
    for text, intent, start, end in utterances("😀😀 "):
        shift = text.count("😀")
        slot = {"start": start + shift, "end": end + shift, "label": "city"}
        records.append(
            {"text": text, "intent": intent, "slots": [slot | {"text": text[start:end]} if states_text else slot]}
        )
    source = save("a.jsonl", jsonl(records))
    assert frames(source, tmp_path) == [(*row, "city") for row in utterances("😀😀 ")]
    assert any("UTF-16" in warning and "30 rows" in warning for warning in check(source, SLOT_TASK).warnings)


def test_what_label_studio_marks_is_left_out_and_counted_but_is_no_damage(save):
    def task(text, labels, **more):
        return studio_task(text, ("topic", {"choices": labels}), **more)

    predicted = [task(f"Only a guess {n}", ["guess"]) for n in range(50)]
    tasks = [task(*row) for row in TICKETS] + [task(f"Skip {n}", ["wrong"], was_cancelled=True) for n in range(40)]
    tasks += [found | {"annotations": [], "predictions": found["annotations"]} for found in predicted]
    found = check(save("a.json", json.dumps(tasks)))
    assert (found.labels, found.dropped) == (dict.fromkeys(TOPICS, 20), {"skipped": 40, "unlabelled": 50})
    assert found.splits


def prodigy(labels_and_answers):
    return jsonl(
        {"text": f"Ticket {n} of the day", "label": label, "answer": answer, "_input_hash": n}
        for n, (label, answer) in enumerate(labels_and_answers)
    )


def test_prodigy_counts_only_accepted_labels(save):
    answers = [(label, answer) for label in TOPICS for answer in ["accept"] * 10 + ["reject"] * 9 + ["ignore"]]
    found = check(save("a.jsonl", prodigy(answers)))
    assert (found.labels, found.dropped) == (dict.fromkeys(TOPICS, 10), {"rejected": 27, "ignored": 3})


def test_prodigy_asked_of_one_label_gives_yes_and_no(save):
    found = check(
        save("a.jsonl", prodigy([("spam", "accept")] * 40 + [("spam", "reject")] * 20 + [("spam", "ignore")]))
    )
    assert (found.labels, found.positive) == ({"not spam": 20, "spam": 40}, "spam")


def test_an_export_without_a_labelled_row_says_so(save):
    with pytest.raises(UserError, match="Prodigy with no labelled row: 3 rejected"):
        check(save("a.jsonl", prodigy([(label, "reject") for label in TOPICS])))


def test_a_damaged_export_names_its_row(save):
    tasks = [studio_task(text, ("topic", {"choices": labels})) for text, labels in TICKETS]
    del tasks[7]["annotations"][0]["result"][0]["value"]
    with pytest.raises(UserError, match=r"a\.json, row 8 looks like an export of Label Studio"):
        check(save("a.json", json.dumps(tasks)))


def test_tables_that_only_look_like_exports_stay_as_they_are(save):
    quiz = [{"text": text, "label": labels[0], "answer": "reject"} for text, labels in TICKETS]
    languages = [{"text": text, "label": ["C#", "F#", "Go"][n % 3]} for n, (text, _) in enumerate(TICKETS)]
    assert check(save("quiz.jsonl", jsonl(quiz))).labels == dict.fromkeys(TOPICS, 20)
    found = check(save("languages.csv", table(languages)))
    assert found.labels == {"C#": 20, "F#": 20, "Go": 20}
    assert not [warning for warning in found.warnings if "join" in warning]


def test_objects_and_combinations_never_silently_become_classes(save):
    objects = [{"text": text, "label": {"name": labels[0]}} for text, labels in TICKETS]
    for name, content in (("a.jsonl", jsonl(objects)), ("a.csv", table(objects))):
        with pytest.raises(UserError, match="holds objects"):
            check(save(name, content))
    joined = check(save("b.csv", table([{"text": text, "label": "#".join(labels)} for text, labels in SEVERAL])))
    assert any('data.label_separator="#"' in warning for warning in joined.warnings)


PARTS = {"train": TICKETS[:42], "val": TICKETS[42:48], "test": TICKETS[48:]}
SIZES = {"train": 42, "validation": 6, "test": 12}


def test_parallel_files_with_a_mapping(save, tmp_path):
    for split, rows in PARTS.items():
        save(f"set/{split}_text.txt", "".join(f"{text}\r\n" for text, _ in rows))
        save(f"set/{split}_labels.txt", "".join(f"{TOPICS.index(labels[0])}\n" for _, labels in rows))
    save("set/mapping.txt", "".join(f"{number}\t{name}\n" for number, name in enumerate(TOPICS)))
    found = check(tmp_path / "set")
    assert (found.labels, found.splits) == (dict.fromkeys(TOPICS, 14), SIZES)
    assert found.examples[1] == {"text": TICKETS[1][0], "answer": "delivery"}

    save("set/test_labels.txt", "0\n" * 11)
    with pytest.raises(UserError, match=re.escape("test_labels.txt has 11 lines, but test_text.txt has 12")):
        check(tmp_path / "set")


def test_splits_as_keys(save):
    keys = {split: [[text, labels[0]] for text, labels in rows] for split, rows in PARTS.items()}
    keys["oos_train"] = [[f"What is {n} times two", "other"] for n in range(5)]
    found = check(save("a.json", json.dumps(keys)))
    assert (found.labels, found.splits) == (dict.fromkeys(TOPICS, 14) | {"other": 5}, SIZES | {"train": 47})


def test_cells_in_single_quotes(read, rows):
    cells = [("it's late; again", "a"), ('say "no"', "b"), ("plain", "a")] * 5
    out = io.StringIO()
    csv.writer(out, delimiter=";", quotechar="'").writerows([("text", "label"), *cells])
    found = read("a.csv", out.getvalue())
    assert (rows(found), found.notes) == (cells, [])


@pytest.mark.parametrize("flat", [False, True])
def test_an_empty_form_is_no_label_or_still_to_do(save, flat):
    def checked(rows):
        texts = [f"Nothing to say {n} times" for n in range(20)]
        if flat:
            records = [studio_flat(text, topic=studio_choice(labels)) for text, labels in rows]
            return check(save("a.csv", table(records + [studio_flat(text, topic="") for text in texts])))
        tasks = [studio_task(text, ("topic", {"choices": labels})) for text, labels in rows]
        return check(save("a.json", json.dumps(tasks + [studio_task(text) for text in texts])))

    assert [(found.rows, found.dropped) for found in map(checked, (TICKETS, SEVERAL))] == [
        (60, {"unlabelled": 20}),
        (80, {}),
    ]


def test_several_labels_in_any_split_make_an_export_multi_label(save):
    export = CLASSIFIED["Label Studio JSON"]
    found = check(save("a.json", export(TICKETS[:48])), {"data.test": save("b.json", export(SEVERAL[48:]))})
    assert found.splits["test"] == 12


def test_plain_tables_keep_their_labels_and_their_positive_class(save):
    labels = ["Priority #1", "Priority #2", "C# bug"]
    commented = [{"id": n, "text": text, "label": labels[n % 3], "Comments": ""} for n, (text, _) in enumerate(TICKETS)]
    assert check(save("a.csv", table(commented))).labels == dict.fromkeys(labels, 20)
    scored = [{"text": text, "label": labels[0], "cats": {"a": 0.9, "b": 0.1}} for text, labels in TICKETS]
    assert check(save("b.jsonl", jsonl(scored))).label == "label"
    solved = [{"text": text, "label": "solved" if n % 3 else "not solved"} for n, (text, _) in enumerate(TICKETS)]
    assert check(save("c.csv", table(solved))).positive == "not solved"


def test_labels_that_are_all_combinations_get_the_warning_too(save):
    rows = [{"text": text, "label": ["a#b", "b#c", "a#c"][n % 3]} for n, (text, _) in enumerate(TICKETS)]
    assert any("data.label_separator" in warning for warning in check(save("a.csv", table(rows))).warnings)


def test_each_pair_of_files_takes_its_nearest_mapping(save, tmp_path):
    for folder in ("a", "b"):
        save(f"set/{folder}/text.txt", f"The text of {folder}\n")
        save(f"set/{folder}/labels.txt", "0\n")
    save("set/mapping.txt", "0\tfar\n")
    save("set/b/mapping.txt", "0\tnear\n")
    assert [row["answer"] for row in check(tmp_path / "set").examples] == ["far", "near"]


def test_keys_of_texts_and_of_labels_are_no_splits(save):
    keys = {f"{split}_{kind}": ["one two"] * size for split, size in SIZES.items() for kind in ("texts", "labels")}
    with pytest.raises(UserError, match="not clearly its columns"):
        check(save("a.json", json.dumps(keys)), {"task": "masked-lm"})


@pytest.mark.parametrize("kind", ["Label Studio CSV", "doccano CSV"])
def test_a_header_in_capitals(save, kind):
    header, _, rows = CLASSIFIED[kind](SEVERAL).partition("\n")
    assert check(save("a.csv", f"{header.upper()}\n{rows}")).labels == dict.fromkeys(TOPICS, 20) | {"urgent": 15}


def test_rasa_yaml_with_old_line_ends(save):
    assert check(save("nlu.yml", TAGGED["Rasa YML"](utterances()).replace("\n", "\r"))).rows == 60
