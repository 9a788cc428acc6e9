import gzip
import json

import numpy as np
import pytest

from textmill.data import dataset
from textmill.data.spec import Targets
from textmill.pipelines import check
from textmill.runtime.errors import UserError
from textmill.tasks import get_task
from textmill.tasks.causal_lm.rows import piece_starts
from textmill.tasks.loading import example_config, load_config

TASK = get_task("causal-lm")


def verse(lines, seed=0):
    random, words = np.random.default_rng(seed), ["perché,", "città", '"così"', "più;", "a\tb", "caffè"]
    return "".join(" ".join(random.choice(words, 8)) + "\n" * random.integers(1, 4) for _ in range(lines))


def prepared(file, content, overrides=()):
    file.write_bytes(content.encode() if isinstance(content, str) else content)
    config = load_config(file, {"task": "causal-lm", **dict(overrides)})
    reading = dataset.read(config, TASK, Targets(), file.parent)
    return dataset.prepare(config, reading, Targets())


def texts(data):
    return ["".join(data.splits[split]["text"].to_pylist()) for split in dataset.SPLITS]


def pieces(text):
    starts = piece_starts(text)
    return [text[start:end] for start, end in zip(starts, [*starts[1:], None], strict=True)]


@pytest.mark.parametrize(
    "text", [verse(800), verse(800).replace("\n", " "), "語" * 200_000, "same\n" * 40_000], ids=range(4)
)
def test_the_split_is_contiguous_and_loses_no_character(tmp_path, text):
    parts = texts(prepared(tmp_path / "book.txt", text))
    assert "".join(parts) == text
    assert [len(part) / len(text) for part in parts] == pytest.approx([0.9, 0.05, 0.05], abs=0.006)


def test_a_split_with_its_own_source_is_not_cut_from_train(tmp_path):
    (tmp_path / "test.txt").write_text(verse(20, seed=1), encoding="utf-8")
    keys = {"data.test": tmp_path / "test.txt", "data.validation_share": 0.2}
    train, validation, test = texts(prepared(tmp_path / "book.txt", verse(400), keys))
    assert (train + validation, test) == (verse(400), verse(20, seed=1))
    assert len(validation) / len(verse(400)) == pytest.approx(0.2, abs=0.01)


def test_encoding_line_ends_and_packing_change_nothing(tmp_path):
    text = verse(200)
    forms = [text, text.encode("cp1252"), text.replace("\n", "\r\n").encode("utf-16"), gzip.compress(text.encode())]
    assert len({prepared(tmp_path / "book.txt", form).digest for form in forms}) == 1


def test_the_rows_of_a_table_are_joined_in_order(tmp_path):
    lines = verse(200).splitlines()
    table = "".join(json.dumps({"id": number, "body": line}) + "\n" for number, line in enumerate(lines))
    assert "".join(texts(prepared(tmp_path / "book.jsonl", table))) == "\n".join(lines)


def test_text_gives_the_same_pieces_after_the_corpus_has_grown_at_both_ends():
    before = pieces(verse(400))
    assert len(set(before) - set(pieces(verse(33, seed=1) + verse(400) + verse(50, seed=2)))) <= 3 < len(before) / 30


def test_cuts_never_change():
    assert piece_starts("".join(f"Line number {number} of a text.\n" for number in range(24))) == [
        0,
        149,
        199,
        275,
        353,
        535,
        587,
    ]


def test_held_out_text_that_is_new_or_repeated_gets_a_warning(tmp_path):
    warnings = " ".join(prepared(tmp_path / "book.txt", verse(100) * 4 + "€").warnings)
    assert "test text has characters that training lacks: '€'" in warnings
    assert "100% of the validation text is also in train" in warnings


@pytest.mark.parametrize(
    ("content", "keys", "message"),
    [
        (verse(4), {}, "shorter than a block.*\n.*model.scratch.block_size"),
        ("A few words.", {"model.scratch.block_size": 4}, "too short to leave any text for validation"),
        (" \n\n", {}, "data.train has no text"),
        ("", {}, "data.train has no text"),
        (b"\x89PNG\0\0\0\x01" * 9, {}, "neither text nor a table"),
    ],
    ids=range(5),
)
def test_a_corpus_that_cannot_be_trained_on_is_refused(tmp_path, content, keys, message):
    with pytest.raises(UserError, match=message):
        prepared(tmp_path / "book.txt", content, keys)


def test_the_bundled_example_has_enough_test_text_to_be_judged():
    found = check(example_config("characters"))
    assert found.warnings == [] and found.splits["test"] >= 20
