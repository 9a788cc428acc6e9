import dataclasses

import numpy as np
import pyarrow as pa
import pytest
import torch
from transformers import AutoModelForSeq2SeqLM, BartConfig, BartForConditionalGeneration

from support.tiny import recipe_of
from textmill.data.spec import Targets
from textmill.evaluation.metrics import score
from textmill.runtime.errors import UserError
from textmill.tasks import get_task
from textmill.tasks.card import ModelCard
from textmill.tasks.model import TrainSetup
from textmill.tasks.seq2seq.generation import Rewriter
from textmill.training.encoding import load_tokenizer
from textmill.training.scoring import score_rows
from textmill.training.trainer import Trainer

TASK = get_task("seq2seq")
OPTIONS = {"prefix": "fix: ", "num_beams": 1, "max_new_tokens": 6}
CARD = ModelCard("seq2seq", 48, options=OPTIONS)
UNEQUAL = {
    "cat": ["the red dog " * 14],
    "we saw teh dog " * 10: ["a"],
    "teh cat .": ["the cat .", "the cat .", "a cat here ."],
    "dog": ["dog"],
}
ROWS = pa.table({"text": list(UNEQUAL), "references": list(UNEQUAL.values()), "style_vector": [[0.5]] * 4})
PAIRS = [(text, target) for text, found in UNEQUAL.items() for target in dict.fromkeys(found)]


def make_trainer(folder, model=None, **train):
    config = TASK.config(name="t", data={"train": "unused"}, model=model or {}, train={"precision": "fp32", **train})
    tokenizer, model_class = load_tokenizer(folder), TASK.model_class()
    rows = model_class.encode(tokenizer, ROWS, CARD, "train")
    loss = {"loss": TASK.metrics(Targets()).all["loss"]}

    def scorer(outputs):
        return score(loss, TASK.statistics(outputs, ROWS, CARD, Targets()))

    learner = model_class.load(folder, tokenizer, CARD, TrainSetup(rows, config))
    return Trainer(learner, recipe_of(config), rows, rows, scorer)


def stock_loss(learner, pairs):
    texts, targets = [f"fix: {text}" for text, _ in pairs], [target for _, target in pairs]
    batch = learner.tokenizer(texts, text_target=targets, padding=True, return_tensors="pt")
    batch["labels"][batch["labels"] == learner.tokenizer.pad_token_id] = -100
    return learner.model(**batch).loss


def gradient(model):
    return torch.cat([weight.grad.flatten() for weight in model.parameters()])


@pytest.mark.parametrize("micro_batch_size", [None, 1, 2])
def test_micro_batches_give_the_gradient_of_the_whole_batch(tiny_t5, micro_batch_size):
    trainer = make_trainer(tiny_t5, micro_batch_size=micro_batch_size)
    plain = stock_loss(trainer.learner, PAIRS)
    plain.backward()
    whole = gradient(trainer.model)
    trainer.model.zero_grad()
    torch.testing.assert_close(trainer.compute_gradients(trainer.model, np.arange(len(PAIRS))), plain.detach())
    torch.testing.assert_close(gradient(trainer.model), whole, atol=1e-6, rtol=1e-4)


def test_the_loss_is_computed_once_and_the_model_gets_no_other_columns(tiny_t5, monkeypatch):
    trainer, seen, calls, real = make_trainer(tiny_t5), [], [], torch.nn.functional.cross_entropy
    monkeypatch.setattr(torch.nn.functional, "cross_entropy", lambda *a, **k: calls.append(1) or real(*a, **k))
    trainer.model.register_forward_pre_hook(lambda _, __, inputs: seen.append(set(inputs)), with_kwargs=True)
    trainer.compute_gradients(trainer.model, np.arange(len(PAIRS)))
    trainer.evaluate()
    assert seen == [{"input_ids", "attention_mask", "labels", "use_cache"}] * 2
    assert len(calls) == 2


@pytest.mark.parametrize("ignore_keys", [None, ["loss", "logits"]])
def test_validation_always_reports_the_models_loss_and_keeps_no_logits(tiny_t5, ignore_keys):
    trainer = make_trainer(tiny_t5, micro_batch_size=2)
    expected = stock_loss(trainer.learner, PAIRS).item()
    assert trainer.evaluate(ignore_keys)[0] == {"loss": pytest.approx(expected, rel=1e-5)}
    assert {kept.shape for kept in score_rows(trainer.forward, trainer.train_rows, "fp32").values()} == {(len(PAIRS),)}


def test_each_test_row_has_its_own_loss_and_no_logits(tiny_t5, capsys):
    learner, outputs = make_trainer(tiny_t5).learner, TASK.model_class().open(tiny_t5, CARD).infer(ROWS, CARD, "Test")
    assert {kept.ndim for kept in outputs.values()} == {1}
    found = TASK.statistics(outputs, ROWS, CARD, Targets())
    expected = [stock_loss(learner, [pair for pair in PAIRS if pair[0] == text]).item() for text in UNEQUAL]
    np.testing.assert_allclose(found["loss_sum"] / found["tokens"], expected, rtol=1e-5)
    assert f"reached its limit in {found['unfinished'].sum()} rows" in capsys.readouterr().err


def test_training_says_how_many_pairs_it_cuts(tiny_t5, capsys):
    tokenizer = load_tokenizer(tiny_t5)
    pairs = TASK.model_class().encode(tokenizer, ROWS, dataclasses.replace(CARD, max_length=8), "train")
    assert pairs["truncated"].to_pylist() == [True, True, False, False, False]
    assert tokenizer.eos_token_id not in pairs["labels"][0].as_py()
    assert "first 8 tokens of 2 train pairs of 5" in capsys.readouterr().err


def test_freezing_leaves_the_decoder_to_train(tiny_t5):
    trainer = make_trainer(tiny_t5, {"freeze_backbone": True})
    trainer.compute_gradients(trainer.model, np.arange(2))
    moved = {name.split(".")[0] for name, weight in trainer.model.named_parameters() if weight.grad is not None}
    assert moved == {"decoder"}


def test_an_encoder_and_a_prefix_that_fills_the_input_are_refused(tiny_model, tiny_t5):
    with pytest.raises(UserError, match=r"(?s)can't be used for the task.*model\.name"):
        make_trainer(tiny_model)
    card = ModelCard("seq2seq", 4, options=OPTIONS | {"prefix": "we saw a cat "})
    with pytest.raises(UserError, match=r"data\.prefix leaves no room"):
        TASK.model_class().encode(load_tokenizer(tiny_t5), ROWS, card, "train")


def make_rewriter(folder, **options):
    model = AutoModelForSeq2SeqLM.from_pretrained(folder)
    return model, Rewriter(model, load_tokenizer(folder), 8, OPTIONS | options)


@pytest.mark.parametrize("text", ["we saw a cat .  a dog !\r\n\r\nhere . " * 3 + "we", "red " * 50 + "cat", "a☃" * 40])
def test_the_pieces_of_a_long_text_fit_and_lose_nothing(tiny_t5, text):
    pieces, tokenizer = list(make_rewriter(tiny_t5)[1].pieces(text)), load_tokenizer(tiny_t5)
    assert "".join(piece + space for piece, space in pieces) == text
    assert max(len(tokenizer(f"fix: {piece}")["input_ids"]) for piece, _ in pieces) <= 8


@pytest.mark.parametrize("beams", [1, 3])
def test_one_batch_gives_what_single_texts_do(tiny_t5, beams):
    (model, rewriter), batches = make_rewriter(tiny_t5, num_beams=beams), []
    model.encoder.register_forward_hook(lambda _, __, outputs: batches.append(len(outputs[0])))
    texts = ["cat", "we saw a red dog", "teh cat ."]
    assert rewriter.rewrite(texts) == [rewriter.rewrite([text])[0] for text in texts]
    assert batches == [3, 1, 1, 1]


@pytest.mark.parametrize(("token", "output", "warnings"), [("</s>", "", []), ("▁.", ". " * 6 + ".", ["unfinished"])])
def test_generation_ignores_published_settings_and_says_when_it_stops_short(tiny_t5, token, output, warnings):
    tokenizer = load_tokenizer(tiny_t5)
    sizes = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}
    ids = {"pad_token_id": 0, "eos_token_id": 1, "decoder_start_token_id": 1, "forced_eos_token_id": 1}
    config = BartConfig(vocab_size=len(tokenizer), max_position_embeddings=8, **sizes, **ids)
    model = BartForConditionalGeneration(config).eval()
    model.generation_config.update(min_length=5, no_repeat_ngram_size=1)
    model.final_logits_bias[0, tokenizer.convert_tokens_to_ids(token)] = 100
    (found,) = Rewriter(model, tokenizer, 8, OPTIONS | {"max_new_tokens": None}).rewrite(["cat"])
    assert (found.output, found.warnings) == (output, warnings)
