import json
import shutil

import pytest

from support.mill import QUICK
from support.rows import WORDS, make_rows
from support.tiny import save_tiny_model
from textmill.components import encode, shard, tokenize
from textmill.data.spill import load_rows
from textmill.jobs.records import Tokens, Trial
from textmill.runtime.errors import UserError
from textmill.steps.context import step_context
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


def new_rows_if_all_are_right(mill, overrides):
    """Tokenizes, checks each split against the model's own encoding, and returns how many rows were new."""
    entry = mill.store.require(tokens(mill, overrides).entry)
    with step_context("tokenize", mill.job.id, 2) as context:
        folder, spec = context.fetch(entry.key), context.spec
        for split in ("train", "validation", "test"):
            own = spec.task.model_class().encode(
                load_tokenizer(folder / "tokenizer"), context.rows(split), spec.card, split
            )
            assert load_rows(folder / f"{split}.arrow").to_pydict() == own.to_pydict()
    return entry.facts["new_rows"]


@pytest.mark.parametrize(
    ("labels", "later_labels", "overrides"),
    [
        (("a", "c"), ("b", "c"), {}),
        (("1", "2"), ("7", "9"), {"task": "regress"}),
        (("a", "b"), ("a", "b"), {"task": "masked-lm", "model.max_length": 8}),
    ],
    ids=["a new class", "another mean", "several windows for a row"],
)
def test_only_new_rows_are_tokenized(mill, labels, later_labels, overrides):
    first = [(text, labels[label == "positive"]) for text, label in make_rows(400)]
    later = [(f"later {text}", later_labels[label == "positive"]) for text, label in make_rows(30)]
    mill.write(first)
    assert new_rows_if_all_are_right(mill, overrides) == len(set(first))
    mill.write(later + first[:20:-1])
    assert new_rows_if_all_are_right(mill, overrides | {"name": "other"}) == 30


def test_text_that_is_put_before_a_running_text_leaves_its_other_pieces_tokenized(mill):
    mill.config_file.write_text("{task: causal-lm, data: {train: rows.csv}, model: {scratch: {block_size: 16}}}")
    mill.write(make_rows(400))
    all_pieces = new_rows_if_all_are_right(mill, {})
    mill.write(make_rows(8, seed=1) + make_rows(400))
    assert 0 < new_rows_if_all_are_right(mill, {}) < all_pieces / 10


def test_shares_cover_the_new_rows_once_and_few_rows_make_no_share(mill):
    job = mill.snapshot()
    assert shard.shard(job) == []
    shares = shard.shard(job, 3, 0.002)
    assert len(shares) == 3
    for share in [*shares, shares[0]]:  # as a retry does
        encode.encode(share)
    parts = [key.rpartition("/")[0] for key in mill.store.backend.keys("parts") if key.endswith("manifest.json")]
    assert sum(mill.store.require(key).facts["rows"] for key in parts) == 400
    assert shard.shard(job, 3, 0.002) == []
    assert new_rows_if_all_are_right(mill, {}) == 0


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
