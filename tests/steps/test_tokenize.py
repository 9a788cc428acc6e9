import json
import shutil

import pytest

from support.mill import QUICK
from support.rows import WORDS, make_rows
from support.tiny import save_tiny_model
from textmill.components import tokenize
from textmill.data.spill import load_rows
from textmill.jobs.records import Tokens, Trial
from textmill.runtime.errors import UserError
from textmill.training.encoding import load_tokenizer


def tokens(mill, overrides=()):
    mill.tokenize(overrides)
    return mill.job.load(Tokens)


def test_the_cache_follows_what_determines_the_tokens_and_nothing_else(mill, tmp_path):
    assert tokens(mill).cache == "miss"
    assert tokens(mill, {"train.learning_rate": 0.1, "name": "other"}).cache == "hit"
    mill.write(make_rows(400)[::-1])
    assert tokens(mill).cache == "hit"
    assert tokens(mill, {"model.max_length": 15}).cache == "miss"
    assert tokens(mill, {"data.max_train_rows": 50}).cache == "miss"
    assert tokens(mill, {"model.name": save_tiny_model(tmp_path / "other", WORDS[::-1])}).cache == "miss"
    mill.write([("one changed cell", "negative"), *make_rows(400)[1:]])
    assert tokens(mill).cache == "miss"


def test_rows_are_stored_unpadded_beside_the_tokenizer_and_cut_ones_are_counted(mill):
    found = tokens(mill, {"model.max_length": 9})
    assert found.truncated == sum(len(text.split()) + 2 > 9 for text, _ in make_rows(400)) / 400
    folder = mill.store.fetch(found.entry, mill.folder)
    ids = load_rows(folder / "train.arrow")["input_ids"].to_pylist()
    assert {len(row) for row in ids} == {6, 7, 8, 9}
    assert load_tokenizer(folder / "tokenizer").pad_token_id not in {token for row in ids for token in row}


def test_a_damaged_entry_is_rebuilt(mill):
    (mill.store.fetch(tokens(mill).entry, mill.folder) / "train.arrow").write_bytes(b"oops")
    assert [tokens(mill).cache, tokens(mill).cache] == ["miss", "hit"]


def test_a_model_without_a_tokenizer_is_refused(mill, tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model, tmp_path / "bare", ignore=shutil.ignore_patterns("tokenizer*", "vocab*"))
    with pytest.raises(UserError, match="tokenizer"):
        tokens(mill, {"model.name": folder})


def test_a_trial_that_the_store_has_is_not_handed_out_again(mill):
    mill.select(QUICK | {"sweep.train.seed": [1]})
    job = mill.snapshot(QUICK | {"sweep.train.seed": [1, 2]})
    assert [json.loads(trial)["trial"] for trial in tokenize.tokenize(job)] == [0, 1]
    assert [json.loads(trial)["trial"] for trial in tokenize.tokenize(job, skip_finished=True)] == [1]
    assert mill.job.load(Trial, 0).best_step == 2
