import math

import numpy as np
import pyarrow as pa
import pytest
import torch
from transformers import AutoTokenizer

from support.tiny import recipe_of
from textmill.data.spec import Targets
from textmill.data.spill import load_rows, save_rows
from textmill.evaluation.metrics import score
from textmill.runtime.errors import UserError
from textmill.tasks import get_task
from textmill.tasks.card import ModelCard
from textmill.tasks.causal_lm import windows
from textmill.tasks.model import TrainSetup
from textmill.training.encoding import load_tokenizer
from textmill.training.scoring import score_test_rows
from textmill.training.trainer import Trainer

TASK = get_task("causal-lm")
BLOCK = 16
CARD = ModelCard("causal-lm", BLOCK, options={"pretrained": False})
RAW = pa.table({"text": ["La città è più bella", "\ndi sera,", "\n\nperché il vento cala sul porto.\n"]})
TEXT = "".join(RAW["text"].to_pylist())


def trainer_in(folder, **train):
    scratch = {"n_layer": 1, "n_head": 2, "n_embd": 16, "block_size": BLOCK, "dropout": 0}
    config = TASK.config(
        name="t", data={"train": "-"}, model={"scratch": scratch}, train={"precision": "fp32", **train}
    )
    model_class = TASK.model_class()
    tokenizer = model_class.build_tokenizer(folder, RAW, CARD)
    save_rows(folder / "train.arrow", model_class.encode(tokenizer, RAW, CARD, "train"))
    rows = load_rows(folder / "train.arrow")
    torch.manual_seed(0)
    return Trainer(
        model_class.load(folder, tokenizer, CARD, TrainSetup(rows, config)), recipe_of(config), rows, rows, dict
    )


def scored(learner, raw):
    outputs = score_test_rows(learner, TASK.model_class().encode(learner.tokenizer, raw, CARD, "test"), "", fast=True)
    return outputs, TASK.statistics(outputs, raw, CARD, Targets())


def test_the_saved_tokenizer_round_trips_every_character(tmp_path):
    text = "a  b .\t\n\r\x00 \xa0e\u0301é ﬁ 😀語 <unk> n't ##▁Ġ\ufeff "
    windows.character_tokenizer(set(text)).save_pretrained(tmp_path)
    trainer_in(tmp_path).model.config.save_pretrained(tmp_path)
    load_tokenizer(tmp_path).save_pretrained(tmp_path)
    tokenizer = AutoTokenizer.from_pretrained(tmp_path)
    assert tokenizer.convert_ids_to_tokens(list(range(len(tokenizer)))) == [*sorted(set(text)), "<unk>"]
    assert len(tokenizer.encode(text)) == len(text) and tokenizer.decode(tokenizer.encode(text)) == text
    assert tokenizer.encode("QZ") == [tokenizer.unk_token_id] * 2


def test_windows_start_anywhere_in_one_memory_mapped_array(tmp_path):
    trainer = trainer_in(tmp_path, batch_size=600)
    learner, rows = trainer.learner, load_rows(tmp_path / "train.arrow")
    allocated = pa.total_allocated_bytes()
    tokens = windows.token_array(rows)
    assert pa.total_allocated_bytes() == allocated and not tokens.chunk(0).to_numpy().flags.owndata
    drawn = learner.sample(rows, np.random.default_rng(0))
    assert len(drawn) == 600 and drawn == learner.sample(rows, np.random.default_rng(0))
    pairs = {
        tuple(learner.tokenizer.decode(row[name]) for name in ("input_ids", "labels")) for row in drawn.to_pylist()
    }
    assert pairs == {(TEXT[n : n + BLOCK], TEXT[n + 1 : n + BLOCK + 1]) for n in range(len(TEXT) - BLOCK)}


@pytest.mark.parametrize("micro_batch_size", [None, 1, 3])
def test_micro_batches_of_unequal_lengths_give_the_stock_models_loss_and_gradient(tmp_path, micro_batch_size):
    trainer = trainer_in(tmp_path, micro_batch_size=micro_batch_size)
    model, lengths = trainer.model, [2, 16, 3, 2, 11]
    lines = [trainer.learner.sampler.tokens[start : start + length].to_pylist() for start, length in enumerate(lengths)]
    labels = torch.tensor([line + [-100] * (BLOCK - len(line)) for line in lines])
    stock = model(input_ids=labels.clamp(min=0), attention_mask=labels >= 0, labels=labels).loss
    whole = torch.autograd.grad(stock, list(model.parameters()))
    drawn = pa.Table.from_pylist([{"input_ids": ids[:-1], "labels": ids[1:], "length": len(ids) - 1} for ids in lines])
    trainer.learner.sample = lambda rows, random: drawn
    torch.testing.assert_close(trainer.compute_gradients(model, np.arange(1)), stock.detach())
    torch.testing.assert_close([weight.grad for weight in model.parameters()], list(whole), atol=1e-6, rtol=1e-4)


def test_evaluation_scores_every_character_once_and_keeps_no_logits(tmp_path):
    learner = trainer_in(tmp_path).learner
    outputs, statistics = scored(learner, RAW)
    assert {values.shape for values in outputs.values()} == {(math.ceil(len(TEXT) / BLOCK), BLOCK)}
    assert statistics["tokens"].tolist() == [len(text) for text in RAW["text"].to_pylist()]
    tokens = torch.tensor(learner.tokenizer.encode("\n" + TEXT))
    logits = torch.cat([learner.model(window[None]).logits[0] for window in tokens[:-1].split(BLOCK)])
    losses = torch.nn.functional.cross_entropy(logits, tokens[1:], reduction="none").detach()
    by_piece = [float(piece.sum()) for piece in losses.split(statistics["tokens"].tolist())]
    assert statistics["nats"] == pytest.approx(by_piece)
    bits = float(losses.sum()) / math.log(2)
    assert score(TASK.metrics(Targets()).all, statistics)["bits_per_byte"] == pytest.approx(bits / len(TEXT.encode()))


def test_unknown_characters_cost_their_size(tmp_path):
    _, statistics = scored(trainer_in(tmp_path).learner, pa.table({"text": ["è più", "語 la 😀Z"]}))
    assert statistics["unknown_bytes"].tolist() == [0, 8]
    bits = statistics["nats"].sum() / math.log(2) + 64
    assert score(TASK.metrics(Targets()).all, statistics)["bits_per_character"] == pytest.approx(bits / 12)


def test_too_few_tokens_for_a_window_are_refused(tiny_model):
    with pytest.raises(UserError, match="shorter than a block: it leaves 2 tokens"):
        TASK.model_class().encode(load_tokenizer(tiny_model), pa.table({"text": ["good bad"]}), CARD, "train")


def test_an_encoder_is_refused(tiny_model):
    with pytest.raises(UserError, match="sees the tokens that it should predict"):
        TASK.model_class().open(tiny_model, CARD).infer(RAW, CARD, "")
