import json
import random

import numpy as np
import pyarrow as pa
import pytest
import torch
import transformers
from seqeval.metrics import classification_report

from support.rows import make_tagged, write_conll
from textmill import pipelines
from textmill.data.spec import Targets
from textmill.evaluation.metrics import score
from textmill.jobs.records import Selection, Trial
from textmill.runtime.errors import UserError
from textmill.tasks import get_task
from textmill.tasks.card import ModelCard
from textmill.tasks.ner.windows import cut_into_windows, tag_window
from textmill.tasks.tagging.spans import spans_from_tags
from textmill.tasks.tagging.tags import tag_names
from textmill.tasks.tagging.words import token_spans, word_spans
from textmill.training.encoding import load_tokenizer

TASK = {"task": "ner"}


def spans_of(tokens, tags):
    return [tuple(span) for span in spans_from_tags(token_spans(" ".join(tokens)), tags)]


def found_in(prediction):
    return [(entity["start"], entity["end"], entity["label"]) for entity in prediction["entities"]]


def outputs_of(tags):
    """For rows of one-letter words, given each word's tag under each penalty."""
    words = [[(2 * place, 2 * place + 1) for place in range(len(row))] for row in tags]
    ones = np.ones(len(tags))
    return {
        "row": np.arange(len(tags)),
        "words": np.array(words),
        "tags": np.array(tags),
        "nats": ones,
        "known_words": ones,
    }


@pytest.mark.parametrize(
    ("select", "expected"), [({}, 1), ({"metric": "recall"}, 3), ({"outside_penalty": False}, None)]
)
def test_validation_decides_how_readily_a_word_is_marked(select, expected):
    chances = [0.9, 0.4, 0.05, 0.06, 0.07, 0.08]  # of B-a, where the first three words are entities
    logits = torch.tensor([[1 - chance, chance, 1e-9] for chance in chances]).log()
    tags = [
        [word.tag for word in tag_window(logits.numpy(), range(6), range(6), True, penalty, None)]
        for penalty in range(4)
    ]
    assert np.sum(tags, axis=1).tolist() == [1, 2, 2, 6]
    task, rows = get_task("ner"), pa.table({"answer": ['[[0, 1, "a"], [2, 3, "a"], [4, 5, "a"]]']})
    config = task.config(name="t", data={"train": "unused"}, select=select)
    card, _ = task.calibrate(outputs_of([np.transpose(tags)]), rows, ModelCard("ner", 8, ["a"]), Targets(["a"]), config)
    assert card.options.get("outside_penalty") == expected


@pytest.mark.parametrize("places", ["BI", "BIES"])
def test_scores_are_seqevals_even_for_tags_in_a_wrong_order(places):
    draw, types = random.Random(0), ["a", "b", "c"]
    names = tag_names(types)
    true = [draw.choices(["O", *(f"{place}-{name}" for name in types for place in places)], k=6) for _ in range(200)]
    given = [[tag if tag in names and draw.random() < 0.8 else draw.choice(names) for tag in row] for row in true]
    rows = pa.table({"answer": [json.dumps(spans_of("wwwwww", tags)) for tags in true]})
    outputs = outputs_of([[[names.index(tag)] for tag in row] for row in given])
    task, targets = get_task("ner"), Targets(types)
    statistics = task.statistics(outputs, rows, ModelCard("ner", 8, types), targets)

    ours = task.figures(statistics, targets).per_class | {"micro avg": score(task.metrics(targets).all, statistics)}
    theirs = classification_report(true, given, output_dict=True)
    for name in [*types, "micro avg"]:
        expected = [theirs[name][key] for key in ("precision", "recall", "f1-score")]
        assert [ours[name][key] for key in ("precision", "recall", "f1")] == pytest.approx(expected)
        assert 0.1 < expected[2] < 0.9


@pytest.mark.parametrize("words", [0, 1, 14, 15, 16, 23, 100])
def test_windows_tag_each_word_once_and_with_context(tiny_model, words):
    tokenizer = load_tokenizer(tiny_model)
    text = "  ".join(["good", "bad", "dull"][number % 3] for number in range(words))
    (windows,) = cut_into_windows(tokenizer, [text], 16)
    places = [place for window in windows for place in zip(window["word_starts"], window["word_ends"], strict=True)]
    assert places == word_spans(text)
    for window in windows:
        tokens = tokenizer.convert_ids_to_tokens(window["input_ids"])
        assert (tokens[0], tokens[-1], len(tokens)) == ("[CLS]", "[SEP]", min(16, words + 2))
        for token, start, end in zip(window["word_tokens"], window["word_starts"], window["word_ends"], strict=True):
            assert tokens[token] == text[start:end]
            assert token - 1 >= min(2, len(text[:start].split()))
            assert len(tokens) - 2 - token >= min(2, len(text[end:].split()))


def test_entities_that_end_inside_a_token_get_a_warning(tiny_model, capsys):
    encode, card = get_task("ner").model_class().encode, ModelCard("ner", 16, ["a"])
    for end, is_inside in [(7, False), (5, True)]:  # "w12" is one token, and two words
        encode(
            load_tokenizer(tiny_model), pa.table({"text": ["bad w12"], "answer": [f'[[0, {end}, "a"]]']}), card, "train"
        )
        assert ("inside a word or a token" in capsys.readouterr().err) == is_inside


def test_it_learns_and_tags_a_text_of_any_length(mill):
    rows = make_tagged(460)
    long_row = tuple([item for row in rows[:30] for item in row[part]] for part in (0, 1))
    test_rows = [long_row, *rows[30:60]]
    keys = TASK | {
        "data.train": write_conll(mill.folder / "train.conll", rows[60:]),
        "data.test": write_conll(mill.folder / "test.conll", test_rows),
    }
    weak = mill.run(keys | {"train.max_steps": 8, "gate.enabled": False})
    penalty = mill.job.load(Selection).card.options["outside_penalty"]
    result = mill.run(
        keys | {"train.epochs": 8, "train.learning_rate": 0.005, "select.metric": "loss", "gate.metric": "f1"}
    )
    assert (result.decision, result.comparison.other, result.truncated) == ("promoted", weak.metrics["f1"], 0)
    assert result.metrics["f1"] == 1
    assert mill.job.load(Trial, 0).hardware["forward"] == "packed, by_row"
    assert '<mark class="right">' in mill.report_file.read_text()

    texts = [" ".join(tokens) for tokens, _ in test_rows]
    assert list(map(found_in, pipelines.predict("reviews", texts))) == [spans_of(*row) for row in test_rows]
    empty, odd = pipelines.predict("reviews", ["", "😀\tw1 \n GOOD  w0 w3"])
    assert empty == {"entities": []}
    assert odd["entities"][-1] == {
        "label": "praise",
        "start": 7,
        "end": 15,
        "text": "GOOD  w0",
        "score": pytest.approx(1, abs=0.2),
    }
    unsure = pipelines.predict("reviews/1", texts)
    marked = {(row, span) for row, found in enumerate(unsure) for span in found_in(found)}
    true = {(row, span) for row, own in enumerate(test_rows) for span in spans_of(*own)}
    assert 0 < 2 * len(marked & true) / (len(marked) + len(true)) == pytest.approx(weak.metrics["f1"])
    assert penalty
    pipelines.predict_file("reviews", keys["data.test"], mill.folder / "out.jsonl")
    first = json.loads((mill.folder / "out.jsonl").read_text().splitlines()[0])
    assert found_in({"entities": first["predicted_entities"]}) == spans_of(*long_row)
    assert pipelines.evaluate("reviews/1", keys["data.test"]).metrics == pytest.approx(weak.metrics, abs=1e-5)


def test_a_tagger_from_elsewhere_marks_what_transformers_pipeline_does(mill, tiny_model):
    def save(tags):
        torch.manual_seed(0)
        model = transformers.AutoModelForTokenClassification.from_pretrained(tiny_model, id2label=dict(enumerate(tags)))
        for part in (model, load_tokenizer(tiny_model)):
            part.save_pretrained(mill.folder / "theirs")
        return mill.folder / "theirs"

    with pytest.raises(UserError, match="no tags such as O"):
        pipelines.import_model("names", save(["LABEL_0", "LABEL_1"]), TASK)
    folder = save(["I-PRAISE", "B-blame", "O", "I-blame", "B-PRAISE"])
    assert pipelines.import_model("names", folder, TASK).labels == ["PRAISE", "blame"]

    rows = [(["good", "bad", *tokens[:4]], ["B-praise", "B-blame", *tags[:4]]) for tokens, tags in make_tagged(20)]
    texts = [" ".join(word for word in tokens if word.isalpha()) + " dull fine" for tokens, _ in rows]
    theirs = transformers.pipeline("ner", str(folder), aggregation_strategy="first")(texts)
    expected = [[(entity["start"], entity["end"], entity["entity_group"]) for entity in row] for row in theirs]
    assert any(expected)
    assert list(map(found_in, pipelines.predict("names", texts))) == expected
    assert "loss" not in pipelines.evaluate("names", write_conll(mill.folder / "a.conll", rows)).metrics
